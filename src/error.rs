//! The errors that this crate adds to DataFusion's.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use datafusion::error::DataFusionError;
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
    /// The index folder cannot be written.
    Unwritable,
    /// A stored file is corrupt, missing or in an unknown format.
    Damaged,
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

/// The message of `error` on one line, without DataFusion's prefixes.
pub(crate) fn cause(error: &DataFusionError) -> String {
    let message = match (IndexError::find(error), error) {
        (Some(error), _) => error.to_string(),
        (None, DataFusionError::Context(what, inner)) => format!("{what}: {}", cause(inner)),
        (None, _) => error.find_root().message().into_owned(),
    };
    message.replace('\n', " ")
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
