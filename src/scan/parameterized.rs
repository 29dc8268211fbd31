//! Planning a scan whose filters have parameters.
//!
//! As in PostgreSQL, a *custom* plan is proved and costed for one run's values. A *generic* plan is proved without them,
//! and so is right for any. It is used only where it does as well as the custom plan, and only within a [`Budget`].

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::tree_node::TransformedResult;
use datafusion::common::{DFSchema, DFSchemaRef, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, Operator};
use itertools::Itertools;

use super::access::{Access, EstimateKind, RowSource, SizedLookup};
use super::budget::Budget;
use super::filters::simplify_filter;
use super::key_conditions::ParameterTest;
use super::plan::ScanPlan;
use super::request::{RuntimeFilter, ScanRequest};
use crate::lookup::{Bindings, Lookup};
use crate::parameter::{bind_expr, has_parameter, positions_in};
use crate::predicate::{Premise, cannot_fail, operands};
use crate::runtime::{FileSet, Snapshot};
use crate::table::{ColumnBound, PartitionFilter, Table};

/// The most rows that a scan gives to a cached plan. More are worth planning for, to use every core.
pub(crate) const MAX_ROWS: f64 = 32_768.0;
/// Files of up to this many bytes in all are read whole, whatever they hold.
const SMALL_FILE_BYTES: u64 = 1 << 20;
const FEW_ENTRIES: f64 = 64.0;
/// A generic plan keeps its sample, which must not be many more bytes than the plan is counted as.
const MAX_SAMPLE_BYTES: usize = 16 << 10;

/// A scan request with parameters. It depends on no snapshot.
#[derive(Debug)]
pub(crate) struct ParameterizedRequest {
    pub table: Arc<dyn Table>,
    request: ScanRequest,
    schema: DFSchemaRef,
    /// Those of its filters.
    parameters: Vec<usize>,
}

/// A scan plan that other values can use, on the same snapshot.
#[derive(Debug)]
pub(crate) struct GenericPlan {
    pub plan: Arc<ScanPlan>,
    /// The parameters that its proofs did rely on, as `status = $2` proves the predicate `status = 'error'`.
    fixed: Vec<(usize, ScalarValue)>,
    /// Set if it has a parameter.
    partition_filter: Option<PartitionFilter>,
    /// The filters with a parameter that the index does not search by, and whose values may prune row groups.
    pruning_filters: Vec<Expr>,
    props: ExecutionProps,
    budget: Budget,
}

impl ParameterizedRequest {
    pub fn try_new(table: Arc<dyn Table>, mut request: ScanRequest) -> Result<Self> {
        request.filters = request.filters.iter().flat_map(|filter| operands(filter, Operator::And)).cloned().collect();
        // No index fits a hint that has a parameter.
        let hints = &mut request.hints;
        let without_parameters =
            |filter: &RuntimeFilter| filter.translated(|expr| (!has_parameter(expr)).then(|| expr.clone()));
        hints.runtime_filters = hints.runtime_filters.iter().filter_map(without_parameters).collect();
        if hints.order.iter().any(|sort| has_parameter(&sort.expr)) {
            (hints.order, hints.limit) = (Vec::new(), None);
        }
        let parameters = request.filters.iter().flat_map(positions_in).unique().collect();
        Ok(Self { schema: Arc::new(DFSchema::try_from(table.columns().schema)?), table, request, parameters })
    }

    pub async fn custom_plan(
        &self,
        bindings: Bindings<'_>,
        snapshot: &Arc<Snapshot>,
        session: &dyn Session,
    ) -> Result<ScanPlan> {
        ScanPlan::choose(self.bind(&self.parameters, bindings, session)?, &self.table, snapshot, session).await
    }

    /// The generic plan that does as well as `custom` for the values that it was made for, if there is one.
    pub async fn generic_plan(
        &self,
        custom: &Arc<ScanPlan>,
        bindings: Bindings<'_>,
        session: &dyn Session,
    ) -> Result<Option<GenericPlan>> {
        let sample_bytes: usize = self.parameters.iter().map(|&at| bindings.values[at].size()).sum();
        let Some(wanted) = reusable_lookups(custom).filter(|_| sample_bytes <= MAX_SAMPLE_BYTES) else {
            return Ok(None);
        };
        let fixed = self.parameters_to_fix(custom, &wanted, session);
        let plan = if fixed.len() == self.parameters.len() {
            custom.clone()
        } else {
            let mut request = self.bind(&fixed, bindings, session)?;
            // Without its value, a filter is not simplified, and may then fail where a planned query would not.
            if request.filters.iter().any(|filter| has_parameter(filter) && !self.is_safe_to_evaluate(filter)) {
                return Ok(None);
            }
            let is_used = |at: usize| self.parameters.contains(&at);
            let sample = bindings.values.iter().enumerate();
            request.sample =
                sample.map(|(at, value)| if is_used(at) { value.clone() } else { ScalarValue::Null }).collect();
            Arc::new(ScanPlan::choose(request, &self.table, &custom.snapshot, session).await?)
        };
        let is_as_good = |found: Vec<_>| {
            found.len() == wanted.len() && found.iter().zip(&wanted).all(|(own, other)| is_as_good(own, other))
        };
        if !reusable_lookups(&plan).is_some_and(is_as_good)
            || plan.choice.access.is_some() != custom.choice.access.is_some()
        {
            return Ok(None);
        }
        let generic = GenericPlan {
            fixed: fixed.into_iter().map(|at| (at, bindings.values[at].clone())).collect(),
            partition_filter: match plan.request.has_variable_files() {
                true => plan.request.partition_filter(&self.table.columns(), session.execution_props())?,
                false => None,
            },
            pruning_filters: pruning_filters(&plan),
            props: session.execution_props().clone(),
            budget: Budget::default(),
            plan,
        };
        generic.allow(custom);
        Ok(Some(generic))
    }

    /// A test of a key is answered by the index, which has computed the key already.
    fn is_safe_to_evaluate(&self, filter: &Expr) -> bool {
        let tested =
            ParameterTest::of(filter).map(|test| test.tested).filter(|tested| !matches!(tested, Expr::Cast(_)));
        cannot_fail(filter, &self.schema, |part| Some(part) == tested && !has_parameter(part))
    }

    /// The parameters that a partial index's predicate cannot be proved without, and those that pick a probe's files.
    fn parameters_to_fix(
        &self,
        custom: &ScanPlan,
        lookups: &[(&Access, &SizedLookup)],
        session: &dyn Session,
    ) -> Vec<usize> {
        let filters = &self.request.filters;
        let mut premise = Premise::new(filters, &self.schema, session.execution_props());
        let predicates = lookups.iter().filter_map(|(_, sized)| sized.lookup.index.bound.predicate.as_ref());
        let unproved =
            predicates.flat_map(|predicate| operands(predicate, Operator::And)).filter(|part| !premise.proves(part));
        let proof_reads = unproved.flat_map(Expr::column_refs).collect_vec();
        let columns = self.table.columns();
        let is_needed = |filter: &&Expr| {
            filter.column_refs().iter().any(|column| proof_reads.contains(column))
                || (!custom.choice.probes.is_empty() && columns.is_partition_filter(filter))
        };
        filters.iter().filter(is_needed).flat_map(positions_in).unique().collect()
    }

    /// The request, with the values of `parameters` in its filters.
    fn bind(&self, parameters: &[usize], bindings: Bindings, session: &dyn Session) -> Result<ScanRequest> {
        let mut request = self.request.clone();
        request.hints.limit = bindings.limit.filter(|_| request.hints.limit.is_some()).or(request.hints.limit);
        let value_of = |at: usize| bindings.values.get(at).filter(|_| parameters.contains(&at));
        for filter in request.filters.iter_mut().filter(|filter| has_parameter(filter)) {
            let is_simplest = ParameterTest::of(filter).is_some_and(|test| matches!(test.tested, Expr::Column(_)));
            *filter = bind_expr(std::mem::take(filter), &value_of).data()?;
            if !is_simplest && !has_parameter(filter) {
                let simplified = simplify_filter(filter, &self.schema, session)?;
                // Whether a filter above repeats this one was decided by whether it can fail.
                let is_total = |filter: &Expr| cannot_fail(filter, &self.schema, |_| false);
                if !request.hints.is_rechecked || is_total(&simplified) || !is_total(filter) {
                    *filter = simplified;
                }
            }
        }
        Ok(request)
    }
}

/// The lookup of the plan's access, and then those of its probes. `None` unless each is a single search by key that
/// covers every file. Any other plan depends on its values, or keeps state.
fn reusable_lookups(plan: &ScanPlan) -> Option<Vec<(&Access, &SizedLookup)>> {
    let choice = &plan.choice;
    let accesses = choice.access.iter().chain(choice.probes.iter().map(|probe| &probe.access));
    let lookups = accesses.map(|access| match &access.source {
        RowSource::Lookup(sized) if sized.lookup.index.kind.is_ordered() => {
            (access.covers_all_files(&plan.request) && access.checked.is_empty()).then_some((access, sized.as_ref()))
        }
        _ => None,
    });
    lookups.collect::<Option<_>>().filter(|_| choice.trial.is_none() && plan.may_use_an_index())
}

/// See [`GenericPlan::pruning_filters`]. A lookup that covers the query has none: it reads no row group, and is too
/// cheap to be compared with a pruned scan again.
fn pruning_filters(ScanPlan { request, choice, .. }: &ScanPlan) -> Vec<Expr> {
    let fetching = choice.access.iter().filter(|access| !access.fetched.is_empty());
    let accesses = fetching.chain(choice.probes.iter().map(|probe| &probe.access));
    let may_prune = |filter: &&Expr| {
        let columns = request.columns_in([*filter]);
        has_parameter(filter) && accesses.clone().any(|access| !columns.is_subset(&access.searched))
    };
    request.row_filters.iter().filter(may_prune).cloned().collect()
}

fn is_as_good((access, sized): &(&Access, &SizedLookup), (other_access, other): &(&Access, &SizedLookup)) -> bool {
    let within_domain = |lookup: &Lookup| {
        let sets = lookup.key_sets.iter().zip(&lookup.index.bound.key_types);
        sets.map(|(set, key_type)| set.intersect(&key_type.domain())).collect_vec()
    };
    sized.index_name() == other.index_name()
        && within_domain(&sized.lookup) == within_domain(&other.lookup)
        && sized.lookup.parts.len() == other.lookup.parts.len()
        && sized.lookup.first.is_some() == other.lookup.first.is_some()
        && access.fetched.len() <= other_access.fetched.len()
}

impl GenericPlan {
    /// Whether its proofs hold for `values`.
    pub fn holds_for(&self, values: &[ScalarValue]) -> bool {
        self.fixed.iter().all(|(at, value)| values[*at] == *value)
    }

    /// The wanted files, if they depend on `values`.
    pub fn files_for(&self, values: &[ScalarValue]) -> Result<Option<FileSet>> {
        self.partition_filter.as_ref().map(|filter| self.plan.snapshot.files_passing(filter, values)).transpose()
    }

    /// What to prune row groups by, if that depends on `values`.
    pub fn bounds_for(&self, values: &[ScalarValue]) -> Result<Option<Vec<ColumnBound>>> {
        if self.pruning_filters.is_empty() {
            return Ok(None);
        }
        let bind = |filter: &Expr| bind_expr(filter.clone(), &|at| values.get(at)).data();
        let filters: Vec<_> = self.pruning_filters.iter().map(bind).try_collect()?;
        let ScanPlan { request, choice, .. } = self.plan.as_ref();
        let bounds = request.bounds(&mut Premise::new(&filters, &request.schema, &self.props));
        Ok(Some(bounds.into_iter().chain(choice.bounds.iter().cloned()).collect()))
    }

    pub fn covers(&self, FileSet { positions, ids }: &FileSet) -> bool {
        ids.len() as usize == positions.len() && self.lookup().is_some_and(|own| ids.is_subset(&own.index.live_files))
    }

    fn lookup(&self) -> Option<&Lookup> {
        match &self.plan.choice.access.as_ref()?.source {
            RowSource::Lookup(sized) => Some(&sized.lookup),
            _ => None,
        }
    }

    /// The lookup of its access for `bindings`, and its estimated rows. `None` if it has to be costed.
    pub async fn lookup_within_budget(&self, bindings: Bindings<'_>) -> Result<Option<(Lookup, f64)>> {
        let Some(mut lookup) = self.lookup().and_then(|planned| planned.bind(bindings)) else {
            return Ok(None);
        };
        let sizes = lookup.sizes(1.0).await?;
        let is_allowed = self.budget.allows(&sizes) && (sizes.is_brief() || !lookup.is_brief);
        // Stopping early takes longer than passing on a few entries too many.
        let is_covered = self.plan.choice.access.as_ref().is_some_and(|access| access.fetched.is_empty());
        lookup.first.take_if(|_| is_covered && sizes.worst.matches <= FEW_ENTRIES);
        Ok(is_allowed.then_some((lookup, sizes.expected.entries)))
    }

    /// Raises the budget to the size of `custom`, if that has chosen the same index.
    pub fn allow(&self, custom: &ScanPlan) {
        let chosen = custom.choice.access.iter().flat_map(|access| access.source.lookups()).exactly_one().ok();
        if let Some((own, chosen)) = self.lookup().zip(chosen)
            && Arc::ptr_eq(&own.index, &chosen.lookup.index)
            && custom.choice.trial.is_none()
        {
            self.budget.raise_to(&chosen.sizes, !self.pruning_filters.is_empty());
        }
    }
}

impl ScanPlan {
    /// The estimated number of rows that the plan returns with no probe.
    pub fn estimated_rows(&self) -> f64 {
        /// For files that have no id, and so no known row count.
        const BYTES_PER_ROW: f64 = 32.0;
        let (file, files) = (self.snapshot.average_file, self.request.files.positions.len() as f64);
        let rows = files * if file.rows > 0.0 { file.rows } else { file.bytes / BYTES_PER_ROW };
        self.choice.access.as_ref().map_or(rows, |access| {
            access.source.entries(rows, EstimateKind::Expected) * files / access.files.len().max(1) as f64
        })
    }

    /// Whether the plan suits a cached plan with no probe: its lookup finds few rows, or its files are small.
    pub fn has_few_rows(&self) -> bool {
        match self.choice.access {
            Some(_) => self.estimated_rows() <= MAX_ROWS,
            None => self.are_small(&self.request.files.positions),
        }
    }

    /// Whether the files that `access` does not cover are small.
    pub fn covers_nearly_all(&self, access: &Access) -> bool {
        access.covers_all_files(&self.request)
            || self.are_small(&self.split_files(Some(access), &self.request.files.positions).unindexed)
    }

    fn are_small(&self, files: &[usize]) -> bool {
        let mut bytes = 0;
        files.iter().all(|&position| {
            bytes += self.snapshot.file(position).meta.size;
            bytes <= SMALL_FILE_BYTES
        })
    }
}
