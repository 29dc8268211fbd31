//! The `TableProvider`s: an indexed table, and a table as of a commit.

mod indexed;
mod physical;
mod scan;
mod time_travel;

pub use indexed::IndexedTable;
pub(crate) use indexed::{Indexable, ResolvedTable};
pub(crate) use time_travel::TableAtCommit;
