//! The typed API, which mirrors the SQL statements.

mod background;
mod info;
mod table_indexes;

pub use background::MaintenanceTask;
pub use info::{CommitInfo, FileInfo, IndexInfo, IndexStatus};
pub(crate) use info::{commits, files};
pub use table_indexes::TableIndexes;
pub(crate) use table_indexes::{indexable, provider_of};
