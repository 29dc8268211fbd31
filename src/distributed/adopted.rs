//! Naming a task's files by their ids, so that its size does not grow with their number.

use object_store::ObjectMeta;
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use crate::runtime::Snapshot;
use crate::store::{Lineage, StoredBitmap};
use crate::table::{DataFile, FileIdentity};

/// Up to this many files are named in full. The task then needs no lineage, which the cleaner may delete while it
/// waits.
const MAX_NAMED_FILES: usize = 256;

/// Files that the commit's lineage describes.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct AdoptedFiles {
    ids: StoredBitmap,
    /// The prefix of each path in the lineage.
    folder: String,
    /// The lineage has ETags without their quotes, and a store wants them back as it gave them.
    quotes_etags: bool,
}

impl AdoptedFiles {
    /// Splits the files at `positions` into those that need only their ids, and the rest.
    pub fn among<'a>(positions: &[usize], snapshot: &'a Snapshot) -> (Self, Vec<&'a DataFile>) {
        let mut adopted = Self::default();
        let Some(&first) = positions.first().filter(|_| positions.len() > MAX_NAMED_FILES) else {
            return (adopted, positions.iter().map(|&position| snapshot.file(position)).collect());
        };
        let DataFile { meta, identity, .. } = snapshot.file(first);
        adopted.folder = meta.location.as_ref().strip_suffix(&identity.path).unwrap_or_default().into();
        adopted.quotes_etags = meta.e_tag.as_ref().is_some_and(|tag| tag.starts_with('"'));
        let mut ids = Vec::new();
        let mut others = Vec::new();
        for &position in positions {
            let file = snapshot.file(position);
            let round_trips = adopted.to_object_meta(&file.identity).is_some_and(|rebuilt| {
                rebuilt.location == file.meta.location
                    && (snapshot.listing.is_local || rebuilt.e_tag == file.meta.e_tag)
            });
            match snapshot.file_ids[position].filter(|_| round_trips) {
                Some(id) => ids.push(id),
                None => others.push(file),
            }
        }
        (Self { ids: ids.into_iter().collect(), ..adopted }, others)
    }

    pub fn is_empty(&self) -> bool {
        self.ids.0.is_empty()
    }

    /// Rebuilds the files' metadata from `lineage`. `None` unless it has them all.
    pub fn described_by(&self, lineage: &Lineage) -> Option<Vec<ObjectMeta>> {
        self.ids.ids().into_iter().map(|id| self.to_object_meta(&lineage.get(id)?.identity)).collect()
    }

    fn to_object_meta(&self, identity: &FileIdentity) -> Option<ObjectMeta> {
        let quote = if self.quotes_etags { "\"" } else { "" };
        Some(ObjectMeta {
            location: Path::parse(format!("{}{}", self.folder, identity.path)).ok()?,
            last_modified: identity.modified,
            size: identity.size,
            e_tag: identity.etag.as_ref().map(|tag| format!("{quote}{tag}{quote}")),
            version: None,
        })
    }
}
