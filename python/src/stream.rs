//! A running query, read one batch at a time.

use std::sync::Arc;

use arrow_pyarrow::ToPyArrow;
use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use itertools::Itertools;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::engine::{Engine, Stack};
use crate::tuples::tuples;

#[pyclass(frozen, module = "datafusion_index._native")]
pub struct Stream {
    engine: Arc<Engine>,
    schema: SchemaRef,
    /// `None` once it has ended, failed or been interrupted, and while it is read.
    batches: Mutex<Option<SendableRecordBatchStream>>,
    stack: Stack,
}

impl Stream {
    pub fn new(engine: Arc<Engine>, batches: SendableRecordBatchStream, stack: Stack) -> Self {
        Self { engine, schema: batches.schema(), batches: Mutex::new(Some(batches)), stack }
    }

    fn next(&self, py: Python<'_>) -> PyResult<Option<RecordBatch>> {
        self.engine.wait(py, self.stack, async |_| {
            let Some(mut batches) = self.batches.lock().take() else {
                return Ok(None);
            };
            while let Some(batch) = batches.try_next().await? {
                if batch.num_rows() > 0 {
                    *self.batches.lock() = Some(batches);
                    return conformed(batch, &self.schema).map(Some);
                }
            }
            Ok(None)
        })
    }
}

#[pymethods]
impl Stream {
    #[getter]
    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.schema.to_pyarrow(py)
    }

    /// A batch for pyarrow, which shares its buffers. `None` at the end.
    fn next_batch<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.next(py)?.map(|batch| batch.to_pyarrow(py)).transpose()
    }

    fn next_tuples<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyList>>> {
        self.next(py)?.map(|batch| tuples(py, &batch)).transpose()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let Some(batches) = self.batches.get_mut().take() else { return };
        if self.engine.is_forked() {
            return std::mem::forget(batches);
        }
        let session = self.engine.session();
        let _in_the_runtime = session.as_ref().map(|session| session.threads.handle.enter());
        self.stack.run(|| drop(batches));
    }
}

/// An operator's batches can differ from its schema in what may be NULL, or in metadata. Other engines refuse that.
pub fn conformed(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    if batch.schema_ref() == schema {
        return Ok(batch);
    }
    let conform = |(column, field): (&ArrayRef, &FieldRef)| cast(column, field.data_type());
    let columns = batch.columns().iter().zip(schema.fields()).map(conform).try_collect()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}
