//! The native half of `Connection`.

use std::borrow::Cow;
use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow_pyarrow::PyArrowType;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::{DFSchema, TableReference};
use datafusion::logical_expr::CreateExternalTable;
use datafusion_index::bindings::{
    RunOptions, Statement, current_provider, parse_size, register_rows, register_table, set_setting, stop_auto_refresh,
};
use datafusion_index::{IndexRuntime, Progress, SessionContextIndexExt, Stage};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::engine::{Engine, Session, Stack, Threads};
use crate::errors::{InvalidError, NotFoundError, exception};
use crate::parameters::convert_parameters;
use crate::query::Query;
use crate::table::Table;
use crate::{logging, session};

const MAX_THREADS: usize = 4_096;
/// How long a cancelled build may take to delete its files. The rest are left to the cleaner.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(2);

#[pyclass(frozen, module = "datafusion_index._native")]
pub struct Connection {
    engine: Arc<Engine>,
}

/// A table of files, as the dict that `register` has made of its arguments.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Files {
    locations: Vec<String>,
    format: Option<String>,
    options: HashMap<String, String>,
    schema: Option<PyArrowType<Schema>>,
    partitioned_by: Vec<String>,
}

/// A statement's latest progress on one index.
struct IndexProgress {
    index: Arc<str>,
    /// Reading is the first half, and writing the second.
    fraction: f64,
}

/// A statement whose placeholders have been found.
#[pyclass(frozen, module = "datafusion_index._native")]
pub struct Prepared {
    statement: Statement,
    stack: Stack,
}

#[pymethods]
impl Connection {
    #[new]
    fn new(
        py: Python<'_>,
        memory_limit: Option<&str>,
        threads: Option<i64>,
        catalog: Option<PathBuf>,
        is_read_only: bool,
    ) -> PyResult<Self> {
        let unreadable = |advice| InvalidError::new_err(format!("memory_limit is not a size: {advice}"));
        let memory_limit = memory_limit.map(parse_size).transpose().map_err(unreadable)?;
        let threads = match threads {
            None => std::thread::available_parallelism().map_or(1, NonZeroUsize::get),
            Some(count) if (1..=MAX_THREADS as i64).contains(&count) => count as usize,
            Some(count) => {
                return Err(InvalidError::new_err(format!("threads is {count}: give from 1 to {MAX_THREADS}")));
            }
        };
        logging::collect();
        let start = || {
            let context = session::create(session::Options { memory_limit, threads, catalog, is_read_only });
            let threads = Threads::start(threads)?;
            Ok(Session { context: threads.handle.block_on(context)?, threads })
        };
        Ok(Self { engine: Engine::new(py.detach(|| Stack::DEFAULT.run(start)).map_err(exception)?) })
    }

    fn set(&self, py: Python<'_>, name: &str, value: &str) -> PyResult<()> {
        self.engine.wait(py, Stack::DEFAULT, async |session| set_setting(&session.context, name, value).await)
    }

    /// Finds the placeholders of `sql`. With `check`, a statement that could never run is refused.
    fn prepare(&self, py: Python<'_>, sql: &str, check: bool) -> PyResult<Prepared> {
        let statement = Statement::with_parameters(sql, &self.engine.session()?.context).map_err(exception)?;
        let stack = Stack::for_statement(sql);
        if check {
            self.engine.wait(py, stack, async |session| statement.check(&session.context).await)?;
        }
        Ok(Prepared { statement, stack })
    }

    /// Plans a query, or runs anything else. Index work shows its progress.
    fn execute(&self, py: Python<'_>, statement: &Bound<'_, PyAny>, parameters: &Bound<'_, PyAny>) -> PyResult<Query> {
        let (statement, stack) = match statement.cast::<Prepared>().map(Bound::get) {
            Ok(prepared) => (Cow::Borrowed(&prepared.statement), prepared.stack),
            Err(_) => {
                let sql = statement.extract()?;
                (Cow::Owned(Statement::new(sql, &self.engine.session()?.context)), Stack::for_statement(sql))
            }
        };
        let values = convert_parameters(statement.parameters(), parameters)?;
        // Giving up the GIL and taking it back would take longer than this, and far longer beside another thread.
        if let Some(result) =
            self.engine.at_once(stack, |session| statement.execute_if_cached(&session.context, &values))?
        {
            return Ok(Query::new(self.engine.clone(), result, stack));
        }
        let latest_progress = Arc::new(Mutex::new(None::<IndexProgress>));
        let listener = {
            let latest_progress = latest_progress.clone();
            move |progress| IndexProgress::update(&mut latest_progress.lock(), progress)
        };
        // The bar is made at the first report, so that a lookup does not pay for it.
        let mut bar = None;
        let tick = |py: Python<'_>| {
            let latest = latest_progress.lock().as_ref().map(|latest| (latest.index.to_string(), latest.fraction));
            let Some(arguments) = latest else { return Ok(()) };
            let bar = match &bar {
                Some(bar) => bar,
                None => bar.insert(py.import("datafusion_index._progress")?.call_method0("Progress")?.unbind()),
            };
            bar.call_method1(py, "show", arguments).map(drop)
        };
        let options = RunOptions::default().with_progress(listener);
        let run = async |session: &Session| statement.execute(&session.context, &values, options).await;
        let outcome = self.engine.wait_ticking(py, stack, run, tick);
        if outcome.is_err()
            && latest_progress.lock().is_some()
            && let Ok(session) = self.engine.session()
        {
            py.detach(|| finish_writes(&session));
        }
        let cleared = bar.map(|bar| bar.call_method0(py, "clear")).transpose();
        let query = Query::new(self.engine.clone(), outcome?, stack);
        cleared.map(|_| query)
    }

    fn register(&self, py: Python<'_>, name: &str, files: Files) -> PyResult<()> {
        let Files { locations, format, options, schema, partitioned_by } = files;
        self.engine.wait(py, Stack::DEFAULT, async |session| {
            let name = TableReference::bare(normalize_table_name(name, session));
            let columns = DFSchema::try_from(schema.map_or_else(Schema::empty, |schema| schema.0))?;
            columns.check_names()?;
            let table = CreateExternalTable::builder(name, "", format.unwrap_or_default(), Arc::new(columns));
            let table = table.with_locations(locations).with_partition_cols(partitioned_by).with_options(options);
            register_table(&session.context, &table.with_or_replace(true).build()).await
        })
    }

    fn register_rows(&self, py: Python<'_>, name: &str, rows: PyArrowType<arrow_pyarrow::Table>) -> PyResult<()> {
        let (rows, schema) = rows.0.into_inner();
        self.engine.wait(py, Stack::DEFAULT, async |session| {
            register_rows(&session.context, TableReference::bare(normalize_table_name(name, session)), schema, rows)
        })
    }

    /// Finds the table of exactly this name, or else the one that SQL would take it to mean.
    fn table(&self, py: Python<'_>, name: &str) -> PyResult<Table> {
        let found = self.engine.wait(py, Stack::DEFAULT, async |session| {
            let context = &session.context;
            let candidates = [TableReference::bare(name), TableReference::parse_str(name)];
            let Some(name) = candidates.into_iter().find(|name| context.table_exist(name.clone()).unwrap_or(false))
            else {
                return Ok(None);
            };
            Ok(Some(Table::new(self.engine.clone(), current_provider(context, &name).await?, name)))
        })?;
        found.ok_or_else(|| {
            NotFoundError::new_err(format!("there is no table {name}: register it, or see db.sql(\"SHOW TABLES\")"))
        })
    }

    fn close(&self, py: Python<'_>) {
        if let Some(session) = self.engine.close() {
            py.detach(move || {
                session.threads.run_for(CLEANUP_TIMEOUT, stop_auto_refresh(&session.context));
                finish_writes(&session);
            });
        }
    }

    /// How many queries have run a cached plan.
    #[getter]
    fn shortcuts_taken(&self) -> PyResult<u64> {
        let runtime = self.engine.session()?.context.copied_config().get_extension::<IndexRuntime>();
        Ok(runtime.map_or(0, |runtime| runtime.shortcuts_taken()))
    }

    #[getter]
    fn closed(&self) -> bool {
        self.engine.session().is_err()
    }
}

/// Folds a plain word to lower case, so that SQL finds it without quotes.
fn normalize_table_name(name: &str, session: &Session) -> String {
    let folds = session.context.state_ref().read().config_options().sql_parser.enable_ident_normalization;
    let is_a_word = !name.starts_with(|first: char| first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    if folds && is_a_word { name.to_ascii_lowercase() } else { name.into() }
}

fn finish_writes(session: &Session) {
    session.threads.run_for(CLEANUP_TIMEOUT, session.context.index_writes_finished());
}

impl IndexProgress {
    /// Keeps the furthest progress, since reports can arrive out of order.
    fn update(latest: &mut Option<Self>, progress: Progress) {
        let start = if progress.stage == Stage::Reading { 0.0 } else { 0.5 };
        let fraction = start + (progress.done as f64 / progress.total.max(1) as f64).min(1.0) / 2.0;
        if latest.as_ref().is_none_or(|known| known.index != progress.index || known.fraction < fraction) {
            *latest = Some(Self { index: progress.index, fraction });
        }
    }
}
