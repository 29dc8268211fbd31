//! A session that finds its own tables and object stores, as the shell's and Python's do.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::catalog::{MemorySchemaProvider, SchemaProvider, TableProvider, UrlTableFactory};
use datafusion::common::{DFSchema, TableReference};
use datafusion::datasource::dynamic_file::DynamicListTableFactory;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::CreateExternalTable;
use datafusion::prelude::SessionContext;
use parking_lot::RwLock;

use super::extension::SessionContextIndexExt;
use super::external::Standalone;
use super::paths::{PathCatalog, expand_home, literal_location, open_path};
use super::tables::Tables;
use crate::cloud::{self, StorePurpose, with_store};
use crate::sql::text_format_of;

type Table = Arc<dyn TableProvider>;

/// A session with indexes, in which a path or URL can stand for a table, as in `FROM 'events/'`.
///
/// With the feature `cloud`, a statement that goes through
/// [`sql_with_indexes`](SessionContextIndexExt::sql_with_indexes) and names a bucket or a web server also gets
/// its object store, from its `OPTIONS` and the environment.
///
/// Its statements can read any file that the process can, so do not give it untrusted SQL.
pub async fn standalone_context(mut state: SessionState) -> Result<SessionContext> {
    state.config_mut().set_extension(Arc::new(Standalone));
    let context = SessionContext::from(cloud::install(state)).with_indexes();
    context.refresh_catalogs().await?;
    install_paths(&context)?;
    Ok(context)
}

fn install_paths(context: &SessionContext) -> Result<()> {
    let state = context.state();
    let defaults = &state.config_options().catalog;
    // A schema in which the app has put tables of its own stays.
    let is_unused =
        |schema: Arc<dyn SchemaProvider>| schema.is::<MemorySchemaProvider>() && schema.table_names().is_empty();
    if let Some(catalog) = context.catalog(&defaults.default_catalog)
        && catalog.schema(&defaults.default_schema).is_some_and(is_unused)
    {
        catalog.register_schema(&defaults.default_schema, Arc::new(Tables::default()))?;
    }
    let paths =
        StandalonePaths { session: context.state_weak_ref(), other_formats: DynamicListTableFactory::default() };
    paths.other_formats.session_store().with_state(context.state_weak_ref());
    context.register_catalog_list(Arc::new(PathCatalog::new(state.catalog_list().clone(), Arc::new(paths))));
    Ok(())
}

#[derive(Debug)]
struct StandalonePaths {
    session: Weak<RwLock<SessionState>>,
    other_formats: DynamicListTableFactory,
}

#[async_trait]
impl UrlTableFactory for StandalonePaths {
    async fn try_new(&self, path: &str) -> Result<Option<Table>> {
        let Some(session) = self.session.upgrade().map(|session| session.read().clone()) else {
            return Ok(None);
        };
        let path = &literal_location(expand_home(path).as_ref());
        let open = |session: SessionState, _| async move { open_path(path, &session).await };
        let ours = match path.contains("://") {
            true => with_store(&session.clone().into(), path, &HashMap::new(), StorePurpose::Statement, open).await?,
            false => open(session.clone(), None).await?,
        };
        match ours {
            None if let Some(table) = self.other_formats.try_new(path).await? => Ok(Some(table)),
            None => Ok(open_by_name(path, &session).await),
            table => Ok(table),
        }
    }
}

/// Opens the text files whose extensions `COPY` knows and DataFusion does not, such as `.jsonl`.
async fn open_by_name(path: &str, session: &SessionState) -> Option<Table> {
    let format = text_format_of(path)?;
    let options = format.options.iter().map(|(name, value)| (format!("format.{name}"), value.to_string())).collect();
    let table =
        CreateExternalTable::builder(TableReference::bare(path), path, format.stored_as, DFSchema::empty().into());
    session.table_factories().get(format.stored_as)?.create(session, &table.with_options(options).build()).await.ok()
}
