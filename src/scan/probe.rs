//! Lookups whose keys come at run time, from a join's other input or a subquery.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable};

use super::access::{Access, EstimateKind, RowSource, SizedLookup, exact_sizes};
use super::budget::Budget;
use super::cost::comparison::CostComparison;
use super::path::ProbeKey;
use crate::key::ValueSet;
use crate::lookup::{Bindings, Lookup, Size};
use crate::predicate::key_values;
use crate::table::ColumnBound;

/// The cost of collecting one key and finding its file group and block. The other cores wait meanwhile.
const KEY_COST: f64 = 2.0;

#[derive(Debug, Clone)]
pub(crate) struct Probe {
    /// With several branches, the access is a union with one source for each.
    pub access: Access,
    pub branches: Vec<ProbeBranch>,
    pub(super) schema: DFSchema,
    /// The plans that the probe must beat. `None` to use the index at any cost.
    pub(super) alternatives: Option<Alternatives>,
    /// The estimated number of rows that the table returns without the probe.
    pub fallback_rows: f64,
}

/// One branch of a probe's OR. A plain join has just one.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ProbeBranch {
    /// The conditions that its lookup relies on.
    pub known: Vec<Expr>,
    pub probe_key: Option<ProbeKey>,
}

#[derive(Debug, Clone)]
pub(super) struct Alternatives {
    pub comparison: Arc<CostComparison>,
    /// The access that runs instead of the probe. `None` for the scan.
    pub access: Option<Access>,
    /// What has beaten them in earlier runs of a cached plan.
    pub budget: Arc<Budget>,
}

/// The values that a branch compares with, or a sample of them.
#[derive(Debug, Clone)]
pub(crate) struct ProbeValues {
    pub set: ValueSet,
    /// The inverse of the sampling rate.
    pub scale: f64,
}

/// A probe that is worth running.
pub(crate) struct AcceptedProbe {
    /// A lookup for each branch that has a probe key.
    pub lookups: Vec<Option<Lookup>>,
    /// Zero if nothing could be much cheaper.
    pub cost: f64,
    pub estimated_rows: f64,
}

impl Probe {
    pub fn sources(&self) -> &[RowSource] {
        match &self.access.source {
            RowSource::Union(sources) => sources,
            only => std::slice::from_ref(only),
        }
    }

    pub fn type_of(&self, key: &ProbeKey) -> Result<DataType> {
        key.compared.get_type(&self.schema)
    }

    /// This probe, to be taken at any cost.
    pub fn forced(&self) -> Self {
        Self { alternatives: None, ..self.clone() }
    }

    pub fn is_forced(&self) -> bool {
        self.alternatives.is_none()
    }

    /// This probe for another run of a cached plan.
    pub fn bind(self: &Arc<Self>, bindings: Bindings) -> Option<Arc<Self>> {
        let mut probe = self.clone();
        if let RowSource::Lookup(sized) = &self.access.source
            && sized.lookup.parameters.as_ref().is_some_and(|parameters| !parameters.conditions.is_empty())
        {
            Arc::make_mut(&mut probe).access.source = RowSource::lookup(sized.lookup.bind(bindings)?, sized.sizes);
        }
        if let Some(bounds) = bindings.bounds
            && let Some(alternatives) = &mut Arc::make_mut(&mut probe).alternatives
        {
            Arc::make_mut(&mut alternatives.comparison).bounds = bounds.to_vec();
        }
        Some(probe)
    }

    /// Builds the lookups for `values`, one for each branch. `None` if an alternative is cheaper.
    pub async fn accept_if_cheapest(&self, values: Vec<ProbeValues>) -> Result<Option<AcceptedProbe>> {
        let mut probed = Vec::new();
        let mut unsampled_keys = 0.0;
        for ((branch, source), ProbeValues { set, scale }) in self.branches.iter().zip(self.sources()).zip(values) {
            let (Some(key), RowSource::Lookup(unrestricted)) = (&branch.probe_key, source) else {
                probed.push(None);
                continue;
            };
            let sampled = set.size() as f64 / 2.0;
            let Some(set) =
                key_values(&unrestricted.lookup.index.bound.keys()[key.position], &key.compared, set, &self.schema)
            else {
                return Ok(None);
            };
            // A file that another index of the union lacks is scanned, so its entries must not count.
            let mut lookup =
                Lookup { files: self.access.files.clone(), ..unrestricted.lookup.narrowed(key.position, &set) };
            let sizes = lookup.sizes(1.0).await?;
            lookup.is_brief = sizes.is_brief();
            let size = extrapolate(sizes.expected, &lookup, sampled, scale);
            unsampled_keys += if scale > 1.0 { sampled * scale } else { 0.0 };
            probed.push(Some(SizedLookup { lookup, sizes: exact_sizes(size) }));
        }
        let only_sizes = if let [Some(only)] = &probed[..] { Some(only.sizes) } else { None };
        let estimated_rows = probed.iter().flatten().map(|sized| sized.sizes.expected.entries).sum();
        let cost = match &self.alternatives {
            None => Some(estimated_rows),
            Some(alternatives) if only_sizes.is_some_and(|sizes| alternatives.budget.allows(&sizes)) => Some(0.0),
            Some(alternatives) => {
                let cost = Box::pin(self.cost_if_cheapest(&probed, unsampled_keys, alternatives)).await?;
                let may_prune = alternatives.comparison.may_prune(&self.access.searched);
                cost.and(only_sizes).inspect(|sizes| alternatives.budget.raise_to(sizes, may_prune));
                cost
            }
        };
        let lookups = probed.into_iter().map(|sized| Some(sized?.lookup)).collect();
        Ok(cost.map(|cost| AcceptedProbe { lookups, cost, estimated_rows }))
    }

    /// The cost with the `probed` lookups in place of the unrestricted ones. `None` if an alternative is cheaper.
    async fn cost_if_cheapest(
        &self,
        probed: &[Option<SizedLookup>],
        unsampled_keys: f64,
        Alternatives { comparison, access: fallback, .. }: &Alternatives,
    ) -> Result<Option<f64>> {
        let source_of = |(probed, planned): (&Option<SizedLookup>, &RowSource)| {
            probed.clone().map_or_else(|| planned.clone(), |sized| RowSource::Lookup(Box::new(sized)))
        };
        let mut sources: Vec<_> = probed.iter().zip(self.sources()).map(source_of).collect();
        let source = if self.branches.len() == 1 { sources.remove(0) } else { RowSource::Union(sources) };
        let access = Access { source, ..self.access.clone() };
        if comparison.clearly_wins(&access) {
            return Ok(Some(0.0));
        }
        let model = comparison.with_footers(self.dynamic_filter_bound(&access)).await?;
        let matches = access.source.matches(model.rows());
        let cost = model.access_cost(&access, EstimateKind::Expected, matches)
            + unsampled_keys * KEY_COST * model.inputs.cores;
        let fallback =
            fallback.as_ref().map_or(f64::MAX, |fallback| model.access_cost(fallback, EstimateKind::Expected, matches));
        Ok((cost <= model.max_cost(&access, model.scan_cost(matches)).min(fallback)).then_some(cost))
    }

    /// The bound by which the fallback scan would prune: a join passes down its key range, and a subquery its value.
    fn dynamic_filter_bound(&self, access: &Access) -> Option<ColumnBound> {
        let (RowSource::Lookup(sized), Some(key)) = (&access.source, &self.branches[0].probe_key) else {
            return None;
        };
        let SizedLookup { lookup, .. } = sized.as_ref();
        let name = &lookup.index.bound.keys()[key.position].try_as_col()?.name;
        let column = self.schema.index_of_column_by_name(None, name)?;
        ColumnBound::try_new(column, self.schema.field(column), lookup.key_sets[key.position].hull())
    }
}

/// The size of a lookup of `scale` times as many keys as the `sampled` ones of `lookup`.
fn extrapolate(size: Size, lookup: &Lookup, sampled: f64, scale: f64) -> Size {
    if scale <= 1.0 {
        return size;
    }
    // If the sample's keys already share blocks, the others lie in those too.
    let blocks = if 2.0 * size.blocks > sampled { lookup.total_blocks().min(size.blocks * scale) } else { 0.0 };
    Size { entries: size.entries * scale, matches: size.matches * scale, ..size.with_blocks(blocks.max(size.blocks)) }
}
