//! Recognising the copy of a data file that has taken its original's place, as after `cp -r` or an upload.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use datafusion::error::Result;
use itertools::Itertools;

use super::survey::Survey;
use super::{Hashes, Maintainer};
use crate::runtime::{Snapshot, content_hash};
use crate::store::SourceFile;
use crate::table::{ContentHash, FileIdentity};

/// What a copy has in common with its original, short of its hash.
#[derive(PartialEq, Eq, Hash)]
struct FileSignature<'a> {
    size: u64,
    footer_checksum: u32,
    /// Each part of the path, the name included, that may give a partition value, by its depth. Other registrations
    /// of the table share its indexes, so this must not depend on which partition columns it has.
    partition_parts: Vec<Option<&'a str>>,
}

impl<'a> FileSignature<'a> {
    fn of(identity: &'a FileIdentity, footer_checksum: u32) -> Self {
        let parts = identity.path.rsplit('/').map(|part| part.contains('=').then_some(part));
        Self { size: identity.size, footer_checksum, partition_parts: parts.skip_while(Option::is_none).collect() }
    }
}

impl Maintainer {
    /// Maps the position of each listed file that is a copy to its original. A file is hashed only if its signature
    /// matches that of a file that has gone.
    pub(super) async fn find_originals<'a>(
        &self,
        snapshot: &'a Arc<Snapshot>,
        survey: &mut Survey,
    ) -> Result<HashMap<usize, &'a SourceFile>> {
        let mut gone = snapshot.lineage.files.iter().filter(|file| snapshot.position(file.id).is_none()).collect_vec();
        let hashes = if gone.is_empty() { Hashes::new() } else { snapshot.known_hashes() };
        gone.retain(|file| hashes.contains_key(&file.id) && file.erased_rows.is_none());
        let signatures: HashSet<_> =
            gone.iter().map(|file| FileSignature::of(&file.identity, file.footer_checksum)).collect();
        let footers = &survey.footers;
        let signature_at = |position: usize| {
            let identity = &snapshot.file(position).identity;
            Some(FileSignature::of(identity, footers.get(identity)?.checksum))
        };
        let mut candidates = snapshot.file_ids.iter().positions(Option::is_none).collect_vec();
        candidates.retain(|position| signature_at(*position).is_some_and(|signature| signatures.contains(&signature)));
        self.hash_files(snapshot, &candidates, &mut survey.hashes).await?;

        let mut unclaimed: HashMap<_, BTreeMap<&str, &SourceFile>> = HashMap::new();
        for file in gone {
            let content = (FileSignature::of(&file.identity, file.footer_checksum), hashes[&file.id]);
            unclaimed.entry(content).or_default().insert(&file.identity.path, file);
        }
        let mut originals = HashMap::new();
        // Among files with the same content, each first takes back the id that its path had.
        for needs_its_path in [true, false] {
            for &position in &candidates {
                let identity = &snapshot.file(position).identity;
                if !originals.contains_key(&position)
                    && let Some(content) = signature_at(position).zip(survey.hashes.get(identity).copied())
                    && let Some(alike) = unclaimed.get_mut(&content)
                    && let Some(original) = match needs_its_path {
                        true => alike.remove(&*identity.path),
                        false => alike.pop_first().map(|(_, file)| file),
                    }
                {
                    originals.insert(position, original);
                }
            }
        }
        Ok(originals)
    }

    /// Hashes the files at `positions` that `hashes` lacks. A file that changes meanwhile gets no hash.
    pub(super) async fn hash_files(
        &self,
        snapshot: &Snapshot,
        positions: &[usize],
        hashes: &mut HashMap<FileIdentity, ContentHash>,
    ) -> Result<()> {
        let is_unread = |position: &usize| !hashes.contains_key(&snapshot.file(*position).identity);
        let unread = positions.iter().copied().filter(is_unread).collect_vec();
        let read = |position: usize| {
            let (listing, cache) = (snapshot.listing.clone(), snapshot.log.cache.clone());
            async move { Ok((listing.files[position].identity.clone(), content_hash(&listing, position, &cache).await?)) }
        };
        hashes.extend(self.read_each(unread, read).await?);
        Ok(())
    }
}
