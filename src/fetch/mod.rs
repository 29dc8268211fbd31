//! Reading data files by row number: given rows, or all of them.

mod columns;
mod rows;
mod scan;
mod seek;
mod stock;

pub(crate) use columns::FileColumns;
pub(crate) use rows::{FetchMetrics, OpenFile, RowReader, WantedRows};
pub(crate) use scan::{ChangedFiles, LineageScan};
pub(crate) use seek::{DENSEST_SEEK, SeekMap, is_worth_mapping, read_seek_map, seek_map_name, write_seek_map};
