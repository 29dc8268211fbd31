//! Recording what later shows that a file still has the rows that were indexed. `runtime/file_check.rs` reads it.

use std::collections::HashMap;

use datafusion::error::Result;
use roaring::RoaringBitmap;

use super::Maintainer;
use super::survey::{FooterSummary, Survey};
use crate::runtime::Snapshot;
use crate::store::{Evidence, RandomName, SourceFile};
use crate::table::{DataFile, FileId, Listing};

/// The evidence to record for a file whose `footer` has just been read.
pub(super) fn collect_evidence(file: &DataFile, footer: &FooterSummary, listing: &Listing) -> Evidence {
    let renaming = listing.renaming.as_ref();
    Evidence {
        stamp: file.stamp,
        hash: None,
        partition_hash: renaming.and_then(|renaming| renaming.partition_hash(file)),
        name_mapping: renaming.and_then(|renaming| renaming.name_mapping()),
        mapped_fields: footer.mapped_fields,
    }
}

/// Whether the record of `file` lacks evidence, or has some that is out of date. `name_mapping` is the table's.
pub(super) fn is_outdated(known: &Evidence, file: &DataFile, listing: &Listing, name_mapping: Option<u64>) -> bool {
    let has_field_ids = known.name_mapping.is_some() && known.mapped_fields.is_none();
    let lacks_partition = || listing.renaming.as_ref().is_some_and(|renaming| renaming.partition_hash(file).is_some());
    (file.stamp.is_some() && known.stamp != file.stamp)
        || (known.name_mapping != name_mapping && !has_field_ids)
        || (known.partition_hash.is_none() && lacks_partition())
}

/// Waits until any further write to `files` would alter their change times, so that those times identify what is read
/// next.
pub(super) async fn wait_for_stable_change_times(files: impl Iterator<Item = &DataFile>) {
    let longest = files.filter_map(|file| Some(file.stamp?.time_to_settle())).max();
    if let Some(wait) = longest.filter(|wait| !wait.is_zero()) {
        tokio::time::sleep(wait).await;
    }
}

impl Maintainer {
    /// Makes a new record for each file at `positions`, whose evidence [is outdated](is_outdated). The record is `None`
    /// for a file that was overwritten, and absent for one that could not be read.
    pub(super) async fn renew_records(
        &self,
        snapshot: &Snapshot,
        positions: &[usize],
        survey: &mut Survey,
    ) -> Result<HashMap<FileId, Option<SourceFile>>> {
        if positions.is_empty() {
            return Ok(HashMap::new());
        }
        let hashes = snapshot.known_hashes();
        let manifests = snapshot.indexes.iter().flat_map(|slot| &slot.manifest);
        let covered: RoaringBitmap = manifests.flat_map(|manifest| manifest.file_ids()).collect();
        let needs_hash = |position: usize| {
            let has_entries = |id| covered.contains(id) || hashes.contains_key(&id);
            snapshot.file(position).stamp.is_some() && snapshot.file_ids[position].is_some_and(has_entries)
        };
        let to_hash: Vec<_> = positions.iter().copied().filter(|position| needs_hash(*position)).collect();
        self.hash_files(snapshot, &to_hash, &mut survey.hashes).await?;

        let renewed = |&position: &usize| {
            let (file, known) = (snapshot.file(position), snapshot.source(position)?);
            let footer = survey.footers.get(&file.identity)?;
            let mut record =
                SourceFile { evidence: collect_evidence(file, footer, &snapshot.listing), ..known.clone() };
            if needs_hash(position) {
                let hash = *survey.hashes.get(&file.identity)?;
                match hashes.get(&known.id) {
                    Some(recorded) if *recorded != hash => return Some((known.id, None)),
                    Some(_) => record.evidence.hash = known.evidence.hash,
                    None => record.evidence.hash = Some(hash),
                }
            } else if known.evidence.stamp.is_some() {
                // Only its footer is known to be the same, so a map that a dropped index has left may not fit.
                record.seek_map = Some(RandomName::new());
            }
            Some((known.id, Some(record)))
        };
        Ok(positions.iter().filter_map(renewed).collect())
    }
}
