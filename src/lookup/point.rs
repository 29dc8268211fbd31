//! A lookup of a block or two, in one go: no stream, no metrics, and no recovery from damage.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::filter::batch_filter;
use futures::future::try_join_all;
use itertools::Itertools;

use super::recovery::check_numbers;
use super::{Lookup, TINY_BLOCKS};
use crate::definition::BoundIndex;
use crate::kind::of_files;
use crate::predicate::{compile, conjoin, guarded};
use crate::runtime::Snapshot;
use crate::store::EntryColumns;

/// What stays the same in lookups of one index and snapshot that differ only in their keys.
#[derive(Debug)]
pub(crate) struct PointFinder {
    columns: EntryColumns,
    filter: Option<Arc<dyn PhysicalExpr>>,
    leaves_out_entries: bool,
    has_doubtful_numbers: bool,
}

impl PointFinder {
    /// Its entries will have the columns that `outputs` read.
    pub fn try_new(lookup: &Lookup, outputs: &[Expr], snapshot: &Snapshot, props: &ExecutionProps) -> Result<Self> {
        let index = &lookup.index.bound;
        let read = outputs.iter().chain(&lookup.entry_filters).flat_map(Expr::column_refs).collect_vec();
        let is_read = |name: &str| read.iter().any(|column| column.name == name);
        let fetches = is_read(BoundIndex::ROW_NUMBER);
        let leaves_out_entries = lookup.leaves_out_entries();
        let has_addresses = fetches || leaves_out_entries || snapshot.has_deleted_rows;
        let leading = index.file_id_position() + if has_addresses { 2 } else { 0 };
        let fields = index.entry_schema.fields();
        let positions = (0..fields.len()).filter(|&at| at < leading || is_read(fields[at].name())).collect_vec();
        let schema = Arc::new(index.entry_schema.project(&positions)?);
        let filter = conjoin(lookup.entry_filters.iter().cloned());
        Ok(Self {
            filter: filter.map(|filter| guarded(compile(&filter, &schema, props)?)).transpose()?,
            columns: EntryColumns { positions, schema },
            leaves_out_entries,
            has_doubtful_numbers: fetches && lookup.may_misnumber(),
        })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.columns.schema
    }

    /// The entries that `lookup` matches, of rows that the table still has. `None` if they lie in too many blocks.
    pub async fn entries(&self, lookup: &Lookup, snapshot: &Snapshot) -> Result<Option<RecordBatch>> {
        let index = &lookup.index;
        if let Some(matches) = lookup.matches.clone() {
            let all =
                matches.entries(&lookup.files, index.bound.entry_schema.clone(), usize::MAX).next().transpose()?;
            let all = all.unwrap_or_else(|| RecordBatch::new_empty(index.bound.entry_schema.clone()));
            let entries = snapshot.without_deleted_rows(all, index.bound.file_id_position())?;
            return Ok(Some(entries.project(&self.columns.positions)?));
        }
        let reads = lookup.reads();
        let most_blocks = TINY_BLOCKS + lookup.deltas_among(&reads);
        if reads.len() > most_blocks {
            return Ok(None);
        }
        let segment_of = |position: usize| &index.manifest.segments[reads[position].segment];
        let directories = (0..reads.len()).map(|read| index.segments.directory(segment_of(read)));
        let directories = try_join_all(directories).await?;
        let mut blocks = Vec::new();
        for (position, directory) in directories.iter().enumerate() {
            blocks.extend(directory.search(reads[position].ranges()).into_iter().map(|block| (position, block)));
        }
        if blocks.len() > most_blocks {
            return Ok(None);
        }
        let mut parts = Vec::new();
        for (read, block) in &blocks {
            let ranges = reads[*read].ranges();
            parts.push(index.segments.few_entries(
                segment_of(*read),
                &directories[*read],
                block,
                ranges,
                &self.columns,
            ));
        }
        let mut parts = try_join_all(parts).await?;
        let mut entries = if parts.len() == 1 { parts.remove(0) } else { concat_batches(self.schema(), &parts)? };

        if self.leaves_out_entries {
            entries = of_files(&entries, &index.bound, &lookup.files)?;
        }
        entries = snapshot.without_deleted_rows(entries, index.bound.file_id_position())?;
        if let Some(filter) = &self.filter {
            entries = batch_filter(&entries, filter)?;
        }
        if self.has_doubtful_numbers {
            Box::pin(check_numbers(&entries, index, snapshot)).await?;
        }
        Ok(Some(entries))
    }
}
