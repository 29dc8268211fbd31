//! A parsed index statement.

use std::fmt;
use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::prelude::{DataFrame, SQLOptions, SessionContext};
use datafusion::sql::sqlparser::keywords::Keyword;
use futures::future::BoxFuture;

use super::command::{Action, Command};
use super::execute::Runner;
use super::parser::{Parsed, parse_command};
use super::tokens::without_bom;
use crate::maintain::{Listener, Progress};

/// One of this crate's SQL statements, for a shell that must tell them from DataFusion's or show
/// their progress. Others can simply call [`sql_with_indexes`](crate::SessionContextIndexExt::sql_with_indexes).
pub struct IndexStatement {
    command: Command,
    listener: Option<Listener>,
}

pub(crate) enum StatementKind {
    Index(IndexStatement),
    /// A statement for DataFusion. A report, such as `SHOW TABLES` or `EXPLAIN`, must not be truncated when shown.
    Other {
        is_report: bool,
    },
}

/// Tells an index statement from any other, and refuses either if its tokens are past a limit.
pub(crate) fn classify(sql: &str, options: &ConfigOptions) -> Result<StatementKind> {
    Ok(match parse_command(sql, &options.sql_parser)? {
        Parsed::Command(command) => StatementKind::Index(IndexStatement { command, listener: None }),
        Parsed::Other { verb } => StatementKind::Other {
            is_report: matches!(verb, Keyword::SHOW | Keyword::EXPLAIN | Keyword::DESCRIBE | Keyword::DESC),
        },
    })
}

impl IndexStatement {
    /// Parses a single statement. Returns `None` if it is not an index statement. Any
    /// statement that chains more than 10,000 operators is an error.
    pub fn parse(sql: &str, options: &ConfigOptions) -> Result<Option<Self>> {
        Ok(match classify(without_bom(sql), options)? {
            StatementKind::Index(statement) => Some(statement),
            StatementKind::Other { .. } => None,
        })
    }

    /// Whether it holds a query, and so can have parameters.
    pub(crate) fn has_a_query(&self) -> bool {
        matches!(self.command, Command::Explain(_) | Command::Suggest(Some(_)))
    }

    /// The setting's full name, if this is its `RESET`.
    pub(crate) fn reset_setting(&self) -> Option<String> {
        if let Command::Reset(setting) = &self.command { Some(format!("index.{setting}")) } else { None }
    }

    pub(crate) fn with_listener(self, listener: Option<Listener>) -> Self {
        Self { listener, ..self }
    }

    /// Calls `listener` often while an index is built, rewritten or verified.
    pub fn with_progress(self, listener: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.with_listener(Some(Arc::new(listener)))
    }

    /// Whether this is `VERIFY … STRICT`.
    pub fn is_strict(&self) -> bool {
        matches!(self.command, Command::Maintain(_, Action::Verify { strict: true }))
    }

    /// Runs the statement at once. The frame holds its result.
    pub async fn execute(self, context: &SessionContext) -> Result<DataFrame> {
        self.start(context, SQLOptions::new()).await
    }

    /// Boxes the future, since an async function is compiled again in each crate that awaits it, which here
    /// takes minutes.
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
