//! The errors that this crate adds to DataFusion's.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use tokio::task::JoinError;

/// What went wrong, at the level that a caller can act on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The statement, definition or setting is not valid, or the table cannot be indexed.
    Invalid,
    /// The name is taken.
    AlreadyExists,
    /// The table, index, savepoint or commit does not exist.
    NotFound,
    /// A data file changed or a writer got in the way. Running the statement again can succeed.
    Retry,
    /// The index folder or the catalog file cannot be written, or the session is read-only.
    Unwritable,
    /// A stored file is corrupt, missing or in an unknown format.
    Damaged,
    /// The statement ran past `index.statement_timeout`.
    TimedOut,
}

/// An error from this crate. It travels inside [`DataFusionError::External`].
///
/// Its message is whole, cause included. [`source`](Error::source) gives that cause as a value, such
/// as the object store's own error.
#[derive(Debug, Clone)]
pub struct IndexError {
    kind: ErrorKind,
    message: String,
    source: Option<Arc<dyn Error + Send + Sync>>,
}

pub(crate) type BoxedError = Box<dyn Error + Send + Sync>;

impl IndexError {
    /// Finds the index error that caused `error`, however deeply it is wrapped.
    pub fn find(error: &DataFusionError) -> Option<&IndexError> {
        find_source(error)
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn with_source(self, source: impl Into<BoxedError>) -> Self {
        Self { source: Some(source.into().into()), ..self }
    }
}

impl fmt::Display for IndexError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for IndexError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

impl ErrorKind {
    pub(crate) fn error(self, message: impl Into<String>) -> IndexError {
        IndexError { kind: self, message: message.into(), source: None }
    }

    pub(crate) fn caused(self, error: &DataFusionError) -> bool {
        IndexError::find(error).is_some_and(|found| found.kind == self)
    }
}

impl From<IndexError> for DataFusionError {
    fn from(error: IndexError) -> Self {
        DataFusionError::External(Box::new(error))
    }
}

/// Puts `context` before the message of `error`. It keeps its kind, if it has one.
pub(crate) fn in_context(context: impl fmt::Display, error: DataFusionError) -> DataFusionError {
    let kind = IndexError::find(&error).map_or(ErrorKind::Invalid, IndexError::kind);
    kind.error(format!("{context}: {}", cause(&error))).with_source(error).into()
}

/// Wraps another crate's error as DataFusion's.
pub(crate) fn external(error: impl Into<BoxedError>) -> DataFusionError {
    DataFusionError::External(error.into())
}

/// Wraps the failure of a spawned task as DataFusion's error.
pub(crate) fn join_error(error: JoinError) -> DataFusionError {
    DataFusionError::ExecutionJoin(error.into())
}

/// Finds the first error of type `E` among `error` and its causes.
pub(crate) fn find_source<E: Error + 'static>(error: &DataFusionError) -> Option<&E> {
    let first: &(dyn Error + 'static) = error;
    std::iter::successors(Some(first), |&error| error.source()).find_map(|error| {
        // DataFusion boxes some of the errors that it wraps.
        error.downcast_ref().or_else(|| error.downcast_ref::<Box<E>>().map(Box::as_ref))
    })
}

/// The message of `error` for a person: without the names of the Rust types and optimizer rules that wrap it.
pub fn error_message(error: &DataFusionError) -> String {
    if let Some(ours) = IndexError::find(error) {
        return ours.to_string();
    }
    match error {
        // A rule's context is its bare name, or begins so.
        DataFusionError::Context(what, inner) if !what.contains(' ') || what.starts_with("Optimizer rule") => {
            error_message(inner)
        }
        DataFusionError::Context(what, inner) => format!("{what}: {}", error_message(inner)),
        DataFusionError::Diagnostic(_, inner) => error_message(inner),
        DataFusionError::Shared(inner) => error_message(inner),
        DataFusionError::Collection(errors) if let Some(first) = errors.first() => error_message(first),
        _ => root_message(error.find_root()),
    }
}

fn root_message(root: &DataFusionError) -> String {
    let message = match root {
        DataFusionError::SQL(error, _) => match error.as_ref() {
            ParserError::ParserError(text) | ParserError::TokenizerError(text) => format!("syntax error: {text}"),
            ParserError::RecursionLimitExceeded => {
                "the statement nests too deeply: simplify it, or raise datafusion.sql_parser.recursion_limit".into()
            }
        },
        DataFusionError::ArrowError(error, _) => match error.as_ref() {
            ArrowError::CastError(text) | ArrowError::ParseError(text) | ArrowError::ComputeError(text) => text.clone(),
            other => other.to_string(),
        },
        DataFusionError::NotImplemented(text) => format!("not supported: {text}"),
        DataFusionError::ResourcesExhausted(_) => root.to_string(),
        other => other.message().into_owned(),
    };
    message.split(DataFusionError::BACK_TRACE_SEP).next().unwrap_or_default().into()
}

/// [`error_message`] on one line, to be part of another message.
pub(crate) fn cause(error: &DataFusionError) -> String {
    error_message(error).replace('\n', " ")
}

/// Makes a [`DataFusionError`] of the given [`ErrorKind`] with a formatted message. Where another error
/// led to it, `source: error` comes before the message.
macro_rules! failure {
    ($kind:ident, source: $source:expr, $($message:tt)*) => {
        datafusion::error::DataFusionError::from(
            $crate::error::ErrorKind::$kind.error(format!($($message)*)).with_source($source),
        )
    };
    ($kind:ident, $($message:tt)*) => {
        datafusion::error::DataFusionError::from(
            $crate::error::ErrorKind::$kind.error(format!($($message)*)),
        )
    };
}

/// Returns a [`failure!`].
macro_rules! bail {
    ($($arguments:tt)*) => {
        return Err($crate::error::failure!($($arguments)*))
    };
}

pub(crate) use bail;
pub(crate) use failure;
