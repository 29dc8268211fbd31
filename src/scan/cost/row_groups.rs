//! How large the row groups of a table's files are, and which of them statistics rule out.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::error::Result;
use datafusion::parquet::basic::Compression;
use itertools::Itertools;
use roaring::RoaringBitmap;

use crate::runtime::{AverageFile, FileSet, Snapshot};
use crate::table::{ColumnBound, Footer, Limits, limits_of};

/// What most writers allow a page, before compression.
const PAGE_BYTES: f64 = 1_048_576.0;

/// Some row groups of some files, which are taken to be alike.
#[derive(Debug)]
pub(crate) struct RowGroupProfile {
    pub files: f64,
    /// Of those files that have one.
    pub ids: RoaringBitmap,
    /// In each file.
    pub row_groups: f64,
    /// In each row group.
    pub rows: f64,
    /// For each column of the table, in each row group.
    pub chunks: Vec<Chunk>,
    pub ruled_out_by: BoundSet,
    /// Whether the scan can also prune pages, and a fetch request single ones.
    pub has_page_index: bool,
    pub has_seek_map: bool,
    pub codec: Codec,
}

/// A bit for each of a query's column bounds, by position.
pub(crate) type BoundSet = u64;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Chunk {
    pub plain_bytes: f64,
    pub stored_bytes: f64,
    pub pages: f64,
    /// Whether it has a list or a map, which no seek map covers.
    pub repeats: bool,
}

/// Codecs, by how little of a page can be decoded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Codec {
    /// Or none: from a restart point to the value.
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
    /// The scan of a versioned table plans without footers, from bounds that need not be tight.
    informs_the_scan: bool,
}

impl FileFooter {
    /// A scan would need them all anyway.
    pub async fn all(snapshot: &Snapshot, files: &FileSet) -> Result<Vec<Self>> {
        let informs_the_scan = !snapshot.listing.is_versioned();
        let footers = snapshot.footers(files.positions.to_vec()).await?;
        let placed = files.positions.iter().zip(footers);
        Ok(placed.map(|(&position, footer)| Self { position, footer, informs_the_scan }).collect())
    }

    /// For each row group.
    pub fn limits(&self, column: usize, table: &Schema) -> Vec<Option<Limits>> {
        let Footer { metadata, schema, .. } = self.footer.as_ref();
        let groups = metadata.row_groups().iter().collect_vec();
        limits_of(table.field(column), schema, metadata, &groups).unwrap_or_else(|| vec![None; groups.len()])
    }

    /// Whether DataFusion can take the column's `min` and `max` from here. Long strings are cut short.
    pub fn has_exact_limits(&self, column: usize, table: &Schema) -> bool {
        let metadata = &self.footer.metadata;
        let leaves = metadata.file_metadata().schema_descr().columns();
        let leaf = leaves.iter().position(|leaf| leaf.path().parts() == [table.field(column).name().as_str()]);
        let mut statistics = metadata.row_groups().iter().map(|group| group.column(leaf?).statistics());
        self.informs_the_scan
            && statistics.all(|statistics| statistics.is_some_and(|own| own.min_is_exact() && own.max_is_exact()))
    }

    /// One for each set of `bounds` that rules out some row groups.
    pub fn footprints(&self, bounds: &[ColumnBound], table: &Schema, snapshot: &Snapshot) -> Vec<RowGroupProfile> {
        let metadata = &self.footer.metadata;
        let mut ruled_out_by: Vec<BoundSet> = vec![0; metadata.num_row_groups()];
        for (bit, bound) in bounds.iter().enumerate().take(BoundSet::BITS as usize) {
            for (set, limits) in ruled_out_by.iter_mut().zip(self.limits(bound.column, table)) {
                *set |= BoundSet::from(bound.rules_out(limits.as_ref())) << bit;
            }
        }
        let leaves = metadata.file_metadata().schema_descr();
        let column_of =
            |leaf| table.fields().iter().position(|field| field.name() == leaves.get_column_root(leaf).name());
        let columns = (0..leaves.num_columns()).map(column_of).collect_vec();
        let of_groups = |(ruled_out_by, groups): (BoundSet, Vec<usize>)| {
            let count = groups.len() as f64;
            let mut chunks = vec![Chunk::default(); table.fields().len()];
            for &group in &groups {
                for (leaf, column) in columns.iter().enumerate().filter_map(|(leaf, column)| Some((leaf, (*column)?))) {
                    let chunk = metadata.row_group(group).column(leaf);
                    let plain_bytes = chunk.uncompressed_size() as f64;
                    let pages = metadata.offset_index().and_then(|index| index.get(group)?.get(leaf));
                    let pages = pages.map_or(plain_bytes / PAGE_BYTES, |pages| pages.page_locations().len() as f64);
                    chunks[column].plain_bytes += plain_bytes / count;
                    chunks[column].stored_bytes += chunk.compressed_size() as f64 / count;
                    chunks[column].pages += pages.max(1.0) / count;
                    chunks[column].repeats |= chunk.column_descr().max_rep_level() > 0;
                }
            }
            RowGroupProfile {
                files: 1.0,
                ids: snapshot.file_ids[self.position].into_iter().collect(),
                row_groups: count,
                rows: groups.iter().map(|&group| metadata.row_group(group).num_rows() as f64).sum::<f64>() / count,
                chunks,
                ruled_out_by,
                has_page_index: metadata.offset_index().is_some(),
                has_seek_map: snapshot.expects_seek_map(self.position),
                codec: match metadata.row_group(groups[0]).columns().first().map(|chunk| chunk.compression()) {
                    None | Some(Compression::UNCOMPRESSED | Compression::SNAPPY) => Codec::Snappy,
                    Some(Compression::ZSTD(_)) => Codec::Zstd,
                    Some(_) => Codec::Other,
                },
            }
        };
        let sets = ruled_out_by.iter().copied().sorted_unstable().dedup();
        sets.map(|set| (set, ruled_out_by.iter().positions(|own| *own == set).collect())).map(of_groups).collect()
    }
}

impl RowGroupProfile {
    /// Joins those that are alike, so that weighing takes no longer for more files.
    pub fn merged(all: impl Iterator<Item = Self>) -> Vec<Self> {
        let likeness = |own: &Self| {
            (own.ruled_out_by, own.codec, own.has_page_index, own.has_seek_map, (own.rows as u64).checked_ilog2())
        };
        let alike = all.sorted_by_key(likeness).chunk_by(likeness);
        alike.into_iter().filter_map(|(_, alike)| alike.reduce(Self::and)).collect()
    }

    fn and(mut self, other: Self) -> Self {
        let (own_groups, other_groups) = (self.files * self.row_groups, other.files * other.row_groups);
        let mean = |own: f64, others: f64| (own * own_groups + others * other_groups) / (own_groups + other_groups);
        for (own, other) in self.chunks.iter_mut().zip(other.chunks) {
            own.plain_bytes = mean(own.plain_bytes, other.plain_bytes);
            own.stored_bytes = mean(own.stored_bytes, other.stored_bytes);
            own.pages = mean(own.pages, other.pages);
        }
        self.rows = mean(self.rows, other.rows);
        self.ids |= other.ids;
        self.files += other.files;
        self.row_groups = (own_groups + other_groups) / self.files;
        self
    }

    /// The average file, good enough to rank indexes against each other.
    pub fn rough(snapshot: &Snapshot, files: &FileSet, table: &Schema) -> Self {
        let columns = table.fields().len();
        let AverageFile { rows, bytes } = snapshot.average_file;
        let row_groups = (rows / f64::from(1 << 20)).ceil().max(1.0);
        let bytes = bytes / columns as f64 / row_groups;
        let chunk = |field: &FieldRef| Chunk {
            plain_bytes: bytes,
            stored_bytes: bytes,
            pages: (bytes / PAGE_BYTES).max(1.0),
            repeats: field.data_type().is_list() || matches!(field.data_type(), DataType::Map(..)),
        };
        Self {
            files: files.positions.len() as f64,
            ids: files.ids.clone(),
            row_groups,
            rows: rows / row_groups,
            chunks: table.fields().iter().map(chunk).collect(),
            ruled_out_by: 0,
            has_page_index: false,
            has_seek_map: files.positions.first().is_some_and(|&first| snapshot.expects_seek_map(first)),
            codec: Codec::Snappy,
        }
    }
}
