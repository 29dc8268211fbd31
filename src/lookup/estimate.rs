//! How much a lookup would read, as far as the directories tell.

use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::functions::core::r#struct::StructFunc;
use datafusion::logical_expr::{Expr, Operator};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::check::rounds_for;
use super::passes::Growth;
use super::search::{FirstEntries, KeyOrder, Lookup, Stop};
use super::size::{Size, Sizes};
use crate::store::{BLOCK_ENTRIES, Grouping, SegmentRead};

const CONCURRENT_READS: usize = 32;
/// The share of entries that is taken to pass conditions on other columns than the keys.
const PASSING_ENTRIES: f64 = 0.01;

impl Lookup {
    /// Loads the directories that the lookup will need anyway. `passing` is the share of its rows that
    /// is expected to pass the residual, if it checks that.
    pub async fn sizes(&self, passing: f64) -> Result<Sizes> {
        let index = &self.index;
        let reads = self.reads();
        let deltas = self.deltas_among(&reads);
        let sizes = reads.into_iter().map(|read| self.size_of(read)).collect_vec();
        let segments = sizes.len();
        let sizes = stream::iter(sizes).buffer_unordered(CONCURRENT_READS);
        let stored = sizes.try_fold(Size::default(), |sum, size| async move { Ok(sum.plus(size)) }).await?;

        // Unless each file has its own group, the blocks also hold entries of files that do not count.
        let mut share = 1.0;
        let mut most = stored.entries;
        if index.manifest.grouping != Grouping::SourceFile && self.leaves_out_entries() {
            let wanted: u64 = index.covered_among(&self.files).iter().map(|file| file.entries).sum();
            share = wanted as f64 / index.manifest.stored_entries().max(1) as f64;
            most = most.min(wanted as f64);
        }
        let of = |entries| Size { entries, matches: entries, ..stored };
        let whole = Sizes { expected: of(stored.entries * share), worst: of(most), deltas };
        let Some(first) = self.first else {
            return Ok(whole);
        };

        let wanted = self.entries_wanted(first).await?;
        let checked = |size: Size, passing: f64| {
            // A round is taken whole.
            let needed = if first.is_checked { wanted / passing } else { 0.0 };
            self.rounds(size.entries).fold(0.0, |taken, round| if taken < needed { taken + round } else { taken })
        };
        let on_keys_alone =
            self.entry_filters.iter().flat_map(Expr::column_refs).all(|column| index.bound.is_key_column(&column.name));
        let read = wanted.max(checked(whole.expected, passing)) / if on_keys_alone { 1.0 } else { PASSING_ENTRIES };
        let side_by_side = first.order.is_some() && !matches!(index.manifest.grouping, Grouping::KeyRange(_));
        let blocks = read / BLOCK_ENTRIES as f64 + if side_by_side { segments as f64 } else { 1.0 };
        let cut_short = |size: Size, blocks: f64, passing: f64| Size {
            entries: size.entries.min(wanted),
            checked: checked(size, passing),
            ..size.with_blocks(blocks.min(size.blocks))
        };
        let expected = cut_short(whole.expected, blocks, passing);
        let is_sure = !first.is_checked && self.entry_filters.iter().all(|filter| self.searches_for(filter));
        Ok(Sizes { expected, worst: if is_sure { expected } else { cut_short(whole.worst, f64::MAX, 0.0) }, deltas })
    }

    /// The sizes of the rounds in which it would check so many `entries`. Each reads its pages anew.
    pub fn rounds(&self, entries: f64) -> impl Iterator<Item = f64> {
        let Growth { first, factor } = rounds_for(self.first.map_or(0, |first| first.count));
        let sizes = std::iter::successors(Some(first as f64), move |size| Some(size * factor as f64));
        sizes.scan(entries, |left, size| {
            let round = size.min(*left);
            *left -= round;
            (round > 0.0).then_some(round)
        })
    }

    /// About how many blocks the whole index has.
    pub fn most_blocks(&self) -> f64 {
        self.index.manifest.segments.iter().map(|segment| segment.entries.div_ceil(BLOCK_ENTRIES as u64) as f64).sum()
    }

    async fn size_of(&self, read: SegmentRead) -> Result<Size> {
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

    /// Whether the search itself leaves out about all that `filter` does.
    fn searches_for(&self, filter: &Expr) -> bool {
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

    /// How many entries it gives before it stops, ties included.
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
        for part in self.by_nullness(order) {
            let mut reads = part.reads();
            if matches!(manifest.grouping, Grouping::KeyRange(_)) {
                let groups = reads.iter().map(|read| manifest.segments[read.segment].group);
                let first = if order.options.descending { groups.max() } else { groups.min() };
                reads.retain(|read| Some(manifest.segments[read.segment].group) == first);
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
                let own = blocks.iter().map(|block| directory.estimate(block, read.ranges())).sum::<f64>();
                runs.push((segment.group, directory.run_length(&blocks, order.keys().end, count).min(own)));
                entries += own;
            }
            // A key's entries lie in one group only if the groups go by key.
            let goes_by_key = matches!(manifest.grouping, Grouping::KeyHash(_) | Grouping::KeyRange(_));
            let by_group = runs.into_iter().into_grouping_map().sum().into_values();
            longest = longest.max(if goes_by_key { by_group.fold(0.0, f64::max) } else { by_group.sum() });
            if entries >= count {
                break;
            }
        }
        Ok(longest)
    }
}
