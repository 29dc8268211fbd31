//! The columns and conditions that a lookup applies to entries.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::physical_plan::PhysicalExpr;
use itertools::Itertools;

use super::search::Lookup;
use crate::definition::BoundIndex;
use crate::predicate::{compile, conjoin, guarded};
use crate::runtime::Snapshot;
use crate::store::EntryColumns;

/// The projection and filter of entries, compiled once for all lookups of one index and snapshot that differ only in
/// their keys. It does not keep the snapshot alive.
#[derive(Debug, Clone)]
pub(crate) struct EntrySelection {
    /// The keys, then the row's address unless nothing needs it, then the included columns that are used.
    pub columns: Arc<EntryColumns>,
    pub filter: Option<Arc<dyn PhysicalExpr>>,
    pub has_addresses: bool,
    /// Whether the index stores entries of files that are gone or not wanted.
    pub(super) has_unwanted_files: bool,
    /// Whether rows will be fetched by row numbers that may be wrong: see `Manifest::first_counted_file`.
    pub(super) checks_row_numbers: bool,
}

impl EntrySelection {
    /// Selects the entry columns that `outputs` and the lookup's filters read.
    pub fn try_new(
        lookup: &Lookup,
        outputs: &[Expr],
        can_recover: bool,
        snapshot: &Snapshot,
        props: &ExecutionProps,
    ) -> Result<Self> {
        let index = &lookup.index.bound;
        let read = outputs.iter().chain(lookup.entry_filters.iter()).flat_map(Expr::column_refs).collect_vec();
        let is_read = |name: &str| read.iter().any(|column| column.name == name);
        let fetches = is_read(BoundIndex::ROW_NUMBER);
        let has_unwanted_files = lookup.has_unwanted_files();
        // To recover from damage halfway through, a lookup must know which rows it has returned.
        let can_fail_halfway = can_recover && (!lookup.is_brief || lookup.first.is_some());
        let has_addresses = fetches || has_unwanted_files || snapshot.has_deleted_rows || can_fail_halfway;

        let leading = index.file_id_position() + if has_addresses { 2 } else { 0 };
        let fields = index.entry_schema.fields();
        let positions = (0..fields.len()).filter(|&at| at < leading || is_read(fields[at].name())).collect_vec();
        let schema = Arc::new(index.entry_schema.project(&positions)?);
        let filter = conjoin(lookup.entry_filters.iter().cloned());
        Ok(Self {
            filter: filter.map(|filter| guarded(compile(&filter, &schema, props)?)).transpose()?,
            columns: Arc::new(EntryColumns { positions, schema }),
            has_addresses,
            has_unwanted_files,
            checks_row_numbers: fetches && lookup.may_misnumber(),
        })
    }
}
