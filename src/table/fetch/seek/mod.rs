//! Seek maps: reading a few values of a column chunk without decoding the rest of it.
//!
//! A map says where each page lies, where each short run of its values (a step) begins, and where its Snappy stream can
//! be entered and left. The wanted values are extracted and handed to the parquet crate as one tiny page, so that it
//! still does the type conversion.
//!
//! A function here gives `None` for bytes that it does not understand. That column then goes to the
//! chunk reader, which reads it or reports the real fault.

mod build;
mod column;
mod extract;
#[cfg(test)]
mod fuzz;
mod map;
mod map_chunk;
mod plain;
mod read;
mod runs;
mod snappy;
mod window;

pub(crate) use map::SeekMap;
pub(crate) use read::{ExtractedRows, MIN_ROWS_PER_SEEK};
