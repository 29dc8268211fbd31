//! The syntax tree of an index statement.

use datafusion::common::TableReference;
use datafusion::sql::sqlparser::ast;

use crate::definition::{IndexOptions, IndexSpec, KeySpec};

#[derive(Debug)]
pub(super) enum Command {
    Create(Box<Create>),
    Drop {
        names: Vec<String>,
        table: Option<TableReference>,
        if_exists: bool,
    },
    Alter(IndexName, IndexOptions),
    Maintain(Target, Action),
    Show(Option<TableReference>),
    /// `RESET index.<setting>`. DataFusion resets only its own settings.
    Reset(String),
    Explain(Box<datafusion::sql::parser::Statement>),
    Suggest(Option<Box<datafusion::sql::parser::Statement>>),
    Call {
        procedure: String,
        arguments: Vec<Argument>,
    },
}

#[derive(Debug)]
pub(super) struct Create {
    pub table: TableReference,
    /// The spec without its keys and predicate, which can be planned only against the table.
    pub spec: IndexSpec,
    pub keys: Vec<KeySpec<ast::Expr>>,
    pub predicate: Option<ast::Expr>,
}

#[derive(Debug)]
pub(super) struct IndexName {
    pub name: String,
    /// `None` searches every table for the index.
    pub table: Option<TableReference>,
}

#[derive(Debug)]
pub(super) enum Target {
    Index(IndexName),
    AllOf(TableReference),
    AllTables,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Action {
    Refresh { full: bool },
    Optimize,
    Verify { strict: bool },
}

#[derive(Debug)]
pub(super) struct Argument {
    pub name: Option<String>,
    pub value: String,
}
