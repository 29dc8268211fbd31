//! Running statements and backslash commands. datafusion-cli parses before any hook of its own, so
//! index statements are picked out here, and everything else is handed to it.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use datafusion::common::exec_datafusion_err;
use datafusion::config::ConfigOptions;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, dialect_from_str};
use datafusion_cli::command::{Command, OutputFormat};
use datafusion_cli::exec::exec_from_commands;
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreRegistry;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::{MaxRows, PrintOptions};
use datafusion_index::{IndexError, IndexStatement};

use crate::args::Args;
use crate::progress::BuildBar;
use crate::script::{Item, Script};
use crate::session;

/// How deep `\i` may nest, so that a file that includes itself fails.
const MAX_INCLUDES: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnError {
    Stop,
    GoOn,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Continue,
    Quit,
}

pub struct Shell {
    context: SessionContext,
    pub print: PrintOptions,
    includes: usize,
}

/// Prints an error, without DataFusion's "External error" around one of ours.
pub fn report(error: &DataFusionError) {
    match IndexError::find(error) {
        Some(ours) => eprintln!("Error: {ours}"),
        None => eprintln!("Error: {error}"),
    }
}

pub fn dialect_of(options: &ConfigOptions) -> Box<dyn Dialect> {
    dialect_from_str(options.sql_parser.dialect).unwrap_or(Box::new(GenericDialect))
}

impl Shell {
    pub async fn start(args: &Args, prepare: impl AsyncFnOnce(SessionState) -> Result<SessionState>) -> Result<Self> {
        let stores = Arc::new(InstrumentedObjectStoreRegistry::new().with_profile_mode(args.object_store_profiling));
        Ok(Self {
            context: session::create(args, stores.clone(), prepare).await?,
            print: PrintOptions {
                format: args.format,
                quiet: args.quiet,
                maxrows: args.maxrows,
                color: args.color,
                instrumented_registry: stores,
            },
            includes: 0,
        })
    }

    pub fn options(&self) -> Arc<ConfigOptions> {
        self.context.state_ref().read().config_options().clone()
    }

    pub async fn run_file(&mut self, path: &Path, on_error: OnError) -> Result<Flow> {
        let file = File::open(path).map_err(|error| exec_datafusion_err!("cannot open {}: {error}", path.display()))?;
        self.run_lines(file, on_error).await
    }

    pub async fn run_text(&mut self, text: &str, on_error: OnError) -> Result<Flow> {
        self.run_lines(std::io::Cursor::new(text.to_owned()), on_error).await
    }

    /// Runs each statement as soon as its last line arrives.
    pub async fn run_lines(&mut self, input: impl Read + Send + 'static, on_error: OnError) -> Result<Flow> {
        // On a thread of its own, so that Ctrl-C is heard while a pipe is silent.
        let (sender, mut lines) = tokio::sync::mpsc::channel(64);
        std::thread::spawn(move || BufReader::new(input).split(b'\n').try_for_each(|line| sender.blocking_send(line)));
        let (mut script, mut number) = (Script::default(), 0);
        while let Some(line) = lines.recv().await {
            number += 1;
            let line = String::from_utf8(line?)
                .map_err(|_| exec_datafusion_err!("line {number} is not UTF-8 text: save the script as UTF-8"))?;
            let line = line.strip_suffix('\r').unwrap_or(&line);
            // A script with only carriage returns for line ends arrives as one line, which a comment would swallow.
            let line = if number == 1 { line.replace('\r', "\n") } else { line.into() };
            for item in script.push(&line, dialect_of(&self.options()).as_ref()) {
                if self.run(item, on_error).await? == Flow::Quit {
                    return Ok(Flow::Quit);
                }
            }
        }
        match script.finish(dialect_of(&self.options()).as_ref()) {
            Some(item) => self.run(item, on_error).await,
            None => Ok(Flow::Continue),
        }
    }

    async fn run(&mut self, item: Item, on_error: OnError) -> Result<Flow> {
        let outcome = match item {
            Item::Sql(sql) => self.run_sql(sql).await.map(|()| Flow::Continue),
            Item::Command(command) => self.run_command(&command, on_error).await,
        };
        match outcome {
            Err(error) if on_error == OnError::GoOn => {
                report(&error);
                Ok(Flow::Continue)
            }
            outcome => outcome,
        }
    }

    async fn run_sql(&self, sql: String) -> Result<()> {
        let (started, options) = (Instant::now(), self.options());
        let Some(statement) = IndexStatement::parse(&sql, &options)? else {
            return exec_from_commands(&self.context, vec![sql], &self.print).await;
        };
        let bar = BuildBar::new();
        let result = statement.with_progress(bar.listener()).execute(&self.context).await?;
        drop(bar);

        let (schema, batches) = (result.schema().inner().clone(), result.collect().await?);
        let print = PrintOptions {
            format: if self.print.format == PrintFormat::Automatic { PrintFormat::Table } else { self.print.format },
            maxrows: MaxRows::Unlimited,
            ..self.print.clone()
        };
        print.print_batches(
            schema,
            &batches,
            started,
            batches.iter().map(|batch| batch.num_rows()).sum(),
            &options.format,
        )
    }

    async fn run_command(&mut self, text: &str, on_error: OnError) -> Result<Flow> {
        let unknown = |()| exec_datafusion_err!("\\{text} is not a command: \\? lists them");
        match text.split_whitespace().collect::<Vec<_>>().join(" ").parse().map_err(unknown)? {
            Command::Quit => return Ok(Flow::Quit),
            Command::OutputFormat(Some(option)) => {
                option.parse::<OutputFormat>().map_err(unknown)?.execute(&mut self.print)?
            }
            Command::OutputFormat(None) => println!("Output format is {:?}.", self.print.format),
            Command::Include(Some(path)) if self.includes == MAX_INCLUDES => {
                return Err(exec_datafusion_err!(
                    "\\i nests more than {MAX_INCLUDES} deep at {path}: does it include itself?"
                ));
            }
            Command::Include(Some(path)) => {
                self.includes += 1;
                let flow = Box::pin(self.run_file(Path::new(&path), on_error)).await;
                self.includes -= 1;
                return flow;
            }
            command => command.execute(&self.context, &mut self.print).await?,
        }
        Ok(Flow::Continue)
    }

    /// After Ctrl-C, which may have cut an `\i` short.
    pub fn reset(&mut self) {
        self.includes = 0;
    }
}
