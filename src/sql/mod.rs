//! SQL text: index statements, table functions, placeholders, and the limits on any statement.

mod catalog;
mod chains;
mod columns;
mod command;
mod execute;
mod file_names;
mod functions;
mod index_statement;
mod limits;
mod nesting;
mod normalize;
mod parser;
mod permission;
mod placeholders;
mod planning;
mod procedures;
mod redact;
mod report_table;
mod results;
mod suggest;
mod tokens;

pub(crate) use catalog::{RegisteredTable, tables_read_by, tables_that_use_indexes};
pub(crate) use columns::plan_with_current_columns;
pub(crate) use file_names::text_format_of;
pub(crate) use functions::table_functions;
pub use index_statement::IndexStatement;
pub(crate) use index_statement::{StatementKind, classify};
pub(crate) use normalize::{Normalized, called_names, may_be_a_query, normalize};
pub(crate) use permission::check_write;
pub use placeholders::Parameters;
pub(crate) use placeholders::replace_placeholders;
pub(crate) use planning::{parse_statement, plan_statement};
pub(crate) use redact::{redact, redact_with_quoted_names};
pub(crate) use suggest::suggest;
pub use tokens::{Offsets, dialect_of, without_bom};
pub(crate) use tokens::{keyword_of, replace_spans, starts_with_any, tokenize};
