//! A session that finds its own tables and object stores, as the shell's and Python's do.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::catalog::{MemorySchemaProvider, SchemaProvider, TableProvider, UrlTableFactory};
use datafusion::datasource::dynamic_file::DynamicListTableFactory;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use parking_lot::RwLock;

use super::extension::SessionContextIndexExt;
use super::external::Standalone;
use super::paths::{PathCatalog, open_path};
use crate::cloud::{self, StorePurpose, with_store};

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
    install_catalog(&context)?;
    Ok(context)
}

fn install_catalog(context: &SessionContext) -> Result<()> {
    let state = context.state();
    let defaults = &state.config_options().catalog;
    // A schema in which the app has put tables of its own stays.
    let is_unused =
        |schema: Arc<dyn SchemaProvider>| schema.is::<MemorySchemaProvider>() && schema.table_names().is_empty();
    if let Some(catalog) = context.catalog(&defaults.default_catalog)
        && catalog.schema(&defaults.default_schema).is_some_and(is_unused)
    {
        catalog.register_schema(&defaults.default_schema, Arc::new(AtomicSchema::default()))?;
    }
    let paths =
        StandalonePaths { session: context.state_weak_ref(), other_formats: DynamicListTableFactory::default() };
    paths.other_formats.session_store().with_state(context.state_weak_ref());
    context.register_catalog_list(Arc::new(PathCatalog::new(state.catalog_list().clone(), Arc::new(paths))));
    Ok(())
}

/// A schema that, unlike DataFusion's, replaces a table atomically, so that a concurrent query always finds one.
#[derive(Debug, Default)]
struct AtomicSchema(RwLock<HashMap<String, Table>>);

#[async_trait]
impl SchemaProvider for AtomicSchema {
    fn table_names(&self) -> Vec<String> {
        self.0.read().keys().cloned().collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Table>> {
        Ok(self.0.read().get(name).cloned())
    }

    fn register_table(&self, name: String, table: Table) -> Result<Option<Table>> {
        Ok(self.0.write().insert(name, table))
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Table>> {
        Ok(self.0.write().remove(name))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.0.read().contains_key(name)
    }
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
        let path = &match (path.strip_prefix('~'), std::env::home_dir()) {
            (Some(rest), Some(home)) => format!("{}{rest}", home.display()),
            _ => path.into(),
        };
        let open = |session: SessionState, _| async move { open_path(path, &session).await };
        let ours = match path.contains("://") {
            true => with_store(&session.into(), path, &HashMap::new(), StorePurpose::Statement, open).await?,
            false => open(session, None).await?,
        };
        match ours {
            None => self.other_formats.try_new(path).await,
            table => Ok(table),
        }
    }
}
