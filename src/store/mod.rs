//! What lies under a table's `_indexes/`: commits, the lineage, segments and seek maps.
//!
//! `docs/format.md` describes the bytes. Nothing here knows of queries, or of how an index is built.

mod folder;
mod lineage;
mod log;
mod seek_map;
mod segment;

pub(crate) use folder::{
    Changes, Document, DocumentRef, FileKind, IndexFolder, IndexRoot, NewFiles, RandomName, StagedFile, Upload,
    Writers, join_task,
};
pub(crate) use lineage::{Evidence, Lineage, RowAddress, SourceFile, StoredBitmap};
pub(crate) use seek_map::{is_worth_mapping, read_seek_map, seek_map_name, verify_seek_map, write_seek_map};
pub(crate) use segment::{
    BLOCK_ENTRIES, BLOCKS_PER_READ, BlockRead, Destination, Directory, EntryColumns, Grouping, POSTINGS_BLOCK_BYTES,
    Segment, SegmentRead, SegmentReader, SegmentWriter, encoded_bytes,
};

pub use self::log::{CleanMode, CleanPolicy};
pub(crate) use self::log::{Commit, CoveredFile, Head, IndexRecord, Log, LogListing, Manifest, Operation};
