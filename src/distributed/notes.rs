//! How a build's tasks tell the client of their progress, and of the hashes of their files: through the index folder.
//!
//! A cluster gives its client only the last stage's rows, once the job has ended, and the folder is the only other
//! thing that both can reach. A lost note never fails a build.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::maintain::{Counts, Hashes, ProgressTracker};
use crate::store::{FileKind, IndexFolder, NewFiles, RandomName};

const NOTE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default, Serialize, Deserialize)]
struct Note {
    counts: Counts,
    /// The content hashes. Only a task's last note has them.
    hashes: Hashes,
}

/// The first half of the name of each of a job's notes.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct JobName(u64);

impl JobName {
    /// Names a task's note. A numbered task that runs twice overwrites its note, and others get a random name.
    pub fn note_of(self, task: Option<usize>) -> RandomName {
        (u128::from(self.0) << 64 | u128::from(task.map_or_else(random, |number| number as u64))).into()
    }

    fn has(self, note: &RandomName) -> bool {
        note.as_str().starts_with(&format!("{:016x}", self.0))
    }
}

fn random() -> u64 {
    crate::random::random() as u64
}

/// Rewrites a task's note periodically.
pub(super) struct Reporter {
    task: SpawnedTask<()>,
    stop: oneshot::Sender<()>,
}

impl Reporter {
    pub fn start(
        folder: &IndexFolder,
        name: &RandomName,
        counts: impl Fn() -> Counts + Send + 'static,
        hashes: Hashes,
    ) -> Self {
        let (stop, mut stopped) = oneshot::channel();
        let store = folder.store.clone();
        let path = folder.file(FileKind::TaskNote, name);
        let task = SpawnedTask::spawn(async move {
            let write =
                async |note: Note| _ = store.put(&path, serde_json::to_vec(&note).unwrap_or_default().into()).await;
            while timeout(NOTE_INTERVAL, &mut stopped).await.is_err() {
                write(Note { counts: counts(), hashes: Hashes::new() }).await;
            }
            write(Note { counts: counts(), hashes }).await;
        });
        Self { task, stop }
    }

    /// Writes the last note.
    pub async fn finish(self) {
        drop(self.stop);
        let _ = self.task.join_unwind().await;
    }
}

/// The notes of one job, as the client has read them.
pub(super) struct Notes {
    pub job: JobName,
    files: Arc<NewFiles>,
    seen: HashMap<Path, SeenNote>,
}

struct SeenNote {
    meta: ObjectMeta,
    note: Note,
}

impl Notes {
    /// Starts a job's notes. `files` must hold nothing else, since all of it is deleted at the end.
    pub fn new(files: Arc<NewFiles>) -> Self {
        Self { job: JobName(random()), files, seen: HashMap::new() }
    }

    /// Runs `job`, telling `tracker` how far it has come, and then deletes the notes.
    pub async fn follow<T>(&mut self, job: impl Future<Output = T>, tracker: Option<&ProgressTracker>) -> T {
        tracker.inspect(|tracker| tracker.relay(Counts::default()));
        let mut job = std::pin::pin!(job);
        loop {
            let outcome = timeout(NOTE_INTERVAL, &mut job).await;
            if outcome.is_ok() || tracker.is_some() {
                self.poll().await;
                tracker.inspect(|tracker| tracker.relay(self.counts()));
            }
            if let Ok(outcome) = outcome {
                self.files.discard().await;
                return outcome;
            }
        }
    }

    pub fn hashes(self) -> Hashes {
        self.seen.into_values().flat_map(|seen| seen.note.hashes).collect()
    }

    fn counts(&self) -> Counts {
        let sum = |count: fn(&Counts) -> u64| {
            self.seen.values().map(|seen| count(&seen.note.counts)).fold(0, u64::saturating_add)
        };
        Counts {
            read: sum(|counts| counts.read),
            entries: sum(|counts| counts.entries),
            written: sum(|counts| counts.written),
        }
    }

    async fn poll(&mut self) {
        let folder = &self.files.folder;
        for meta in folder.list(FileKind::TaskNote).await.unwrap_or_default() {
            let is_ours = folder.name_of(FileKind::TaskNote, &meta.location).is_some_and(|name| self.job.has(&name));
            if !is_ours || self.seen.get(&meta.location).is_some_and(|seen| seen.meta == meta) {
                continue;
            }
            let note = folder.get(&meta.location).await.ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
            let path = meta.location.clone();
            if self.seen.insert(path.clone(), SeenNote { meta, note: note.unwrap_or_default() }).is_none() {
                self.files.track([path]);
            }
        }
    }
}
