//! An object store frozen at one listing.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use chrono::{DateTime, Utc};
use datafusion::common::runtime::SpawnedTask;
use futures::future::OptionFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetRange, GetResult, GetResultPayload, ListResult, MultipartUpload,
    OBJECT_STORE_COALESCE_DEFAULT, ObjectMeta, ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions,
    PutPayload, PutResult, Result,
};
use tokio::sync::Semaphore;

use super::change_stamp::ChangeStamp;
use super::data_file::DataFile;
use super::listing::Listing;
use super::storage::{Allocator, LOOKUP_GAP, read_in_parallel};

/// The prefix of a weak ETag.
const WEAK: &str = "W/";

/// An object store that lists some files of a [`Listing`], and fails a read of any that has since changed. Through it,
/// DataFusion's own scan sees our listing and sends its preconditions.
#[derive(Debug, Clone)]
pub(crate) struct PinnedStore {
    listing: Arc<Listing>,
    /// The positions of the files that `list` returns.
    shown: Vec<usize>,
    /// Remote ranges this close together share a request.
    gap: u64,
    allocator: Allocator,
    /// Bounds the requests in flight.
    requests: Option<Arc<Semaphore>>,
}

impl PinnedStore {
    /// A store for reading alone, which lists no file.
    pub fn new(listing: Arc<Listing>) -> Self {
        Self { requests: None, listing, shown: Vec::new(), gap: LOOKUP_GAP, allocator: Allocator::Caller }
    }

    pub(super) fn within(self, requests: &Arc<Semaphore>) -> Self {
        Self { requests: Some(requests.clone()), ..self }
    }

    /// A store for DataFusion's scan, which lists the `shown` files. It makes the same requests as the scan would.
    pub fn for_scan(listing: Arc<Listing>, shown: Vec<usize>) -> Self {
        Self { shown, gap: OBJECT_STORE_COALESCE_DEFAULT, allocator: Allocator::Reader, ..Self::new(listing) }
    }

    fn file(&self, path: &Path) -> Result<&DataFile> {
        self.listing
            .find(path)
            .ok_or_else(|| Error::NotFound { path: path.to_string(), source: "not in the table's listing".into() })
    }

    /// Returns `read`, unless the store says that the file is no longer the listed one.
    async fn if_unchanged<T>(&self, file: &DataFile, read: Result<T>) -> Result<T> {
        match self.listing.store.head(&file.meta.location).await {
            Ok(now) if self.is_same(file, &now) => read,
            Ok(_) | Err(Error::NotFound { .. }) => Err(self.changed(file)),
            Err(error) => read.and(Err(error)),
        }
    }

    fn changed(&self, file: &DataFile) -> Error {
        self.listing.note_change(&file.meta.location);
        Error::Generic { store: "datafusion-index", source: Box::new(self.listing.changed(&file.meta.location)) }
    }

    fn is_same(&self, file: &DataFile, now: &ObjectMeta) -> bool {
        let listed = &file.meta;
        if self.listing.is_versioned() {
            return now.size == listed.size;
        }
        if self.listing.is_local {
            return (now.size, now.last_modified) == (listed.size, listed.last_modified);
        }
        // A listing and a reply may quote a tag differently, and a cache may weaken it.
        let opaque = |tag: &str| tag.trim_start_matches(WEAK).trim_matches('"').to_owned();
        let tags = listed.e_tag.as_deref().zip(now.e_tag.as_deref());
        let has_strong_tags = tags.is_some_and(|(listed, now)| !listed.starts_with(WEAK) && !now.starts_with(WEAK));
        // A reply gives its time in whole seconds.
        let times = modified_time(listed).zip(modified_time(now)).filter(|_| !has_strong_tags);
        now.size == listed.size
            && tags.is_none_or(|(listed, now)| opaque(listed) == opaque(now))
            && times.is_none_or(|(listed, now)| listed.timestamp() == now.timestamp())
    }

    /// Reads with a precondition, and checks the reply too, since servers and caches may ignore the precondition.
    async fn read_remote(&self, file: &DataFile, range: Range<u64>) -> Result<Bytes> {
        let _permit = OptionFuture::from(self.requests.as_ref().map(|limit| limit.acquire())).await;
        // No weak tag ever satisfies `If-Match`.
        let if_match = file.meta.e_tag.clone().filter(|tag| !tag.starts_with(WEAK) && !self.listing.is_versioned());
        let options = GetOptions {
            if_unmodified_since: modified_time(&file.meta).filter(|_| if_match.is_none()),
            if_match,
            range: Some(range.into()),
            ..Default::default()
        };
        let read = match self.listing.store.get_opts(&file.meta.location, options).await {
            Ok(reply) if self.is_same(file, &reply.meta) => reply.bytes().await,
            Ok(_) | Err(Error::NotFound { .. } | Error::Precondition { .. }) => return Err(self.changed(file)),
            Err(error) => Err(error),
        };
        // A changed file can cause other errors, such as a range past its new end.
        if read.is_err() { self.if_unchanged(file, read).await } else { read }
    }

    /// Reads and then checks the file, since a local file can be overwritten while it is open.
    async fn read_local(&self, file: &DataFile, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let store = &self.listing.store;
        if let Some((bytes, opened)) = store.read_from_disk(&file.meta.location, ranges, self.allocator).await
            && let Ok(now) = opened.metadata()
        {
            return self.check_on_disk(file, &now).map(|()| bytes);
        }
        self.if_unchanged(file, store.read_ranges(&file.meta.location, ranges).await).await
    }

    /// Fails if `now`, the metadata of an open file, is not that of the listed `file`.
    pub(super) fn check_on_disk(&self, file: &DataFile, now: &std::fs::Metadata) -> Result<()> {
        let is_same = now.len() == file.meta.size
            && (self.listing.is_versioned() || now.modified().ok() == Some(file.meta.last_modified.into()))
            && file.stamp.is_none_or(|listed| ChangeStamp::of(now) == Some(listed));
        if is_same { Ok(()) } else { Err(self.changed(file)) }
    }

    /// Reads ranges of `file`, which must be in the listing.
    pub(super) async fn read(&self, file: &DataFile, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if let Some(spool) = self.listing.spool()
            && let Some(spooled) = spool.file(file, ranges)
        {
            let fetch =
                |range| async move { Ok(self.read_from_store(file, &[range]).await?.pop().unwrap_or_default()) };
            return spool.read(&spooled, ranges, fetch).boxed().await;
        }
        self.read_from_store(file, ranges).await
    }

    async fn read_from_store(&self, file: &DataFile, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let Some(runtime) = &self.listing.store_runtime else {
            return self.read_on_this_runtime(file, ranges).await;
        };
        let (this, file, ranges) = (self.clone(), file.clone(), ranges.to_vec());
        let read = {
            let _entered = runtime.enter();
            SpawnedTask::spawn(async move { this.read_on_this_runtime(&file, &ranges).await })
        };
        read.await?
    }

    async fn read_on_this_runtime(&self, file: &DataFile, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        match self.listing.is_local {
            true => self.read_local(file, ranges).await,
            false => read_in_parallel(ranges, self.gap, |range| self.read_remote(file, range)).await,
        }
    }
}

/// The modification time, if known. An HTTP server may give none, nor does a table's log: that arrives as the epoch.
fn modified_time(meta: &ObjectMeta) -> Option<DateTime<Utc>> {
    Some(meta.last_modified).filter(|time| *time != DateTime::UNIX_EPOCH)
}

impl fmt::Display for PinnedStore {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Pinned({})", *self.listing.store)
    }
}

fn unsupported<T>() -> Result<T> {
    Err(Error::NotSupported { source: "a pinned listing can only be listed whole and read".into() })
}

#[async_trait]
impl ObjectStore for PinnedStore {
    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let meta = self.file(location)?.meta.clone();
        let range = options.range.unwrap_or(GetRange::Offset(0)).as_range(meta.size);
        let range = range.map_err(|error| Error::Generic { store: "datafusion-index", source: error.into() })?;
        let bytes = match options.head {
            true => Vec::new(),
            false => self.get_ranges(location, std::slice::from_ref(&range)).await?,
        };
        let payload = GetResultPayload::Stream(stream::iter(bytes).map(Ok).boxed());
        Ok(GetResult { payload, meta, range, attributes: Default::default() })
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.read(self.file(location)?, ranges).await
    }

    /// Lists the shown files, ignoring the prefix. For `month = 1` DataFusion asks only for `month=1/`, and would miss
    /// `month=01/`. It filters the result itself.
    fn list(&self, _: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let files = self.shown.iter().map(|&position| &self.listing.files[position]);
        stream::iter(files.map(|file| Ok(file.meta.clone())).collect::<Vec<_>>()).boxed()
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        unsupported()
    }

    async fn put_opts(&self, _: &Path, _: PutPayload, _: PutOptions) -> Result<PutResult> {
        unsupported()
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        unsupported()
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        locations.map(|_| unsupported()).boxed()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        unsupported()
    }
}
