//! Delta Lake, whose log `delta_kernel` reads.

mod corrupt_file;
mod files;
mod kernel;
mod schema;
mod sorted_listings;
mod statistics;
mod tail;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::{DataFusionError, Result};
use delta_kernel::{KernelError, Snapshot};
use futures::FutureExt;
use object_store::path::Path;

use super::log_times::LogTimes;
use super::urls::as_folder;
use super::version::{LakeFormat, Log, OpenRequest, OpenedLog, Version};
use crate::error::{ErrorKind, IndexError, bail, failure, find_source};
use crate::table::Store;
use files::Replayed;
use kernel::Kernel;
use tail::Tail;

pub(crate) const DELTA: LakeFormat = LakeFormat {
    keyword: "DELTA",
    described: "a Delta",
    options: &["version"],
    open: |request, _| std::future::ready(open(request)).boxed(),
};

const LOG_FOLDER: &str = "_delta_log";

fn open(OpenRequest { mut location, options, has_views }: OpenRequest) -> Result<OpenedLog> {
    let parse = |version: &String| {
        version.trim().parse().map_err(|_| failure!(Invalid, "the version '{version}' is not a number such as 0 or 12"))
    };
    let pinned = options.get("version").map(parse).transpose()?;
    if location.path_segments().and_then(|mut names| names.next_back()) == Some(LOG_FOLDER)
        && let Ok(mut names) = location.path_segments_mut()
    {
        names.pop();
    }
    let folder = as_folder(location)?;
    let log = DeltaLog { folder: folder.clone(), pinned, has_views, tail: None, log_times: None, last: None };
    Ok(OpenedLog { folder, log_folder: Some(log.path()), log: Box::new(log) })
}

#[derive(Debug)]
struct DeltaLog {
    folder: ListingTableUrl,
    /// The version that the table is pinned to, if any.
    pinned: Option<u64>,
    has_views: bool,
    /// The end of the log, from the version that was last read.
    tail: Option<Tail>,
    log_times: Option<LogTimes>,
    last: Option<Replayed>,
}

impl DeltaLog {
    fn path(&self) -> Path {
        self.folder.prefix().clone().join(LOG_FOLDER)
    }

    /// Reads the version to use. With a `base`, only the commits after it are read.
    async fn read(&self, store: &Store, base: Option<&Replayed>) -> Result<(Replayed, Tail)> {
        let kernel = Kernel::new(store, &self.folder);
        let (root, pinned) = (self.folder.get_url().clone(), self.pinned);
        let earlier = base.map(|base| base.snapshot.clone());
        let snapshot = kernel.run(move |engine| match (earlier, pinned) {
            // A checkpoint has every file, and does not say which of them are new.
            (Some(earlier), _) => Snapshot::builder_from(earlier).skip_new_checkpoints().build(engine),
            (None, Some(version)) => Snapshot::builder_for(root).at_version(version).build(engine),
            (None, None) => Snapshot::builder_for(root).build(engine),
        });
        let snapshot = snapshot.await?;
        // The kernel treats an empty commit file as a commit that changes nothing.
        let commits = &snapshot.log_segment().listed.ascending_commit_files;
        if let Some(empty) = commits.iter().find(|commit| commit.location.size == 0) {
            bail!(Damaged, "the log file {} of {} is empty: restore it from a backup", empty.filename, self.folder);
        }
        let tail = Tail::list(store, &self.path(), snapshot.version()).await?;
        let columns = Arc::new(schema::convert_schema(&snapshot, self.has_views)?);
        let base = base.filter(|base| base.columns.fingerprint == columns.fingerprint);
        Ok((Replayed::read(snapshot, columns, &kernel, base).await?, tail))
    }

    async fn explain(&self, error: DataFusionError, store: &Store) -> DataFusionError {
        let folder = &self.folder;
        if ErrorKind::Damaged.caused(&error)
            && let Some(file) = corrupt_file::find(store, &self.path()).await
        {
            return failure!(Damaged, source: error, "the log file {file} of {folder} is corrupt: restore it from a backup");
        }
        let Some(version) = self.pinned else {
            return error;
        };
        match find_source(&error) {
            Some(KernelError::EmptyLog) => {
                failure!(NotFound, source: error, "{folder} has no Delta log as of version {version}: that may have expired")
            }
            _ => error,
        }
    }
}

#[async_trait]
impl Log for DeltaLog {
    async fn read_if_changed(&mut self, session: &dyn Session) -> Result<Option<Version>> {
        let store = Store::of(&self.folder, session)?;
        let log = self.path();
        let mut base = None;
        if let Some(tail) = &self.tail {
            if self.pinned.is_some() || self.log_times.as_ref().is_some_and(|log_times| log_times.is_current(&store)) {
                return Ok(None);
            }
            let log_times = LogTimes::take(&store, vec![log.clone(), tail.next_commit(&log)]);
            let now = Tail::list(&store, &log, tail.version).await?;
            if now.continues(tail) && now.is_latest() {
                self.log_times = log_times;
                return Ok(None);
            }
            base = self.last.as_ref().filter(|last| now.continues(tail) && last.can_be_continued());
        }

        // A writer may clean up the files that were just listed.
        const ATTEMPTS: usize = 3;
        let mut attempt = 1;
        loop {
            match self.read(&store, base.take()).await {
                Ok((replayed, tail)) => {
                    let version = Version { columns: replayed.columns.clone(), files: replayed.files.clone() };
                    (self.tail, self.log_times, self.last) = (Some(tail), None, Some(replayed));
                    return Ok(Some(version));
                }
                Err(error) if attempt < ATTEMPTS && IndexError::find(&error).is_some() => attempt += 1,
                Err(error) => return Err(self.explain(error, &store).await),
            }
        }
    }

    async fn is_at_the_head(&self, session: &dyn Session) -> Result<bool> {
        let Some(version) = self.pinned else {
            return Ok(true);
        };
        Ok(Tail::list(&Store::of(&self.folder, session)?, &self.path(), version).await?.is_latest())
    }
}
