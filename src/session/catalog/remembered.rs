//! Opening a table or view of the catalog file.

use std::sync::{Arc, Weak};

use datafusion::catalog::TableProvider;
use datafusion::common::ResolvedTableReference;
use datafusion::config::{CatalogOptions, SqlParserOptions};
use datafusion::datasource::ViewTable;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan, TableType};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use futures::future::{BoxFuture, poll_fn};
use futures::{FutureExt, TryFutureExt};
use parking_lot::RwLock;

use super::changes::Catalog;
use super::locations::{change_paths, check_exists, resolve};
use crate::error::{bail, failure, in_context};
use crate::session::external::open_table;
use crate::session::hints::with_hint;
use crate::sql::{classify, parse_statement, plan_statement};

tokio::task_local! {
    /// The views that this task is opening, each for the one before it.
    static OPENING: Vec<ResolvedTableReference>;
}

/// A statement of the file that has not run yet.
#[derive(Debug)]
pub(in crate::session) struct RememberedTable {
    pub(super) name: ResolvedTableReference,
    pub table_type: TableType,
    pub(super) sql: String,
    pub(super) line: u64,
    pub(super) catalog: Arc<Catalog>,
    pub(super) session: Weak<RwLock<SessionState>>,
}

impl RememberedTable {
    pub fn open(&self) -> BoxFuture<'_, Result<Arc<dyn TableProvider>>> {
        /// Each view in a chain of them is planned inside the one before.
        const STACK_PER_VIEW: usize = 1 << 20;
        let mut opening = OPENING.try_with(Vec::clone).unwrap_or_default();
        if opening.contains(&self.name) {
            return std::future::ready(Err(failure!(Invalid, "the view {} reads itself", self.name.table))).boxed();
        }
        opening.push(self.name.clone());
        let mut run = OPENING.scope(opening, self.run()).boxed();
        let run =
            poll_fn(move |context| stacker::maybe_grow(STACK_PER_VIEW, 8 * STACK_PER_VIEW, || run.poll_unpin(context)));
        let Self { name, line, catalog, .. } = self;
        run.map_err(move |error| {
            in_context(format!("cannot open {}, from line {line} of {}", name.table, catalog.file), error)
        })
        .boxed()
    }

    async fn run(&self) -> Result<Arc<dyn TableProvider>> {
        let Some(mut session) = self.session.upgrade().map(|session| session.read().clone()) else {
            bail!(Invalid, "its session has ended");
        };
        // The file means the same whatever this session has set since.
        let (options, parser, names) =
            (session.config_mut().options_mut(), SqlParserOptions::default(), CatalogOptions::default());
        (options.sql_parser.dialect, options.sql_parser.enable_ident_normalization) = (parser.dialect, true);
        (options.catalog.default_catalog, options.catalog.default_schema) =
            (names.default_catalog, names.default_schema);

        classify(&self.sql, session.config_options())?;
        let folder = self.catalog.file.folder();
        let sql = match self.table_type {
            TableType::View => change_paths(&self.sql, &session, |path| Ok(resolve(path, folder)))?,
            _ => self.sql.clone(),
        };
        let plan = plan_statement(parse_statement(&sql, &session)?, &session).await;
        match plan.map_err(|error| with_hint(error, &sql, &session))? {
            LogicalPlan::Ddl(DdlStatement::CreateExternalTable(mut table)) => {
                table.locations.iter_mut().for_each(|location| *location = resolve(location, folder));
                table.locations.iter().try_for_each(|location| check_exists(location))?;
                Ok(open_table(&session.into(), &table).await?.0)
            }
            LogicalPlan::Ddl(DdlStatement::CreateView(view)) => {
                let query = TypeCoercion::new().analyze(Arc::unwrap_or_clone(view.input), session.config_options())?;
                Ok(Arc::new(ViewTable::new(query, view.definition)))
            }
            _ => bail!(Invalid, "it is no table or view"),
        }
    }
}
