//! Delta Lake, whose log `delta_kernel` reads.

mod culprit;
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

use super::factory::{LakeFormat, Opened, Opening};
use super::place::as_folder;
use super::stamp::Stamp;
use super::{Log, Version};
use crate::error::{ErrorKind, IndexError, bail, failure, find_source};
use crate::table::Store;
use files::Vectors;
use kernel::Kernel;
use tail::Tail;

pub(crate) const DELTA: LakeFormat = LakeFormat {
    keyword: "DELTA",
    described: "a Delta",
    options: &["version"],
    open: |opening, _| std::future::ready(open(opening)).boxed(),
};

const LOG_FOLDER: &str = "_delta_log";

fn open(Opening { mut location, options, has_views }: Opening) -> Result<Opened> {
    let parse = |version: &String| {
        version.trim().parse().map_err(|_| failure!(Invalid, "the version '{version}' is not a number such as 0 or 12"))
    };
    let chosen = options.get("version").map(parse).transpose()?;
    if location.path_segments().and_then(|mut names| names.next_back()) == Some(LOG_FOLDER)
        && let Ok(mut names) = location.path_segments_mut()
    {
        names.pop();
    }
    let folder = as_folder(location)?;
    let log =
        DeltaLog { folder: folder.clone(), chosen, has_views, tail: None, stamp: None, vectors: Vectors::default() };
    Ok(Opened { folder, log: Box::new(log) })
}

#[derive(Debug)]
struct DeltaLog {
    folder: ListingTableUrl,
    /// The version that it stays at.
    chosen: Option<u64>,
    has_views: bool,
    /// From the version that was last read.
    tail: Option<Tail>,
    stamp: Option<Stamp>,
    /// Of that version.
    vectors: Vectors,
}

impl DeltaLog {
    fn path(&self) -> Path {
        self.folder.prefix().clone().join(LOG_FOLDER)
    }

    async fn read(&mut self, store: &Store) -> Result<Version> {
        let kernel = Kernel::new(store, &self.folder);
        let (root, chosen) = (kernel.root.clone(), self.chosen);
        let snapshot = kernel.run(move |engine| {
            let builder = Snapshot::builder_for(root);
            match chosen {
                Some(version) => builder.at_version(version).build(engine),
                None => builder.build(engine),
            }
        });
        let snapshot = snapshot.await?;
        // The kernel takes an empty commit for one that changes nothing.
        let commits = &snapshot.log_segment().listed.ascending_commit_files;
        if let Some(empty) = commits.iter().find(|commit| commit.location.size == 0) {
            bail!(Damaged, "the log file {} of {} is empty: restore it from a backup", empty.filename, self.folder);
        }
        let tail = Tail::list(store, &self.path(), snapshot.version()).await?;
        let columns = Arc::new(schema::columns_of(&snapshot, self.has_views)?);
        let (files, vectors) = files::read(snapshot, &columns, &kernel, &self.vectors).await?;
        (self.tail, self.stamp, self.vectors) = (Some(tail), None, vectors);
        Ok(Version { columns, files: files.into() })
    }

    async fn explain(&self, error: DataFusionError, store: &Store) -> DataFusionError {
        let folder = &self.folder;
        if ErrorKind::Damaged.caused(&error)
            && let Some(file) = culprit::find(store, &self.path()).await
        {
            return failure!(Damaged, source: error, "the log file {file} of {folder} is corrupt: restore it from a backup");
        }
        let Some(version) = self.chosen else {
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
    async fn newer(&mut self, session: &dyn Session) -> Result<Option<Version>> {
        let store = Store::of(&self.folder, session)?;
        let log = self.path();
        if let Some(tail) = &self.tail {
            if self.chosen.is_some() || self.stamp.as_ref().is_some_and(|stamp| stamp.holds(&store)) {
                return Ok(None);
            }
            let stamp = Stamp::take(&store, vec![log.clone(), tail.next_commit(&log)]);
            if tail.is_the_end() && Tail::list(&store, &log, tail.version).await? == *tail {
                self.stamp = stamp;
                return Ok(None);
            }
        }

        // A writer may clean up the files that were just listed.
        const ATTEMPTS: usize = 3;
        let mut attempt = 1;
        loop {
            match self.read(&store).await {
                Ok(version) => return Ok(Some(version)),
                Err(error) if attempt < ATTEMPTS && IndexError::find(&error).is_some() => attempt += 1,
                Err(error) => return Err(self.explain(error, &store).await),
            }
        }
    }

    async fn is_at_the_head(&self, session: &dyn Session) -> Result<bool> {
        let Some(version) = self.chosen else {
            return Ok(true);
        };
        Ok(Tail::list(&Store::of(&self.folder, session)?, &self.path(), version).await?.is_the_end())
    }
}
