//! Estimating how much a lookup would read, from its segments' directories.

use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::functions::core::r#struct::StructFunc;
use datafusion::logical_expr::{Expr, Operator};
use futures::future::try_join_all;
use itertools::Itertools;

use super::fetch_batches::Growth;
use super::residual_check::round_sizes;
use super::search::{FirstEntries, KeyOrder, Lookup, Stop};
use super::size::{Size, Sizes};
use super::spawn::CONCURRENT_REQUESTS;
use crate::store::{BLOCK_ENTRIES, Grouping, Segment, SegmentRead};

/// The assumed selectivity of conditions on other entry columns than the keys.
const ENTRY_FILTER_SELECTIVITY: f64 = 0.01;

impl Lookup {
    /// Estimates the lookup's size, loading the directories that it will need anyway. `selectivity` is that of the
    /// residual filter, if the lookup checks one.
    pub async fn sizes(&self, selectivity: f64) -> Result<Sizes> {
        let index = &self.index;
        let reads = self.reads();
        let deltas = self.count_deltas(&reads);
        let segments = reads.len();
        let mut stored = Size::default();
        for reads in reads.chunks(CONCURRENT_REQUESTS) {
            let sizes = try_join_all(reads.iter().map(|read| self.size_of(read))).await?;
            stored = sizes.into_iter().fold(stored, Size::plus);
        }
        // Unless each file has its own group, the blocks also hold entries of unwanted files.
        let mut share = 1.0;
        let mut most = stored.entries;
        if index.manifest.grouping != Grouping::SourceFile && self.has_unwanted_files() {
            let wanted = index.entries_of(&self.files);
            share = wanted as f64 / index.stored_entries.max(1) as f64;
            most = most.min(wanted as f64);
        }
        let of = |entries| Size { entries, matches: entries, ..stored };
        let whole = Sizes { expected: of(stored.entries * share), worst: of(most), deltas };
        let Some(first) = self.first else {
            return Ok(whole);
        };

        let wanted = self.entries_wanted(first).await?;
        let checked = |size: Size, selectivity: f64| {
            // A round that is started is checked in full.
            let needed = if first.counts_after_residual { wanted / selectivity } else { 0.0 };
            self.rounds(size.entries).fold(0.0, |taken, round| if taken < needed { taken + round } else { taken })
        };
        let on_keys_alone =
            self.entry_filters.iter().flat_map(Expr::column_refs).all(|column| index.bound.is_key_column(&column.name));
        let read = wanted.max(checked(whole.expected, selectivity))
            / if on_keys_alone { 1.0 } else { ENTRY_FILTER_SELECTIVITY };
        let merges_segments = first.order.is_some() && !matches!(index.manifest.grouping, Grouping::KeyRange(_));
        let in_memory = reads.iter().filter(|read| index.manifest.segments[read.segment].is_in_memory()).count();
        let blocks = read / BLOCK_ENTRIES as f64 + if merges_segments { segments } else { 1 + in_memory } as f64;
        let limited = |size: Size, blocks: f64, selectivity: f64| Size {
            entries: size.entries.min(wanted),
            checked: checked(size, selectivity),
            ..size.with_blocks(blocks.min(size.blocks))
        };
        let expected = limited(whole.expected, blocks, selectivity);
        let is_certain =
            !first.counts_after_residual && self.entry_filters.iter().all(|filter| self.is_answered_by_search(filter));
        Ok(Sizes { expected, worst: if is_certain { expected } else { limited(whole.worst, f64::MAX, 0.0) }, deltas })
    }

    /// The sizes of the rounds in which the lookup would check `entries`. Each round reads its pages again.
    pub fn rounds(&self, entries: f64) -> impl Iterator<Item = f64> {
        let Growth { first, factor } = round_sizes(self.first.map_or(0, |first| first.count));
        let sizes = std::iter::successors(Some(first as f64), move |size| Some(size * factor as f64));
        sizes.scan(entries, |left, size| {
            let round = size.min(*left);
            *left -= round;
            (round > 0.0).then_some(round)
        })
    }

    /// About how many blocks the whole index has.
    pub fn total_blocks(&self) -> f64 {
        self.index.manifest.segments.iter().map(|segment| segment.entries.div_ceil(BLOCK_ENTRIES as u64) as f64).sum()
    }

    async fn size_of(&self, read: &SegmentRead) -> Result<Size> {
        let segment = &self.index.manifest.segments[read.segment];
        let directory = self.index.segments.directory(segment).await?;
        let blocks = directory.search(read.ranges());
        Ok(Size {
            requests: blocks.chunk_by(|a, b| a.block + 1 == b.block).count() as f64,
            blocks: blocks.len() as f64,
            block_bytes: (blocks.len() as u64 * segment.whole.length) as f64 / directory.blocks.len().max(1) as f64,
            entries: blocks.iter().map(|block| directory.estimate(block, read.ranges())).sum(),
            ..Size::default()
        })
    }

    /// Whether the key search alone excludes nearly everything that `filter` does.
    fn is_answered_by_search(&self, filter: &Expr) -> bool {
        let pinned = self.key_sets.iter().take_while(|set| set.single().is_some()).count();
        let ranged = if self.parts.is_empty() { pinned + 1 } else { usize::MAX }.min(self.key_sets.len());
        let is_loose = |part: &Expr| match part {
            Expr::Column(column) => !self.index.bound.entry_schema.index_of(&column.name).is_ok_and(|key| key < ranged),
            Expr::BinaryExpr(binary) => {
                use Operator::*;
                !matches!(binary.op, And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
            }
            Expr::ScalarFunction(call) => !call.func.inner().is::<StructFunc>(),
            Expr::Literal(..) | Expr::InList(_) | Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::Cast(_) => false,
            _ => true,
        };
        filter.exists(|part| Ok(is_loose(part))).is_ok_and(|has_loose| !has_loose)
    }

    /// How many entries the lookup returns before it stops, ties included.
    async fn entries_wanted(&self, first: FirstEntries) -> Result<f64> {
        let count = first.count as f64;
        Ok(match first.order {
            Some(order) if order.stop == Stop::AfterTies => count + self.tied_entries(order, count).await? - 1.0,
            Some(order) if order.stop == Stop::AfterKeys => count * self.tied_entries(order, count).await?,
            _ => count,
        })
    }

    /// About how many entries share each key, among the first `count` in `order`.
    async fn tied_entries(&self, order: KeyOrder, count: f64) -> Result<f64> {
        let manifest = &self.index.manifest;
        let mut longest: f64 = 1.0;
        for part in self.split_by_nullness(order) {
            let mut reads = part.reads();
            if matches!(manifest.grouping, Grouping::KeyRange(_)) {
                let groups = reads.iter().map(|read| manifest.segments[read.segment].group);
                let groups = groups.filter(|group| *group != Segment::ALL_GROUPS);
                let first = if order.options.descending { groups.max() } else { groups.min() };
                reads.retain(|read| {
                    [first, Some(Segment::ALL_GROUPS)].contains(&Some(manifest.segments[read.segment].group))
                });
            }
            let mut entries = 0.0;
            let mut runs = Vec::new();
            for read in reads {
                let segment = &manifest.segments[read.segment];
                let directory = self.index.segments.directory(segment).await?;
                let mut blocks = directory.search(read.ranges());
                if order.options.descending {
                    blocks.reverse();
                }
                let in_segment = blocks.iter().map(|block| directory.estimate(block, read.ranges())).sum::<f64>();
                runs.push((segment.group, directory.run_length(&blocks, order.keys().end, count).min(in_segment)));
                entries += in_segment;
            }
            // A key's entries lie in one group only if the index is grouped by key.
            let is_grouped_by_key = matches!(manifest.grouping, Grouping::KeyHash(_) | Grouping::KeyRange(_));
            let by_group = runs.into_iter().into_grouping_map().sum().into_values();
            longest = longest.max(if is_grouped_by_key { by_group.fold(0.0, f64::max) } else { by_group.sum() });
            if entries >= count {
                break;
            }
        }
        Ok(longest)
    }
}
