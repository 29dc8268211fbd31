//! Reads data files by row number: given rows, or all of them.

mod chunks;
mod columns;
mod rows;
mod scan;
mod seek;

pub(crate) use columns::FileColumns;
pub(crate) use rows::{FetchMetrics, OpenFile, RowReader, WantedRows};
pub(crate) use scan::{ChangedFiles, LineageScan};
pub(crate) use seek::{ChunkSeek, ExtractedRows, MIN_ROWS_PER_SEEK, MapContent, Records, SeekMap, max_directory_bytes};
