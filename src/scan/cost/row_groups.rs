//! How large the row groups of a table's files are, and which of them statistics rule out.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::error::Result;
use datafusion::parquet::basic::Compression;
use itertools::Itertools;
use roaring::RoaringBitmap;

use crate::runtime::{AverageFile, FileSet, Snapshot};
use crate::table::{ChunkSeek, ColumnBound, Footer, Limits, SeekMap, row_group_limits};

/// What most writers allow a page, before compression.
const PAGE_BYTES: f64 = 1_048_576.0;

const SAMPLED_SEEK_MAPS: usize = 4;

/// The average sizes of a set of similar row groups.
#[derive(Debug, Clone)]
pub(crate) struct RowGroupProfile {
    pub files: f64,
    /// The ids of the files that have one.
    pub ids: RoaringBitmap,
    /// Row groups per file.
    pub row_groups: f64,
    /// Rows per row group.
    pub rows: f64,
    /// The average chunk of each column of the table.
    pub chunks: Vec<Chunk>,
    pub pruned_by: BoundSet,
    /// Whether the scan can also prune pages, and a fetch request single ones.
    pub has_page_index: bool,
    pub has_seek_map: bool,
    pub has_old_seek_map: bool,
    pub codec: Codec,
}

/// A bit for each of a query's column bounds, by position.
pub(crate) type BoundSet = u64;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Chunk {
    pub uncompressed_bytes: f64,
    pub compressed_bytes: f64,
    pub pages: f64,
    /// Whether the column has a list or a map.
    pub repeats: bool,
    /// How the seek map finds its rows, if that is known. Otherwise windows are assumed.
    pub seek: Option<ChunkSeek>,
}

/// Codecs, by how little of a page can be decoded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Codec {
    /// Snappy or no compression: from a restart point to the value.
    Snappy,
    /// From the page's start to the value.
    Zstd,
    /// The whole page.
    Other,
}

/// The footer of one of a request's files.
pub(crate) struct FileFooter {
    position: usize,
    footer: Arc<Footer>,
    /// False for a versioned table, whose scan is planned from its log's bounds, which need not be tight.
    is_used_by_scan: bool,
    /// Only a few local files have theirs loaded, and stand for all that are like them.
    seek_map: Option<Arc<SeekMap>>,
}

impl FileFooter {
    /// Reads the footers of `files`. A scan would need them all anyway.
    pub async fn all(snapshot: &Snapshot, files: &FileSet) -> Result<Vec<Self>> {
        let is_used_by_scan = !snapshot.listing.is_versioned();
        let footers = snapshot.footers(files.positions.to_vec()).await?;
        let sample_every = footers.len().div_ceil(SAMPLED_SEEK_MAPS);
        let mut all = Vec::with_capacity(footers.len());
        for (&position, footer) in files.positions.iter().zip(footers) {
            let is_sampled = snapshot.listing.is_local && all.len().is_multiple_of(sample_every);
            let seek_map = match is_sampled && snapshot.expects_seek_map(position) {
                true => snapshot.seek_map_of(position).await,
                false => None,
            };
            all.push(Self { position, footer, is_used_by_scan, seek_map });
        }
        Ok(all)
    }

    /// The column's minimum and maximum in each row group.
    pub fn limits(&self, column: usize, table: &Schema) -> Vec<Option<Limits>> {
        let Footer { metadata, schema, .. } = self.footer.as_ref();
        let groups = metadata.row_groups().iter().collect_vec();
        row_group_limits(table.field(column), schema, metadata, &groups).unwrap_or_else(|| vec![None; groups.len()])
    }

    /// Whether DataFusion can take the column's `min` and `max` from here. Long strings are cut short.
    pub fn has_exact_limits(&self, column: usize, table: &Schema) -> bool {
        let metadata = &self.footer.metadata;
        let leaves = metadata.file_metadata().schema_descr().columns();
        let leaf = leaves.iter().position(|leaf| leaf.path().parts() == [table.field(column).name().as_str()]);
        let mut statistics = metadata.row_groups().iter().map(|group| group.column(leaf?).statistics());
        self.is_used_by_scan
            && statistics
                .all(|statistics| statistics.is_some_and(|column| column.min_is_exact() && column.max_is_exact()))
    }

    /// A profile for each combination of `bounds` that prunes some row groups.
    pub fn row_group_profiles(
        &self,
        bounds: &[ColumnBound],
        table: &Schema,
        snapshot: &Snapshot,
    ) -> Vec<RowGroupProfile> {
        let metadata = &self.footer.metadata;
        let mut pruned_by: Vec<BoundSet> = vec![0; metadata.num_row_groups()];
        for (bit, bound) in bounds.iter().enumerate().take(BoundSet::BITS as usize) {
            for (set, limits) in pruned_by.iter_mut().zip(self.limits(bound.column, table)) {
                *set |= BoundSet::from(bound.rules_out(limits.as_ref())) << bit;
            }
        }
        let leaves = metadata.file_metadata().schema_descr();
        let column_of =
            |leaf| table.fields().iter().position(|field| field.name() == leaves.get_column_root(leaf).name());
        let columns = (0..leaves.num_columns()).map(column_of).collect_vec();
        let profile_of = |(pruned_by, groups): (BoundSet, Vec<usize>)| {
            let count = groups.len() as f64;
            let mut chunks = vec![Chunk::default(); table.fields().len()];
            for &group in &groups {
                for (leaf, column) in columns.iter().enumerate().filter_map(|(leaf, column)| Some((leaf, (*column)?))) {
                    let chunk = metadata.row_group(group).column(leaf);
                    let uncompressed_bytes = chunk.uncompressed_size() as f64;
                    let pages = metadata.offset_index().and_then(|index| index.get(group)?.get(leaf));
                    let pages =
                        pages.map_or(uncompressed_bytes / PAGE_BYTES, |pages| pages.page_locations().len() as f64);
                    chunks[column].uncompressed_bytes += uncompressed_bytes / count;
                    chunks[column].compressed_bytes += chunk.compressed_size() as f64 / count;
                    chunks[column].pages += pages.max(1.0) / count;
                    chunks[column].repeats |= chunk.column_descr().max_rep_level() > 0;
                }
            }
            for (leaf, column) in columns.iter().enumerate().filter_map(|(leaf, column)| Some((leaf, (*column)?))) {
                let is_nested = leaves.column(leaf).path().parts().len() > 1;
                let seek = match &self.seek_map {
                    Some(map) => map.seek_of(groups[0], leaf),
                    None if is_nested && snapshot.has_old_seek_map(self.position) => ChunkSeek::Unmapped,
                    None => continue,
                };
                chunks[column].seek = Some(chunks[column].seek.map_or(seek, |others| others.and(seek)));
            }
            RowGroupProfile {
                files: 1.0,
                ids: snapshot.file_ids[self.position].into_iter().collect(),
                row_groups: count,
                rows: groups.iter().map(|&group| metadata.row_group(group).num_rows() as f64).sum::<f64>() / count,
                chunks,
                pruned_by,
                has_page_index: metadata.offset_index().is_some(),
                has_seek_map: snapshot.expects_seek_map(self.position),
                has_old_seek_map: snapshot.has_old_seek_map(self.position),
                codec: match metadata.row_group(groups[0]).columns().first().map(|chunk| chunk.compression()) {
                    None | Some(Compression::UNCOMPRESSED | Compression::SNAPPY) => Codec::Snappy,
                    Some(Compression::ZSTD(_)) => Codec::Zstd,
                    Some(_) => Codec::Other,
                },
            }
        };
        let sets = pruned_by.iter().copied().sorted_unstable().dedup();
        sets.map(|set| (set, pruned_by.iter().positions(|other| *other == set).collect())).map(profile_of).collect()
    }
}

impl RowGroupProfile {
    /// Merges similar profiles, so that costing takes no longer for more files.
    pub fn merged(all: impl Iterator<Item = Self>) -> Vec<Self> {
        let similarity_key = |group: &Self| {
            (
                group.pruned_by,
                group.codec,
                group.has_page_index,
                group.has_seek_map,
                group.has_old_seek_map,
                (group.rows as u64).checked_ilog2(),
            )
        };
        let similar = all.sorted_by_key(similarity_key).chunk_by(similarity_key);
        similar.into_iter().filter_map(|(_, similar)| similar.reduce(Self::merge)).collect()
    }

    fn merge(mut self, other: Self) -> Self {
        let (groups_here, other_groups) = (self.files * self.row_groups, other.files * other.row_groups);
        let mean = |a: f64, b: f64| (a * groups_here + b * other_groups) / (groups_here + other_groups);
        for (chunk, other) in self.chunks.iter_mut().zip(other.chunks) {
            chunk.uncompressed_bytes = mean(chunk.uncompressed_bytes, other.uncompressed_bytes);
            chunk.compressed_bytes = mean(chunk.compressed_bytes, other.compressed_bytes);
            chunk.pages = mean(chunk.pages, other.pages);
            chunk.seek = chunk.seek.or(other.seek);
        }
        self.rows = mean(self.rows, other.rows);
        self.ids |= other.ids;
        self.files += other.files;
        self.row_groups = (groups_here + other_groups) / self.files;
        self
    }

    /// The average file, good enough to rank indexes against each other.
    pub fn rough(snapshot: &Snapshot, files: &FileSet, table: &Schema) -> Self {
        let columns = table.fields().len();
        let AverageFile { rows, bytes } = snapshot.average_file;
        let row_groups = (rows / f64::from(1 << 20)).ceil().max(1.0);
        let bytes = bytes / columns as f64 / row_groups;
        let chunk = |field: &FieldRef| Chunk {
            uncompressed_bytes: bytes,
            compressed_bytes: bytes,
            pages: (bytes / PAGE_BYTES).max(1.0),
            repeats: field.data_type().is_list() || matches!(field.data_type(), DataType::Map(..)),
            seek: None,
        };
        Self {
            files: files.positions.len() as f64,
            ids: files.ids.clone(),
            row_groups,
            rows: rows / row_groups,
            chunks: table.fields().iter().map(chunk).collect(),
            pruned_by: 0,
            has_page_index: false,
            has_seek_map: files.positions.first().is_some_and(|&first| snapshot.expects_seek_map(first)),
            has_old_seek_map: false,
            codec: Codec::Snappy,
        }
    }
}
