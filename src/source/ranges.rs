//! Reading ranges of a file with little delay: on disk without a change of thread, and remotely all at once.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::LazyLock;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{OBJECT_STORE_COALESCE_DEFAULT, ObjectStore, Result};

/// More than this goes through the store, which keeps a slow disk off the runtime's threads.
const LARGEST_DIRECT_READ: u64 = 1 << 20;
const PARALLEL_REQUESTS: usize = 32;

static DISK: LazyLock<LocalFileSystem> = LazyLock::new(LocalFileSystem::new);

/// Whether `store` is the local disk itself. One with a prefix or a wrapper must see every read.
pub(crate) fn is_plain_disk(store: &dyn ObjectStore) -> bool {
    static DESCRIPTION: LazyLock<String> = LazyLock::new(|| DISK.to_string());
    store.to_string() == *DESCRIPTION && format!("{store:?}").starts_with("LocalFileSystem {")
}

pub(crate) fn path_on_disk(path: &Path) -> Option<PathBuf> {
    DISK.path_to_filesystem(path).ok()
}

/// Reads a little of a local file on this thread, since the store's hop to another takes longer than
/// a cached read does. After `None`, ask the store: it reads the ranges, or explains the failure.
pub(crate) fn read_directly(path: &std::path::Path, ranges: &[Range<u64>]) -> Option<Vec<Bytes>> {
    let length = |range: &Range<u64>| range.end.saturating_sub(range.start);
    if ranges.iter().map(length).fold(0, u64::saturating_add) > LARGEST_DIRECT_READ {
        return None;
    }
    let mut file = File::open(path).ok()?;
    let read = |range: &Range<u64>| {
        let mut bytes = vec![0; length(range) as usize];
        file.seek(SeekFrom::Start(range.start)).and_then(|_| file.read_exact(&mut bytes)).ok()?;
        Some(bytes.into())
    };
    ranges.iter().map(read).collect()
}

/// Gets `ranges` through `get`. Only ranges that nearly touch share a request, unless there are too
/// many to send together.
pub(crate) async fn read_in_parallel<F: Future<Output = Result<Bytes>>>(
    ranges: &[Range<u64>],
    get: impl Fn(Range<u64>) -> F,
) -> Result<Vec<Bytes>> {
    const SMALL_GAP: u64 = 16 << 10;
    let merged = |gap: u64| {
        let join = |a: Range<u64>, b: Range<u64>| match b.start <= a.end.saturating_add(gap) {
            true => Ok(a.start..a.end.max(b.end)),
            false => Err((a, b)),
        };
        ranges.iter().cloned().sorted_unstable_by_key(|range| range.start).coalesce(join).collect_vec()
    };
    let mut requests = merged(SMALL_GAP);
    if requests.len() > PARALLEL_REQUESTS {
        requests = merged(OBJECT_STORE_COALESCE_DEFAULT);
    }
    let gets = requests.iter().cloned().map(get).collect_vec();
    let replies: Vec<Bytes> = stream::iter(gets).buffered(PARALLEL_REQUESTS).try_collect().await?;
    let part = |range: &Range<u64>| {
        let request = requests.partition_point(|request| request.start <= range.start) - 1;
        let (reply, start) = (&replies[request], requests[request].start);
        let within = |offset: u64| reply.len().min((offset.max(range.start) - start) as usize);
        reply.slice(within(range.start)..within(range.end))
    };
    Ok(ranges.iter().map(part).collect())
}
