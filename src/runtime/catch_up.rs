//! Finding out whether another program has changed a table's columns, before a statement is planned with them.

use std::sync::Arc;

use datafusion::catalog::Session;

use super::cached_snapshot::CachedSnapshot;
use super::index_runtime::IndexRuntime;
use crate::table::{Listing, Store, Table};

/// Listing so few files on a disk takes far less time than planning a statement.
const FEW_FILES: usize = 64;

/// When a folder is listed for its columns. A query lists it anyway, and registers new columns for the next statement.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ListFolder {
    IfCheap,
    Always,
}

impl IndexRuntime {
    /// Makes [`Table::has_new_columns`] current. Errors are ignored: the statement will hit them.
    pub(crate) async fn catch_up(&self, table: &Arc<dyn Table>, when: ListFolder, session: &dyn Session) {
        if let Some(versioned) = table.versioned() {
            return versioned.catch_up(session).await;
        }
        let is_local = || Store::of(table.url(), session).is_ok_and(|store| store.is_local());
        if !table.follows_columns() || !(when == ListFolder::Always || is_local()) {
            return;
        }
        let Ok(Some(cached)) = self.cached_valid_snapshot(table, session) else {
            // Taking a snapshot now would make the query's own start a watch, which a single query does not repay.
            let _ = async { Listing::read(table, &table.locate(session).await?, session).await }.await;
            return;
        };
        let is_cheap = cached.can_be_watched(table.as_ref()) || cached.view.snapshot.listing.files.len() < FEW_FILES;
        if !cached.has_unchanged_files() && (when == ListFolder::Always || is_cheap) {
            let _ = Box::pin(self.stored_snapshot(table, session)).await;
        }
    }

    /// Whether a cached plan may take it, with no I/O, that the table has the columns of its provider.
    pub(crate) fn has_current_columns(&self, table: &Arc<dyn Table>, session: &dyn Session) -> bool {
        let is_current = |cached: Arc<CachedSnapshot>| {
            self.is_recent(&cached, session)
                || cached.has_unchanged_files()
                || (table.versioned().is_none() && !cached.can_be_watched(table.as_ref()))
        };
        !table.follows_columns()
            || (self.cached_valid_snapshot(table, session).is_ok_and(|cached| cached.is_some_and(is_current))
                && !table.has_new_columns())
    }
}
