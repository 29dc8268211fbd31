//! `CREATE EXTERNAL TABLE … STORED AS PARQUET`.
//!
//! DataFusion's own factory would infer partitions and columns from every file under the location, markers and
//! hidden files included. Here they come from the table's data files alone.

mod location;
mod partitions;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::{DFSchema, internal_datafusion_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableConfig};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::CreateExternalTable;
use futures::future::{OptionFuture, join};
use itertools::Itertools;
use object_store::memory::InMemory;

use super::follower::FolderFollower;
use super::registration::{ParquetFolder, provider_of};
use super::schema::infer;
use super::session::session_with_only;
use super::unfinished::warn_of;
use crate::error::bail;
use crate::table::{DataFiles, Listing, OnIndexFolder, Table};
use location::ListedLocation;
pub(super) use location::holds_parquet;

pub(super) struct ParquetFactory {
    pub inner: Arc<dyn TableProviderFactory>,
    pub on_index_folder: OnIndexFolder,
}

impl fmt::Debug for ParquetFactory {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("ParquetFactory").field(&self.inner).finish()
    }
}

#[async_trait]
impl TableProviderFactory for ParquetFactory {
    async fn create(&self, session: &dyn Session, statement: &CreateExternalTable) -> Result<Arc<dyn TableProvider>> {
        let Some(mut options) = self.listing_options(session, statement).await? else {
            return self.inner.create(session, statement).await;
        };
        let mut locations = Vec::new();
        for location in &statement.locations {
            locations.push(ListedLocation::read(location, session).await?);
        }
        let indexed = locations.first().filter(|first| first.has_index_files);
        let prefetch = OptionFuture::from(indexed.map(|first| (self.on_index_folder)(&first.url, session)));
        let infers_columns = statement.schema.fields().is_empty();
        let mut in_files = match infers_columns {
            true => join(prefetch, infer_columns(&locations, &options.format, session)).await.1?,
            false => join(prefetch, async { statement.schema.as_arrow().clone() }).await.1,
        };
        if !infers_columns && statement.table_partition_cols.is_empty() {
            partitions::refuse_undeclared(&in_files, &locations, &options.format, session).await?;
        }
        options.table_partition_cols = partitions::take_columns(&mut in_files, &locations, statement, session)?;
        // The extension matters only to a session that scans the table itself, such as one with another query planner.
        let mut paths = locations.iter().flat_map(|listed| &listed.files).map(|file| file.meta.location.as_ref());
        options.file_extension = if paths.all(|path| path.ends_with(".parquet")) { ".parquet" } else { "" }.into();

        let urls =
            locations.iter().map(|listed| listed.url.clone().with_table_ref(statement.name.clone())).collect_vec();
        let config = ListingTableConfig::new_with_multi_paths(urls).with_listing_options(options);
        let table = ListingTable::try_new(config.with_schema(Arc::new(in_files)))?
            .with_cache(session.runtime_env().cache_manager.get_file_statistic_cache())
            .with_definition(statement.definition.clone())
            .with_constraints(statement.constraints.clone())
            .with_column_defaults(statement.column_defaults.clone());
        let schema = table.schema();
        let mut ordered_by = statement.order_exprs.iter().flatten().flat_map(|sort| sort.expr.column_refs());
        if let Some(column) = ordered_by.find(|column| schema.index_of(&column.name).is_err()) {
            bail!(Invalid, "WITH ORDER names {column}, which is no column of the table: check its spelling");
        }
        for listed in &locations {
            warn_of(&listed.unfinished, &listed.location.store);
        }
        let provider = provider_of(table, |columns| {
            Arc::new(FolderFollower::new(files_of(&locations), infers_columns.then_some(columns)))
        });
        let provider = provider.ok_or_else(|| internal_datafusion_err!("not Parquet"))?;
        // Warm the statistics cache, as DataFusion's factory does. Errors are left for the first query to report.
        if session.config().collect_statistics()
            && let Some(Ok(table)) = ParquetFolder::open(&provider)
        {
            let listed = locations.into_iter().flat_map(|listed| listed.files).map(|file| file.meta).collect();
            let table: Arc<dyn Table> = Arc::new(ParquetFolder { listed: Some(listed), ..table });
            let _ = table.scan_all(session, None, &[], None).await;
        }
        Ok(provider)
    }
}

fn files_of(locations: &[ListedLocation]) -> DataFiles {
    locations.iter().flat_map(ListedLocation::data_files).collect_vec().into()
}

async fn infer_columns(
    locations: &[ListedLocation],
    format: &Arc<dyn FileFormat>,
    session: &dyn Session,
) -> Result<Schema> {
    if let Some(empty) = locations.iter().find(|location| location.files.is_empty()) {
        bail!(
            NotFound,
            "there is no {}Parquet file at {}{}: check the location, or declare the table's columns if it is still empty",
            if empty.unfinished.iter().any(|file| file.meta.size > 0) { "finished " } else { "" },
            empty.url,
            empty.url.get_glob().as_ref().map_or("", |glob| glob.as_str())
        );
    }
    let Some(ListedLocation { url, location, .. }) = locations.first() else {
        return Ok(Schema::empty());
    };
    infer(&Arc::new(Listing::of_files(files_of(locations), location.store.clone())), url, format, session).await
}

impl ParquetFactory {
    /// Gets the options that the session's own factory would give the table, by running it on an empty store. `None` if
    /// it makes another kind of table, as it does for `UNBOUNDED`.
    async fn listing_options(
        &self,
        session: &dyn Session,
        statement: &CreateExternalTable,
    ) -> Result<Option<ListingOptions>> {
        let Some(state) = session.as_any().downcast_ref::<SessionState>() else {
            return Ok(None);
        };
        let empty = session_with_only(Arc::new(InMemory::new()), state.config().clone())?
            .with_table_options(state.table_options().clone())
            .with_file_formats(state.get_file_format_factory(&statement.file_type).into_iter().collect());
        let any_columns = DFSchema::try_from(Schema::new(vec![Field::new("any", DataType::Null, true)]))?;
        let declared = CreateExternalTable {
            schema: Arc::new(any_columns),
            table_partition_cols: Vec::new(),
            ..statement.clone()
        };
        // Any error recurs when the factory is given the real statement.
        let table = self.inner.create(&empty.build(), &declared).await.ok();
        Ok(table.and_then(|table| Some(table.downcast_ref::<ListingTable>()?.options().clone())))
    }
}
