//! The end of a Delta log, which one request lists and any commit changes.

use datafusion::error::Result;
use futures::TryStreamExt;
use object_store::ObjectMeta;
use object_store::path::Path;

use crate::table::Store;

/// The commits and checkpoints from one version on. That version's own files are included, so a recreated table differs
/// even if it has as many commits.
#[derive(Debug)]
pub(super) struct Tail {
    pub version: u64,
    files: Vec<ObjectMeta>,
}

impl Tail {
    pub async fn list(store: &Store, log: &Path, version: u64) -> Result<Self> {
        let after = log.clone().join(format!("{version:020}"));
        let mut files: Vec<_> = store.list_with_offset(Some(log), &after).try_collect().await?;
        files.retain(|file| file.location.parent().as_ref() == Some(log) && version_of(file).is_some());
        files.sort_unstable_by(|a, b| a.location.cmp(&b.location));
        Ok(Self { version, files })
    }

    /// Whether no later version has been written.
    pub fn is_latest(&self) -> bool {
        self.files.last().and_then(version_of) == Some(self.version)
    }

    /// Whether this is the same log as `earlier`, which was listed from the same version.
    pub fn continues(&self, earlier: &Self) -> bool {
        let mut own = earlier.files.iter().filter(|file| version_of(file) == Some(earlier.version)).peekable();
        own.peek().is_some() && own.all(|file| self.files.contains(file))
    }

    pub fn next_commit(&self, log: &Path) -> Path {
        log.clone().join(format!("{:020}.json", self.version + 1))
    }
}

fn version_of(file: &ObjectMeta) -> Option<u64> {
    let (version, rest) = file.location.filename()?.split_once('.')?;
    (version.len() == 20 && (rest == "json" || rest.starts_with("checkpoint."))).then(|| version.parse().ok())?
}
