//! Follows a folder that other programs write to: which of its files are whole, and which columns they have.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::error::Result;
use futures::StreamExt;
use itertools::Itertools;
use object_store::ObjectMeta;
use object_store::path::Path;
use parking_lot::Mutex;

use super::membership::FileSelector;
use super::object::Object;
use super::registration::ParquetFolder;
use super::schema::{file_schemas, widened};
use super::unfinished::{take_unfinished, warn_of};
use crate::table::{DataFile, DataFiles, Listing, Location, Store, Table, UnfinishedFile};

/// What the listings of one registration have shown. All of its providers share this.
#[derive(Debug, Default)]
pub(super) struct FolderFollower {
    /// The files that have been looked at. `None` until the first listing.
    seen: Mutex<Option<DataFiles>>,
    /// The columns of all those files, and of those that are gone. `None` if the table's columns were declared.
    columns: Mutex<Option<SchemaRef>>,
}

impl FolderFollower {
    pub fn new(files: DataFiles, inferred_columns: Option<SchemaRef>) -> Self {
        Self { seen: Some(files).into(), columns: inferred_columns.into() }
    }

    pub fn columns(&self) -> Option<SchemaRef> {
        self.columns.lock().clone()
    }
}

fn has_file(seen: &DataFiles, meta: &ObjectMeta) -> bool {
    seen.position_of(&meta.location).is_some_and(|position| seen[position].meta == *meta)
}

fn has_had_whole_file(seen: &DataFiles, path: &Path) -> bool {
    seen.position_of(path).is_some()
        || seen.unfinished.iter().any(|own| own.was_whole && own.file.meta.location == *path)
}

impl ParquetFolder {
    /// Makes data files of `members`, and sets the unfinished ones apart.
    pub(super) async fn whole_files(
        &self,
        mut members: Vec<Object>,
        selector: &FileSelector,
        location: &Location,
        last: Option<&Listing>,
    ) -> Result<DataFiles> {
        let seen = self.registration.follower().seen.lock().clone();
        let is_first_listing = seen.is_none();
        let seen = seen.unwrap_or_default();
        let unfinished = take_unfinished(&mut members, &location.store, |meta| has_file(&seen, meta)).await?;
        if is_first_listing && location.file.is_none() {
            warn_of(&unfinished, &location.store);
        }
        let describe = |object: Object| UnfinishedFile {
            // A table that is one file has no use without it.
            was_whole: has_had_whole_file(&seen, &object.meta.location)
                || last.is_some_and(|last| has_had_whole_file(&last.files, &object.meta.location))
                || (location.file.is_some() && object.meta.size > 0),
            file: object.into_data_file(location),
        };
        let unfinished = unfinished.into_iter().map(describe).sorted_by_key(|own| own.file.meta.location.clone());
        Ok(self.data_files(members, selector, location, last)?.with_unfinished(unfinished.collect()))
    }

    /// Takes note of a listing, and of the columns of its new files. It is `partial` if it may lack some files.
    pub(super) async fn follow(
        &self,
        files: &DataFiles,
        partial: bool,
        store: &Store,
        session: &dyn Session,
    ) -> Result<()> {
        let follower = self.registration.follower();
        let seen = follower.seen.lock().clone().unwrap_or_default();
        let is_new = |file: &&DataFile| !has_file(&seen, &file.meta);
        let new = if self.follows_columns() { files.iter().filter(is_new).cloned().collect() } else { Vec::new() };
        let mut unread = Vec::new();
        if !new.is_empty() {
            let listing = Arc::new(Listing::of_files(new.into(), store.clone()));
            let mut schemas =
                file_schemas(&listing, self.url(), &self.registration.registered.options().format, session)?;
            while let Some((file, schema)) = schemas.next().await {
                match (schema, follower.columns.lock().as_mut()) {
                    (Ok(schema), Some(columns)) => {
                        *columns = widened(columns, &schema, self.registration.partition_columns())
                    }
                    // The query that reads the file reports the problem.
                    _ => unread.push(file.meta.location.clone()),
                }
            }
        }
        let mut inspected = files.clone();
        if !unread.is_empty() {
            let read = files.iter().filter(|file| !unread.contains(&file.meta.location)).cloned().collect_vec();
            // A file that changed while it was read keeps its earlier record.
            inspected = DataFiles::from(read).with_unfinished(files.unfinished.to_vec());
        }
        *follower.seen.lock() = Some(if partial || !unread.is_empty() { inspected.merged(&seen) } else { inspected });
        Ok(())
    }
}
