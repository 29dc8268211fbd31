//! The typed API, which mirrors the SQL statements.

mod background;
mod info;
mod table_indexes;
mod unavailable;

pub use background::{Maintenance, MaintenanceTask};
pub(crate) use background::{Round, without_staleness};
pub use info::{CommitInfo, FileInfo, IndexInfo, IndexStatus};
pub(crate) use info::{commits, files};
pub use table_indexes::TableIndexes;
pub(crate) use table_indexes::{all_or_first_failure, indexable, provider_of};
pub(crate) use unavailable::{OpensTablesLazily, UnavailableTable};
