//! When an index is rewritten from its own entries, and which of its segments.

use datafusion::error::Result;
use itertools::Itertools;

use super::refresh::last_commit;
use super::rewrite::{LiveFiles, Rewrite, Rewriter};
use super::traces::has_dead_bound;
use super::write::{ENTRIES_PER_GROUP, ideal_group_count};
use super::{IndexChange, Maintainer};
use crate::definition::IndexOptions;
use crate::error::cause;
use crate::runtime::OpenIndex;
use crate::store::{Grouping, Manifest, Operation, Segment};

/// The most files that a refresh leaves in a slice.
const MAX_SLICE_FILES: usize = 8;

pub(super) fn has_too_many_deltas(manifest: &Manifest) -> bool {
    manifest.slices().any(|slice| slice.len() > MAX_SLICE_FILES)
}

impl Maintainer {
    pub async fn optimize(&self, name: &str) -> Result<IndexChange> {
        self.optimize_named(&[name.into()]).await.remove(0)
    }

    /// Optimizes each of `names`. One that fails does not hold up the others.
    pub async fn optimize_named(&self, names: &[String]) -> Vec<Result<IndexChange>> {
        let mut rewriter = Rewriter::new(self, Operation::Optimize, &|index, live| Ok(plan_optimize(index, live)));
        let outcomes = self.apply(&mut rewriter, names).await;
        self.clean_after(last_commit(&outcomes)).await;
        outcomes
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
        let change = self.apply_to_one(&mut Rewriter::new(self, Operation::Alter, &plan), name).await?;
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
        self.apply_to_one(&mut Rewriter::new(self, Operation::Optimize, &plan), name).await
    }

    /// Merges the newest deltas after `refreshes`, which stay committed even if this fails.
    pub(super) async fn merge_deltas(&self, refreshes: Vec<&mut IndexChange>) {
        let plan = |index: &OpenIndex, _| {
            Ok(has_too_many_deltas(&index.manifest)
                .then(|| Rewrite::merging(index, index.manifest.slices().flat_map(newest_run))))
        };
        let names = refreshes.iter().map(|refresh| refresh.index.clone()).collect_vec();
        let merges =
            self.apply(&mut Rewriter::new(self, Operation::Optimize, &plan).without_catching_up(), &names).await;
        for (refresh, merge) in refreshes.into_iter().zip(merges) {
            match merge {
                Ok(merge) => {
                    refresh.index_files_written += merge.index_files_written;
                    refresh.index_files_replaced += merge.index_files_replaced;
                    refresh.bytes_written += merge.bytes_written;
                    refresh.commit_id = merge.commit_id.or(refresh.commit_id);
                }
                Err(error) => log::warn!("the refresh succeeded, but merging its files did not: {}", cause(&error)),
            }
        }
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

/// How much an index gains from a rewrite.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Urgency {
    /// Lookups read a few small files more than they need to.
    Low,
    /// A tenth of the entries have changed, so the rewrite costs at most ten times what those changes did.
    High,
}

/// Why `OPTIMIZE` would be worth its rewrite, if it would.
pub(super) fn reason_to_optimize(index: &OpenIndex, is_at_the_head: bool) -> Option<(String, Urgency)> {
    const CHANGED_PERCENT: u64 = 10;
    const SLICE_FILES: usize = 3;
    let live = LiveFiles::of(index, is_at_the_head, &[]);
    let percent = |entries: u64| 100 * entries / index.stored_entries.max(1);
    let dead_percent = percent(index.stored_entries.saturating_sub(live.entries));
    let most_files = index.manifest.slices().map(<[_]>::len).max().unwrap_or(0);
    let reason = if dead_percent >= CHANGED_PERCENT {
        (format!("{dead_percent}% of its entries are of files that are gone"), Urgency::High)
    } else if has_outgrown_its_groups(index, live.entries) {
        ("it has outgrown its file groups".into(), Urgency::High)
    } else if most_files >= SLICE_FILES {
        let in_deltas = index.manifest.slices().flat_map(|slice| &slice[1..]).map(|segment| segment.entries).sum();
        let urgency = if percent(in_deltas) >= CHANGED_PERCENT { Urgency::High } else { Urgency::Low };
        (format!("a file group has {most_files} files"), urgency)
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
