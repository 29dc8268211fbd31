//! Reading given rows of data files.

mod columns;
mod rows;

pub(crate) use columns::FileColumns;
pub(crate) use rows::read_rows;
