//! Knowing a statement again by its shape, so that it need not be parsed or planned.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{ScalarValue, TableReference};
use datafusion::config::ConfigOptions;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use datafusion::optimizer::AnalyzerRule;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::Statement;
use itertools::Itertools;
use parking_lot::RwLock;

use super::stamp::{Stamp, has_no_further_hooks, has_only_stock_rules};
use crate::cache::{Cached, Identity, Name};
use crate::error::cause;
use crate::plan::{PermissiveColumns, PreparedLookup, follow_columns, scans_in};
use crate::runtime::IndexRuntime;
use crate::sql::{Shape, Split, plan_statement};

/// A statement of a known shape, with its values.
#[derive(Debug)]
pub struct Shortcut {
    known: Arc<KnownShape>,
    template: Arc<Template>,
    values: Vec<ScalarValue>,
    options: Arc<ConfigOptions>,
    runtime: Arc<IndexRuntime>,
}

/// Studying a shape takes a tenth of a planned lookup, so that waits until it comes again.
struct SeenOnce;

/// What a shape is for as long as its stamp holds, and its table is the same.
#[derive(Debug)]
struct KnownShape {
    shape: Shape,
    stamp: Stamp,
    table: Option<NamedTable>,
    /// `None` if it has to be planned.
    template: Option<Arc<Template>>,
}

#[derive(Debug)]
struct NamedTable {
    name: TableReference,
    provider: Option<Identity<dyn TableProvider>>,
}

#[derive(Debug)]
struct Template {
    plan: LogicalPlan,
    lookup: PreparedLookup,
}

impl Cached for SeenOnce {
    fn bytes(&self) -> usize {
        0
    }
}

impl Cached for KnownShape {
    fn bytes(&self) -> usize {
        const TOKEN: usize = 400;
        // The plan has each of the table's columns, and so may its recipe.
        const COLUMN: usize = 600;
        let columns = self.template.as_ref().map_or(0, |own| own.lookup.table().provider().schema().fields().len());
        4096 + TOKEN * self.shape.length() + COLUMN * columns
    }
}

impl Shortcut {
    /// For a statement with its values written in it.
    pub async fn of_plain(context: &SessionContext, sql: &str) -> Option<Self> {
        let Split { shape, values } = Shape::of_plain(sql, &context.state_ref().read().config_options().sql_parser)?;
        Self::of(context, &shape, values).await
    }

    /// `None` if the statement has to be planned.
    pub async fn of(context: &SessionContext, shape: &Shape, values: Vec<ScalarValue>) -> Option<Self> {
        let session = context.state_ref();
        let (runtime, options) = {
            let state = session.read();
            has_no_further_hooks(&state).then_some(())?;
            (state.config().get_extension::<IndexRuntime>()?, state.config_options().clone())
        };
        let cache = runtime.own_cache();
        // Sessions that share a runtime have their own settings, and so their own entries.
        let name = Name { of: "", part: shape.hash() ^ Arc::as_ptr(&options).addr() as u64 };
        let known = match cache.get::<KnownShape>(name) {
            Some(known) if known.shape.is(shape) && known.holds_for(&session).await => known,
            None if cache.remove::<SeenOnce>(name).is_none() => {
                cache.insert(name, SeenOnce);
                return None;
            }
            _ => cache.insert(name, Box::pin(KnownShape::study(shape, context)).await),
        };
        let template = known.template.clone().filter(|own| own.lookup.parameters() == values.len())?;
        Some(Self { known, template, values, options, runtime })
    }

    /// For a statement that is to be run later. `None` if another program has changed its table's columns.
    pub async fn with_current_columns(self, context: &SessionContext) -> Option<Self> {
        let table = self.template.lookup.table();
        let has_changed = match self.known.table.as_ref().filter(|_| table.versioned().is_some()) {
            Some(named) => {
                Box::pin(async { follow_columns(&named.name, table.as_ref(), &context.state()).await }).await
            }
            None => false,
        };
        (!has_changed).then_some(self)
    }

    /// The result's columns.
    pub fn schema(&self) -> &SchemaRef {
        self.template.lookup.schema()
    }

    /// The rows, of the files as they are now. After `None`, run the [`frame`](Self::frame).
    pub async fn rows(&self, context: &SessionContext) -> Option<Vec<RecordBatch>> {
        let session = context.state_ref();
        self.known.stamp.holds_for(&session.read()).then_some(())?;
        let rows = self.template.lookup.rows(&self.values, &session, &self.runtime).await;
        let rows = rows.inspect_err(|error| log::debug!("planning a lookup that failed: {}", cause(error))).ok()??;
        self.runtime.note_shortcut();
        Some(rows)
    }

    /// The statement, with the table and settings that it was given in.
    pub fn frame(&self, context: &SessionContext) -> Result<DataFrame> {
        let mut state = context.state();
        if !Arc::ptr_eq(state.config_options(), &self.options) {
            *state.config_mut().options_mut() = ConfigOptions::clone(&self.options);
            state.mark_start_execution();
        }
        Ok(DataFrame::new(state, self.template.plan.clone().with_param_values(self.values.clone())?))
    }
}

impl KnownShape {
    async fn study(shape: &Shape, context: &SessionContext) -> Self {
        let state = context.state();
        let statement = shape.parse(&state.config_options().sql_parser).map(|own| Statement::Statement(own.into()));
        let name =
            statement.as_ref().and_then(|own| state.resolve_table_references(own).ok()?.into_iter().exactly_one().ok());
        let table = match name {
            Some(name) => Some(NamedTable { provider: registered(&name, &context.state_ref()).await, name }),
            None => None,
        };
        let template = match (statement, &table) {
            (Some(statement), Some(NamedTable { provider: Some(provider), .. })) if has_only_stock_rules(&state) => {
                Template::of(statement, provider, &state).await
            }
            _ => None,
        };
        let written = shape.calls().flat_map(|name| [name.to_owned(), name.to_ascii_lowercase()]);
        let functions = written.chain(template.iter().flat_map(|own| functions_in(&own.plan))).unique();
        Self { shape: shape.clone(), stamp: Stamp::of(&state, functions), table, template: template.map(Arc::new) }
    }

    async fn holds_for(&self, session: &RwLock<SessionState>) -> bool {
        let holds = self.stamp.holds_for(&session.read());
        match &self.table {
            Some(table) if holds => registered(&table.name, session).await == table.provider,
            _ => holds,
        }
    }
}

impl Template {
    /// The plan of a view scans another provider than the one that has its name.
    async fn of(statement: Statement, provider: &Identity<dyn TableProvider>, state: &SessionState) -> Option<Self> {
        let plan = plan_statement(statement, state).await.ok()?;
        let is_it = |scan: &TableScan| Some(provider.is(&source_as_provider(&scan.source).ok()?));
        (scans_in(&plan, is_it).ok()? == [true]).then_some(())?;
        let plan = PermissiveColumns.analyze(plan, state.config_options()).ok()?;
        let lookup = PreparedLookup::of(&plan)?;
        Some(Self { plan, lookup })
    }
}

/// A name that is a path or URL is not registered, and gives a new table each time.
async fn registered(name: &TableReference, session: &RwLock<SessionState>) -> Option<Identity<dyn TableProvider>> {
    let tables = session.read().schema_for_ref(name.clone()).ok()?;
    tables.table_exist(name.table()).then_some(())?;
    tables.table(name.table()).await.ok()?.as_ref().map(Identity::of)
}

fn functions_in(plan: &LogicalPlan) -> Vec<String> {
    let mut names = Vec::new();
    let mut note = |part: &Expr| {
        if let Expr::ScalarFunction(call) = part {
            names.push(call.name().to_owned());
        }
        Ok(TreeNodeRecursion::Continue)
    };
    // `note` never fails.
    let _ = plan.apply(|node| node.apply_expressions(|expr| expr.apply(&mut note)));
    names
}
