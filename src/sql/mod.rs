//! The SQL statements and table functions.

mod catalog;
mod chains;
mod columns;
mod execute;
mod functions;
mod limits;
mod nesting;
mod parser;
mod permission;
mod planning;
mod procedures;
mod report_table;
mod results;
mod shape;
mod statement;
mod suggest;

pub(crate) use columns::plan_with_current_columns;
pub(crate) use functions::table_functions;
pub(crate) use planning::plan_statement;
pub use shape::{Shape, Split};
pub use statement::IndexStatement;
pub(crate) use suggest::suggest;
