//! Confirming that a listed file still has the rows that were indexed under its id.
//!
//! A file can keep its path, size and time while it is overwritten, or while its table starts to read it differently.
//! The lineage has cheap evidence for each of these. Where that has changed, the file itself is read to decide.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use futures::{StreamExt, stream};
use itertools::Itertools;
use roaring::RoaringBitmap;

use crate::cache::{Cache, CacheKind, Cached};
use crate::error::{ErrorKind, join_error};
use crate::store::{Lineage, Manifest};
use crate::table::{ContentHash, ContentHasher, DataFile, FileId, Listing, read_footer};

const CONCURRENT_READS: usize = 8;

pub(crate) type Hashes = HashMap<FileId, ContentHash>;

/// Collects the recorded hash of each file, except where two records disagree.
pub(super) fn recorded_hashes<'a>(lineage: &Lineage, manifests: impl Iterator<Item = &'a Arc<Manifest>>) -> Hashes {
    let covered = manifests.flat_map(|manifest| &manifest.files).map(|file| (file.id, file.hash));
    let all = covered.chain(lineage.files.iter().map(|file| (file.id, file.evidence.hash)));
    let by_file = all.filter_map(|(id, hash)| Some((id, hash?))).into_group_map();
    by_file.into_iter().filter_map(|(id, hashes)| Some((id, hashes.into_iter().all_equal_value().ok()?))).collect()
}

/// What to read of a file that may have changed, and the value that shows that it has not.
#[derive(Clone, Copy)]
enum FileCheck {
    Content(ContentHash),
    /// The footer's checksum, for a file that has no entries, and so only its row ids to keep.
    Footer(u32),
    MappedFields(Option<u64>),
}

struct CachedValue<T>(T);

impl<T: Send + Sync + 'static> Cached for CachedValue<T> {
    const CACHE_KIND: CacheKind = CacheKind::Other;

    fn bytes(&self) -> usize {
        size_of::<T>()
    }
}

/// Finds the id of each listed file.
/// A file that has changed, or cannot be read to confirm it, gets none and is scanned.
pub(super) async fn confirm_ids(
    lineage: &Lineage,
    manifests: &[&Arc<Manifest>],
    listing: &Arc<Listing>,
    cache: &Cache,
) -> ConfirmedIds {
    let mut ids = lineage.ids_in(listing);
    let renaming = listing.renaming.as_ref();
    let name_mapping = renaming.and_then(|renaming| renaming.name_mapping());
    let mut recorded = None;
    let mut pending = Vec::new();
    for (position, (file, id)) in listing.files.iter().zip(&mut ids).enumerate() {
        let Some(source) = id.and_then(|id| lineage.get(id)) else { continue };
        let evidence = &source.evidence;
        let partition_hash = || renaming?.partition_hash(file);
        if evidence.partition_hash.is_some_and(|before| partition_hash() != Some(before)) {
            *id = None;
        } else if evidence.mapped_fields.is_some() && evidence.name_mapping != name_mapping {
            pending.push((position, FileCheck::MappedFields(evidence.mapped_fields)));
        } else if evidence.stamp.zip(file.stamp).is_some_and(|(before, now)| before != now) {
            let (hashes, covered) = recorded.get_or_insert_with(|| {
                let covered: RoaringBitmap = manifests.iter().flat_map(|manifest| manifest.file_ids()).collect();
                (recorded_hashes(lineage, manifests.iter().copied()), covered)
            });
            match hashes.get(&source.id) {
                Some(hash) => pending.push((position, FileCheck::Content(*hash))),
                None if covered.contains(source.id) => *id = None,
                None => pending.push((position, FileCheck::Footer(source.footer_checksum))),
            }
        }
    }
    let checks = pending
        .into_iter()
        .map(|(position, check)| async move { (position, check.passes(listing, position, cache).await) });
    let mut checks = stream::iter(checks.collect_vec()).buffer_unordered(CONCURRENT_READS);
    let mut problem = None;
    while let Some((position, passes)) = checks.next().await {
        if !passes.as_ref().is_ok_and(|passes| *passes) {
            ids[position] = None;
        }
        let is_file_fault = |error: &_| [ErrorKind::Retry, ErrorKind::Damaged].iter().any(|kind| kind.caused(error));
        problem = problem.or(passes.err().filter(|error| !is_file_fault(error)));
    }
    ConfirmedIds { ids, problem }
}

pub(super) struct ConfirmedIds {
    pub ids: Vec<Option<FileId>>,
    /// A failure of the store, which says nothing of the file. A writer must not act on such ids.
    pub problem: Option<DataFusionError>,
}

impl FileCheck {
    async fn passes(self, listing: &Arc<Listing>, position: usize, cache: &Cache) -> Result<bool> {
        let file = &listing.files[position];
        let footer = async {
            let renaming = listing.renaming.as_ref().map(|renaming| renaming.fingerprint());
            let key = format!("{} {renaming:?}", file_version(file));
            let read = async {
                read_footer(listing, file).await.map(|footer| CachedValue((footer.checksum, footer.mapped_fields)))
            };
            cache.get_or_load(&key, read).await.map(|known| known.0)
        };
        Ok(match self {
            Self::Content(hash) => content_hash(listing, position, cache).await? == hash,
            Self::Footer(checksum) => footer.await?.0 == checksum,
            Self::MappedFields(fields) => footer.await?.1 == fields,
        })
    }
}

/// Hashes the listed file at `position`. Each version of a file is read for that only once.
pub(crate) async fn content_hash(listing: &Arc<Listing>, position: usize, cache: &Cache) -> Result<ContentHash> {
    let shared = listing.clone();
    let read = async move { ContentHasher::new(&shared, &shared.files[position]).finish().await.map(CachedValue) };
    // On a task of its own, so that several files are hashed on several cores.
    let spawned = async { SpawnedTask::spawn(read).join_unwind().await.map_err(join_error)? };
    Ok(cache.get_or_load(&file_version(&listing.files[position]).to_string(), spawned).await?.0)
}

/// Names one version of a file, for cache keys.
pub(super) fn file_version(DataFile { meta, .. }: &DataFile) -> impl fmt::Display {
    let modified = meta.last_modified.timestamp_nanos_opt();
    fmt::from_fn(move |f| write!(f, "{} {} {modified:?} {:?}", meta.location, meta.size, meta.e_tag))
}
