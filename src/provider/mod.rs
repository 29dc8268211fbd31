//! The `TableProvider`s: an indexed table for one query, and a table as of a commit.

mod indexed;
mod plan;
mod time_travel;

pub(crate) use indexed::IndexedTable;
pub(crate) use time_travel::TableAtCommit;
