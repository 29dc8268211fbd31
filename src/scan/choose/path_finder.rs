//! Finding index paths, and their unions and intersections.

use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, Operator};
use futures::future::join_all;
use itertools::Itertools;

use crate::error::{ErrorKind, cause};
use crate::lookup::Sizes;
use crate::predicate::{Premise, operands};
use crate::runtime::{OpenIndex, Snapshot};
use crate::scan::access::{Access, EstimateKind, RowSource, SizedLookup};
use crate::scan::bound_request::BoundRequest;
use crate::scan::cost::model::CostModel;
use crate::scan::path::{Guards, IndexPath, ProbeKey};
use crate::scan::plan::{Diagnostics, IndexOutcome};
use crate::scan::probe::ProbeBranch;
use crate::scan::request::{RuntimeBranch, RuntimeFilter};

pub(crate) struct PathFinder<'a> {
    indexes: Vec<&'a Arc<OpenIndex>>,
    request: &'a BoundRequest,
    props: &'a ExecutionProps,
    pub diagnostics: Diagnostics,
    /// How many blocks of postings one search may read.
    pub postings_budget: usize,
}

/// An OR with an index path for every branch.
pub(crate) type Disjunction = Vec<Branch>;

/// One branch of a [`Disjunction`]. `known` has the conditions that its paths rely on, besides the request's filters.
pub(crate) enum Branch {
    Known { paths: Vec<IndexPath>, known: Vec<Expr> },
    Runtime { path: Box<IndexPath>, key: ProbeKey, known: Vec<Expr> },
}

impl Branch {
    pub fn paths(&self) -> &[IndexPath] {
        match self {
            Self::Known { paths, .. } => paths,
            Self::Runtime { path, .. } => std::slice::from_ref(path),
        }
    }
}

pub(crate) struct ProbedAccess {
    pub access: Access,
    pub branches: Vec<ProbeBranch>,
}

impl<'a> PathFinder<'a> {
    pub fn new(snapshot: &'a Snapshot, request: &'a BoundRequest, props: &'a ExecutionProps) -> Self {
        let indexes = snapshot.indexes.iter().filter_map(|slot| slot.open.as_ref().ok()).collect();
        Self { indexes, request, props, diagnostics: Diagnostics::default(), postings_budget: usize::MAX }
    }

    /// What is known of the rows that pass the filter, and the conditions of one `branch` of an OR.
    pub fn premise(&self, branch: impl IntoIterator<Item = &'a Expr>) -> Premise<'a> {
        Premise::new(self.request.filters().chain(branch), &self.request.schema, self.props)
    }

    /// A path for each index whose predicate follows from `premise`.
    pub fn paths(&self, premise: &mut Premise<'a>, filters: &[&'a Expr], guards: Guards) -> Result<Vec<IndexPath>> {
        let mut paths = Vec::new();
        for index in &self.indexes {
            paths.extend(IndexPath::try_new(index, premise, filters, guards, self.request, self.props)?);
        }
        Ok(paths)
    }

    /// Sizes each of `paths`. An index with a damaged directory is skipped, with a warning.
    pub async fn sized(&mut self, paths: Vec<IndexPath>, selectivity: f64) -> Result<Vec<Access>> {
        let indexes = paths.iter().map(|path| path.lookup.index.clone()).collect_vec();
        let sized = paths.into_iter().map(|path| path.sized(self.request, selectivity, self.postings_budget));
        let sized = join_all(sized.collect_vec()).await;
        let mut accesses = Vec::new();
        for (index, access) in indexes.into_iter().zip(sized) {
            match access {
                Ok(Some(access)) => accesses.push(access),
                Ok(None) => {
                    _ = self.diagnostics.outcomes.insert(index.bound.name().into(), IndexOutcome::TooManyPostings)
                }
                Err(error) if ErrorKind::Damaged.caused(&error) => self.record_damage(index.bound.name(), &error),
                Err(error) => return Err(error),
            }
        }
        Ok(accesses)
    }

    fn record_damage(&mut self, index: &str, error: &DataFusionError) {
        let problem = format!("{}: run REFRESH INDEX … FULL", cause(error));
        if self.diagnostics.damaged.insert(index.into(), problem.clone()).is_none() {
            log::warn!("not using index {index}: {problem}");
        }
    }

    /// Paths for the OR of `conditions`, if each restricts some index more than `whole`, the whole filter's paths, do.
    pub fn disjunction(&mut self, conditions: &'a [Expr], whole: &[IndexPath]) -> Result<Option<Disjunction>> {
        let branch = |condition| self.branch(operands(condition, Operator::And), &[], whole);
        let branches = conditions.iter().map(branch).try_collect()?;
        Ok(self.require_all_branches(branches, |at| vec![conditions[at].clone()]))
    }

    /// As [`Self::disjunction`], for an OR above the scan whose branches may get their values at run time.
    pub fn runtime_disjunction(&mut self, or: &'a RuntimeFilter, whole: &[IndexPath]) -> Result<Option<Disjunction>> {
        let branch =
            |RuntimeBranch { known, compared }: &'a RuntimeBranch| self.branch(known.iter().collect(), compared, whole);
        let branches = or.branches.iter().map(branch).try_collect()?;
        Ok(self.require_all_branches(branches, |at| [&or.branches[at].known[..], &or.branches[at].compared].concat()))
    }

    fn branch(&self, known: Vec<&'a Expr>, compared: &[Expr], whole: &[IndexPath]) -> Result<Option<Branch>> {
        let filters = self.request.row_filters.iter().chain(known.iter().copied()).collect_vec();
        let mut paths = self.paths(&mut self.premise(known.iter().copied()), &filters, Guards::Elsewhere)?;
        paths.retain(|path| !path.lookup.files.is_empty());
        let known = known.into_iter().cloned().collect();
        let runtime =
            paths.iter().filter_map(|path| Some((path, path.probe_keys(compared, self.request).into_iter().next()?)));
        if let Some((path, key)) = runtime.max_by_key(|(path, _)| path.lookup.files.len()) {
            return Ok(Some(Branch::Runtime { path: Box::new(path.clone()), key, known }));
        }
        let is_known = |path: &IndexPath| {
            whole.iter().any(|known| known.index_name() == path.index_name() && known.has_same_search(path))
        };
        paths.retain(|path| path.restricts_rows() && !is_known(path));
        Ok((!paths.is_empty()).then_some(Branch::Known { paths, known }))
    }

    /// Combines `branches` if all have a path. Otherwise records the `conditions_of` the first that has none.
    fn require_all_branches(
        &mut self,
        branches: Vec<Option<Branch>>,
        conditions_of: impl Fn(usize) -> Vec<Expr>,
    ) -> Option<Disjunction> {
        let Some(unindexed) = branches.iter().position(Option::is_none) else {
            return Some(branches.into_iter().flatten().collect());
        };
        let paths = branches.iter().flatten().flat_map(Branch::paths);
        let names = paths.map(|path| path.index_name().into());
        self.diagnostics.unindexed_branches.extend(names.map(|name| (name, conditions_of(unindexed))));
        None
    }

    /// The union of the cheapest access of each branch.
    pub async fn union(&mut self, disjunction: Disjunction, model: &CostModel) -> Result<Option<ProbedAccess>> {
        let mut accesses = Vec::new();
        let mut branches = Vec::new();
        for branch in disjunction {
            let (access, branch) = match branch {
                Branch::Runtime { path, key, known } => {
                    (path.into_access(Sizes::default(), self.request), ProbeBranch { known, probe_key: Some(key) })
                }
                Branch::Known { paths, known } => {
                    let cost = |access: &Access| model.access_cost(access, EstimateKind::Expected, model.rows());
                    let sized = self.sized(paths, 1.0).await?.into_iter();
                    let Some(cheapest) = sized.min_by(|a, b| cost(a).total_cmp(&cost(b))) else {
                        return Ok(None);
                    };
                    (cheapest, ProbeBranch { known, probe_key: None })
                }
            };
            accesses.push(access);
            branches.push(branch);
        }
        // Only a branch that adds no condition has an access that answers just the request.
        let access = match &branches[..] {
            [only] if only.known.is_empty() => accesses.remove(0),
            _ => Access::from_row_set(RowSource::Union(accesses.into_iter().map(|a| a.source).collect()), self.request),
        };
        Ok((!access.files.is_empty()).then_some(ProbedAccess { access, branches }))
    }
}

/// Intersections of the two, three and four most selective accesses that narrow different keys.
pub(crate) fn intersections(accesses: &[Access], request: &BoundRequest, model: &CostModel) -> Vec<Access> {
    if accesses.len() < 2 {
        return Vec::new();
    }
    let rows = model.rows();
    // An index that is read only for its order, or only in part, rules out no row.
    let narrows = |SizedLookup { lookup, .. }: &SizedLookup| {
        lookup.first.is_none() && (lookup.index.bound.predicate.is_some() || !lookup.key_sets[0].is_all())
    };
    let sources =
        accesses.iter().map(|access| &access.source).filter(|source| source.lookups().into_iter().all(narrows));
    let by_size = sources
        .sorted_by(|a, b| a.entries(rows, EstimateKind::Expected).total_cmp(&b.entries(rows, EstimateKind::Expected)));
    // Two indexes on one key would give the same rows, not independent ones.
    let mut used = Vec::new();
    let has_new_keys = |source: &&RowSource| {
        let keys = source.lookups().iter().map(|sized| sized.lookup.index.bound.keys()[0].clone()).collect_vec();
        let are_new = !keys.iter().any(|key| used.contains(key));
        used.extend(keys.into_iter().filter(|_| are_new));
        are_new
    };
    let inputs = by_size.filter(has_new_keys).take(4).cloned().collect_vec();
    let intersect_first = |count| Access::from_row_set(RowSource::Intersection(inputs[..count].to_vec()), request);
    (2..=inputs.len()).map(intersect_first).filter(|access| !access.files.is_empty()).collect()
}
