//! Tables: which data files they have, and reading those exactly as they were listed.
//!
//! [`TableFormat`] and [`Table`] are the interface for table formats. The rest of the crate knows a table only through
//! them, and every format shares the other files of this folder.
//!
//! A `ListingTable` only describes a Parquet table. `parquet_folder/membership.rs` decides its files,
//! `parquet_folder/factory/` its columns, `lossless/` how values are converted, and `parquet_folder/statistics.rs` and
//! `nan.rs` which statistics may prune. Scans, lookups and builds all go by those.

mod blocking;
mod caches;
mod change_stamp;
mod checkpoints;
mod content;
mod data_file;
mod fetch;
mod file_pruning;
mod footer;
mod format;
#[cfg(any(feature = "delta", feature = "iceberg"))]
mod lake;
mod listing;
mod lossless;
mod nan;
mod null_partitions;
mod open;
mod pages;
mod parquet_folder;
mod partial_struct;
mod partitions;
mod pinned;
mod pruning;
mod reader;
mod recognition;
mod scan_errors;
mod scan_reader;
mod spool;
mod storage;
mod watch;
mod zstd;

pub(crate) use change_stamp::ChangeStamp;
pub(crate) use content::{ContentHash, ContentHasher};
pub(crate) use data_file::{DataFile, DataFiles, FileId, FileIdentity, UnfinishedFile};
pub(crate) use fetch::{
    ChangedFiles, ChunkSeek, ExtractedRows, FetchMetrics, FileColumns, LineageScan, MIN_ROWS_PER_SEEK, MapContent,
    OpenFile, Records, RowReader, SeekMap, WantedRows, max_directory_bytes,
};
pub(crate) use file_pruning::prune_scan_files;
pub(crate) use footer::{Footer, RawFooter, read_footer};
#[cfg(any(feature = "delta", feature = "iceberg"))]
use format::Versioned;
pub(crate) use format::{
    FileScan, Location, OnIndexFolder, PortableTable, Table, TableFormat, WantedFiles, parquet_scan_config,
};
pub(crate) use listing::{FileInFlux, INDEX_FOLDER, ListedFile, Listing, Renaming};
use lossless::{LosslessAdapterFactory, permissive_schema};
pub(crate) use nan::disable_float_pruning;
pub(crate) use null_partitions::reject_null_partitions;
pub use open::format_at;
pub(crate) use open::open_table;
pub(crate) use pages::{Pages, decode_pages, read_pages};
pub(crate) use partitions::PartitionFilter;
pub(crate) use pinned::PinnedStore;
pub(crate) use pruning::{ColumnBound, Limits, row_group_limits};
pub(crate) use reader::DataReader;
use recognition::{ManagedBy, detect_table_format};
pub(crate) use scan_errors::name_files_in_scan_errors;
pub(crate) use spool::Spool;
pub(crate) use storage::{Store, display_path, read_file_start, read_small_file, store_name};
pub(crate) use watch::Watch;

pub(crate) use self::zstd::decompress_zstd;

/// Every table format.
pub(crate) const FORMATS: &[&dyn TableFormat] = &[
    &parquet_folder::ParquetFolderFormat,
    #[cfg(feature = "delta")]
    &lake::DELTA,
    #[cfg(feature = "iceberg")]
    &lake::ICEBERG,
    #[cfg(test)]
    &crate::extension_tests::ListedFilesFormat,
];
