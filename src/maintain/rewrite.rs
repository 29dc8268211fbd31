//! Rewriting an index from its own entries, without reading them from the data files.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::Result;
use roaring::RoaringBitmap;

use super::change::{Change, Step};
use super::draft::Draft;
use super::seek_maps::unmapped_files;
use super::write::GroupingStrategy;
use super::{IndexChange, Job, Maintainer, Source, Status, WholeFiles};
use crate::definition::Definition;
use crate::error::{ErrorKind, cause, failure};
use crate::runtime::{OpenIndex, Snapshot};
use crate::store::{Manifest, NewFiles, Operation, Segment};
use crate::table::FileId;

/// A plan for a rewrite: which segments are replaced, and how their entries are grouped.
pub(super) struct Rewrite {
    pub definition: Definition,
    pub replaced: Vec<Segment>,
    pub strategy: GroupingStrategy,
    /// The files that stay covered. No segment that stays may have entries of any other, unless
    /// its id is retired.
    pub files: RoaringBitmap,
}

/// The files whose entries are still of use.
pub(super) struct LiveFiles {
    pub files: RoaringBitmap,
    pub entries: u64,
}

impl LiveFiles {
    pub fn of(index: &OpenIndex, is_at_the_head: bool, copied: &[FileId]) -> Self {
        let mut files = if is_at_the_head { &index.live_files } else { &index.unretired_files }.clone();
        files.extend(copied.iter().filter(|id| index.unretired_files.contains(**id)));
        Self { entries: index.covered_among(&files).iter().map(|file| file.entries).sum(), files }
    }
}

impl Rewrite {
    pub fn merging<'a>(index: &'a OpenIndex, replaced: impl Iterator<Item = &'a Segment>) -> Self {
        Self {
            definition: index.bound.definition.clone(),
            replaced: replaced.cloned().collect(),
            strategy: GroupingStrategy::By(index.manifest.grouping.clone()),
            files: index.unretired_files.clone(),
        }
    }

    pub fn regrouping(index: &OpenIndex, live: LiveFiles, definition: Definition) -> Self {
        Self {
            replaced: index.manifest.segments.clone(),
            strategy: GroupingStrategy::fresh(&definition, live.entries),
            definition,
            files: live.files,
        }
    }
}

/// Decides how an index is rewritten. `None` leaves it as it is.
type Planner<'a> = dyn Fn(&OpenIndex, LiveFiles) -> Result<Option<Rewrite>> + Sync + 'a;

pub(super) struct Rewriter<'a> {
    maintainer: Maintainer,
    operation: Operation,
    plan: &'a Planner<'a>,
    may_catch_up: bool,
    /// Whether a file that the latest snapshot lacks is gone for every reader of the indexes.
    drops_unlisted_files: bool,
    /// The files of that snapshot that live on as copies, once an index has needed them.
    copied: Option<Vec<FileId>>,
}

impl<'a> Rewriter<'a> {
    pub fn new(maintainer: &Maintainer, operation: Operation, plan: &'a Planner<'a>) -> Self {
        Self {
            maintainer: maintainer.clone(),
            operation,
            plan,
            may_catch_up: true,
            drops_unlisted_files: true,
            copied: None,
        }
    }

    /// For work that is as quick to redo as a refresh.
    pub fn without_catching_up(self) -> Self {
        Self { may_catch_up: false, ..self }
    }

    async fn live_files(&mut self, index: &OpenIndex, snapshot: &Arc<Snapshot>) -> Result<LiveFiles> {
        // In a table that was copied and not yet refreshed, files that seem to be gone may live on as copies.
        let may_be_a_copy = index.live_files != index.unretired_files && snapshot.file_ids.contains(&None);
        if may_be_a_copy && self.copied.is_none() {
            self.copied = Some(Box::pin(self.maintainer.ids_of_copied_files(snapshot)).await?);
        }
        Ok(LiveFiles::of(index, self.drops_unlisted_files, self.copied.as_deref().unwrap_or_default()))
    }

    async fn rewrite(&mut self, snapshot: &Arc<Snapshot>, index: &OpenIndex, files: &Arc<NewFiles>) -> Result<Step> {
        let name = index.bound.name();
        let live = self.live_files(index, snapshot).await?;
        let Some(Rewrite { definition, replaced, strategy, files: covered }) = (self.plan)(index, live)? else {
            return Ok(Step::Done(IndexChange::new(name, Status::Skipped)));
        };
        if definition.index_options.seek_map && !index.bound.definition.index_options.seek_map {
            let unmapped = WholeFiles { to_map: unmapped_files(snapshot).await?, to_hash: Vec::new() };
            self.maintainer.read_whole(snapshot, unmapped, &<_>::default()).await?;
        }
        let source = Source::Segments { segments: replaced.clone(), ids: covered.iter().collect() };
        let job = Job { snapshot, index: &index.bound, source, strategy, whole: WholeFiles::default(), files };
        let written = self.maintainer.produce(job).await?;
        let replaced: HashSet<_> = replaced.iter().map(|segment| &segment.name).collect();
        let kept = index.manifest.segments.iter().filter(|segment| !replaced.contains(&segment.name));
        let mut manifest = Manifest {
            grouping: written.grouping,
            files: index.covered_among(&covered),
            first_counted_file: index.manifest.first_counted_file,
            segments: kept.cloned().collect(),
        };
        manifest.append(written.segments);
        let status = if self.operation == Operation::Alter { Status::Altered } else { Status::Optimized };
        let change = IndexChange::new(name, status);
        let (may_catch_up, files) = (self.may_catch_up, files.clone());
        Ok(Step::Commit(Box::new(Draft { definition, manifest, change, is_rebuild: false, may_catch_up, files })))
    }
}

#[async_trait]
impl Change for Rewriter<'_> {
    fn operation(&self) -> Operation {
        self.operation
    }

    async fn snapshot(&mut self, _names: &[String]) -> Result<Arc<Snapshot>> {
        let snapshot = self.maintainer.snapshot_with_current_columns().await?;
        self.drops_unlisted_files = !self.maintainer.keeps_others_files && self.maintainer.is_at_the_head().await?;
        self.copied = None;
        Ok(snapshot)
    }

    async fn draft(&mut self, snapshot: &Arc<Snapshot>, name: &str, files: &Arc<NewFiles>) -> Result<Step> {
        let (maintainer, verb) = (self.maintainer.clone(), self.operation.name());
        let index = maintainer.open(snapshot, name, verb)?;
        self.rewrite(snapshot, index, files).await.map_err(|error| match ErrorKind::Damaged.caused(&error) {
            true => {
                let advised = failure!(Damaged, source: error, "{}: run REFRESH INDEX … FULL", cause(&error));
                maintainer.cannot(verb, name, advised)
            }
            false => maintainer.cannot(verb, name, error),
        })
    }
}
