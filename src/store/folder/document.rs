//! The lists that are too long for a commit: a whole file, and the patches that later commits have laid over it.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use datafusion::error::Result;
use futures::future::try_join_all;
use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{FileKind, IndexFolder, NewFiles, RandomName};
use crate::cache::{Cache, Cached, Name};
use crate::error::{ErrorKind, external};

/// A shorter document is written whole, so that a small table's log stays in format 1.
const SHORTEST_PATCHED: usize = 512;
/// A patch of so few changes is always merged into the next, which spares readers a request.
const SMALL_PATCH: usize = 16;

pub(crate) trait Document: Cached + Clone + Serialize + DeserializeOwned {
    const KIND: FileKind;
    type Patch: Serialize + DeserializeOwned + Send + Sync;

    /// How many items it lists.
    fn length(&self) -> usize;

    fn patch_from(&self, earlier: &Self) -> Self::Patch;

    fn changes_in(patch: &Self::Patch) -> usize;

    fn apply(&mut self, patch: Self::Patch);
}

/// What turns one list into another.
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

    /// The added items go last.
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
    /// With the checksum, so that the cache serves only what a read would have accepted.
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
    pub fn has_patches(&self) -> bool {
        !self.patches.is_empty()
    }

    /// Each state that its files describe, oldest first.
    pub fn history(&self) -> Vec<Self> {
        (0..=self.patches.len())
            .map(|count| Self { whole: self.whole.clone(), patches: self.patches[..count].into() })
            .collect()
    }

    /// Of each file that it needs.
    pub fn names(&self) -> impl Iterator<Item = &RandomName> {
        self.files().map(|file| &file.name)
    }

    fn files(&self) -> impl Iterator<Item = &FileRef> {
        [&self.whole].into_iter().chain(self.patches.iter().map(|patch| &patch.file))
    }

    /// Drops from the cache what `later` has no use for.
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
        cache.get_or_load(last.file.cache_name(), self.patched(whole, document)).await
    }

    pub async fn read_afresh<T: Document>(&self, document: &DocumentRef) -> Result<T> {
        self.patched(self.read_json(T::KIND, &document.whole), document).await
    }

    async fn patched<T: Document>(&self, whole: impl Future<Output = Result<T>>, document: &DocumentRef) -> Result<T> {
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
        let mut beneath = earlier.filter(|_| document.length() >= SHORTEST_PATCHED).cloned();
        while let Some(mut kept) = beneath.take() {
            // Not from the cache, or a patch could be laid over a file that no other process can read.
            let patch = match self.folder.read_afresh::<T>(&kept).await {
                Err(error) if ErrorKind::Damaged.caused(&error) => break,
                earlier => document.patch_from(&earlier?),
            };
            let changes = T::changes_in(&patch);
            if kept.patches.pop_if(|last| last.changes <= SMALL_PATCH.max(2 * changes)).is_some() {
                beneath = Some(kept);
            } else if 2 * changes <= document.length() {
                kept.patches.push(PatchRef { file: self.json(T::KIND, &patch).await?, changes });
                return Ok(kept);
            }
        }
        Ok(DocumentRef { whole: self.json(T::KIND, document).await?, patches: Vec::new() })
    }

    async fn json(self: &Arc<Self>, kind: FileKind, content: &impl Serialize) -> Result<FileRef> {
        let bytes = serde_json::to_vec(content).map_err(external)?;
        Ok(FileRef { checksum: crc32fast::hash(&bytes), name: self.put(kind, &bytes).await? })
    }
}
