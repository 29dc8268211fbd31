//! Opening a table at a location, in whichever format it is.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{DFSchema, TableReference, plan_datafusion_err, plan_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;
use datafusion::logical_expr::CreateExternalTable;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion_index::bindings::{ManagedBy, manager_of};
use dfindex::bindings::{StoreOption, is_store_option, with_store};
use futures::FutureExt;
use futures::future::BoxFuture;
use object_store::ObjectStoreExt;

pub struct Registration {
    pub name: TableReference,
    pub location: String,
    /// The word for `STORED AS`, unless it is to be found out.
    pub format: Option<String>,
    /// As in a planned `CREATE EXTERNAL TABLE`.
    pub options: HashMap<String, String>,
}

impl Registration {
    pub async fn run(&self, context: &SessionContext) -> Result<()> {
        in_its_store(context, &self.location, &self.options, &|| self.replace(context).boxed()).await.map(drop)
    }

    /// `CREATE OR REPLACE` would drop the old table first, and so lose it if the new one cannot be opened.
    async fn replace(&self, context: &SessionContext) -> Result<DataFrame> {
        let format = match &self.format {
            Some(format) => format,
            None => self.recognise(context).await?,
        };
        let location = self.location_with_slash(context).await?;
        let mut options = self.options.clone();
        options.retain(|name, _| !is_store_option(name));
        let statement = CreateExternalTable::builder(self.name.clone(), location, format, Arc::new(DFSchema::empty()))
            .with_options(options)
            .build();
        let factory = context.table_factory(format).ok_or_else(|| plan_datafusion_err!("{format} is not a format"))?;
        let table = factory.create(&context.state(), &statement).await?;
        context.deregister_table(self.name.clone())?;
        context.register_table(self.name.clone(), table)?;
        context.read_empty()
    }

    /// Without its last slash, DataFusion would refuse a remote folder that has partitions.
    async fn location_with_slash(&self, context: &SessionContext) -> Result<String> {
        let url = ListingTableUrl::parse(&self.location)?;
        let may_be_a_folder = url.scheme() != "file" && !url.is_collection() && !self.location.contains('*');
        let is_a_folder = may_be_a_folder && {
            let head = context.runtime_env().object_store(&url)?.head(url.prefix()).await;
            matches!(head, Err(object_store::Error::NotFound { .. }))
        };
        Ok(if is_a_folder { format!("{}/", self.location) } else { self.location.clone() })
    }

    async fn recognise(&self, context: &SessionContext) -> Result<&'static str> {
        let is_metadata = [".metadata.json", ".metadata.json.gz"].iter().any(|end| self.location.ends_with(end));
        if is_metadata || self.options.contains_key("catalog.uri") {
            return Ok("ICEBERG");
        }
        let url = ListingTableUrl::parse(&self.location)?;
        if url.get_glob().is_some() {
            return Ok("PARQUET");
        }
        match manager_of(context.runtime_env().object_store(&url)?.as_ref(), url.prefix()).await {
            None => Ok("PARQUET"),
            Some(ManagedBy::Delta) => Ok("DELTA"),
            Some(ManagedBy::Iceberg) => Ok("ICEBERG"),
            Some(ManagedBy::Hudi) => plan_err!(
                "{} is a Hudi table, which cannot be read: format=\"parquet\" reads its files, old versions and all",
                self.location
            ),
        }
    }
}

/// Does `work` once the store of `location` is set up. A bucket has one store, which stays unless `options` describe
/// another.
pub async fn in_its_store<'a>(
    context: &'a SessionContext,
    location: &str,
    options: &HashMap<String, String>,
    work: &'a (dyn Fn() -> BoxFuture<'a, Result<DataFrame>> + Sync),
) -> Result<DataFrame> {
    let options = options.iter().filter(|(name, _)| is_store_option(name));
    let options: Vec<_> =
        options.map(|(name, value)| StoreOption { name: name.clone(), value: value.clone() }).collect();
    let has_a_store =
        || ListingTableUrl::parse(location).is_ok_and(|url| context.runtime_env().object_store(&url).is_ok());
    if !location.contains("://") || (options.is_empty() && has_a_store()) {
        return work().await;
    }
    if !options.iter().any(|option| option.name.ends_with(".endpoint")) {
        return with_store(context, location, &options, &|| work()).await;
    }
    // A failure inside would have Amazon asked for the region of a bucket that is not theirs.
    with_store(context, location, &options, &|| async { context.read_empty() }.boxed()).await?;
    work().await
}
