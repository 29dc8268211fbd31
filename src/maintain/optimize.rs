//! The operations that rewrite an index from its own entries, and read no data file.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::error::Result;
use roaring::RoaringBitmap;

use super::attempts::Attempts;
use super::draft::Draft;
use super::seek_maps::unmapped_files;
use super::traces::has_dead_bound;
use super::write::{ENTRIES_PER_GROUP, GroupingStrategy, ideal_group_count};
use super::{IndexChange, Job, Maintainer, Source, Status, WholeFiles};
use crate::definition::{Definition, IndexOptions};
use crate::error::{ErrorKind, cause, failure};
use crate::runtime::{OpenIndex, Snapshot};
use crate::store::{Grouping, Manifest, NewFiles, Operation, Segment};
use crate::table::FileId;

/// The most files that a refresh leaves in a slice.
const MAX_SLICE_FILES: usize = 8;

pub(super) fn has_too_many_deltas(manifest: &Manifest) -> bool {
    manifest.slices().any(|slice| slice.len() > MAX_SLICE_FILES)
}

/// A plan for a rewrite: which segments are replaced, and how their entries are grouped.
struct Rewrite {
    definition: Definition,
    replaced: Vec<Segment>,
    strategy: GroupingStrategy,
    /// The files that stay covered. No segment that stays may have entries of any other, unless
    /// its id is retired.
    files: RoaringBitmap,
}

/// The files whose entries are still of use.
struct LiveFiles {
    files: RoaringBitmap,
    entries: u64,
}

impl LiveFiles {
    fn of(index: &OpenIndex, is_at_the_head: bool, copied: &[FileId]) -> Self {
        let mut files = if is_at_the_head { &index.live_files } else { &index.unretired_files }.clone();
        files.extend(copied.iter().filter(|id| index.unretired_files.contains(**id)));
        Self { entries: index.covered_among(&files).iter().map(|file| file.entries).sum(), files }
    }
}

impl Rewrite {
    fn merging<'a>(index: &'a OpenIndex, replaced: impl Iterator<Item = &'a Segment>) -> Self {
        Self {
            definition: index.bound.definition.clone(),
            replaced: replaced.cloned().collect(),
            strategy: GroupingStrategy::By(index.manifest.grouping.clone()),
            files: index.unretired_files.clone(),
        }
    }

    fn regrouping(index: &OpenIndex, live: LiveFiles, definition: Definition) -> Self {
        Self {
            replaced: index.manifest.segments.clone(),
            strategy: GroupingStrategy::fresh(&definition, live.entries),
            definition,
            files: live.files,
        }
    }
}

impl Maintainer {
    pub async fn optimize(&self, name: &str) -> Result<IndexChange> {
        let change = self.rewrite(name, Operation::Optimize, |index, live| Ok(plan_optimize(index, live))).await?;
        self.clean_after(change.commit_id).await;
        Ok(change)
    }

    pub async fn alter(&self, name: &str, options: &IndexOptions) -> Result<IndexChange> {
        let plan = |index: &OpenIndex, live| {
            let old = &index.bound.definition;
            let new = old.altered(options)?;
            let count = new.index_options.file_groups;
            let has_new_count = count != old.index_options.file_groups && count != index.manifest.grouping.count();
            if new.version != old.version || has_new_count {
                return Ok(Some(Rewrite::regrouping(index, live, new)));
            }
            Ok((new != *old).then(|| Rewrite { definition: new, ..Rewrite::merging(index, [].iter()) }))
        };
        let change = self.rewrite(name, Operation::Alter, plan).await?;
        self.clean_after(change.commit_id).await;
        Ok(change)
    }

    /// Rewrites the index so that it has no dead entry, and no range bound that was a dead entry's key.
    pub(super) async fn drop_dead_entries(&self, name: &str) -> Result<IndexChange> {
        let plan = |index: &OpenIndex, live: LiveFiles| {
            let has_bounds = matches!(index.manifest.grouping, Grouping::KeyRange(_));
            Ok(match index.has_dead_entries() {
                true if !has_bounds => plan_optimize(index, live),
                false if !has_dead_bound(&index.manifest) => None,
                _ => Some(Rewrite::regrouping(index, live, index.bound.definition.clone())),
            })
        };
        self.rewrite(name, Operation::Optimize, plan).await
    }

    /// Merges the newest deltas after a refresh. The refresh stays committed even if this fails.
    pub(super) async fn merge_deltas(&self, refresh: &mut IndexChange) {
        let plan = |index: &OpenIndex, _| {
            Ok(has_too_many_deltas(&index.manifest)
                .then(|| Rewrite::merging(index, index.manifest.slices().flat_map(newest_run))))
        };
        match self.rewrite(&refresh.index, Operation::Optimize, plan).await {
            Ok(merge) => {
                refresh.index_files_written += merge.index_files_written;
                refresh.index_files_replaced += merge.index_files_replaced;
                refresh.bytes_written += merge.bytes_written;
                refresh.commit_id = merge.commit_id.or(refresh.commit_id);
            }
            Err(error) => log::warn!("the refresh succeeded, but merging its files did not: {}", cause(&error)),
        }
    }

    async fn live_files(&self, index: &OpenIndex, snapshot: &Arc<Snapshot>) -> Result<LiveFiles> {
        // In a table that was copied and not yet refreshed, files that seem to be gone may live on as copies.
        let may_be_a_copy = index.live_files != index.unretired_files && snapshot.file_ids.contains(&None);
        let copied = if may_be_a_copy { Box::pin(self.ids_of_copied_files(snapshot)).await? } else { Vec::new() };
        Ok(LiveFiles::of(index, self.is_at_the_head().await?, &copied))
    }

    async fn rewrite(
        &self,
        name: &str,
        operation: Operation,
        plan: impl Fn(&OpenIndex, LiveFiles) -> Result<Option<Rewrite>>,
    ) -> Result<IndexChange> {
        let verb = operation.name();
        let status = if operation == Operation::Alter { Status::Altered } else { Status::Optimized };
        let cannot = |error| match ErrorKind::Damaged.caused(&error) {
            true => {
                self.cannot(verb, name, failure!(Damaged, source: error, "{}: run REFRESH INDEX … FULL", cause(&error)))
            }
            false => self.cannot(verb, name, error),
        };
        let mut attempts = Attempts::new();
        loop {
            let snapshot = self.snapshot().await?;
            let index = self.open(&snapshot, name, verb)?;
            let live = self.live_files(index, &snapshot).await.map_err(cannot)?;
            let Some(rewrite) = plan(index, live).map_err(cannot)? else {
                return Ok(IndexChange::new(name, Status::Skipped));
            };
            let files = self.new_files(&snapshot);
            if rewrite.definition.index_options.seek_map && !index.bound.definition.index_options.seek_map {
                let to_map = unmapped_files(&snapshot).await.map_err(cannot)?;
                self.read_whole(&snapshot, WholeFiles { to_map, to_hash: Vec::new() }, &<_>::default())
                    .await
                    .map_err(cannot)?;
            }
            let draft = self.run_rewrite(&snapshot, index, rewrite, status, &files).await;
            // Segments that vanish mid-read were replaced and cleaned, if the index has moved on.
            let is_superseded = draft.is_err()
                && snapshot.log.head().await?.commit.index_state(name) != snapshot.head.commit.index_state(name);
            match self.publish(&snapshot, operation, draft, &files).await {
                Ok(Some(change)) => return Ok(change),
                Err(error) if !is_superseded => return Err(cannot(error)),
                _ => attempts.wait().await?,
            }
        }
    }

    async fn run_rewrite(
        &self,
        snapshot: &Arc<Snapshot>,
        index: &Arc<OpenIndex>,
        rewrite: Rewrite,
        status: Status,
        files: &Arc<NewFiles>,
    ) -> Result<Draft> {
        let Rewrite { definition, replaced, strategy, files: covered } = rewrite;
        let source = Source::Segments { segments: replaced.clone(), ids: covered.iter().collect() };
        let job = Job { snapshot, index: &index.bound, source, strategy, whole: WholeFiles::default(), files };
        let written = self.produce(job).await?;
        let replaced: HashSet<_> = replaced.iter().map(|segment| &segment.name).collect();
        let kept = index.manifest.segments.iter().filter(|segment| !replaced.contains(&segment.name));
        let mut manifest = Manifest {
            grouping: written.grouping,
            files: index.covered_among(&covered),
            first_counted_file: index.manifest.first_counted_file,
            segments: kept.cloned().collect(),
        };
        manifest.append(written.segments);
        let change = IndexChange::new(definition.name(), status);
        Ok(Draft { definition, manifest, change, is_rebuild: false })
    }
}

/// Plans an `OPTIMIZE`. `None` if each slice is already one file of live entries, in a fitting number of groups.
fn plan_optimize(index: &OpenIndex, live: LiveFiles) -> Option<Rewrite> {
    let manifest = &index.manifest;
    if has_outgrown_its_groups(index, live.entries) {
        return Some(Rewrite::regrouping(index, live, index.bound.definition.clone()));
    }
    let has_dead_entries = index.stored_entries > live.entries;
    let needs_merging = |slice: &&[Segment]| match manifest.grouping {
        Grouping::SourceFile => !live.files.contains(slice[0].group),
        _ => has_dead_entries || slice.len() > 1,
    };
    let merge = Rewrite::merging(index, manifest.slices().filter(needs_merging).flatten());
    (!merge.replaced.is_empty()).then_some(Rewrite { files: live.files, ..merge })
}

/// Why `OPTIMIZE` would be worth its rewrite, if it would.
pub(super) fn reason_to_optimize(index: &OpenIndex, is_at_the_head: bool) -> Option<String> {
    const DEAD_PERCENT: u64 = 10;
    const SLICE_FILES: usize = 3;
    let live = LiveFiles::of(index, is_at_the_head, &[]);
    let dead_percent = 100 * index.stored_entries.saturating_sub(live.entries) / index.stored_entries.max(1);
    let most_files = index.manifest.slices().map(<[_]>::len).max().unwrap_or(0);
    let reason = if dead_percent >= DEAD_PERCENT {
        format!("{dead_percent}% of its entries are of files that are gone")
    } else if has_outgrown_its_groups(index, live.entries) {
        "it has outgrown its file groups".into()
    } else if most_files >= SLICE_FILES {
        format!("a file group has {most_files} files")
    } else {
        return None;
    };
    plan_optimize(index, live).map(|_| reason)
}

/// Whether the index should be regrouped. A group count that the user chose is kept, but range bounds follow the keys.
fn has_outgrown_its_groups(index: &OpenIndex, entries: u64) -> bool {
    let asked = index.bound.definition.index_options.file_groups;
    match &index.manifest.grouping {
        Grouping::KeyHash(count) | Grouping::EntryHash(count) => asked.is_none() && ideal_group_count(entries) > *count,
        Grouping::KeyRange(_) => {
            let share = asked.map_or(ENTRIES_PER_GROUP, |count| entries.div_ceil(count.into()));
            // One file can be large for one frequent key, which no new boundary would split.
            let has_grown = |slice: &[Segment]| {
                slice.len() > 1 && slice.iter().map(|segment| segment.entries).sum::<u64>() > share + share / 2
            };
            index.manifest.slices().any(has_grown)
        }
        Grouping::SourceFile => false,
    }
}

/// The newest files of a long slice that are worth merging: an older one joins only if it is no
/// larger than they are together, so a large base is not rewritten for a few small deltas.
fn newest_run(slice: &[Segment]) -> &[Segment] {
    if slice.len() <= MAX_SLICE_FILES / 2 + 1 {
        return &[];
    }
    let mut start = (slice.len() - 2).min(MAX_SLICE_FILES - 1);
    let entries_from = |start: usize| slice[start..].iter().map(|segment| segment.entries).sum::<u64>();
    while start > 0 && slice[start - 1].entries <= entries_from(start) {
        start -= 1;
    }
    &slice[start..]
}
