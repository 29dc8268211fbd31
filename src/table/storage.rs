//! Low-latency reads from an object store: on disk without a change of thread, and remotely in parallel.

use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use datafusion::catalog::Session;
use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{Error, OBJECT_STORE_COALESCE_DEFAULT, ObjectMeta, ObjectStore, ObjectStoreExt, Result};
use tokio::runtime::Handle;
use url::{Position, Url};

use crate::cache::{Identity, StoreId};

/// Larger reads run on a blocking thread, so that a slow disk does not stall the runtime.
const MAX_DIRECT_READ: u64 = 1 << 20;
const PARALLEL_REQUESTS: usize = 32;
/// A lookup merges ranges that are this close, since a request costs about as much as the bytes between.
pub(super) const LOOKUP_GAP: u64 = 256 << 10;

/// A session's object store, and whether its files may be read directly from disk.
#[derive(Debug, Clone)]
pub(crate) struct Store {
    inner: Arc<dyn ObjectStore>,
    is_local: bool,
    is_plain_disk: bool,
}

impl Store {
    pub fn of(url: &ListingTableUrl, session: &dyn Session) -> datafusion::error::Result<Self> {
        let inner = session.runtime_env().object_store(url)?;
        Ok(Self { is_local: url.scheme() == "file", is_plain_disk: is_default_local_store(&inner), inner })
    }

    /// Whether the store serves `file://`.
    pub fn is_local(&self) -> bool {
        self.is_local
    }

    /// Formats `path` for a message.
    pub fn show(&self, path: &Path) -> String {
        display_path(path, self.is_local)
    }

    /// The file at `path`, or `None` if that is a folder or nothing.
    pub async fn file_at(&self, path: &Path) -> Result<Option<ObjectMeta>> {
        match self.inner.head(path).await {
            Ok(file) => Ok(Some(file)),
            Err(Error::NotFound { .. }) => Ok(None),
            // S3 gives this error for a missing key, if the caller may list only some folders.
            Err(refusal @ Error::PermissionDenied { .. }) => match self.inner.list(Some(path)).next().await {
                Some(Ok(_)) => Ok(None),
                _ => Err(refusal),
            },
            Err(error) => Err(error),
        }
    }

    /// The file's path on disk, if the store is DataFusion's default local one. Any other store must see every read.
    pub fn on_disk(&self, path: &Path) -> Option<PathBuf> {
        static DISK: LazyLock<LocalFileSystem> = LazyLock::new(LocalFileSystem::new);
        if !self.is_plain_disk {
            return None;
        }
        // The store converts paths through a URL, which takes longer than a cached read.
        let is_ordinary = cfg!(unix) && !path.is_root() && !path.as_ref().contains('#');
        if is_ordinary { Some(["/", path.as_ref()].concat().into()) } else { DISK.path_to_filesystem(path).ok() }
    }

    pub fn id(&self) -> StoreId {
        if self.is_plain_disk { StoreId::PlainDisk } else { StoreId::Other(Identity::of(&self.inner)) }
    }

    pub fn id_of(store: &Arc<dyn ObjectStore>) -> StoreId {
        if is_default_local_store(store) { StoreId::PlainDisk } else { StoreId::Other(Identity::of(store)) }
    }

    /// Reads ranges like `get_ranges`, whose default implementation panics if the file is shorter than a range.
    pub async fn read_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if !self.is_plain_disk {
            return read_in_parallel(ranges, LOOKUP_GAP, |range| self.inner.get_range(path, range)).await;
        }
        match self.read_from_disk(path, ranges, Allocator::Caller).await {
            Some((bytes, _)) => Ok(bytes),
            None => self.inner.get_ranges(path, ranges).await,
        }
    }

    /// Reads directly from disk, returning the open file too. After `None`, ask the store, which reads it or says why
    /// not.
    pub(super) async fn read_from_disk(
        &self,
        path: &Path,
        ranges: &[Range<u64>],
        allocator: Allocator,
    ) -> Option<(Vec<Bytes>, File)> {
        read_file(&self.on_disk(path)?, ranges, allocator).await
    }
}

/// Formats `path` for a message. A store's paths have no leading slash, which a local one needs.
pub(crate) fn display_path(path: &Path, is_local: bool) -> String {
    if is_local && cfg!(unix) { format!("/{path}") } else { path.to_string() }
}

/// The scheme and bucket of `url`. A bucket's user name is dropped: the shell adds one only to tell two stores apart.
pub(crate) fn store_name(url: &Url) -> String {
    let is_a_bucket = matches!(url.scheme(), "s3" | "s3a" | "s3n" | "oss" | "cos" | "gs" | "gcs");
    let start = if is_a_bucket { Position::BeforeHost } else { Position::BeforeUsername };
    format!("{}://{}", url.scheme(), &url[start..Position::AfterPort])
}

/// Whether `ranges` of a local file may be read on the calling thread.
pub(super) fn is_short_read(ranges: &[Range<u64>]) -> bool {
    ranges.iter().map(length_of).fold(0, u64::saturating_add) <= MAX_DIRECT_READ
}

/// Reads `ranges` of a local file, and returns the open file too.
pub(super) async fn read_file(
    path: &std::path::Path,
    ranges: &[Range<u64>],
    allocator: Allocator,
) -> Option<(Vec<Bytes>, File)> {
    let file = File::open(path).ok()?;
    if is_short_read(ranges) {
        return fill(file, ranges, Vec::new());
    }
    // A damaged footer can ask for any length.
    let size = file.metadata().ok()?.len();
    if ranges.iter().any(|range| length_of(range) > MAX_DIRECT_READ && range.end > size) {
        return None;
    }
    Handle::try_current().ok()?;
    let buffers = match allocator {
        Allocator::Caller => ranges.iter().map(|range| vec![0; length_of(range) as usize]).collect(),
        Allocator::Reader => Vec::new(),
    };
    let ranges = ranges.to_vec();
    SpawnedTask::spawn_blocking(move || fill(file, &ranges, buffers)).await.ok()?
}

impl Deref for Store {
    type Target = Arc<dyn ObjectStore>;

    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}

/// Whether `store` is the local file system that every DataFusion runtime starts with.
fn is_default_local_store(store: &Arc<dyn ObjectStore>) -> bool {
    static DEFAULT: LazyLock<Option<(String, Arc<dyn ObjectStore>)>> = LazyLock::new(|| {
        let store = RuntimeEnv::default().object_store(ObjectStoreUrl::local_filesystem()).ok()?;
        Some((store.to_string(), store))
    });
    // A `LocalFileSystem` gives its root in no other way, and one with a prefix is a chroot.
    DEFAULT.as_ref().is_some_and(|(name, default)| is_same_type(default, store) && store.to_string() == *name)
}

/// Whether two stores have the same concrete type, judged by their vtables.
///
/// No other test is safe: `ObjectStore` has no downcast, and a wrapper, which must see every read, may forward `Debug`
/// and `Display`. A type can have several vtables, so only `true` is certain, but a wrong `false` only costs speed.
fn is_same_type(a: &Arc<dyn ObjectStore>, b: &Arc<dyn ObjectStore>) -> bool {
    std::ptr::eq(Arc::as_ptr(a).with_addr(Arc::as_ptr(b).addr()), Arc::as_ptr(b))
}

/// Reads a small local file on this thread, since the store's hop to another takes longer than a cached read does.
/// After `None`, ask the store, which reads the file or explains the failure.
pub(crate) fn read_small_file(path: &std::path::Path) -> Option<Bytes> {
    read_file_start(path, u64::MAX)
}

/// The same for at most `limit` bytes of a file.
pub(crate) fn read_file_start(path: &std::path::Path, limit: u64) -> Option<Bytes> {
    let file = File::open(path).ok()?;
    let start = 0..file.metadata().ok()?.len().min(limit);
    (start.end <= MAX_DIRECT_READ).then(|| fill(file, &[start], Vec::new())?.0.pop())?
}

/// Which thread allocates the buffers of a large read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Allocator {
    /// The calling thread. Buffers from a blocking thread would stay in that thread's heap once freed, and a long fetch
    /// would seem to hold all that it has read.
    Caller,
    /// The reading thread, as in DataFusion's scan. The caller then decodes without waiting for memory to be zeroed.
    Reader,
}

fn length_of(range: &Range<u64>) -> u64 {
    range.end.saturating_sub(range.start)
}

/// Reads each range into its buffer, or into a new one if `buffers` has none for it.
fn fill(file: File, ranges: &[Range<u64>], mut buffers: Vec<Vec<u8>>) -> Option<(Vec<Bytes>, File)> {
    buffers.resize(ranges.len(), Vec::new());
    for (range, buffer) in ranges.iter().zip(&mut buffers) {
        buffer.resize(length_of(range) as usize, 0);
        read_at(&file, range.start, buffer).ok()?;
    }
    Some((buffers.into_iter().map(Bytes::from).collect(), file))
}

#[cfg(unix)]
pub(super) fn read_at(file: &File, start: u64, bytes: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, bytes, start)
}

#[cfg(not(unix))]
pub(super) fn read_at(mut file: &File, start: u64, bytes: &mut [u8]) -> io::Result<()> {
    io::Seek::seek(&mut file, io::SeekFrom::Start(start))?;
    io::Read::read_exact(&mut file, bytes)
}

/// Fetches `ranges` through `get`. Ranges within `gap` bytes of each other share a request, and the gap widens if there
/// are too many requests to send together.
pub(super) async fn read_in_parallel<F: Future<Output = Result<Bytes>>>(
    ranges: &[Range<u64>],
    gap: u64,
    get: impl Fn(Range<u64>) -> F,
) -> Result<Vec<Bytes>> {
    let merged = |gap: u64| {
        let join = |a: Range<u64>, b: Range<u64>| match b.start <= a.end.saturating_add(gap) {
            true => Ok(a.start..a.end.max(b.end)),
            false => Err((a, b)),
        };
        ranges.iter().cloned().sorted_unstable_by_key(|range| range.start).coalesce(join).collect_vec()
    };
    let mut requests = merged(gap);
    if requests.len() > PARALLEL_REQUESTS {
        requests = merged(OBJECT_STORE_COALESCE_DEFAULT);
    }
    let gets = requests.iter().cloned().map(get).collect_vec();
    let replies: Vec<Bytes> = stream::iter(gets).buffered(PARALLEL_REQUESTS).try_collect().await?;
    let part = |range: &Range<u64>| {
        let request = requests.partition_point(|request| request.start <= range.start) - 1;
        let reply = &replies[request];
        let start = requests[request].start;
        let within = |offset: u64| reply.len().min((offset.max(range.start) - start) as usize);
        reply.slice(within(range.start)..within(range.end))
    };
    Ok(ranges.iter().map(part).collect())
}

#[cfg(test)]
mod tests {
    use object_store::prefix::PrefixStore;

    use super::*;

    #[test]
    fn only_a_runtimes_default_store_counts_as_the_plain_disk() {
        let default = || RuntimeEnv::default().object_store(ObjectStoreUrl::local_filesystem()).unwrap();
        assert!(is_default_local_store(&default()));

        // `Arc<dyn ObjectStore>` is itself a store, which forwards everything.
        let forwarding: Arc<dyn ObjectStore> = Arc::new(default());
        assert_eq!(forwarding.to_string(), default().to_string());
        assert_eq!(format!("{forwarding:?}"), format!("{:?}", default()));
        let folder = tempfile::tempdir().unwrap();
        let rooted = Arc::new(LocalFileSystem::new_with_prefix(folder.path()).unwrap());
        for other in [forwarding, rooted, Arc::new(PrefixStore::new(default(), "data"))] {
            assert!(!is_default_local_store(&other), "{other}");
        }
    }
}
