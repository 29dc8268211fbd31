//! Loading a catalog file into a session.

use std::path::Path;
use std::sync::Arc;

use datafusion::catalog::MemoryCatalogProvider;
use datafusion::common::ResolvedTableReference;
use datafusion::error::Result;
use datafusion::prelude::SessionContext;

use super::changes::Catalog;
use super::file::{CatalogAccess, CatalogFile};
use super::locations;
use super::remembered::RememberedTable;
use super::text::{self, Content, Entry};
use crate::api::OpensTablesLazily;
use crate::error::{cause, failure};
use crate::planner::ReadOnly;
use crate::session::auto_refresh::follow_settings;
use crate::session::paths::without_paths;
use crate::session::tables::Tables;

/// Gives a new [standalone](crate::session::standalone_context) session the settings, tables and views of the file at `path`.
/// No table is opened yet.
pub fn attach_catalog(context: &SessionContext, path: &Path, access: CatalogAccess) -> Result<()> {
    let file = CatalogFile::at(path)?;
    let catalog = Arc::new(Catalog { file });
    let text = catalog.file.read(access)?;
    let in_file = |problem| failure!(Invalid, "cannot use the catalog {}: {problem}", catalog.file);
    for Entry { content, range, line } in text::parse(&text).map_err(in_file)? {
        let loaded = match content {
            Content::Setting { name, value } => apply_setting(context, &name, &value, catalog.file.folder()),
            Content::Table { name, table_type } => {
                let (session, sql) = (context.state_weak_ref(), text[range].into());
                let table =
                    RememberedTable { name: name.clone(), table_type, sql, line, catalog: catalog.clone(), session };
                add_table(context, &name, table)
            }
        };
        loaded.map_err(|error| in_file(format!("line {line}: {}", cause(&error))))?;
    }
    let session = context.state_ref();
    session.write().config_mut().set_extension(Arc::new(OpensTablesLazily));
    if access == CatalogAccess::ReadWrite {
        session.write().config_mut().set_extension(catalog);
    }
    follow_settings(&context.state());
    Ok(())
}

fn apply_setting(context: &SessionContext, name: &str, value: &str, folder: &Path) -> Result<()> {
    let session = context.state_ref();
    let mut session = session.write();
    // A reader can share the catalog of a session that maintains the indexes.
    if name == "index.auto_refresh" && ReadOnly::holds_for(&*session) {
        return Ok(());
    }
    let value = if name == "index.root" && !value.is_empty() { &locations::resolve(value, folder) } else { value };
    session.config_mut().options_mut().set(name, value)
}

/// Adds `table`, and its database and schema if they are new.
fn add_table(context: &SessionContext, name: &ResolvedTableReference, table: RememberedTable) -> Result<()> {
    let catalogs = context.state_ref().read().catalog_list().clone();
    let database = catalogs.catalog(&name.catalog).unwrap_or_else(|| {
        let database = Arc::new(MemoryCatalogProvider::new());
        catalogs.register_catalog(name.catalog.to_string(), database.clone());
        database
    });
    if database.schema(&name.schema).is_none() {
        database.register_schema(&name.schema, Arc::new(Tables::default()))?;
    }
    let schema = database.schema(&name.schema).map(without_paths);
    let tables = schema.as_ref().and_then(|schema| schema.downcast_ref::<Tables>());
    let tables = tables.ok_or_else(|| failure!(Invalid, "the schema of {name} is the app's own: use another"))?;
    tables.add_remembered(&name.table, table);
    Ok(())
}
