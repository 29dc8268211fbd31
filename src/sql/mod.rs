//! The SQL statements and table functions.

mod catalog;
mod chains;
mod execute;
mod functions;
mod limits;
mod parser;
mod permission;
mod procedures;
mod results;
mod statement;

pub(crate) use chains::plan_with_shallow_chains;
pub(crate) use functions::table_functions;
pub use statement::IndexStatement;
