//! Some rows from all over a table, and what they say of the rest.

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
/// Neighbours cost next to nothing, and show whether a column is sorted.
const RUN_ROWS: usize = 256;
/// In how many places of the table it reads a row group.
const FEWEST_SPOTS: usize = 16;
const MOST_SPOTS: usize = 256;
/// With fewer hits than this, their number says little.
const TELLING_HITS: usize = 3;

pub(super) struct Sample {
    /// As a [`LineageScan`] gives them.
    pub batches: Vec<RecordBatch>,
    pub schema: SchemaRef,
    pub rows: usize,
    pub table_rows: f64,
    props: ExecutionProps,
    /// Each row's value of the keys that have been asked for.
    values: HashMap<Expr, Option<Arc<[Value<'static>]>>>,
    is_sorted: HashMap<Expr, bool>,
}

/// A row group of the table.
#[derive(PartialEq)]
struct Place {
    position: usize,
    row_group: usize,
}

impl Sample {
    /// Of the table's `columns`. `snapshot` is an imagined one.
    pub async fn take(
        table: &Arc<dyn Table>,
        snapshot: &Snapshot,
        columns: Vec<usize>,
        session: &dyn Session,
    ) -> Result<Self> {
        let table_rows: u64 = snapshot.lineage.files.iter().map(|file| file.rows).sum();
        // Evenly apart among the rows, so that a large file has several. Small files need more to fill the sample.
        let files = &snapshot.lineage.files;
        let ends = files.iter().scan(0, |end, file| {
            *end += file.rows;
            Some(*end)
        });
        let ends = ends.collect_vec();
        let spots = (SAMPLE_ROWS * files.len() / table_rows.max(1) as usize + 1).clamp(FEWEST_SPOTS, MOST_SPOTS) as u64;
        let mut places = Vec::new();
        for row in (0..spots).map(|spot| (2 * spot + 1) * table_rows / (2 * spots)).filter(|row| *row < table_rows) {
            let position = ends.partition_point(|end| *end <= row);
            let row_groups = snapshot.footer(position).await?.metadata.num_row_groups() as u64;
            let within = row + files[position].rows - ends[position];
            places.push(Place { position, row_group: (within * row_groups / files[position].rows) as usize });
        }
        places.dedup();
        let count = places.len();
        let size =
            BatchSize { rows: SAMPLE_ROWS / count.max(1), bytes: allowance(&session.task_ctx()) / 2 / count.max(1) };
        let reader = snapshot.data_reader(table, session).await?;
        let scan_of = |files| LineageScan {
            reader: reader.as_ref().clone(),
            files,
            columns: columns.clone(),
            partitions: 1,
            splits_files: false,
            changed: None,
        };
        let read = |Place { position, row_group }| {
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

    /// How many of the table's rows each stands for.
    pub fn scale(&self) -> f64 {
        self.table_rows / self.rows.max(1) as f64
    }

    /// `None` if `key` has no order, or fails on some row, as a build then would.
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

    /// How many of the table's rows `hits` of its own stand for. `rare` is a guess for what it seldom shows.
    pub fn rows_for(&self, hits: usize, rare: impl FnOnce() -> f64) -> f64 {
        let scale = self.scale();
        match hits {
            _ if hits >= TELLING_HITS || scale <= 1.0 => (hits as f64 * scale).max(1.0),
            _ => rare().clamp(hits.max(1) as f64, TELLING_HITS as f64 * scale),
        }
    }

    /// The rows that a rare one of `keys` has in the table, by Good and Turing's estimate.
    pub fn rows_of_a_rare_key<Key: Ord>(&self, keys: impl Iterator<Item = Key>) -> f64 {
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
        /// Of all rows, the share that may lie between the ends of a run.
        const WIDEST_RUN: f64 = 0.25;
        let addresses = self.batches.iter().flat_map(|batch| RowAddress::all_in(batch, batch.num_columns() - 2));
        let rows = addresses.zip(values.iter()).collect_vec();
        let sorted = values.iter().filter(|value| **value != Value::Null).sorted_unstable().collect_vec();
        let runs =
            rows.chunk_by(|(a, _), (b, _)| a.file == b.file && a.row + 1 == b.row).flat_map(|own| own.chunks(RUN_ROWS));
        let width = |run: &[(RowAddress, &Value)]| {
            let (low, high) =
                run.iter().map(|(_, value)| *value).filter(|value| **value != Value::Null).minmax().into_option()?;
            let between = sorted.partition_point(|own| *own <= high) - sorted.partition_point(|own| *own < low);
            Some(between as f64 / sorted.len() as f64)
        };
        let widths = runs.filter_map(width).collect_vec();
        widths.iter().sum::<f64>() < WIDEST_RUN * widths.len() as f64
    }
}
