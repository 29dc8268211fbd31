//! A running query, read a few batches at a time.

use std::sync::Arc;

use arrow_pyarrow::ToPyArrow;
use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::{cast, concat_batches};
use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion_index::bindings::Rows;
use futures::TryStreamExt;
use futures::future::poll_immediate;
use itertools::Itertools;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::engine::{Engine, Stack};
use crate::tuples::tuples;

/// Batches are joined up to this size. A lookup gives one for each row group, and each costs a call into Python.
const MIN_BATCH_ROWS: usize = 1_024;

#[pyclass(frozen, module = "datafusion_index._native")]
pub struct Stream {
    engine: Arc<Engine>,
    schema: SchemaRef,
    /// The first rows, or all, if they have been read already.
    ready: Mutex<Vec<RecordBatch>>,
    /// `None` once it has ended, failed or been interrupted, and while it is read.
    batches: Mutex<Option<SendableRecordBatchStream>>,
    stack: Stack,
}

impl Stream {
    pub fn new(engine: Arc<Engine>, batches: SendableRecordBatchStream, stack: Stack) -> Self {
        Self { engine, schema: batches.schema(), ready: Mutex::default(), batches: Mutex::new(Some(batches)), stack }
    }

    pub fn from_rows(engine: Arc<Engine>, rows: Rows, stack: Stack) -> Result<Self> {
        let schema = rows.schema().clone();
        let ready = rows.ready.into_iter().filter(|batch| batch.num_rows() > 0);
        let ready = Mutex::new(ready.map(|batch| conform_to_schema(batch, &schema)).try_collect()?);
        Ok(Self { engine, schema, ready, batches: Mutex::new(rows.rest), stack })
    }

    /// Returns the next batches, or none at the end. `wait_for_more` suits a reader of all rows: small batches are then
    /// held back until more arrive.
    fn next(&self, py: Python<'_>, wait_for_more: bool) -> PyResult<Vec<RecordBatch>> {
        self.engine.session()?;
        let ready = std::mem::take(&mut *self.ready.lock());
        if !ready.is_empty() || self.batches.lock().is_none() {
            let rows = ready.iter().map(RecordBatch::num_rows).sum();
            return Ok(self.coalesce(ready, rows));
        }
        self.engine.wait(py, self.stack, async |_| {
            let Some(mut batches) = self.batches.lock().take() else {
                return Ok(Vec::new());
            };
            let mut taken = Vec::new();
            let mut rows = 0;
            while rows < MIN_BATCH_ROWS {
                let next = batches.try_next();
                let next = if wait_for_more || rows == 0 { Some(next.await) } else { poll_immediate(next).await };
                let Some(next) = next else { break };
                let Some(batch) = next? else {
                    return Ok(self.coalesce(taken, rows));
                };
                if batch.num_rows() > 0 {
                    rows += batch.num_rows();
                    taken.push(conform_to_schema(batch, &self.schema)?);
                }
            }
            *self.batches.lock() = Some(batches);
            Ok(self.coalesce(taken, rows))
        })
    }

    pub fn read_ahead(&self, py: Python<'_>) -> PyResult<()> {
        let first = self.next(py, false)?;
        *self.ready.lock() = first;
        Ok(())
    }

    /// Concatenates small batches, unless their values would overflow a narrow dictionary.
    fn coalesce(&self, batches: Vec<RecordBatch>, rows: usize) -> Vec<RecordBatch> {
        let is_worth_a_copy = batches.len() > 1 && rows < 2 * MIN_BATCH_ROWS;
        let joined = is_worth_a_copy.then(|| concat_batches(&self.schema, &batches).ok()).flatten();
        joined.map_or(batches, |batch| vec![batch])
    }
}

#[pymethods]
impl Stream {
    #[getter]
    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.schema.to_pyarrow(py)
    }

    /// Returns the next batches for pyarrow, which shares their buffers.
    fn next_batches<'py>(&self, py: Python<'py>, wait_for_more: bool) -> PyResult<Vec<Bound<'py, PyAny>>> {
        self.next(py, wait_for_more)?.iter().map(|batch| batch.to_pyarrow(py)).collect()
    }

    fn next_tuples<'py>(&self, py: Python<'py>, wait_for_more: bool) -> PyResult<Vec<Bound<'py, PyTuple>>> {
        self.next(py, wait_for_more)?.iter().map(|batch| tuples(py, batch)).flatten_ok().collect()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let Some(batches) = self.batches.get_mut().take() else { return };
        if self.engine.is_forked() {
            return std::mem::forget(batches);
        }
        let session = self.engine.session();
        let _runtime_guard = session.as_ref().map(|session| session.threads.handle.enter());
        self.stack.run(|| drop(batches));
    }
}

/// Gives `batch` exactly `schema`.
/// An operator's batches can differ in nullability or metadata, which other engines refuse.
pub fn conform_to_schema(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    if batch.schema_ref() == schema {
        return Ok(batch);
    }
    let conform = |(column, field): (&ArrayRef, &FieldRef)| cast(column, field.data_type());
    let columns = batch.columns().iter().zip(schema.fields()).map(conform).try_collect()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}
