//! The native half of `Connection`.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::{DFSchema, ScalarValue, TableReference};
use datafusion::logical_expr::{CreateExternalTable, LogicalPlan, SetVariable, Statement};
use datafusion::prelude::SessionContext;
use datafusion_index::bindings::{Shape, Shortcut};
use datafusion_index::{IndexRuntime, Progress, SessionContextIndexExt, Stage};
use dfindex::bindings::{byte_size, register};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::engine::{Engine, Session, Stack, Threads};
use crate::errors::{InvalidError, NotFoundError, exception};
use crate::parameters::Template;
use crate::query::{Query, Source};
use crate::table::Table;
use crate::{session, statement, warnings};

const MOST_THREADS: usize = 4_096;
/// How long a cancelled build may take to delete its files. The rest are left to the cleaner.
const TIDYING: Duration = Duration::from_secs(2);

#[pyclass(frozen, module = "datafusion_index._native")]
pub struct Connection {
    engine: Arc<Engine>,
}

/// How far a statement has come with one index.
struct Headway {
    index: Arc<str>,
    /// Reading is the first half, and writing the second.
    fraction: f64,
}

enum Text<'a> {
    Plain(&'a str),
    Prepared(&'a Shape, Vec<ScalarValue>),
}

impl Text<'_> {
    async fn shortcut(self, context: &SessionContext) -> Option<Shortcut> {
        let shortcut = match self {
            Self::Plain(sql) => Shortcut::of_plain(context, sql).await,
            Self::Prepared(shape, values) => Shortcut::of(context, shape, values).await,
        };
        shortcut?.with_current_columns(context).await
    }
}

#[pymethods]
impl Connection {
    #[new]
    fn new(py: Python<'_>, memory_limit: Option<&str>, threads: Option<i64>) -> PyResult<Self> {
        let unreadable = |advice| InvalidError::new_err(format!("memory_limit is not a size: {advice}"));
        let memory_limit = memory_limit.map(byte_size).transpose().map_err(unreadable)?;
        let threads = match threads {
            None => std::thread::available_parallelism().map_or(1, NonZeroUsize::get),
            Some(count) if (1..=MOST_THREADS as i64).contains(&count) => count as usize,
            Some(count) => {
                return Err(InvalidError::new_err(format!("threads is {count}: give from 1 to {MOST_THREADS}")));
            }
        };
        warnings::collect();
        let start = || {
            let context = session::create(memory_limit, threads);
            let threads = Threads::start(threads)?;
            Ok(Session { context: threads.handle.block_on(context)?, threads })
        };
        Ok(Self { engine: Engine::new(py.detach(|| Stack::USUAL.run(start)).map_err(exception)?) })
    }

    fn set(&self, py: Python<'_>, variable: String, value: String) -> PyResult<()> {
        let plan = LogicalPlan::Statement(Statement::SetVariable(SetVariable { variable, value }));
        self.engine.wait(py, Stack::USUAL, async |session| session.context.execute_logical_plan(plan).await.map(drop))
    }

    /// Finds the placeholders of `sql`. With `check`, a statement that could never run is refused.
    fn template(&self, py: Python<'_>, sql: &str, check: bool) -> PyResult<Template> {
        let options = self.engine.session()?.context.state_ref().read().config_options().clone();
        let template = Template::try_new(sql, &options).map_err(exception)?;
        if check {
            self.engine
                .wait(py, Stack::for_statement(sql), async |session| statement::check(&template, session).await)?;
        }
        Ok(template)
    }

    /// The query, if it has a shape that needs no planning.
    fn shortcut(
        &self,
        py: Python<'_>,
        statement: &Bound<'_, PyAny>,
        parameters: &Bound<'_, PyAny>,
    ) -> PyResult<Option<Query>> {
        let (text, stack) = match statement.cast::<Template>().map(Bound::get) {
            Ok(template @ Template { shape: Some(shape), .. }) => {
                (Text::Prepared(shape, template.values(parameters)?), template.stack())
            }
            Ok(_) => return Ok(None),
            Err(_) => statement.extract().map(|sql| (Text::Plain(sql), Stack::for_statement(sql)))?,
        };
        let shortcut = self.engine.wait(py, stack, async |session| Ok(text.shortcut(&session.context).await))?;
        Ok(shortcut.map(|shortcut| Query::new(self.engine.clone(), Source::Shortcut(shortcut), stack)))
    }

    /// Plans a query, or runs anything else. While an index is worked on, `show` gets its name and the part done.
    fn run(
        &self,
        py: Python<'_>,
        statement: &Bound<'_, PyAny>,
        parameters: &Bound<'_, PyAny>,
        show: Py<PyAny>,
    ) -> PyResult<Query> {
        let statement = match statement.cast::<Template>() {
            Ok(template) => template.get().with_values(template.get().values(parameters)?),
            Err(_) => statement::Statement::plain(statement.extract()?),
        };
        let headway = Arc::new(Mutex::new(None::<Headway>));
        let listener = {
            let headway = headway.clone();
            move |progress| Headway::note(&mut headway.lock(), progress)
        };
        let tick = |py: Python<'_>| {
            let latest = headway.lock().as_ref().map(|own| (own.index.to_string(), own.fraction));
            latest.map_or(Ok(()), |arguments| show.call1(py, arguments).map(drop))
        };
        let stack = Stack::for_statement(&statement.sql);
        let run = async |session: &Session| statement.run(session, listener).await;
        let outcome = self.engine.wait_ticking(py, stack, run, tick);
        if outcome.is_err()
            && headway.lock().is_some()
            && let Ok(session) = self.engine.session()
        {
            py.detach(|| finish_writes(&session));
        }
        Ok(Query::new(self.engine.clone(), Source::Planned(Box::new(outcome?)), stack))
    }

    fn register(
        &self,
        py: Python<'_>,
        name: &str,
        location: String,
        format: Option<String>,
        options: HashMap<String, String>,
    ) -> PyResult<()> {
        self.engine.wait(py, Stack::USUAL, async |session| {
            let name = TableReference::bare(as_sql_reads_it(name, session));
            let table =
                CreateExternalTable::builder(name, location, format.unwrap_or_default(), Arc::new(DFSchema::empty()));
            register(&session.context, &table.with_options(options).build()).await
        })
    }

    /// The table of this very name, or else the one that SQL would take it to mean.
    fn table(&self, py: Python<'_>, name: &str) -> PyResult<Table> {
        let found = self.engine.wait(py, Stack::USUAL, async |session| {
            let context = &session.context;
            let readings = [TableReference::bare(name), TableReference::parse_str(name)];
            let Some(name) = readings.into_iter().find(|name| context.table_exist(name.clone()).unwrap_or(false))
            else {
                return Ok(None);
            };
            // Planning a query of it brings its columns up to date.
            let _ = datafusion_index::bindings::plan(
                &format!("SELECT * FROM {}", name.to_quoted_string()),
                &context.state(),
            )
            .await;
            Ok(Some(Table::new(self.engine.clone(), context.table_provider(name.clone()).await?, name)))
        })?;
        found.ok_or_else(|| {
            NotFoundError::new_err(format!("there is no table {name}: register it, or see db.sql(\"SHOW TABLES\")"))
        })
    }

    fn close(&self, py: Python<'_>) {
        if let Some(session) = self.engine.close() {
            py.detach(move || finish_writes(&session));
        }
    }

    /// How many queries have needed no planning.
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

/// A plain word is folded to lower case, so that SQL finds it without quotes.
fn as_sql_reads_it(name: &str, session: &Session) -> String {
    let folds = session.context.state_ref().read().config_options().sql_parser.enable_ident_normalization;
    let is_a_word = !name.starts_with(|first: char| first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    if folds && is_a_word { name.to_ascii_lowercase() } else { name.into() }
}

fn finish_writes(session: &Session) {
    session.threads.run_for(TIDYING, session.context.index_writes_finished());
}

impl Headway {
    /// Reports can arrive out of order.
    fn note(latest: &mut Option<Self>, progress: Progress) {
        let start = if progress.stage == Stage::Reading { 0.0 } else { 0.5 };
        let fraction = start + (progress.done as f64 / progress.total.max(1) as f64).min(1.0) / 2.0;
        if latest.as_ref().is_none_or(|known| known.index != progress.index || known.fraction < fraction) {
            *latest = Some(Self { index: progress.index, fraction });
        }
    }
}
