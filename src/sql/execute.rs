//! Running parsed statements through the typed API.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::{DFSchema, TableReference};
use datafusion::config::ExtensionOptions;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, Statement};
use datafusion::prelude::{SQLOptions, SessionContext};
use datafusion::sql::parser;
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias, visit_expressions};
use itertools::Itertools;

use super::catalog::{indexed_tables, table_with_index};
use super::columns::follow_columns_of;
use super::permission::{check_reset, check_write};
use super::statement::{Action, Command, Create};
use super::{procedures, results};
use crate::api::{TableIndexes, provider_of};
use crate::config::IndexConfig;
use crate::definition::{Clause, KeySpec};
use crate::error::bail;
use crate::maintain::{Listener, Status};
use crate::plan::{IndexPlanner, Indexable};

pub(super) struct Runner<'a> {
    context: &'a SessionContext,
    session: Arc<SessionState>,
    listener: Option<Listener>,
    options: SQLOptions,
}

impl<'a> Runner<'a> {
    pub fn new(context: &'a SessionContext, listener: Option<Listener>, options: SQLOptions) -> Self {
        Self { context, session: Arc::new(context.state()), listener, options }
    }

    pub async fn run(&self, command: Command) -> Result<RecordBatch> {
        if command.writes()? {
            check_write(&self.options)?;
        }
        match command {
            Command::Create(create) => self.create(*create).await,
            Command::OnIndex { name, table, action } => self.act(&name, table, action).await,
            Command::Show(table) => self.show(table).await,
            Command::Reset(setting) => self.reset(&setting),
            Command::Explain(query) => self.explain(*query).await,
            Command::Call { procedure, arguments } => procedures::call(&self.session, &procedure, &arguments).await,
        }
    }

    fn listened_to(&self, mut table: TableIndexes) -> TableIndexes {
        table.0.listener = self.listener.clone();
        table
    }

    async fn create(&self, Create { table: name, mut spec, keys, predicate }: Create) -> Result<RecordBatch> {
        let table = self.listened_to(TableIndexes::open(self.session.clone(), &name).await?);
        let schema = DFSchema::try_from_qualified_schema(name, &table.0.table.columns().schema)?;
        spec.keys = keys
            .into_iter()
            .map(|KeySpec { key, descending }| self.clause(key, &schema).map(|key| KeySpec { key, descending }))
            .try_collect()?;
        spec.predicate = predicate.map(|predicate| self.clause(predicate, &schema)).transpose()?;
        results::change(&table.create(spec).await?)
    }

    fn clause(&self, expr: ast::Expr, schema: &DFSchema) -> Result<Clause> {
        // Planning these would fail first, and with a message about something else.
        let refused = visit_expressions(&expr, |part| match part {
            ast::Expr::Subquery(_) | ast::Expr::InSubquery { .. } | ast::Expr::Exists { .. } => {
                ControlFlow::Break("a subquery".to_owned())
            }
            ast::Expr::Value(value) if matches!(value.value, ast::Value::Placeholder(_)) => {
                ControlFlow::Break(format!("the parameter {part}"))
            }
            _ => ControlFlow::Continue(()),
        });
        if let ControlFlow::Break(what) = refused {
            return Err(Clause::cannot_use(&what));
        }
        Ok(Clause {
            sql: expr.to_string(),
            expr: self.session.create_logical_expr_from_sql_expr(ExprWithAlias { expr, alias: None }, schema)?,
        })
    }

    async fn act(&self, name: &str, table: Option<TableReference>, action: Action) -> Result<RecordBatch> {
        let table = match table {
            Some(table) => Some(TableIndexes::open(self.session.clone(), &table).await?),
            None => table_with_index(&self.session, name).await?,
        };
        let dropped = |commit_id| results::committed("index_name", name, Status::Dropped, commit_id);
        match (table.map(|table| self.listened_to(table)), action) {
            (None, Action::Drop { if_exists: true }) => dropped(None),
            (None, _) => {
                bail!(NotFound, "no registered table has an index named {name}: SHOW INDEXES lists those that exist")
            }
            (Some(table), Action::Drop { if_exists: true }) => dropped(table.drop_if_exists(name).await?),
            (Some(table), Action::Drop { if_exists: false }) => dropped(table.drop(name).await?),
            (Some(table), Action::Refresh { full: false }) => results::change(&table.refresh(name).await?),
            (Some(table), Action::Refresh { full: true }) => results::change(&table.rebuild(name).await?),
            (Some(table), Action::Optimize) => results::change(&table.optimize(name).await?),
            (Some(table), Action::Alter(options)) => results::change(&table.alter(name, options).await?),
            (Some(table), Action::Verify { strict: false }) => results::verification(&table.verify(name).await?),
            (Some(table), Action::Verify { strict: true }) => results::verification(&table.verify_strict(name).await?),
        }
    }

    async fn show(&self, table: Option<TableReference>) -> Result<RecordBatch> {
        let tables: Vec<TableIndexes> = match table {
            Some(name) => match Indexable::try_new(&provider_of(&self.session, &name).await?) {
                Ok(table) => vec![TableIndexes::try_new(self.session.clone(), &name, table).await?],
                Err(_) => Vec::new(),
            },
            None => indexed_tables(&self.session).await?.into_iter().map(|found| found.table).collect(),
        };
        let mut indexes = Vec::new();
        for table in tables {
            indexes.extend(table.list().await?);
        }
        results::indexes(&indexes)
    }

    fn reset(&self, setting: &str) -> Result<RecordBatch> {
        let key = format!("index.{setting}");
        check_reset(&self.options, &key)?;
        let default = IndexConfig::default().entries().into_iter().find(|entry| entry.key == key);
        let value = default.and_then(|entry| entry.value).unwrap_or_default();
        self.context.state_ref().write().config_mut().options_mut().set(&key, &value)?;
        Ok(RecordBatch::new_empty(Arc::new(Schema::empty())))
    }

    async fn explain(&self, query: parser::Statement) -> Result<RecordBatch> {
        let planner = IndexPlanner::of(&self.session).await?;
        follow_columns_of(&query, &self.session).await;
        let plan = self.session.statement_to_plan(query).await?;
        self.options.verify_plan(&plan)?;
        let plan = match plan {
            // This only binds the parameters.
            execute @ LogicalPlan::Statement(Statement::Execute(_)) => {
                self.context.execute_logical_plan(execute).await?.into_unoptimized_plan()
            }
            LogicalPlan::Statement(_) | LogicalPlan::Ddl(_) | LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) => {
                bail!(Invalid, "EXPLAIN INDEXES takes a query, or the EXECUTE of a prepared one")
            }
            query => query,
        };
        results::verdicts(&planner.explain(&plan, &self.session).await?)
    }
}
