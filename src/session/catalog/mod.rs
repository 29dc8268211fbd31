//! The catalog file, in which a standalone session remembers its tables, views and `index.*` settings.
//!
//! The file is read once, when it is attached. Each change reads it again under a lock, and edits only its own
//! statement, so it keeps other processes' changes and people's comments.

pub(super) mod attach;
pub(super) mod changes;
pub(super) mod file;
mod locations;
pub(super) mod remembered;
mod table_sql;
mod text;
