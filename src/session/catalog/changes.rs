//! What a statement changes in the catalog file.

use std::sync::Arc;

use datafusion::catalog::{MemTable, Session};
use datafusion::common::{ResolvedTableReference, SchemaReference, TableReference};
use datafusion::config::SqlParserOptions;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{
    CreateExternalTable, CreateView, DdlStatement, LogicalPlan, Statement, TableScan, TableType,
};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::file::CatalogFile;
use super::locations::{change_paths, check_exists, to_stored};
use super::table_sql::table_sql;
use super::text::{self, Content, Entry};
use crate::error::{bail, failure};
use crate::parameter::FUNCTION_PREFIX;
use crate::planner::scans_in;
use crate::spelling::quote_text;
use crate::sql::{Offsets, parse_statement, tables_read_by, tokenize};

pub(in crate::session) struct Change {
    target: Target,
    /// `None` forgets the target.
    sql: Option<String>,
    if_present: IfPresent,
}

enum Target {
    Setting(String),
    Table(ResolvedTableReference),
    /// Every table of this name's schema.
    SchemaOf(ResolvedTableReference),
}

/// What to do if the file has another statement for the target, which another process has put there.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IfPresent {
    Replace,
    Keep,
    Fail,
}

impl Change {
    fn forget(target: Target) -> Self {
        Self { target, sql: None, if_present: IfPresent::Replace }
    }

    pub fn forget_setting(name: String) -> Self {
        Self::forget(Target::Setting(name))
    }

    pub fn forget_table(name: &TableReference, session: &SessionState) -> Self {
        Self::forget(Target::Table(full_name(name, session)))
    }

    fn touches(&self, entry: &Entry) -> bool {
        match (&self.target, &entry.content) {
            (Target::Setting(own), Content::Setting { name, .. }) => own == name,
            (Target::Table(own), Content::Table { name, .. }) => own == name,
            (Target::SchemaOf(own), Content::Table { name, .. }) => {
                (&own.catalog, &own.schema) == (&name.catalog, &name.schema)
            }
            _ => false,
        }
    }
}

fn full_name(name: &TableReference, session: &SessionState) -> ResolvedTableReference {
    let defaults = &session.config_options().catalog;
    name.clone().resolve(&defaults.default_catalog, &defaults.default_schema)
}

fn exists(name: &TableReference, session: &SessionState) -> bool {
    session.schema_for_ref(name.clone()).is_ok_and(|tables| tables.table_exist(name.table()))
}

/// The config extension of a session that writes to a catalog file.
#[derive(Debug)]
pub(in crate::session) struct Catalog {
    pub(super) file: CatalogFile,
}

impl Catalog {
    /// `None` if the session remembers nothing.
    pub fn of(session: &dyn Session) -> Option<Arc<Self>> {
        session.config().get_extension()
    }

    /// The change for a table that has been opened.
    pub fn table_change(&self, table: &CreateExternalTable, session: &SessionState) -> Result<Change> {
        if table.locations.iter().any(|location| location.starts_with("/dev/")) {
            return Ok(Change::forget_table(&table.name, session));
        }
        for location in &table.locations {
            // A later session must be able to tell a table that is still empty from one that is gone.
            if location.ends_with('/') && !location.starts_with('~') && check_exists(location).is_err() {
                std::fs::create_dir_all(location).map_err(
                    |error| failure!(Unwritable, source: error, "cannot make the folder '{location}': {error}"),
                )?;
            }
            check_exists(location)?;
        }
        let name = full_name(&table.name, session);
        let if_present = match (table.or_replace, table.if_not_exists) {
            (true, _) => IfPresent::Replace,
            (_, true) => IfPresent::Keep,
            _ => IfPresent::Fail,
        };
        Ok(Change { sql: Some(table_sql(table, &name, self.file.folder())?), target: Target::Table(name), if_present })
    }

    /// The change that `plan`, made from `sql`, brings if it succeeds. It has not run yet.
    pub async fn change_for(&self, plan: &LogicalPlan, sql: &str, session: &SessionState) -> Result<Option<Change>> {
        use DdlStatement::*;
        Ok(match plan {
            LogicalPlan::Statement(Statement::SetVariable(set)) if set.variable.starts_with("index.") => {
                Some(self.setting_change(&set.variable, set.value.trim())?)
            }
            LogicalPlan::Ddl(CreateView(view)) if !view.temporary => Some(self.view_change(view, sql, session)?),
            LogicalPlan::Ddl(CreateMemoryTable(table)) if table.or_replace || !exists(&table.name, session) => {
                log::warn!("{} is in memory, so the catalog does not remember it: COPY its rows to a file", table.name);
                exists(&table.name, session).then(|| Change::forget_table(&table.name, session))
            }
            LogicalPlan::Ddl(DropTable(table)) => dropped(&table.name, TableType::Base, session).await?,
            LogicalPlan::Ddl(DropView(view)) => dropped(&view.name, TableType::View, session).await?,
            LogicalPlan::Ddl(DropCatalogSchema(schema)) if schema.cascade => {
                let member = match &schema.name {
                    SchemaReference::Bare { schema } => TableReference::partial(schema.clone(), ""),
                    SchemaReference::Full { schema, catalog } => {
                        TableReference::full(catalog.clone(), schema.clone(), "")
                    }
                };
                Some(Change::forget(Target::SchemaOf(full_name(&member, session))))
            }
            _ => None,
        })
    }

    fn setting_change(&self, name: &str, value: &str) -> Result<Change> {
        let value = match name {
            "index.root" if value.is_empty() => return Ok(Change::forget_setting(name.into())),
            "index.root" => to_stored(value, self.file.folder())?,
            _ => value.into(),
        };
        let sql = Some(format!("SET {name} = {};", quote_text(&value)));
        Ok(Change { target: Target::Setting(name.into()), sql, if_present: IfPresent::Replace })
    }

    fn view_change(&self, view: &CreateView, sql: &str, session: &SessionState) -> Result<Change> {
        let name = full_name(&view.name, session);
        let refusal = |why: &str| failure!(Invalid, "the catalog cannot remember the view {}, {why}", view.name);
        if sql.contains(FUNCTION_PREFIX) {
            return Err(refusal("which has parameters: write their values in the statement"));
        }
        if tables_read_by(&parse_statement(sql, session)?, session).iter().any(|read| full_name(read, session) == name)
        {
            return Err(refusal("which reads the view that it replaces: give it another name"));
        }
        let sql = change_paths(sql, session, |path| to_stored(path, self.file.folder()))?;
        let mut tokens = tokenize(&sql, &SqlParserOptions::default())?;
        tokens.retain(|token| token.token != Token::SemiColon);
        let mut offsets = Offsets::new(&sql);
        let span = tokens
            .first()
            .zip(tokens.last())
            .map(|(first, last)| offsets.of(first.span.start)..offsets.of(last.span.end));
        let sql = format!("{};", &sql[span.unwrap_or_default()]);
        let is_read_back = matches!(text::parse(&sql).as_deref(), Ok([Entry { content: Content::Table { name: read, .. }, .. }]) if *read == name);
        if !is_read_back {
            return Err(refusal(
                "since a session with default settings would not read it so: write its full name, in quotes",
            ));
        }
        let in_memory =
            |scan: &TableScan| source_as_provider(&scan.source).ok()?.is::<MemTable>().then(|| scan.table_name.clone());
        if let Some(table) = scans_in(&view.input, in_memory)?.first() {
            log::warn!("{} reads {table}, which is in memory: a later session must make that table again", view.name);
        }
        let if_present = if view.or_replace { IfPresent::Replace } else { IfPresent::Fail };
        Ok(Change { target: Target::Table(name), sql: Some(sql), if_present })
    }

    pub fn apply(&self, change: &Change) -> Result<()> {
        self.file.update(|text| {
            let entries = text::parse(text).map_err(|problem| failure!(Invalid, "cannot change the catalog {}: {problem}", self.file))?;
            let old: Vec<_> = entries.iter().filter(|entry| change.touches(entry)).collect();
            match (old.last().filter(|old| Some(&text[old.range.clone()]) != change.sql.as_deref()), change.if_present) {
                (Some(_), IfPresent::Keep) => Ok(text.into()),
                (Some(Entry { line, .. }), IfPresent::Fail) => bail!(
                    AlreadyExists,
                    "another session has put that name into the catalog {}, at line {line}: choose another, or use OR REPLACE",
                    self.file
                ),
                _ => Ok(text::replace(text, &entries, &old, change.sql.as_deref())),
            }
        })
    }
}

/// `DROP TABLE IF EXISTS` leaves a view as it is, and `DROP VIEW IF EXISTS` a table.
async fn dropped(name: &TableReference, wanted: TableType, session: &SessionState) -> Result<Option<Change>> {
    let is_dropped =
        exists(name, session) && session.schema_for_ref(name.clone())?.table_type(name.table()).await? == Some(wanted);
    Ok(is_dropped.then(|| Change::forget_table(name, session)))
}
