//! An object store frozen at one listing.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use chrono::TimeDelta;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetRange, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use super::{DataFile, Listing, path_on_disk, read_directly, read_in_parallel};
use crate::error::ErrorKind;

/// Lists some files of a [`Listing`], and fails a read of any that has since changed. It is how
/// DataFusion's own scan comes to see our listing and carry its preconditions.
#[derive(Debug)]
pub(crate) struct PinnedStore {
    listing: Arc<Listing>,
    /// The positions of the files that `list` returns.
    shown: Vec<usize>,
}

impl PinnedStore {
    pub fn new(listing: Arc<Listing>, shown: Vec<usize>) -> Self {
        Self { listing, shown }
    }

    /// DataFusion's caches compare size and time but not the ETag, and S3 keeps times to the
    /// second, so the ETag is folded into the nanoseconds.
    fn meta_of(file: &DataFile) -> ObjectMeta {
        let mut meta = file.meta.clone();
        if let Some(etag) = &file.identity.etag {
            meta.last_modified += TimeDelta::nanoseconds(i64::from(crc32fast::hash(etag.as_bytes()) % 1_000_000_000));
        }
        meta
    }

    fn file(&self, path: &Path) -> Result<&DataFile> {
        self.listing
            .find(path)
            .ok_or_else(|| Error::NotFound { path: path.to_string(), source: "not in the table's listing".into() })
    }

    /// Turns the signs of a change into the error that says to retry.
    fn unchanged<T>(&self, file: &DataFile, read: Result<(T, bool)>) -> Result<T> {
        match read {
            Ok((value, true)) => Ok(value),
            Ok((_, false)) | Err(Error::NotFound { .. } | Error::Precondition { .. }) => {
                self.listing.mark_outdated();
                let message = format!(
                    "the data file {} was changed or removed after the table was listed: retry the statement",
                    file.meta.location
                );
                Err(Error::Generic { store: "datafusion-index", source: Box::new(ErrorKind::Retry.error(message)) })
            }
            Err(error) => Err(error),
        }
    }

    async fn read_remote(&self, file: &DataFile, range: Range<u64>) -> Result<Bytes> {
        let options = GetOptions {
            if_match: file.meta.e_tag.clone(),
            if_unmodified_since: file.meta.e_tag.is_none().then_some(file.meta.last_modified),
            range: Some(range.into()),
            ..Default::default()
        };
        let read = async {
            let result = self.listing.store.get_opts(&file.meta.location, options).await?;
            let is_same = result.meta.size == file.meta.size;
            Ok((result.bytes().await?, is_same))
        };
        self.unchanged(file, read.await)
    }

    /// Checks after reading, since a local file can be overwritten while it is open.
    async fn read_local(&self, file: &DataFile, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let on_disk = path_on_disk(&file.meta.location).filter(|_| self.listing.is_plain_disk);
        let bytes = match on_disk.as_ref().and_then(|path| read_directly(path, ranges)) {
            Some(bytes) => Ok(bytes),
            None => self.listing.store.get_ranges(&file.meta.location, ranges).await,
        };
        if let Some(Ok(now)) = on_disk.map(std::fs::metadata)
            && (now.len(), now.modified().ok()) == (file.meta.size, Some(file.meta.last_modified.into()))
        {
            return bytes;
        }
        let now = self.listing.store.head(&file.meta.location).await;
        let is_same = |now: ObjectMeta| (now.size, now.last_modified) == (file.meta.size, file.meta.last_modified);
        self.unchanged(file, now.map(|now| (bytes, is_same(now))))?
    }
}

impl fmt::Display for PinnedStore {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Pinned({})", self.listing.store)
    }
}

fn unsupported<T>() -> Result<T> {
    Err(Error::NotSupported { source: "a pinned listing can only be listed whole and read".into() })
}

#[async_trait]
impl ObjectStore for PinnedStore {
    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let meta = Self::meta_of(self.file(location)?);
        let range = options
            .range
            .unwrap_or(GetRange::Offset(0))
            .as_range(meta.size)
            .map_err(|error| Error::Generic { store: "datafusion-index", source: error.into() })?;
        let bytes = match options.head {
            true => Vec::new(),
            false => self.get_ranges(location, std::slice::from_ref(&range)).await?,
        };
        Ok(GetResult {
            payload: GetResultPayload::Stream(stream::iter(bytes).map(Ok).boxed()),
            meta,
            range,
            attributes: Default::default(),
        })
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let file = self.file(location)?;
        match self.listing.is_local {
            true => self.read_local(file, ranges).await,
            false => read_in_parallel(ranges, |range| self.read_remote(file, range)).await,
        }
    }

    /// Ignores the prefix. For `month = 1` DataFusion asks only for `month=1/`, and would miss `month=01/`.
    /// It applies the filter to whatever it is given.
    fn list(&self, _: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let files = self.shown.iter().map(|&position| &self.listing.files[position]);
        stream::iter(files.map(Self::meta_of).map(Ok).collect::<Vec<_>>()).boxed()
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
