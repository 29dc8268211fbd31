//! Running statements and backslash commands.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use datafusion::common::exec_datafusion_err;
use datafusion::config::ConfigOptions;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::physical_plan::collect;
use datafusion::prelude::SessionContext;
use datafusion_cli::command::{Command, OutputFormat};
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreRegistry;
use datafusion_cli::print_options::PrintOptions;
use datafusion_index::SessionContextIndexExt;
use datafusion_index::bindings::{
    CatalogAccess, Rows, RunOptions, Statement, attach_catalog, dialect_of, error_message,
};
use futures::FutureExt;

use crate::args::Args;
use crate::output::{Output, TABLE_ROWS};
use crate::progress::BuildBar;
use crate::script::{Item, Script};
use crate::session;

/// How deep `\i` may nest, so that a file that includes itself fails.
const MAX_INCLUDES: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnError {
    Stop,
    Continue,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Continue,
    Quit,
}

pub struct Shell {
    pub context: SessionContext,
    pub output: Output,
    /// Set once the shell has continued past a failure, which the exit status must show.
    pub has_failed: bool,
    includes: usize,
}

pub fn report(error: &DataFusionError) {
    eprintln!("Error: {}", error_message(error));
}

/// Whether the reader of standard output has gone, as `head` does.
pub fn is_broken_pipe(error: &DataFusionError) -> bool {
    matches!(error, DataFusionError::IoError(error) if error.kind() == ErrorKind::BrokenPipe)
}

impl Shell {
    pub async fn start(args: &Args, prepare: impl AsyncFnOnce(SessionState) -> Result<SessionState>) -> Result<Self> {
        let catalog = args.catalog()?;
        if let Some(folder) = &args.data_path {
            std::env::set_current_dir(folder)?;
        }
        let stores = Arc::new(InstrumentedObjectStoreRegistry::new().with_profile_mode(args.object_store_profiling));
        let context = session::create(args, stores.clone(), prepare).await?;
        if let Some(catalog) = catalog {
            // A job's own tables and settings are not the user's to remember.
            let access = if args.job.is_some() { CatalogAccess::Read } else { CatalogAccess::ReadWrite };
            attach_catalog(&context, &catalog, access)?;
        }
        Ok(Self {
            context,
            output: Output {
                options: PrintOptions {
                    format: args.format,
                    quiet: args.quiet,
                    maxrows: args.maxrows.unwrap_or(TABLE_ROWS),
                    color: args.color,
                    instrumented_registry: stores,
                },
                caps_exports: args.maxrows.is_some(),
            },
            has_failed: false,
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
        // On a thread of its own, so that Ctrl-C works while a pipe is silent.
        let (sender, mut lines) = tokio::sync::mpsc::channel(64);
        std::thread::spawn(move || BufReader::new(input).split(b'\n').try_for_each(|line| sender.blocking_send(line)));
        let mut script = Script::default();
        let mut number = 0;
        while let Some(line) = lines.recv().await {
            number += 1;
            let line = String::from_utf8(line?)
                .map_err(|_| exec_datafusion_err!("line {number} is not UTF-8 text: save the script as UTF-8"))?;
            let line = line.strip_suffix('\r').unwrap_or(&line);
            // A script with only carriage returns for line ends arrives as one line, which a comment would swallow.
            let line = if number == 1 { line.replace('\r', "\n") } else { line.into() };
            for item in script.push(&line, dialect_of(&self.options().sql_parser).as_ref()) {
                if self.run(item, on_error).await? == Flow::Quit {
                    return Ok(Flow::Quit);
                }
            }
        }
        match script.finish(dialect_of(&self.options().sql_parser).as_ref()) {
            Some(item) => self.run(item, on_error).await,
            None => Ok(Flow::Continue),
        }
    }

    async fn run(&mut self, item: Item, on_error: OnError) -> Result<Flow> {
        let outcome = match item {
            Item::Sql(sql) => match AssertUnwindSafe(self.run_sql(&sql)).catch_unwind().await {
                Ok(outcome) => outcome.map(|()| Flow::Continue),
                // DataFusion's own scan can panic on a file that shrinks under it. The panic has printed itself.
                Err(_) => Err(exec_datafusion_err!("the statement panicked: retry it if a file changed meanwhile")),
            },
            Item::Command(command) => self.run_command(&command, on_error).await,
        };
        match outcome {
            Err(error) if on_error == OnError::Continue && !is_broken_pipe(&error) => {
                report(&error);
                self.has_failed = true;
                Ok(Flow::Continue)
            }
            outcome => outcome,
        }
    }

    async fn run_sql(&self, sql: &str) -> Result<()> {
        let started = Instant::now();
        let bar = BuildBar::default();
        let options = RunOptions::default().with_progress(bar.listener());
        let rows = Statement::new(sql, &self.context).stream(&self.context, &[], options).await;
        drop(bar);
        self.output.print(rows?, &self.context, started).await
    }

    async fn run_command(&mut self, text: &str, on_error: OnError) -> Result<Flow> {
        let unknown = |()| exec_datafusion_err!("\\{text} is not a command: \\? lists them");
        let words: Vec<_> = text.split_whitespace().collect();
        if let ["di" | "di+", table @ ..] = &words[..] {
            let from = if table.is_empty() { String::new() } else { format!(" FROM {}", table.join(" ")) };
            self.run_sql(&format!("SHOW INDEXES{from}")).await?;
            return Ok(Flow::Continue);
        }
        match words.join(" ").parse().map_err(unknown)? {
            Command::Quit => return Ok(Flow::Quit),
            Command::ListTables => self.run_sql("SHOW TABLES").await?,
            Command::DescribeTableStmt(table) => {
                self.run_sql(&format!("SHOW COLUMNS FROM {table}")).await?;
                self.print_any_indexes(&table).await?
            }
            Command::Help => {
                Command::Help.execute(&self.context, &mut self.output.options).await?;
                self.output.notice("\\di [table] lists indexes.")?
            }
            // datafusion-cli would print its confirmation of these three into an export.
            Command::OutputFormat(option) => {
                if let Some(option) = &option {
                    let OutputFormat::ChangeFormat(name) = option.parse().map_err(unknown)?;
                    self.output.options.format = name.parse().map_err(|_| {
                        exec_datafusion_err!("{name} is not a format: use csv, tsv, table, json, nd-json or automatic")
                    })?;
                }
                if option.is_none() || !self.output.options.quiet {
                    self.output.notice(format!("Output format is {:?}.", self.output.options.format))?;
                }
            }
            Command::QuietMode(quiet) => {
                self.output.options.quiet = quiet.unwrap_or(self.output.options.quiet);
                let verb = if quiet.is_some() { "set to" } else { "is" };
                self.output.notice(format!("Quiet mode {verb} {}", self.output.options.quiet))?;
            }
            Command::ObjectStoreProfileMode(mode) => {
                let stores = &self.output.options.instrumented_registry;
                if let Some(mode) = &mode {
                    let unknown = |_| exec_datafusion_err!("{mode} is not a mode: use disabled, summary or trace");
                    stores.set_instrument_mode(mode.parse().map_err(unknown)?);
                }
                let verb = if mode.is_some() { "set to" } else { "is" };
                self.output.notice(format!("ObjectStore Profile mode {verb} {}", stores.instrument_mode()))?;
            }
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
            command => command.execute(&self.context, &mut self.output.options).await?,
        }
        Ok(Flow::Continue)
    }

    async fn print_any_indexes(&self, table: &str) -> Result<()> {
        let started = Instant::now();
        // The table has been described, even if its indexes cannot be reached.
        let indexes = match self.context.sql_with_indexes(&format!("SHOW INDEXES FROM {table}")).await {
            Ok(indexes) => indexes.select_columns(&["index_name", "definition", "status"])?,
            Err(error) => {
                log::warn!("cannot list the indexes of {table}: {}", error_message(&error));
                return Ok(());
            }
        };
        let plan = indexes.create_physical_plan().await?;
        let ready = collect(plan.clone(), self.context.task_ctx()).await?;
        if ready.iter().all(|batch| batch.num_rows() == 0) {
            return Ok(());
        }
        let rows = Rows { ready, rest: None, properties: plan.properties().clone(), is_report: true };
        self.output.print(rows, &self.context, started).await
    }

    /// Resets the nesting of `\i`, which Ctrl-C may have interrupted.
    pub fn reset(&mut self) {
        self.includes = 0;
    }
}
