//! `CREATE EXTERNAL TABLE … STORED AS PARQUET`, for folders as people really have them.
//!
//! DataFusion's own factory still makes the table. It is shown only the files that the location
//! means, and what it makes of them is then mended.

mod location;
mod partitions;
mod schemas;
mod shown;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::datasource::listing::{ListingTable, ListingTableConfig, ListingTableUrl};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::execution::cache::cache_manager::TableScopedPath;
use datafusion::logical_expr::CreateExternalTable;
use futures::future::{join, join_all};

use super::glob_table::GlobTable;
use crate::table::OnIndexFolder;
use location::Surveyed;
use partitions::Columns;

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
        let Some(state) = session.as_any().downcast_ref::<SessionState>() else {
            return self.inner.create(session, statement).await;
        };
        let mut locations = Vec::new();
        for location in &statement.locations {
            locations.extend(Surveyed::read(location, statement.locations.len() == 1, state).await?);
        }
        let indexed = locations.iter().filter(|location| location.has_index_files);
        let reading_ahead = join_all(indexed.map(|location| (self.on_index_folder)(&location.url, session)));
        let glob = locations.iter().find(|location| location.needs_glob_table);
        let shown_statement = CreateExternalTable {
            locations: glob.map_or(statement.locations.clone(), |glob| vec![glob.all_of_the_folder()]),
            ..statement.clone()
        };
        let shown_state = shown::session(state, &locations)?;
        // DataFusion's cache outlives a statement that failed, and would hide the remedy from the next.
        forget_listings(&locations, statement, state);
        let created = match join(reading_ahead, self.inner.create(&shown_state, &shown_statement)).await.1 {
            Err(error) => schemas::mend(error, self.inner.as_ref(), &shown_state, &shown_statement)
                .await
                .map(|table| Arc::new(table) as _),
            created => created,
        };
        if created.is_err() || glob.is_some() {
            forget_listings(&locations, statement, state);
        }
        let table = created?;

        let Some(listing) = table.downcast_ref::<ListingTable>() else {
            return Ok(table);
        };
        let columns = Columns::of(listing, &locations)?;
        Ok(match glob {
            Some(glob) => {
                let folder = ListingTableUrl::try_new(glob.url.get_url().clone(), None)?;
                Arc::new(GlobTable::new(rebuilt(vec![folder], columns, statement, state)?, glob.url.clone()))
            }
            None if columns.has_merged => Arc::new(rebuilt(listing.table_paths().clone(), columns, statement, state)?),
            None => table,
        })
    }
}

fn forget_listings(locations: &[Surveyed], statement: &CreateExternalTable, session: &SessionState) {
    if let Some(cache) = session.runtime_env().cache_manager.get_list_files_cache() {
        for location in locations {
            cache.remove(&TableScopedPath { table: Some(statement.name.clone()), path: location.url.prefix().clone() });
        }
    }
}

fn rebuilt(
    paths: Vec<ListingTableUrl>,
    columns: Columns,
    statement: &CreateExternalTable,
    session: &SessionState,
) -> Result<ListingTable> {
    let config = ListingTableConfig::new_with_multi_paths(paths)
        .with_listing_options(columns.options)
        .with_schema(columns.file_schema);
    Ok(ListingTable::try_new(config)?
        .with_cache(session.runtime_env().cache_manager.get_file_statistic_cache())
        .with_definition(statement.definition.clone())
        .with_constraints(statement.constraints.clone())
        .with_column_defaults(statement.column_defaults.clone()))
}
