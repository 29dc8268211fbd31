//! A sample of rows from all over a table, and the estimates that are made from it.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use crate::batch::{BatchSize, allowance, compact};
use crate::key::{KeyType, Value};
use crate::predicate::{compile, guarded};
use crate::runtime::Snapshot;
use crate::store::RowAddress;
use crate::table::{FileId, LineageScan, ListedFile, Table};

const SAMPLE_ROWS: usize = 65_536;
/// The consecutive rows in one run. They cost next to nothing to read, and show whether a column is sorted.
const RUN_ROWS: usize = 256;
/// The fewest and most places in the table at which a row group is sampled.
const MIN_PLACES: usize = 16;
const MAX_PLACES: usize = 256;
/// With fewer hits than this, their number is too noisy to scale up.
const MIN_RELIABLE_HITS: usize = 3;

pub(super) struct Sample {
    /// The rows, as a [`LineageScan`] returns them.
    pub batches: Vec<RecordBatch>,
    pub schema: SchemaRef,
    pub rows: usize,
    pub table_rows: f64,
    props: ExecutionProps,
    /// Each row's value, cached for the keys that have been asked for.
    values: HashMap<Expr, Option<Arc<[Value<'static>]>>>,
    is_sorted: HashMap<Expr, bool>,
}

/// A row group of the table.
#[derive(PartialEq)]
struct SampledRowGroup {
    position: usize,
    row_group: usize,
}

impl Sample {
    /// Samples the table's `columns`. `snapshot` must be a hypothetical one.
    pub async fn take(
        table: &Arc<dyn Table>,
        snapshot: &Snapshot,
        columns: Vec<usize>,
        session: &dyn Session,
    ) -> Result<Self> {
        let table_rows: u64 = snapshot.lineage.files.iter().map(|file| file.rows).sum();
        // Space the places evenly by row, so that a large file has several. Small files need more to fill the sample.
        let files = &snapshot.lineage.files;
        let ends = files.iter().scan(0, |end, file| {
            *end += file.rows;
            Some(*end)
        });
        let ends = ends.collect_vec();
        let place_count =
            (SAMPLE_ROWS * files.len() / table_rows.max(1) as usize + 1).clamp(MIN_PLACES, MAX_PLACES) as u64;
        let mut places = Vec::new();
        for row in (0..place_count)
            .map(|place| (2 * place + 1) * table_rows / (2 * place_count))
            .filter(|row| *row < table_rows)
        {
            let position = ends.partition_point(|end| *end <= row);
            let row_groups = snapshot.footer(position).await?.metadata.num_row_groups() as u64;
            let within = row + files[position].rows - ends[position];
            places.push(SampledRowGroup { position, row_group: (within * row_groups / files[position].rows) as usize });
        }
        places.dedup();
        let count = places.len();
        let size =
            BatchSize { rows: SAMPLE_ROWS / count.max(1), bytes: allowance(&session.task_ctx()) / 2 / count.max(1) };
        let reader = snapshot.data_reader(table).await?;
        let scan_of = |files| LineageScan {
            reader: reader.as_ref().clone(),
            files,
            columns: columns.clone(),
            partitions: 1,
            splits_files: false,
            changed: None,
        };
        let read = |SampledRowGroup { position, row_group }| {
            scan_of(vec![ListedFile { position, id: position as FileId }]).sample(row_group, RUN_ROWS, size)
        };
        let reads = stream::iter(places.into_iter().map(read).collect_vec())
            .buffered(session.config().target_partitions().max(1));
        let batches: Vec<_> = reads.try_concat().await?.into_iter().map(compact).try_collect()?;
        Ok(Self {
            rows: batches.iter().map(RecordBatch::num_rows).sum(),
            batches,
            schema: scan_of(Vec::new()).schema()?,
            table_rows: table_rows as f64,
            props: session.execution_props().clone(),
            values: HashMap::new(),
            is_sorted: HashMap::new(),
        })
    }

    /// How many of the table's rows each sampled row represents.
    pub fn scale(&self) -> f64 {
        self.table_rows / self.rows.max(1) as f64
    }

    /// Each sampled row's value of `key`. `None` if it has no order, or fails on some row, as a build then would.
    pub fn values_of(&mut self, key: &Expr) -> Option<Arc<[Value<'static>]>> {
        if !self.values.contains_key(key) {
            self.values.insert(key.clone(), self.evaluate(key, false).map(Into::into));
        }
        self.values[key].clone()
    }

    /// For each row, whether `condition` is TRUE.
    pub fn passing(&self, condition: &Expr) -> Option<Vec<bool>> {
        Some(self.evaluate(condition, true)?.into_iter().map(|value| value == Value::int(1)).collect())
    }

    fn evaluate(&self, expr: &Expr, is_condition: bool) -> Option<Vec<Value<'static>>> {
        let compiled = compile(expr, &self.schema, &self.props).ok()?;
        let compiled = if is_condition { guarded(compiled).ok()? } else { compiled };
        let mut values = Vec::new();
        for batch in &self.batches {
            let column = compiled.evaluate(batch).ok()?.into_array(batch.num_rows()).ok()?;
            KeyType::of(column.data_type())?;
            values.extend((0..column.len()).map(|row| Value::at(&column, row).into_owned()));
        }
        Some(values)
    }

    /// Scales `hits` in the sample up to rows of the table. `rare` gives the estimate when there are too few hits.
    pub fn estimate_rows(&self, hits: usize, rare: impl FnOnce() -> f64) -> f64 {
        let scale = self.scale();
        match hits {
            _ if hits >= MIN_RELIABLE_HITS || scale <= 1.0 => (hits as f64 * scale).max(1.0),
            _ => rare().clamp(hits.max(1) as f64, MIN_RELIABLE_HITS as f64 * scale),
        }
    }

    /// Estimates how many of the table's rows have a given rare key, by the Good-Turing method.
    pub fn estimate_rare_key_rows<Key: Ord>(&self, keys: impl Iterator<Item = Key>) -> f64 {
        let by_frequency = keys.sorted_unstable().dedup_with_count().counts_by(|(count, _)| count);
        let seen = |times| by_frequency.get(&times).copied().unwrap_or(0) as f64;
        1.0 + 2.0 * seen(2) / seen(1).max(1.0) * (self.scale() - 1.0)
    }

    /// Whether neighbouring rows have near values of `key`, so that statistics find them with no index.
    pub fn is_sorted_by(&mut self, key: &Expr) -> bool {
        if !self.is_sorted.contains_key(key) {
            let is_sorted = self.values_of(key).is_some_and(|values| self.has_narrow_runs(&values));
            self.is_sorted.insert(key.clone(), is_sorted);
        }
        self.is_sorted[key]
    }

    fn has_narrow_runs(&self, values: &[Value<'static>]) -> bool {
        /// The largest share of all rows that may lie between a run's lowest and highest values.
        const MAX_RUN_WIDTH: f64 = 0.25;
        let addresses = self.batches.iter().flat_map(|batch| RowAddress::all_in(batch, batch.num_columns() - 2));
        let rows = addresses.zip(values.iter()).collect_vec();
        let sorted = values.iter().filter(|value| **value != Value::Null).sorted_unstable().collect_vec();
        let runs =
            rows.chunk_by(|(a, _), (b, _)| a.file == b.file && a.row + 1 == b.row).flat_map(|run| run.chunks(RUN_ROWS));
        let width = |run: &[(RowAddress, &Value)]| {
            let (low, high) =
                run.iter().map(|(_, value)| *value).filter(|value| **value != Value::Null).minmax().into_option()?;
            let between = sorted.partition_point(|value| *value <= high) - sorted.partition_point(|value| *value < low);
            Some(between as f64 / sorted.len() as f64)
        };
        let widths = runs.filter_map(width).collect_vec();
        widths.iter().sum::<f64>() < MAX_RUN_WIDTH * widths.len() as f64
    }
}
