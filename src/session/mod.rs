//! Adding indexes to a session, and running its statements. `statement` is the place to start.

mod carry_over;
mod extension;
mod external;
mod fingerprint;
mod install;
mod paths;
mod plan_cache;
mod prepared_query;
mod query_result;
mod rows;
mod standalone;
mod statement;

pub use extension::SessionContextIndexExt;
pub use external::register_table;
pub use prepared_query::PreparedQuery;
pub use query_result::QueryResult;
pub use rows::Rows;
pub use standalone::standalone_context;
pub use statement::{RunOptions, Statement};
