//! The `TableProvider`s: an indexed table, one whose indexes cannot serve the query, and a table as of a commit.

mod indexed;
mod physical;
mod scan;
mod table_order;
mod time_travel;
mod unserved;

pub use indexed::IndexedTable;
pub(crate) use indexed::{Indexable, ResolvedTable, TableNumber};
pub(super) use physical::positions_in;
pub(super) use scan::exactly_applied;
pub(crate) use table_order::InTableOrder;
pub(crate) use time_travel::TableAtCommit;
pub(crate) use unserved::UnservedTable;
