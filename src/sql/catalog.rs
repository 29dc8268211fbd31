//! Finding indexes when a statement names no table.

use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use itertools::Itertools;

use crate::api::TableIndexes;
use crate::error::{bail, cause};
use crate::source::ParquetTable;

/// Each registered table that has indexes, with their names. One that cannot be reached is passed over.
pub(super) async fn indexed_tables(session: &Arc<SessionState>) -> Result<Vec<(TableIndexes, Vec<String>)>> {
    let (catalogs, defaults) = (session.catalog_list(), &session.config_options().catalog);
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
                let Some(Ok(table)) = schema.table(name.table()).await?.as_ref().map(ParquetTable::try_new) else {
                    continue;
                };
                let table = TableIndexes::new(session.clone(), &name, table)?;
                match table.0.index_names().await {
                    Ok(names) if names.is_empty() => {}
                    Ok(names) => tables.push((table, names)),
                    Err(error) => log::warn!("cannot look for the indexes of {name}: {}", cause(&error)),
                }
            }
        }
    }
    Ok(tables)
}

/// The table that has an index of this name, if any. Two names for one location are one table.
pub(super) async fn table_with_index(session: &Arc<SessionState>, index: &str) -> Result<Option<TableIndexes>> {
    let mut found: Vec<(String, TableIndexes)> = Vec::new();
    for (table, names) in indexed_tables(session).await? {
        if names.iter().any(|name| name == index) {
            found.push((table.0.log().await?.folder.to_string(), table));
        }
    }
    if !found.iter().map(|(folder, _)| folder).all_equal() {
        let tables = found.iter().map(|(_, table)| &table.0.table_name).join(" and ");
        bail!(
            Invalid,
            "the index name {index} is ambiguous, since {tables} each have one: add ON and the table's name"
        );
    }
    Ok(found.into_iter().next().map(|(_, table)| table))
}
