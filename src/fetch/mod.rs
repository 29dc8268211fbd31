//! Reading given rows of data files.

mod columns;
mod rows;
mod seek;

pub(crate) use columns::FileColumns;
pub(crate) use rows::{OpenFile, RowGroupRead};
pub(crate) use seek::{DENSEST_SEEK, SeekMap, is_worth_mapping, read_seek_map, seek_map_name, write_seek_map};
