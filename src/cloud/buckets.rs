//! Giving each table the store that its own options describe.
//!
//! DataFusion has one store for each URL. So where tables in buckets of one name have other endpoints or credentials,
//! each further store gets a URL of its own, such as `s3://store-2@lake`.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::common::{TableReference, config_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionContext;
use parking_lot::{Mutex, RwLock};
use url::{Position, Url};

use super::connect::{Store, connect, from_environment, is_on_aws};
use super::location::{StoreAlias, StorePurpose, is_store_option};
use super::settings::{Service, Settings};
use crate::error::external;

/// The stores that a session has set up for buckets. It lives in the session's config.
#[derive(Debug)]
struct Buckets {
    /// The stores, by the URL that each is registered for.
    connected: Mutex<HashMap<String, Connected>>,
    /// A lock that is held from the choice of a URL until its store is registered.
    setup_lock: tokio::sync::Mutex<()>,
    registry: Arc<Registry>,
}

#[derive(Debug)]
struct Connected {
    settings: Settings,
    store: Store,
    /// The tables that were registered with this store.
    tables: HashSet<TableReference>,
}

/// Lets `state` have several stores for one bucket.
pub(crate) fn install(state: SessionState) -> SessionState {
    let registry =
        Arc::new(Registry { inner: state.runtime_env().object_store_registry.clone(), overlay: RwLock::default() });
    let buckets =
        Buckets { connected: Mutex::default(), setup_lock: tokio::sync::Mutex::default(), registry: registry.clone() };
    let mut state = with_registry(state, registry);
    state.config_mut().set_extension(Arc::new(buckets));
    state
}

/// Runs `work` with the store of `location`. `work` gets a session that has that store, and any alias to write in place
/// of the URL's `scheme://bucket`. The store is registered in `context` only if `work` succeeds.
pub(crate) async fn with_store<T, F: Future<Output = Result<T>>>(
    context: &SessionContext,
    location: &str,
    options: &HashMap<String, String>,
    purpose: StorePurpose<'_>,
    work: impl Fn(SessionState, Option<StoreAlias>) -> F,
) -> Result<T> {
    let state = context.state();
    let has_options = options.keys().any(|name| is_store_option(name));
    // An invalid location is left for the table's factory to report.
    let url =
        ListingTableUrl::parse(location).ok().map(|url| url.get_url().clone()).filter(|url| url.scheme() != "file");
    let has_store = |url: &Url| state.runtime_env().object_store_registry.get_store(url).is_ok();
    let bucket =
        url.as_ref().and_then(|url| Some((url, Service::of(url)?, state.config().get_extension::<Buckets>()?)));
    let Some((url, service, buckets)) = bucket else {
        if has_options {
            return config_err!(
                "options such as aws.region are for s3://, gs://, oss:// and cos://: leave them out for {location}"
            );
        }
        if let Some(url) = url.filter(|url| !has_store(url)) {
            state.runtime_env().register_object_store(&url, from_environment(&url)?);
        }
        return work(state, None).await;
    };
    let bucket = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPort]);
    let is_registered_by_app = || !buckets.connected.lock().contains_key(&bucket);
    if !has_options && has_store(url) && (matches!(purpose, StorePurpose::Statement) || is_registered_by_app()) {
        return work(state, None).await;
    }

    let settings = Settings::new(service, options)?;
    let _setup = buckets.setup_lock.lock().await;
    let (name, known) = buckets.choose_url(&bucket, &settings, purpose, context);
    let alias = (name != bucket).then(|| StoreAlias(name.clone()));
    let store_url = Url::parse(&name).map_err(external)?;
    let attempt = |store: &Store| {
        let scoped = Registry {
            inner: buckets.registry.clone(),
            overlay: RwLock::new(HashMap::from([(name.clone(), store.clone())])),
        };
        work(with_registry(state.clone(), Arc::new(scoped)), alias.clone())
    };
    let mut store = match known {
        Some(store) => store,
        None => connect(url, service, &settings, false).await?,
    };
    let mut outcome = attempt(&store).await;
    if is_on_aws(url, &settings) && outcome.as_ref().is_err_and(may_be_in_another_region) {
        log::warn!("asking for the region of {bucket}, since a request failed: set aws.region to spare that");
        store = connect(url, service, &settings, true).await?;
        outcome = attempt(&store).await;
    }
    let done = outcome?;
    buckets.registry.register_store(&store_url, store.clone());
    let mut connected = buckets.connected.lock();
    let mut tables = connected.remove(&name).map(|previous| previous.tables).unwrap_or_default();
    if let StorePurpose::Table(table) = purpose {
        tables.insert(table.clone());
    }
    connected.insert(name, Connected { settings, store, tables });
    Ok(done)
}

impl Buckets {
    /// Chooses the URL for a store with these settings, and returns that store too if it exists.
    fn choose_url(
        &self,
        bucket: &str,
        settings: &Settings,
        purpose: StorePurpose,
        context: &SessionContext,
    ) -> (String, Option<Store>) {
        let connected = self.connected.lock();
        let alias = |number: usize| {
            if number == 1 { bucket.into() } else { bucket.replacen("://", &format!("://store-{number}@"), 1) }
        };
        let taken: Vec<_> = (1..).map(alias).map_while(|name: String| Some((connected.get(&name)?, name))).collect();
        if let Some((same, name)) = taken.iter().find(|(existing, _)| existing.settings == *settings) {
            return (name.clone(), Some(same.store.clone()));
        }
        // New credentials replace old ones that no other table uses, so that `index.root` gets them too. A view can
        // outlive its table, so a URL never goes to another server once a table has used it.
        let can_be_replaced = |existing: &Connected| {
            let StorePurpose::Table(table) = purpose else { return existing.tables.is_empty() };
            let is_in_use =
                |other: &TableReference| other != table && context.table_exist(other.clone()).unwrap_or(true);
            existing.tables.is_empty()
                || (existing.settings.get("endpoint") == settings.get("endpoint")
                    && !existing.tables.iter().any(is_in_use))
        };
        let free = taken.iter().find(|(existing, _)| can_be_replaced(existing)).map(|(_, name)| name.clone());
        (free.unwrap_or_else(|| alias(taken.len() + 1)), None)
    }
}

/// Whether `error` could mean the wrong region.
/// S3 answers that with a redirect or a bad request, which are generic errors.
fn may_be_in_another_region(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::ObjectStore(cause) if matches!(**cause, object_store::Error::Generic { store: "S3", .. }))
}

fn with_registry(state: SessionState, registry: Arc<Registry>) -> SessionState {
    let mut runtime = RuntimeEnv::clone(state.runtime_env());
    runtime.object_store_registry = registry;
    let id = state.session_id().to_owned();
    SessionStateBuilder::new_from_existing(state).with_session_id(id).with_runtime_env(Arc::new(runtime)).build()
}

/// A registry with an overlay of stores. DataFusion's own ignores the user part of a URL, which aliases need.
#[derive(Debug)]
struct Registry {
    inner: Arc<dyn ObjectStoreRegistry>,
    overlay: RwLock<HashMap<String, Store>>,
}

impl ObjectStoreRegistry for Registry {
    fn register_store(&self, url: &Url, store: Store) -> Option<Store> {
        match Service::of(url).is_some() && !url.username().is_empty() {
            true => self.overlay.write().insert(url[..Position::AfterPort].into(), store),
            false => self.inner.register_store(url, store),
        }
    }

    fn deregister_store(&self, url: &Url) -> Result<Store> {
        self.overlay.write().remove(&url[..Position::AfterPort]).map_or_else(|| self.inner.deregister_store(url), Ok)
    }

    fn get_store(&self, url: &Url) -> Result<Store> {
        let overlaid = self.overlay.read().get(&url[..Position::AfterPort]).cloned();
        overlaid.map_or_else(|| self.inner.get_store(url), Ok)
    }
}
