//! Adding indexes to a session, and running its statements. `statement` is the place to start.

mod auto_refresh;
mod builtin_rules;
mod carry_over;
mod extension;
mod external;
mod fingerprint;
mod frame_cache;
mod install;
mod paths;
mod prepared_query;
mod query_result;
mod rows;
mod standalone;
mod statement;
mod statement_cache;

pub use auto_refresh::stop_auto_refresh;
pub use extension::SessionContextIndexExt;
pub use external::register_table;
pub use prepared_query::PreparedQuery;
pub use query_result::QueryResult;
pub use rows::Rows;
pub use standalone::standalone_context;
pub use statement::{RunOptions, Statement, execute_plan};
