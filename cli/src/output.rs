//! Printing results. A table is for a person, and is drawn once its rows are in. Every other format
//! is an export: its rows are streamed, and nothing else goes to standard output.

use std::fmt::Display;
use std::io::{Write, stderr, stdout};
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::{csv, json};
use datafusion::common::plan_err;
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::prelude::SessionContext;
use datafusion_cli::object_storage::instrumented::{InstrumentedObjectStoreMode, RequestSummaries};
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::{MaxRows, PrintOptions};
use datafusion_index::bindings::{Rows, TextFormat, json_writer, with_distinct_names};
use futures::TryStreamExt;

/// The rows that a table shows unless `--maxrows` is given.
pub const TABLE_ROWS: MaxRows = MaxRows::Limited(40);

pub struct Output {
    pub options: PrintOptions,
    /// Whether the user gave `options.maxrows`, so that it applies to exports too.
    pub caps_exports: bool,
}

impl Output {
    pub async fn print(&self, rows: Rows, context: &SessionContext, started: Instant) -> Result<()> {
        let is_unbounded = rows.properties.boundedness.is_unbounded();
        if is_unbounded && rows.properties.emission_type == EmissionType::Final {
            return plan_err!("the query has no result until its source ends, and the source is unbounded");
        }
        // A plan, a list of settings, or what a statement did is never cut short.
        let cap = match self.options.maxrows {
            MaxRows::Limited(cap) if !rows.is_report => cap,
            _ => usize::MAX,
        };
        let format = match self.options.format {
            PrintFormat::Table if is_unbounded => {
                return plan_err!("a table cannot show an unbounded source: use --format csv or nd-json");
            }
            PrintFormat::Automatic if is_unbounded => PrintFormat::Csv,
            PrintFormat::Table | PrintFormat::Automatic => {
                let count = draw_table(rows.into_stream(), cap, &context.task_ctx()).await?;
                return self.summarize(&mut stdout(), count, cap, started);
            }
            format => format,
        };
        let cap = if self.caps_exports { cap } else { usize::MAX };
        let count = export(rows.into_stream(), format, cap).await?;
        self.summarize(&mut stderr(), count, cap, started)
    }

    /// Prints a message that is not a result.
    pub fn notice(&self, text: impl Display) -> Result<()> {
        match self.options.format {
            PrintFormat::Table | PrintFormat::Automatic => writeln!(stdout(), "{text}")?,
            _ => writeln!(stderr(), "{text}")?,
        }
        Ok(())
    }

    /// Prints the row count and any profile, in datafusion-cli's words, which scripts may look for.
    fn summarize(&self, out: &mut impl Write, rows: usize, cap: usize, started: Instant) -> Result<()> {
        if self.options.quiet {
            return Ok(());
        }
        let cut = if rows > cap { format!("(First {cap} displayed. Use --maxrows to adjust)") } else { String::new() };
        writeln!(out, "{rows} row(s) fetched. {cut}\nElapsed {:.3} seconds.\n", started.elapsed().as_secs_f64())?;

        let stores = &self.options.instrumented_registry;
        if stores.instrument_mode() == InstrumentedObjectStoreMode::Disabled {
            return Ok(());
        }
        writeln!(out, "Object Store Profiling")?;
        for store in stores.stores() {
            let requests = store.take_requests();
            if requests.is_empty() {
                continue;
            }
            writeln!(out, "{store}")?;
            if stores.instrument_mode() == InstrumentedObjectStoreMode::Trace {
                requests.iter().try_for_each(|request| writeln!(out, "{request}"))?;
                writeln!(out)?;
            }
            writeln!(out, "Summaries:\n{}", RequestSummaries::new(&requests))?;
        }
        Ok(())
    }
}

/// `batch` with the metadata of the result's columns, which marks UUIDs. An operator's batches can lack it.
fn with_schema(batch: &RecordBatch, schema: &SchemaRef) -> RecordBatch {
    batch.clone().with_schema(schema.clone()).unwrap_or_else(|_| batch.clone())
}

/// Draws up to `cap` rows as a table, and returns how many rows there were.
async fn draw_table(mut batches: SendableRecordBatchStream, cap: usize, context: &TaskContext) -> Result<usize> {
    let memory = MemoryConsumer::new("dfindex").register(context.memory_pool());
    let (schema, mut shown) = (batches.schema(), Vec::new());
    let mut rows = 0;
    while let Some(batch) = batches.try_next().await? {
        // One row past the cap makes the table show that it is cut.
        if rows <= cap {
            // With a cap the few batches that are kept are no more than a scan holds anyway.
            if cap == usize::MAX {
                let advice = "a table holds all of its rows in memory: use --format csv, which streams them";
                memory.try_grow(get_record_batch_memory_size(&batch)).map_err(|error| error.context(advice))?;
            }
            shown.push(TextFormat::Table.convert(&with_schema(&batch, &schema))?);
        }
        rows += batch.num_rows();
    }
    let cap = if cap == usize::MAX { MaxRows::Unlimited } else { MaxRows::Limited(cap) };
    let style = &context.session_config().options().format;
    PrintFormat::Table.print_batches(&mut stdout().lock(), schema, &shown, cap, true, style)?;
    Ok(rows)
}

/// Streams up to `cap` rows in `format`, and returns how many rows there were.
async fn export(mut batches: SendableRecordBatchStream, format: PrintFormat, cap: usize) -> Result<usize> {
    let mut encoder = Encoder::new(format);
    let mut rows = 0_usize;
    while let Some(batch) = batches.try_next().await? {
        let batch = with_schema(&batch, &batches.schema());
        let wanted = batch.num_rows().min(cap.saturating_sub(rows));
        rows += batch.num_rows();
        // A batch of wide rows makes a great deal of text.
        const TEXT_BYTES: usize = 1 << 20;
        let step = (TEXT_BYTES * wanted / get_record_batch_memory_size(&batch).max(1)).max(1);
        for start in (0..wanted).step_by(step) {
            stdout().write_all(&encoder.encode(&batch.slice(start, step.min(wanted - start)))?)?;
        }
    }
    // A statement such as `CREATE TABLE` has no columns, and prints nothing.
    if !batches.schema().fields().is_empty() {
        stdout().write_all(&encoder.finish(batches.schema())?)?;
    }
    stdout().flush()?;
    Ok(rows)
}

/// Turns batches into text. Arrow's writers write to a buffer, since on a pipe they would hide why a write failed.
enum Encoder {
    Separated { delimiter: u8, needs_header: bool },
    Array(json::ArrayWriter<Vec<u8>>),
    Lines(json::LineDelimitedWriter<Vec<u8>>),
}

impl Encoder {
    fn new(format: PrintFormat) -> Self {
        match format {
            PrintFormat::Json => Self::Array(json_writer(Vec::new())),
            PrintFormat::NdJson => Self::Lines(json_writer(Vec::new())),
            PrintFormat::Tsv => Self::Separated { delimiter: b'\t', needs_header: true },
            _ => Self::Separated { delimiter: b',', needs_header: true },
        }
    }

    fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        Ok(match self {
            Self::Separated { delimiter, needs_header } => {
                let builder = csv::WriterBuilder::new().with_delimiter(*delimiter);
                let mut writer = builder.with_header(std::mem::take(needs_header)).build(Vec::new());
                writer.write(&TextFormat::Separated.convert(batch)?)?;
                writer.into_inner()
            }
            Self::Array(writer) => {
                writer.write(&with_distinct_names(batch)?).map(|()| std::mem::take(writer.get_mut()))?
            }
            Self::Lines(writer) => {
                writer.write(&with_distinct_names(batch)?).map(|()| std::mem::take(writer.get_mut()))?
            }
        })
    }

    fn finish(mut self, schema: SchemaRef) -> Result<Vec<u8>> {
        match self {
            Self::Separated { needs_header: true, .. } => self.encode(&RecordBatch::new_empty(schema)),
            Self::Array(mut writer) => {
                writer.finish()?;
                Ok([writer.into_inner(), b"\n".to_vec()].concat())
            }
            Self::Separated { .. } | Self::Lines(_) => Ok(Vec::new()),
        }
    }
}
