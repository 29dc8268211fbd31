//! A parsed index statement.

use std::fmt;
use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::prelude::{DataFrame, SQLOptions, SessionContext};
use datafusion::sql::sqlparser::ast;
use futures::future::BoxFuture;

use super::execute::Runner;
use super::parser::parse;
use super::procedures::is_dry_run;
use crate::definition::{IndexOptions, IndexSpec, KeySpec};
use crate::maintain::{Listener, Progress};

/// One of this crate's SQL statements, for a shell that must tell them from DataFusion's or show
/// their progress. Others can simply call [`sql_with_indexes`](crate::SessionContextIndexExt::sql_with_indexes).
pub struct IndexStatement {
    command: Command,
    listener: Option<Listener>,
}

impl IndexStatement {
    /// Parses a single statement. Returns `None` if it is not an index statement. Any
    /// statement that chains more than 10,000 operators is an error.
    pub fn parse(sql: &str, options: &ConfigOptions) -> Result<Option<Self>> {
        Ok(parse(sql, &options.sql_parser)?.map(|command| Self { command, listener: None }))
    }

    /// Calls `listener` often while an index is built, rewritten or verified.
    pub fn with_progress(mut self, listener: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.listener = Some(Arc::new(listener));
        self
    }

    /// Whether it is `VERIFY … STRICT`.
    pub fn is_strict(&self) -> bool {
        matches!(self.command, Command::Upkeep(_, Action::Verify { strict: true }))
    }

    /// Runs the statement at once. The frame holds its result.
    pub async fn execute(self, context: &SessionContext) -> Result<DataFrame> {
        self.start(context, SQLOptions::new()).await
    }

    /// An async function is compiled anew in each crate that awaits it, which for this one takes minutes.
    #[inline(never)]
    pub(crate) fn start(self, context: &SessionContext, options: SQLOptions) -> BoxFuture<'_, Result<DataFrame>> {
        Box::pin(
            async move { context.read_batch(Runner::new(context, self.listener, options).run(self.command).await?) },
        )
    }
}

impl fmt::Debug for IndexStatement {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("IndexStatement").field(&self.command).finish()
    }
}

#[derive(Debug)]
pub(super) enum Command {
    Create(Box<Create>),
    Drop {
        names: Vec<String>,
        table: Option<TableReference>,
        if_exists: bool,
    },
    Alter(IndexName, IndexOptions),
    Upkeep(Target, Action),
    Show(Option<TableReference>),
    /// DataFusion resets only its own settings.
    Reset(String),
    Explain(Box<datafusion::sql::parser::Statement>),
    Suggest(Option<Box<datafusion::sql::parser::Statement>>),
    Call {
        procedure: String,
        arguments: Vec<Argument>,
    },
}

impl Command {
    /// Whether it may change anything under a table's index folder.
    pub fn writes(&self) -> Result<bool> {
        Ok(match self {
            Self::Upkeep(_, Action::Verify { .. })
            | Self::Show(_)
            | Self::Reset(_)
            | Self::Explain(_)
            | Self::Suggest(_) => false,
            Self::Create(_) | Self::Drop { .. } | Self::Alter(..) | Self::Upkeep(..) => true,
            Self::Call { procedure, arguments } => !is_dry_run(procedure, arguments)?,
        })
    }
}

#[derive(Debug)]
pub(super) struct Create {
    pub table: TableReference,
    /// Lacks its keys and predicate, which can be planned only against the table.
    pub spec: IndexSpec,
    pub keys: Vec<KeySpec<ast::Expr>>,
    pub predicate: Option<ast::Expr>,
}

#[derive(Debug)]
pub(super) struct IndexName {
    pub name: String,
    /// Without it, the index is looked for in every table.
    pub table: Option<TableReference>,
}

#[derive(Debug)]
pub(super) enum Target {
    Index(IndexName),
    AllOf(TableReference),
}

#[derive(Debug)]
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
