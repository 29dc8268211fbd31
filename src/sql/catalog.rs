//! Finding tables and indexes in the session's catalog.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, Query};
use itertools::Itertools;
use log::Level;

use crate::api::{OpensTablesLazily, TableIndexes, UnavailableTable, provider_of};
use crate::error::{bail, cause, failure};
use crate::planner::{IndexPlanner, Indexable};
use crate::spelling::did_you_mean;

pub(super) struct TableWithIndexes {
    pub table: TableIndexes,
    index_names: Vec<String>,
}

/// Parses a table name that was given as a string, folding its case as the session's SQL parser would.
pub(super) fn parse_table_name(name: &str, options: &ConfigOptions) -> TableReference {
    TableReference::parse_str_normalized(name, !options.sql_parser.enable_ident_normalization)
}

/// The names of the tables that `statement` reads or writes, without one that it creates or drops.
pub(crate) fn tables_read_by(statement: &Statement, session: &SessionState) -> Vec<TableReference> {
    let of_query =
        |query: &Query| Cow::Owned(Statement::Statement(Box::new(ast::Statement::Query(query.clone().into()))));
    let reader = match statement {
        Statement::CreateExternalTable(_) => None,
        Statement::Statement(inner) => match inner.as_ref() {
            ast::Statement::Drop { .. } => None,
            ast::Statement::CreateView(view) => Some(of_query(&view.query)),
            ast::Statement::CreateTable(table) => table.query.as_deref().map(of_query),
            _ => Some(Cow::Borrowed(statement)),
        },
        _ => Some(Cow::Borrowed(statement)),
    };
    reader.and_then(|reader| session.resolve_table_references(&reader).ok()).unwrap_or_default()
}

/// Fails if `statement` names a remembered table that cannot be opened. DataFusion would plan with its placeholder.
pub(super) async fn check_tables_open(statement: &Statement, session: &SessionState) -> Result<()> {
    if session.config().get_extension::<OpensTablesLazily>().is_some() {
        for name in tables_read_by(statement, session) {
            let is_registered =
                session.schema_for_ref(name.clone()).is_ok_and(|tables| tables.table_exist(name.table()));
            if is_registered {
                provider_of(session, &name).await?;
            }
        }
    }
    Ok(())
}

/// Lists the registered tables that have indexes. A table that cannot be reached is skipped.
pub(super) async fn indexed_tables(session: &Arc<SessionState>) -> Result<Vec<TableWithIndexes>> {
    let mut tables = Vec::new();
    for table in indexable_tables(session).await? {
        match table.0.index_names().await {
            Ok(index_names) if index_names.is_empty() => {}
            Ok(index_names) => tables.push(TableWithIndexes { table, index_names }),
            Err(error) => log::warn!("cannot look for the indexes of {}: {}", table.0.table_name, cause(&error)),
        }
    }
    Ok(tables)
}

/// Lists the registered tables that can have indexes, one for each index folder. Of several, it prefers one that is
/// not opened at an earlier version.
pub(super) async fn distinct_tables(session: &Arc<SessionState>) -> Result<Vec<TableIndexes>> {
    let (mut current, mut pinned) = (Vec::new(), Vec::new());
    for table in indexable_tables(session).await? {
        if table.0.is_at_the_head().await.unwrap_or(true) { current.push(table) } else { pinned.push(table) }
    }
    let (mut folders, mut distinct) = (HashSet::new(), Vec::new());
    for table in current.into_iter().chain(pinned) {
        // One that cannot be reached is kept, so that its statement reports that.
        if table.0.log().await.map_or(true, |log| folders.insert(log.folder.to_string())) {
            distinct.push(table);
        }
    }
    Ok(distinct)
}

async fn indexable_tables(session: &Arc<SessionState>) -> Result<Vec<TableIndexes>> {
    let mut tables = Vec::new();
    for RegisteredTable { name, table } in tables_that_use_indexes(session, Level::Warn).await? {
        tables.push(TableIndexes::try_new(session.clone(), &name, table).await?);
    }
    Ok(tables)
}

/// A remembered table that cannot be opened is skipped, and logged at `level`.
pub(crate) async fn tables_that_use_indexes(session: &SessionState, level: Level) -> Result<Vec<RegisteredTable>> {
    let mut registered = registered_tables(session, level).await?;
    // Without our planner, only an `IndexedTable` uses its indexes.
    if let Err(refusal) = IndexPlanner::of(session).await {
        registered.retain(|registered| registered.table.runtime.is_some());
        if registered.is_empty() {
            return Err(refusal);
        }
    }
    Ok(registered)
}

pub(crate) struct RegisteredTable {
    /// Qualified only as far as needed.
    pub name: TableReference,
    pub table: Indexable,
}

pub(super) async fn registered_tables(session: &SessionState, level: Level) -> Result<Vec<RegisteredTable>> {
    let catalogs = session.catalog_list();
    let defaults = &session.config_options().catalog;
    let mut tables = Vec::new();
    for catalog_name in catalogs.catalog_names().into_iter().sorted() {
        let Some(catalog) = catalogs.catalog(&catalog_name) else { continue };
        for schema_name in catalog.schema_names().into_iter().sorted() {
            let Some(schema) = catalog.schema(&schema_name) else { continue };
            for table_name in schema.table_names().into_iter().sorted() {
                let name = match (catalog_name == defaults.default_catalog, schema_name == defaults.default_schema) {
                    (true, true) => TableReference::bare(table_name),
                    (true, false) => TableReference::partial(schema_name.as_str(), table_name),
                    (false, _) => TableReference::full(catalog_name.as_str(), schema_name.as_str(), table_name),
                };
                match schema.table(name.table()).await?.map(UnavailableTable::check).transpose() {
                    Ok(Some(provider)) if let Ok(table) = Indexable::try_new(&provider) => {
                        tables.push(RegisteredTable { name, table });
                    }
                    Ok(_) => {}
                    Err(error) => log::log!(level, "{}", cause(&error)),
                }
            }
        }
    }
    Ok(tables)
}

/// Finds the table that has an index of this name. Two names for one location are one table.
pub(super) async fn table_with_index(session: &Arc<SessionState>, index: &str) -> Result<TableIndexes> {
    let mut found = indexed_tables(session).await?;
    let hint = did_you_mean(index, found.iter().flat_map(|table| &table.index_names));
    found.retain(|table| table.index_names.iter().any(|name| name == index));
    let mut folders = Vec::new();
    for TableWithIndexes { table, .. } in &found {
        folders.push(table.0.log().await?.folder.to_string());
    }
    if !folders.iter().all_equal() {
        let tables = found.iter().map(|found| &found.table.0.table_name).join(" and ");
        bail!(
            Invalid,
            "the index name {index} is ambiguous, since {tables} each have one: add ON and the table's name"
        );
    }
    found.into_iter().next().map(|found| found.table).ok_or_else(|| {
        failure!(NotFound, "no registered table has an index named {index}{hint}: SHOW INDEXES lists those that exist")
    })
}
