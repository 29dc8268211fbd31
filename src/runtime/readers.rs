//! Which caches of this process have read which indexes, so that a purge can empty them.

use parking_lot::Mutex;

use super::snapshot::Snapshot;
use crate::cache::{StoreId, WeakCache};
use crate::store::RandomName;

static READERS: Mutex<Vec<Reader>> = Mutex::new(Vec::new());

struct Reader {
    cache: WeakCache,
    folder: String,
    store: StoreId,
    /// Recognises the same indexes in another store object, as each session has its own for a bucket.
    content_token: RandomName,
}

impl Reader {
    fn of(Snapshot { log, head, .. }: &Snapshot) -> Self {
        Self {
            cache: log.cache.shared.downgrade(),
            folder: log.folder.to_string(),
            store: log.folder.store.id(),
            content_token: head.commit.content_token.clone(),
        }
    }

    fn has_folder_of(&self, other: &Self) -> bool {
        self.store == other.store && self.folder == other.folder
    }
}

/// Records that the cache of `snapshot` may come to hold values of its table.
pub(super) fn note_reader(snapshot: &Snapshot) {
    let new = Reader::of(snapshot);
    let mut readers = READERS.lock();
    let is_obsolete = |known: &Reader| known.cache.is_dropped() || known.store.is_dropped();
    readers.retain(|known| !(is_obsolete(known) || known.cache == new.cache && known.has_folder_of(&new)));
    readers.push(new);
}

/// Empties every cache of this process that has served the table of `snapshot`. That takes its in-memory entries, and
/// any cached block, page or plan that holds a value of it.
pub(crate) fn empty_caches_of(snapshot: &Snapshot) {
    let purged = Reader::of(snapshot);
    let has_read_it = |known: &&Reader| known.has_folder_of(&purged) || known.content_token == purged.content_token;
    let caches: Vec<_> = READERS.lock().iter().filter(has_read_it).filter_map(|known| known.cache.upgrade()).collect();
    caches.iter().chain([&snapshot.log.cache.shared]).for_each(|cache| cache.clear());
}
