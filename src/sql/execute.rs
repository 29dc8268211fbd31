//! Running parsed statements through the typed API.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::{DFSchema, TableReference};
use datafusion::config::ExtensionOptions;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, Statement};
use datafusion::prelude::{SQLOptions, SessionContext};
use datafusion::sql::parser;
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias, visit_expressions};
use futures::future::OptionFuture;
use itertools::Itertools;

use super::catalog::{distinct_tables, indexed_tables, table_with_index};
use super::columns::refresh_named_schemas;
use super::command::{Action, Command, Create, IndexName, Target};
use super::permission::{check_reset, check_write};
use super::planning::plan_statement;
use super::procedures::{call_procedure, is_dry_run};
use super::results::{self, Committed};
use super::suggest::suggest;
use crate::api::{TableIndexes, all_or_first_failure, provider_of};
use crate::config::IndexConfig;
use crate::definition::{Clause, KeySpec};
use crate::error::{ErrorKind, bail};
use crate::maintain::{Listener, Status};
use crate::planner::{IndexPlanner, Indexable, ReadOnly, register_successor};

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
            ReadOnly::check_write(self.session.as_ref())?;
        }
        match command {
            Command::Create(create) => self.create(*create).await,
            Command::Drop { names, table, if_exists } => self.drop(names, table, if_exists).await,
            Command::Alter(index, options) => {
                results::changes(&[self.table_of(&index).await?.alter(&index.name, options).await?])
            }
            Command::Maintain(target, action) => Box::pin(self.maintain(target, action)).await,
            Command::Show(table) => self.show(table).await,
            Command::Reset(setting) => self.reset(&setting),
            Command::Explain(query) => self.explain(*query).await,
            Command::Suggest(query) => {
                let query = OptionFuture::from(query.map(|query| self.plan_of(*query, "SUGGEST INDEXES FOR")));
                results::suggestions(&suggest(self.session.clone(), query.await.transpose()?).await?)
            }
            Command::Call { procedure, arguments } => {
                call_procedure(&self.session, &procedure, &arguments, self.listener.clone()).await
            }
        }
    }

    fn attach_listener(&self, mut table: TableIndexes) -> TableIndexes {
        table.0.listener = self.listener.clone();
        table
    }

    async fn open(&self, table: &TableReference) -> Result<TableIndexes> {
        Ok(self.attach_listener(TableIndexes::open(self.session.clone(), table).await?))
    }

    async fn create(&self, Create { table: name, mut spec, keys, predicate }: Create) -> Result<RecordBatch> {
        let registered = self.open(&name).await?;
        let table = registered.with_current_columns().await;
        register_successor(&name, &registered.0.table, self.session.as_ref()).await;
        let schema = DFSchema::try_from_qualified_schema(name, &table.0.table.columns().schema)?;
        spec.keys = keys
            .into_iter()
            .map(|KeySpec { key, descending }| self.clause(key, &schema).map(|key| KeySpec { key, descending }))
            .try_collect()?;
        spec.predicate = predicate.map(|predicate| self.clause(predicate, &schema)).transpose()?;
        results::changes(&[table.0.create(&spec).await?])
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

    async fn table_of(&self, IndexName { name, table }: &IndexName) -> Result<TableIndexes> {
        match table {
            Some(table) => self.open(table).await,
            None => Ok(self.attach_listener(table_with_index(&self.session, name).await?)),
        }
    }

    async fn maintain(&self, target: Target, action: Action) -> Result<RecordBatch> {
        match target {
            Target::Index(index) => {
                let (table, name) = (self.table_of(&index).await?, &index.name);
                match action {
                    Action::Refresh { full: false } => results::changes(&[table.refresh(name).await?]),
                    Action::Refresh { full: true } => results::changes(&[table.rebuild(name).await?]),
                    Action::Optimize => results::changes(&[table.optimize(name).await?]),
                    Action::Verify { strict: false } => results::verifications(&[table.verify(name).await?]),
                    Action::Verify { strict: true } => results::verifications(&[table.verify_strict(name).await?]),
                }
            }
            Target::AllOf(table) => maintain_all(&self.open(&table).await?, action).await,
            Target::AllTables => {
                let mut outcomes = Vec::new();
                for table in distinct_tables(&self.session).await? {
                    let table = self.attach_listener(table);
                    let rows = Box::pin(maintain_all(&table, action)).await;
                    outcomes.push(rows.and_then(|rows| results::with_table_name(&table.0.table_name, rows)));
                }
                let no_rows = match action {
                    Action::Verify { .. } => results::verifications(&[])?,
                    _ => results::changes(&[])?,
                };
                let schema = results::with_table_name("", no_rows)?.schema();
                Ok(concat_batches(&schema, &all_or_first_failure(outcomes)?)?)
            }
        }
    }

    /// Finds every index before dropping any. The indexes of one table are dropped in one commit.
    async fn drop(&self, names: Vec<String>, table: Option<TableReference>, if_exists: bool) -> Result<RecordBatch> {
        struct ToDrop<'a> {
            table: TableIndexes,
            names: Vec<&'a str>,
        }
        let mut by_table: BTreeMap<String, ToDrop> = BTreeMap::new();
        for name in names.iter().unique() {
            let table = match self.table_of(&IndexName { name: name.clone(), table: table.clone() }).await {
                Err(error) if if_exists && table.is_none() && ErrorKind::NotFound.caused(&error) => continue,
                found => found?,
            };
            if !if_exists || table.0.index_names().await?.contains(name) {
                let to_drop = by_table.entry(table.0.table_name.clone()).or_insert(ToDrop { table, names: Vec::new() });
                to_drop.names.push(name);
            }
        }
        let mut commit_ids = HashMap::new();
        for ToDrop { table, names } in by_table.into_values() {
            let commit_id = table.0.drop_indexes(&names, if_exists).await?;
            commit_ids.extend(names.into_iter().filter_map(|name| Some((name, commit_id?))));
        }
        let row =
            |name: &'_ String| Committed { name: name.clone(), commit_id: commit_ids.get(name.as_str()).copied() };
        results::committed("index_name", &names.iter().unique().map(row).collect_vec(), Status::Dropped)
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
        let plan = self.plan_of(query, "EXPLAIN INDEXES").await?;
        results::verdicts(&planner.explain(&plan, &self.session).await?)
    }

    /// Plans the `query` that follows `words`, without optimizing it.
    async fn plan_of(&self, query: parser::Statement, words: &str) -> Result<LogicalPlan> {
        refresh_named_schemas(&query, &self.session).await;
        let plan = plan_statement(query, &self.session).await?;
        self.options.verify_plan(&plan)?;
        Ok(match plan {
            // This only binds the parameters.
            execute @ LogicalPlan::Statement(Statement::Execute(_)) => {
                self.context.execute_logical_plan(execute).await?.into_unoptimized_plan()
            }
            LogicalPlan::Statement(_) | LogicalPlan::Ddl(_) | LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) => {
                bail!(Invalid, "{words} takes a query, or the EXECUTE of a prepared one")
            }
            query => query,
        })
    }
}

async fn maintain_all(table: &TableIndexes, action: Action) -> Result<RecordBatch> {
    match action {
        Action::Refresh { full: false } => results::changes(&table.refresh_all().await?),
        Action::Refresh { full: true } => results::changes(&table.rebuild_all().await?),
        Action::Optimize => results::changes(&table.optimize_all().await?),
        Action::Verify { strict: false } => results::verifications(&table.verify_all().await?),
        Action::Verify { strict: true } => results::verifications(&table.verify_all_strict().await?),
    }
}

impl Command {
    /// Whether the command may change anything under a table's index folder.
    fn writes(&self) -> Result<bool> {
        Ok(match self {
            Self::Maintain(_, Action::Verify { .. })
            | Self::Show(_)
            | Self::Reset(_)
            | Self::Explain(_)
            | Self::Suggest(_) => false,
            Self::Create(_) | Self::Drop { .. } | Self::Alter(..) | Self::Maintain(..) => true,
            Self::Call { procedure, arguments } => !is_dry_run(procedure, arguments)?,
        })
    }
}
