//! A planned query, which runs each time that it is read.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::arrow::util::pretty::pretty_format_batches_with_schema;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::physical_plan::{collect, execute_stream};
use datafusion_index::bindings::Shortcut;
use itertools::Itertools;
use pyo3::prelude::*;

use crate::engine::{Engine, Session, Stack};
use crate::statement::Outcome;
use crate::stream::Stream;

/// How much a preview shows of anything but a report.
const PREVIEW_ROWS: usize = 20;
const PREVIEW_LETTERS: usize = 100;

#[pyclass(frozen, module = "datafusion_index._native")]
pub struct Query {
    engine: Arc<Engine>,
    /// `None` only while it is dropped.
    source: Option<Source>,
    stack: Stack,
}

pub enum Source {
    Planned(Box<Outcome>),
    /// It is planned only if its lookup proves to need that.
    Shortcut(Shortcut),
}

/// The first rows, as text.
#[pyclass(frozen, get_all, module = "datafusion_index._native")]
pub struct Preview {
    names: Vec<String>,
    rows: Vec<Vec<String>>,
    /// The same, drawn as a table.
    text: String,
    has_more: bool,
}

impl Query {
    pub fn new(engine: Arc<Engine>, source: Source, stack: Stack) -> Self {
        Self { engine, source: Some(source), stack }
    }

    fn source(&self) -> &Source {
        self.source.as_ref().expect("it has not been dropped")
    }

    async fn planned<T>(&self, session: &Session, work: impl AsyncFnOnce(&Outcome) -> Result<T>) -> Result<T> {
        match self.source() {
            Source::Planned(outcome) => work(outcome).await,
            Source::Shortcut(shortcut) => work(&Outcome::of(shortcut.frame(&session.context)?, false)).await,
        }
    }
}

#[pymethods]
impl Query {
    #[getter]
    fn columns(&self) -> Vec<String> {
        let schema = match self.source() {
            Source::Planned(outcome) => outcome.plan.schema().inner(),
            Source::Shortcut(shortcut) => shortcut.schema(),
        };
        schema.fields().iter().map(|field| field.name().clone()).collect()
    }

    fn start(&self, py: Python<'_>) -> PyResult<Stream> {
        self.engine.wait(py, self.stack, async |session| {
            if let Source::Shortcut(shortcut) = self.source()
                && let Some(rows) = shortcut.rows(&session.context).await
            {
                return Ok(Stream::of_rows(self.engine.clone(), shortcut.schema().clone(), rows));
            }
            let start = async |Outcome { state, plan, .. }: &Outcome| {
                execute_stream(state.create_physical_plan(plan).await?, state.task_ctx())
            };
            Ok(Stream::new(self.engine.clone(), Box::pin(self.planned(session, start)).await?, self.stack))
        })
    }

    fn preview(&self, py: Python<'_>) -> PyResult<Preview> {
        let preview = async |Outcome { state, plan, is_report }: &Outcome| {
            let plan = match is_report {
                true => plan.clone(),
                false => LogicalPlanBuilder::from(plan.clone()).limit(0, Some(PREVIEW_ROWS + 1))?.build()?,
            };
            let batches = collect(state.create_physical_plan(&plan).await?, state.task_ctx()).await?;
            Preview::try_new(self.columns(), &batches, *is_report)
        };
        self.engine.wait(py, self.stack, async |session| self.planned(session, preview).await)
    }
}

impl Drop for Query {
    fn drop(&mut self) {
        let source = self.source.take();
        if self.engine.is_forked() { std::mem::forget(source) } else { self.stack.run(|| drop(source)) }
    }
}

impl Preview {
    fn try_new(names: Vec<String>, batches: &[RecordBatch], is_whole: bool) -> Result<Self> {
        let options = FormatOptions::new().with_null("NULL");
        let shortened = |cell: String| match cell.char_indices().nth(PREVIEW_LETTERS) {
            Some((end, _)) if !is_whole => format!("{}…", &cell[..end]),
            _ => cell,
        };
        let mut rows: Vec<Vec<String>> = Vec::new();
        for batch in batches {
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
