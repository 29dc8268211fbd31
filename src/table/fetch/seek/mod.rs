//! Seek maps: reading a few rows of a column chunk without decoding the rest of it.
//!
//! A map solves two problems for each page:
//!
//! - Which of the page's *plain* (decompressed) bytes hold a row. The rows are divided into *steps*, and a *mark* says
//!   where a step starts in each of the page's streams: its levels, and one or more of values. See `step.rs`.
//! - How to get those bytes. On a local disk [checkpoints](crate::table::checkpoints) give just them. Otherwise the codec's
//!   library decodes a *window*, which is the least that it can start and stop at. See `page_read.rs`.
//!
//! The wanted values are handed to the parquet crate as one tiny page, so that it still does the type conversion.
//!
//! A function here gives `None` for bytes that it does not understand. That column then goes to the
//! chunk reader, which reads it or reports the real fault.

mod budget;
mod build;
mod check;
mod column;
mod cuts;
mod deltas;
mod directory;
mod extracted;
mod files;
#[cfg(test)]
mod fuzz;
mod lengths;
mod map;
mod map_chunk;
mod map_page;
mod page_read;
mod plain;
mod read;
mod runs;
mod selection;
mod step;
mod values;
mod version_1;
mod window;

pub(crate) use budget::max_directory_bytes;
pub(crate) use directory::{ChunkSeek, SeekMap};
pub(crate) use files::Records;
pub(crate) use map_chunk::MapContent;
pub(crate) use read::{ExtractedRows, MIN_ROWS_PER_SEEK};
