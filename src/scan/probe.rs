//! Lookups whose keys come at run time, from a join's other input or a subquery.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable};

use super::access::{Access, EstimateKind, RowSource, SizedLookup};
use super::cost::comparison::CostComparison;
use super::path::ProbeKey;
use crate::key::ValueSet;
use crate::lookup::{Lookup, Size, Sizes};
use crate::predicate::key_values;
use crate::table::ColumnBound;

/// Collecting one key, and finding its group and its block. The other cores wait meanwhile.
const KEY: f64 = 2.0;

#[derive(Debug)]
pub(crate) struct Probe {
    /// With several branches, it is the union of a source for each.
    pub access: Access,
    pub branches: Vec<ProbeBranch>,
    pub(super) schema: DFSchema,
    /// `None` to take the index at any cost.
    pub(super) alternatives: Option<Alternatives>,
    /// About how many rows the table gives without it.
    pub rows_otherwise: f64,
}

/// One branch of the OR that a probe serves. A plain join has just one.
#[derive(Debug, Clone)]
pub(crate) struct ProbeBranch {
    /// The conditions that its lookup relies on.
    pub known: Vec<Expr>,
    pub probe_key: Option<ProbeKey>,
}

#[derive(Debug, Clone)]
pub(super) struct Alternatives {
    pub comparison: Arc<CostComparison>,
    /// What runs in its place, if not the scan.
    pub access: Option<Access>,
}

/// The values that a branch compares with, or a sample of them.
#[derive(Debug, Clone)]
pub(crate) struct ProbeValues {
    pub set: ValueSet,
    /// How many each value of the set stands for.
    pub scale: f64,
}

/// A probe that is worth running.
pub(crate) struct Accepted {
    /// For each branch that has a late key.
    pub lookups: Vec<Option<Lookup>>,
    /// Zero if nothing could be much cheaper.
    pub cost: f64,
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

    pub fn is_forced(&self) -> bool {
        self.alternatives.is_none()
    }

    /// The lookups of `values`, one for each branch, unless the other plan is cheaper.
    pub async fn weigh(&self, values: Vec<ProbeValues>) -> Result<Option<Accepted>> {
        let mut sources = Vec::new();
        let mut lookups = Vec::new();
        let mut keys_to_come = 0.0;
        for ((branch, source), ProbeValues { set, scale }) in self.branches.iter().zip(self.sources()).zip(values) {
            let (Some(key), RowSource::Lookup(whole)) = (&branch.probe_key, source) else {
                sources.push(source.clone());
                lookups.push(None);
                continue;
            };
            let sampled = set.size() as f64 / 2.0;
            let Some(set) =
                key_values(&whole.lookup.index.bound.keys()[key.position], &key.compared, set, &self.schema)
            else {
                return Ok(None);
            };
            // A file that another index of the union lacks is scanned, so its entries must not count.
            let lookup = Lookup { files: self.access.files.clone(), ..whole.lookup.narrowed(key.position, &set) };
            let size = scaled(lookup.sizes(1.0).await?.expected, &lookup, sampled, scale);
            keys_to_come += if scale > 1.0 { sampled * scale } else { 0.0 };
            sources.push(RowSource::lookup(lookup.clone(), Sizes { expected: size, worst: size, deltas: 0 }));
            lookups.push(Some(lookup));
        }
        let source = if self.branches.len() == 1 { sources.remove(0) } else { RowSource::Union(sources) };
        let access = Access { source, ..self.access.clone() };
        let Some(Alternatives { comparison, access: rival }) =
            self.alternatives.as_ref().filter(|own| !own.comparison.clearly_wins(&access))
        else {
            let entries: f64 = access.source.lookups().iter().map(|own| own.sizes.expected.entries).sum();
            return Ok(Some(Accepted { lookups, cost: if self.is_forced() { entries } else { 0.0 } }));
        };

        let model = comparison.from_footers(self.bound_of(&access)).await?;
        let matches = access.source.matches(model.rows());
        let cost = model.access(&access, EstimateKind::Expected, matches) + keys_to_come * KEY * model.setting.cores;
        let rival = rival.as_ref().map_or(f64::MAX, |rival| model.access(rival, EstimateKind::Expected, matches));
        Ok((cost <= model.ceiling(&access, model.scan(matches)).min(rival)).then_some(Accepted { lookups, cost }))
    }

    /// A join tells its scan the range of its keys, and a subquery its value.
    fn bound_of(&self, access: &Access) -> Option<ColumnBound> {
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
fn scaled(size: Size, lookup: &Lookup, sampled: f64, scale: f64) -> Size {
    if scale <= 1.0 {
        return size;
    }
    // If the sample's keys already share blocks, the others lie in those too.
    let blocks = if 2.0 * size.blocks > sampled { lookup.most_blocks().min(size.blocks * scale) } else { 0.0 };
    Size { entries: size.entries * scale, matches: size.matches * scale, ..size.with_blocks(blocks.max(size.blocks)) }
}
