//! Documents: lists that are too long to put in a commit. Each is stored as a whole file, plus the patches of later
//! commits.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use datafusion::error::Result;
use futures::future::try_join_all;
use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::upload::NewFiles;
use super::{FileKind, IndexFolder, RandomName};
use crate::cache::{Cache, Cached, Name};
use crate::error::{ErrorKind, external};

/// A shorter document is written whole, since a patch would save little and cost readers a request.
const MIN_PATCHED_ITEMS: usize = 512;
/// A patch of so few changes is always merged into the next, which spares readers a request.
const SMALL_PATCH_CHANGES: usize = 16;

pub(crate) trait Document: Cached + Clone + Serialize + DeserializeOwned {
    const KIND: FileKind;
    type Patch: Serialize + DeserializeOwned + Send + Sync;

    /// The number of items in the document.
    fn length(&self) -> usize;

    fn patch_from(&self, earlier: &Self) -> Self::Patch;

    fn count_changes(patch: &Self::Patch) -> usize;

    fn apply(&mut self, patch: Self::Patch);
}

/// The difference between two lists.
#[derive(Serialize, Deserialize)]
pub(crate) struct Changes<Item, Key> {
    removed: Vec<Key>,
    added: Vec<Item>,
}

impl<Item: Clone + PartialEq, Key: Eq + Hash> Changes<Item, Key> {
    pub fn between(earlier: &[Item], later: &[Item], key: impl Fn(&Item) -> Key) -> Self {
        let missing = |of: &[Item], from: &[Item]| {
            let present: HashMap<_, _> = from.iter().map(|item| (key(item), item)).collect();
            of.iter().filter(|item| present.get(&key(item)) != Some(item)).cloned().collect_vec()
        };
        Self { removed: missing(earlier, later).iter().map(&key).collect(), added: missing(later, earlier) }
    }

    pub fn count(&self) -> usize {
        self.removed.len() + self.added.len()
    }

    /// Applies the changes to `items`. Added items go last.
    pub fn apply(self, items: &mut Vec<Item>, key: impl Fn(&Item) -> Key) {
        let removed: HashSet<Key> = self.removed.into_iter().collect();
        items.retain(|item| !removed.contains(&key(item)));
        items.reserve_exact(self.added.len());
        items.extend(self.added);
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct DocumentRef {
    #[serde(flatten)]
    whole: FileRef,
    /// Oldest first. Each has under half the changes of the one before, so they are few.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    patches: Vec<PatchRef>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct FileRef {
    name: RandomName,
    checksum: u32,
}

impl FileRef {
    /// The cache key. It includes the checksum, so the cache serves only what a read would have accepted.
    fn cache_name(&self) -> Name<'_> {
        Name { of: self.name.as_str(), part: self.checksum.into() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct PatchRef {
    #[serde(flatten)]
    file: FileRef,
    changes: usize,
}

impl DocumentRef {
    /// Each state that the document's files describe, oldest first.
    pub fn history(&self) -> Vec<Self> {
        (0..=self.patches.len())
            .map(|count| Self { whole: self.whole.clone(), patches: self.patches[..count].into() })
            .collect()
    }

    /// The names of the whole file and of each patch.
    pub fn names(&self) -> impl Iterator<Item = &RandomName> {
        self.files().map(|file| &file.name)
    }

    fn files(&self) -> impl Iterator<Item = &FileRef> {
        [&self.whole].into_iter().chain(self.patches.iter().map(|patch| &patch.file))
    }

    /// Evicts the cached files that `later` does not use.
    pub fn forget<T: Document>(&self, later: Option<&Self>, cache: &Cache) {
        for file in self.files().filter(|file| later.is_none_or(|later| !later.files().contains(file))) {
            cache.remove::<T>(file.cache_name());
        }
    }
}

impl IndexFolder {
    pub async fn read<T: Document>(&self, document: &DocumentRef, cache: &Cache) -> Result<Arc<T>> {
        let whole = cache.get_or_load(document.whole.cache_name(), self.read_json(T::KIND, &document.whole));
        let Some(last) = document.patches.last() else {
            return whole.await;
        };
        let whole = async { Ok(T::clone(whole.await?.as_ref())) };
        cache.get_or_load(last.file.cache_name(), self.apply_patches(whole, document)).await
    }

    pub async fn read_uncached<T: Document>(&self, document: &DocumentRef) -> Result<T> {
        self.apply_patches(self.read_json(T::KIND, &document.whole), document).await
    }

    async fn apply_patches<T: Document>(
        &self,
        whole: impl Future<Output = Result<T>>,
        document: &DocumentRef,
    ) -> Result<T> {
        let patches = document.patches.iter().map(|patch| self.read_json(T::KIND, &patch.file)).collect_vec();
        let (mut whole, patches) = futures::try_join!(whole, try_join_all(patches))?;
        patches.into_iter().for_each(|patch| whole.apply(patch));
        Ok(whole)
    }

    async fn read_json<T: DeserializeOwned>(&self, kind: FileKind, file: &FileRef) -> Result<T> {
        let path = self.file(kind, &file.name);
        let bytes = self.get(&path).await?;
        if crc32fast::hash(&bytes) != file.checksum {
            return Err(self.damaged(&path, "its checksum does not match"));
        }
        serde_json::from_slice(&bytes).map_err(|error| self.malformed(&path, error))
    }
}

impl NewFiles {
    /// Writes `document`, as a patch to its `earlier` state where that is far shorter.
    pub async fn document<T: Document>(
        self: &Arc<Self>,
        document: &T,
        earlier: Option<&DocumentRef>,
    ) -> Result<DocumentRef> {
        let mut base = earlier.filter(|_| document.length() >= MIN_PATCHED_ITEMS).cloned();
        while let Some(mut kept) = base.take() {
            // Bypass the cache, or the patch could be applied to a file that no other process can read.
            let patch = match self.folder.read_uncached::<T>(&kept).await {
                Err(error) if ErrorKind::Damaged.caused(&error) => break,
                earlier => document.patch_from(&earlier?),
            };
            let changes = T::count_changes(&patch);
            if kept.patches.pop_if(|last| last.changes <= SMALL_PATCH_CHANGES.max(2 * changes)).is_some() {
                base = Some(kept);
            } else if 2 * changes <= document.length() {
                kept.patches.push(PatchRef { file: self.write_json(T::KIND, &patch).await?, changes });
                return Ok(kept);
            }
        }
        Ok(DocumentRef { whole: self.write_json(T::KIND, document).await?, patches: Vec::new() })
    }

    async fn write_json(self: &Arc<Self>, kind: FileKind, content: &impl Serialize) -> Result<FileRef> {
        let bytes = serde_json::to_vec(content).map_err(external)?;
        Ok(FileRef { checksum: crc32fast::hash(&bytes), name: self.put(kind, &bytes).await? })
    }
}
