//! Adding indexes to a session, and running its statements. `statement` is the place to start.

mod auto_refresh;
mod bound_query;
mod builtin_rules;
mod carry_over;
mod catalog;
mod ddl;
mod extension;
mod external;
mod fingerprint;
mod frame_cache;
mod hints;
mod install;
mod paths;
mod prepared_query;
mod query_result;
mod rows;
mod standalone;
mod statement;
mod statement_cache;
mod tables;

pub use auto_refresh::stop_auto_refresh;
pub use catalog::attach::attach_catalog;
pub use catalog::file::CatalogAccess;
pub use ddl::set_setting;
pub use extension::SessionContextIndexExt;
pub use external::{register_rows, register_table};
pub use prepared_query::PreparedQuery;
pub use query_result::QueryResult;
pub use rows::Rows;
pub use standalone::standalone_context;
pub use statement::{RunOptions, Statement};
