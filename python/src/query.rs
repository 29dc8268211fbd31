//! A planned query, which runs each time that it is read.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::arrow::util::pretty::pretty_format_batches_with_schema;
use datafusion::error::Result;
use datafusion_index::bindings::{QueryResult, TextFormat};
use itertools::Itertools;
use pyo3::prelude::*;

use crate::engine::{Engine, Stack};
use crate::stream::{Stream, conform_to_schema};

/// How much a preview shows of anything but a report.
const PREVIEW_ROWS: usize = 20;
const PREVIEW_CHARS: usize = 100;

#[pyclass(frozen, module = "datafusion_index._native")]
pub struct Query {
    engine: Arc<Engine>,
    /// `None` only while it is dropped.
    result: Option<QueryResult>,
    stack: Stack,
}

/// The first rows, as text.
#[pyclass(frozen, get_all, module = "datafusion_index._native")]
pub struct Preview {
    names: Vec<String>,
    rows: Vec<Vec<String>>,
    /// The rows, drawn as a table.
    text: String,
    has_more: bool,
}

impl Query {
    pub fn new(engine: Arc<Engine>, result: QueryResult, stack: Stack) -> Self {
        Self { engine, result: Some(result), stack }
    }

    fn result(&self) -> &QueryResult {
        self.result.as_ref().expect("it has not been dropped")
    }
}

#[pymethods]
impl Query {
    #[getter]
    fn columns(&self) -> Vec<String> {
        self.result().schema().fields().iter().map(|field| field.name().clone()).collect()
    }

    fn start(&self, py: Python<'_>) -> PyResult<Stream> {
        self.engine.wait(py, self.stack, async |session| {
            Stream::from_rows(self.engine.clone(), self.result().stream(&session.context).await?, self.stack)
        })
    }

    /// As [`Self::start`], and waits for the first rows, so that most errors come now.
    fn start_and_wait(&self, py: Python<'_>) -> PyResult<Stream> {
        let stream = self.start(py)?;
        stream.read_ahead(py).map(|()| stream)
    }

    /// The count of an `INSERT` or `COPY`, or else -1.
    #[getter]
    fn rows_written(&self) -> i128 {
        self.result().rows_written().map_or(-1, i128::from)
    }

    fn preview(&self, py: Python<'_>) -> PyResult<Preview> {
        let is_whole = self.result().is_report();
        self.engine.wait(py, self.stack, async |session| {
            let frame = self.result().frame(&session.context)?;
            let frame = if is_whole { frame } else { frame.limit(0, Some(PREVIEW_ROWS + 1))? };
            let schema = frame.schema().inner().clone();
            let batches = frame.collect().await?.into_iter().map(|batch| conform_to_schema(batch, &schema));
            Preview::try_new(self.columns(), &batches.collect::<Result<Vec<_>>>()?, is_whole)
        })
    }
}

impl Drop for Query {
    fn drop(&mut self) {
        let result = self.result.take();
        if self.engine.is_forked() { std::mem::forget(result) } else { self.stack.run(|| drop(result)) }
    }
}

impl Preview {
    fn try_new(names: Vec<String>, batches: &[RecordBatch], is_whole: bool) -> Result<Self> {
        let options = FormatOptions::new().with_null("NULL");
        let shortened = |cell: String| match cell.char_indices().nth(PREVIEW_CHARS) {
            Some((end, _)) if !is_whole => format!("{}…", &cell[..end]),
            _ => cell,
        };
        let mut rows: Vec<Vec<String>> = Vec::new();
        for batch in batches {
            let batch = TextFormat::Table.convert(batch)?;
            let columns: Vec<_> =
                batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options)).try_collect()?;
            for row in 0..batch.num_rows() {
                rows.push(columns.iter().map(|column| shortened(column.value(row).to_string())).collect());
            }
        }
        let has_more = !is_whole && rows.len() > PREVIEW_ROWS;
        rows.truncate(rows.len() - usize::from(has_more));

        let mut text = String::new();
        if !names.is_empty() {
            let schema = Schema::new(names.iter().map(|name| Field::new(name, DataType::Utf8, false)).collect_vec());
            let column =
                |at: usize| Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row[at]))) as ArrayRef;
            let batch = RecordBatch::try_new(schema.into(), (0..names.len()).map(column).collect())?;
            text = pretty_format_batches_with_schema(batch.schema(), &[batch])?.to_string();
        }
        Ok(Self { names, rows, text, has_more })
    }
}
