//! Confirming that a listed file still has the rows that were indexed under its id.
//!
//! Its path, size and time can stay the same while it is overwritten, or while its table comes to read it in another way.
//! The lineage has cheap evidence for each of these. Where that has changed, the file itself is read to decide.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use futures::{StreamExt, stream};
use itertools::Itertools;
use roaring::RoaringBitmap;

use crate::cache::{Cache, Cached};
use crate::error::ErrorKind;
use crate::store::{Lineage, Manifest};
use crate::table::{ContentHash, ContentHasher, FileId, Listing, read_footer};

const CONCURRENT_READS: usize = 8;

pub(crate) type Hashes = HashMap<FileId, ContentHash>;

/// The hash of each file for which one was recorded, unless two records disagree.
pub(super) fn recorded_hashes<'a>(lineage: &Lineage, manifests: impl Iterator<Item = &'a Arc<Manifest>>) -> Hashes {
    let covered = manifests.flat_map(|manifest| &manifest.files).map(|file| (file.id, file.hash));
    let all = covered.chain(lineage.files.iter().map(|file| (file.id, file.evidence.hash)));
    let by_file = all.filter_map(|(id, hash)| Some((id, hash?))).into_group_map();
    by_file.into_iter().filter_map(|(id, hashes)| Some((id, hashes.into_iter().all_equal_value().ok()?))).collect()
}

/// What must be read of a file, and what that must give.
#[derive(Clone, Copy)]
enum Proof {
    Content(ContentHash),
    /// For a file that has no entries, and so only its row ids to keep.
    Footer(u32),
    MappedFields(Option<u64>),
}

struct Known<T>(T);

impl<T: Send + Sync + 'static> Cached for Known<T> {
    fn bytes(&self) -> usize {
        size_of::<T>()
    }
}

/// For each listed file, its id if it has one. A file that cannot be read to confirm it has none, and is scanned.
pub(super) async fn confirmed_ids(
    lineage: &Lineage,
    manifests: &[&Arc<Manifest>],
    listing: &Arc<Listing>,
    cache: &Cache,
) -> ConfirmedIds {
    let mut ids = lineage.ids_in(listing);
    let renaming = listing.renaming.as_ref();
    let name_mapping = renaming.and_then(|renaming| renaming.name_mapping());
    let mut recorded = None;
    let mut doubts = Vec::new();
    for (position, (file, id)) in listing.files.iter().zip(&mut ids).enumerate() {
        let Some(source) = id.and_then(|id| lineage.get(id)) else { continue };
        let evidence = &source.evidence;
        if evidence.partition_hash.is_some_and(|then| renaming.and_then(|own| own.partition_hash(file)) != Some(then)) {
            *id = None;
        } else if evidence.mapped_fields.is_some() && evidence.name_mapping != name_mapping {
            doubts.push((position, Proof::MappedFields(evidence.mapped_fields)));
        } else if evidence.stamp.zip(file.stamp).is_some_and(|(then, now)| then != now) {
            let (hashes, covered) = recorded.get_or_insert_with(|| {
                let covered: RoaringBitmap = manifests.iter().flat_map(|own| &own.files).map(|own| own.id).collect();
                (recorded_hashes(lineage, manifests.iter().copied()), covered)
            });
            match hashes.get(&source.id) {
                Some(hash) => doubts.push((position, Proof::Content(*hash))),
                None if covered.contains(source.id) => *id = None,
                None => doubts.push((position, Proof::Footer(source.footer_checksum))),
            }
        }
    }
    let checks = doubts
        .into_iter()
        .map(|(position, proof)| async move { (position, proof.holds(listing, position, cache).await) });
    let mut checks = stream::iter(checks.collect_vec()).buffer_unordered(CONCURRENT_READS);
    let mut problem = None;
    while let Some((position, holds)) = checks.next().await {
        if !holds.as_ref().is_ok_and(|holds| *holds) {
            ids[position] = None;
        }
        let is_of_the_file = |error: &_| [ErrorKind::Retry, ErrorKind::Damaged].iter().any(|kind| kind.caused(error));
        problem = problem.or(holds.err().filter(|error| !is_of_the_file(error)));
    }
    ConfirmedIds { ids, problem }
}

pub(super) struct ConfirmedIds {
    pub ids: Vec<Option<FileId>>,
    /// A failure of the store, which says nothing of the file. A writer must not act on such ids.
    pub problem: Option<DataFusionError>,
}

impl Proof {
    async fn holds(self, listing: &Arc<Listing>, position: usize, cache: &Cache) -> Result<bool> {
        let file = &listing.files[position];
        let footer = async {
            let key = format!(
                "{} {:?}",
                version_of(listing, position),
                listing.renaming.as_ref().map(|own| own.fingerprint())
            );
            let read = async { read_footer(listing, file).await.map(|own| Known((own.checksum, own.mapped_fields))) };
            cache.get_or_load(&key, read).await.map(|known| known.0)
        };
        Ok(match self {
            Self::Content(hash) => content_hash(listing, position, cache).await? == hash,
            Self::Footer(checksum) => footer.await?.0 == checksum,
            Self::MappedFields(fields) => footer.await?.1 == fields,
        })
    }
}

/// The hash of the listed file at `position`. Each version of a file is read for that only once.
pub(crate) async fn content_hash(listing: &Arc<Listing>, position: usize, cache: &Cache) -> Result<ContentHash> {
    let own = listing.clone();
    let read = async move { ContentHasher::new(&own, &own.files[position]).finish().await.map(Known) };
    // On a task of its own, so that several files are hashed on several cores.
    let spawned = async {
        SpawnedTask::spawn(read).join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(error.into()))?
    };
    Ok(cache.get_or_load(&version_of(listing, position), spawned).await?.0)
}

fn version_of(listing: &Listing, position: usize) -> String {
    let meta = &listing.files[position].meta;
    format!("{} {} {:?} {:?}", meta.location, meta.size, meta.last_modified.timestamp_nanos_opt(), meta.e_tag)
}
