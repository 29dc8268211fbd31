//! A file as a store or the disk has listed it.

use std::sync::Arc;

use object_store::ObjectMeta;

use crate::table::{ChangeStamp, DataFile, FileIdentity, Location, Store};

/// A listed file, which may or may not be data.
#[derive(Clone)]
pub(super) struct Object {
    pub meta: ObjectMeta,
    pub stamp: Option<ChangeStamp>,
    /// Whether a Spark streaming log, and not the listing alone, says that the file belongs.
    pub is_logged: bool,
}

/// The `format_data` of a data file that [is logged](Object::is_logged).
pub(super) struct Logged;

impl Object {
    /// Makes the stamp the file's ETag, by which every cache tells one version of a file from another.
    pub fn stamped(meta: ObjectMeta, stamp: Option<ChangeStamp>) -> Self {
        let e_tag = stamp.map(ChangeStamp::to_etag).or(meta.e_tag);
        Self { meta: ObjectMeta { e_tag, ..meta }, stamp, is_logged: false }
    }

    /// Wraps a file that `store` has listed. A custom store may serve `file://` from anywhere, so a file gets a stamp
    /// only if the disk agrees on its size and time.
    pub fn listed_by(store: &Store, meta: ObjectMeta) -> Self {
        let on_disk = store.is_local().then(|| std::fs::metadata(store.show(&meta.location)).ok()).flatten();
        let same = on_disk
            .filter(|found| found.len() == meta.size && found.modified().ok() == Some(meta.last_modified.into()));
        Self::stamped(meta, same.as_ref().and_then(ChangeStamp::of))
    }

    /// Makes a data file with no partition values.
    pub fn into_data_file(self, Location { store, folder, .. }: &Location) -> DataFile {
        let Self { meta, stamp, is_logged } = self;
        let path = meta.location.as_ref().strip_prefix(folder.as_ref()).unwrap_or_default().trim_start_matches('/');
        let etag = meta.e_tag.as_ref().filter(|_| !store.is_local()).map(|etag| etag.trim_matches('"').into());
        DataFile {
            identity: FileIdentity { path: path.into(), size: meta.size, modified: meta.last_modified, etag },
            meta,
            stamp,
            is_local: store.is_local(),
            partition_values: Vec::new(),
            deleted_rows: None,
            format_data: is_logged.then(|| Arc::new(Logged) as _),
        }
    }
}
