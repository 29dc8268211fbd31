//! `RowSetExec`: the union or intersection of some lookups, with no row twice.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt32Array};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Statistics;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execute_stream;
use futures::future::try_join_all;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use roaring::RoaringTreemap;

use super::operator::{Operator, OperatorExec};
use crate::batch::Batches;
use crate::definition::BoundIndex;
use crate::scan::SetOperation;
use crate::store::RowAddress;
use crate::table::FileId;

/// A set of row addresses. It takes at most about one bit for each row of the table.
type Addresses = BTreeMap<FileId, RoaringTreemap>;

/// Combines inputs of `(file_id, row_number)` into one output of the same columns.
pub(crate) type RowSetExec = OperatorExec<RowSet>;

#[derive(Debug, Clone)]
pub(crate) struct RowSet {
    pub operation: SetOperation,
    pub estimated_rows: usize,
}

impl Operator for RowSet {
    const NAME: &'static str = "RowSetExec";

    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(BoundIndex::lineage_fields().to_vec()))
    }

    fn stream(&self, exec: &RowSetExec, _: usize, context: Arc<TaskContext>) -> Result<Batches> {
        let (operation, schema, batch_size) = (self.operation, self.schema(), context.session_config().batch_size());
        let inputs = exec.inputs.iter().map(|input| execute_stream(input.clone(), context.clone()).map(collect));
        let inputs = try_join_all(inputs.collect::<Result<Vec<_>>>()?);
        let combined = inputs.map_ok(move |sets| {
            let set = sets.into_iter().reduce(|a, b| combine(operation, a, b)).unwrap_or_default();
            let rows = set.into_iter().flat_map(|(file, rows)| rows.into_iter().map(move |row| (file, row as i64)));
            stream::iter(rows).chunks(batch_size).map(move |rows| {
                let (files, rows): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
                let columns: [ArrayRef; 2] = [Arc::new(UInt32Array::from(files)), Arc::new(Int64Array::from(rows))];
                Ok(RecordBatch::try_new(schema.clone(), columns.into())?)
            })
        });
        Ok(combined.try_flatten_stream().boxed())
    }

    fn attributes(&self) -> Vec<(&'static str, String)> {
        vec![("operation", self.operation.to_string())]
    }

    fn estimated_rows(&self, _: &[Arc<Statistics>]) -> Option<usize> {
        Some(self.estimated_rows)
    }
}

async fn collect(mut input: SendableRecordBatchStream) -> Result<Addresses> {
    let mut set = Addresses::new();
    while let Some(batch) = input.try_next().await? {
        for RowAddress { file, row } in RowAddress::all_in(&batch, 0) {
            set.entry(file).or_default().insert(row);
        }
    }
    Ok(set)
}

fn combine(operation: SetOperation, mut set: Addresses, mut other: Addresses) -> Addresses {
    match operation {
        SetOperation::Union => other.into_iter().for_each(|(file, rows)| *set.entry(file).or_default() |= rows),
        SetOperation::Intersection => {
            set.iter_mut().for_each(|(file, rows)| *rows &= other.remove(file).unwrap_or_default())
        }
    }
    set
}
