//! A search of one index, and how much it would read.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use roaring::RoaringBitmap;

use crate::key::{KeyRange, ValueSet};
use crate::runtime::OpenIndex;
use crate::store::{BLOCK_ENTRIES, Grouping, SegmentRead};

/// Up to this many consecutive keys are looked up one by one, even if that reads every group.
pub(crate) const WIDEST_KEY_RUN: usize = 16;

#[derive(Debug, Clone)]
pub(crate) struct Lookup {
    pub index: Arc<OpenIndex>,
    /// The files whose entries count: covered, present, and in a wanted partition.
    pub files: RoaringBitmap,
    /// For each key, a set that holds every wanted value. Floats and `LIKE` give loose sets, so
    /// the query's own conditions are applied all the same.
    pub key_sets: Vec<ValueSet>,
    /// The conditions that entries can answer, on the entry's columns.
    pub entry_filters: Vec<Expr>,
    pub first: Option<FirstEntries>,
}

/// The lookup may stop after this many entries.
#[derive(Debug, Clone, Copy)]
pub(crate) struct FirstEntries {
    pub count: usize,
    /// `None` if any entries will do.
    pub order: Option<KeyOrder>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct KeyOrder {
    /// The position of the key to go by.
    pub key: usize,
    pub options: SortOptions,
    /// Whether the query goes on to sort by something else. It then needs the entries that tie with the last one.
    pub needs_ties: bool,
}

/// What a lookup would read.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Size {
    pub requests: f64,
    pub blocks: f64,
    pub block_bytes: f64,
    pub entries: f64,
    /// The entries that it would give with no limit.
    pub matches: f64,
}

impl Lookup {
    /// The same lookup, with one key confined to `values`.
    pub fn narrowed(&self, key: usize, values: &ValueSet) -> Self {
        let mut narrowed = self.clone();
        narrowed.key_sets[key] = self.key_sets[key].intersect(values);
        narrowed
    }

    pub fn reads(&self) -> Vec<SegmentRead> {
        let manifest = &self.index.manifest;
        let widest = match manifest.grouping {
            Grouping::KeyHash(groups) => WIDEST_KEY_RUN.max(groups as usize),
            _ => WIDEST_KEY_RUN,
        };
        let mut reads =
            manifest.grouping.route(&self.index.bound, &manifest.segments, KeyRange::covering(&self.key_sets, widest));
        if manifest.grouping == Grouping::SourceFile {
            reads.retain(|read| self.files.contains(manifest.segments[read.segment].group));
        }
        reads
    }

    /// Loads the directories that the lookup will need anyway.
    pub async fn size(&self) -> Result<Size> {
        const CONCURRENT_READS: usize = 32;
        let index = &self.index;
        let sizes = self.reads().into_iter().map(|read| self.size_of(read)).collect_vec();
        let segments = sizes.len();
        let sizes = stream::iter(sizes).buffer_unordered(CONCURRENT_READS);
        let mut size = sizes.try_fold(Size::default(), |sum, size| async move { Ok(sum.plus(size)) }).await?;

        // Unless each file has its own group, the blocks also hold entries of files that do not count.
        if index.manifest.grouping != Grouping::SourceFile && self.leaves_out_entries() {
            let wanted: u64 = index.covered_among(&self.files).iter().map(|file| file.entries).sum();
            size.entries *= wanted as f64 / index.manifest.stored_entries().max(1) as f64;
        }
        size.matches = size.entries;
        Ok(self.first.map_or(size, |first| self.cut_short(size, first, segments)))
    }

    /// Whether the index stores entries of files that do not count.
    pub(super) fn leaves_out_entries(&self) -> bool {
        self.index.has_dead_entries() || self.files != self.index.live_files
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
            matches: 0.0,
        })
    }

    /// What is left of `size`, over so many `segments`, if the lookup stops after its `first` entries.
    fn cut_short(&self, size: Size, first: FirstEntries, segments: usize) -> Size {
        // Conditions on other columns than the keys may turn most entries away.
        let mut filtered = self.entry_filters.iter().flat_map(Expr::column_refs);
        let on_keys_alone = filtered.all(|column| self.index.bound.is_key_column(&column.name));
        let needed = first.count as f64 * if on_keys_alone { 1.0 } else { 100.0 };
        let side_by_side = first.order.is_some() && !matches!(self.index.manifest.grouping, Grouping::KeyRange(_));
        let blocks = size.blocks.min(needed / BLOCK_ENTRIES as f64 + if side_by_side { segments as f64 } else { 1.0 });
        Size {
            requests: size.requests.min(blocks),
            block_bytes: size.block_bytes * blocks / size.blocks.max(1.0),
            blocks,
            entries: size.entries.min(first.count as f64),
            ..size
        }
    }
}

impl Size {
    fn plus(self, other: Self) -> Self {
        Self {
            requests: self.requests + other.requests,
            blocks: self.blocks + other.blocks,
            block_bytes: self.block_bytes + other.block_bytes,
            entries: self.entries + other.entries,
            matches: self.matches + other.matches,
        }
    }
}
