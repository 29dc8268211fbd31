//! DataFusion's errors and ours, as the exceptions of `datafusion_index.errors`.

use datafusion::error::DataFusionError;
use datafusion_index::bindings::error_message;
use datafusion_index::{ErrorKind, IndexError};
use pyo3::{PyErr, import_exception};

import_exception!(datafusion_index.errors, AlreadyExistsError);
import_exception!(datafusion_index.errors, ClosedError);
import_exception!(datafusion_index.errors, DamagedError);
import_exception!(datafusion_index.errors, DataError);
import_exception!(datafusion_index.errors, DatabaseError);
import_exception!(datafusion_index.errors, InternalError);
import_exception!(datafusion_index.errors, InvalidError);
import_exception!(datafusion_index.errors, NotFoundError);
import_exception!(datafusion_index.errors, NotSupportedError);
import_exception!(datafusion_index.errors, OperationalError);
import_exception!(datafusion_index.errors, RetryError);
import_exception!(datafusion_index.errors, StatementTimeoutError);
import_exception!(datafusion_index.errors, UnwritableError);

pub fn exception(error: DataFusionError) -> PyErr {
    let message = error_message(&error);
    if let Some(ours) = IndexError::find(&error) {
        return match ours.kind() {
            ErrorKind::Invalid => InvalidError::new_err(message),
            ErrorKind::AlreadyExists => AlreadyExistsError::new_err(message),
            ErrorKind::NotFound => NotFoundError::new_err(message),
            ErrorKind::Retry => RetryError::new_err(message),
            ErrorKind::Unwritable => UnwritableError::new_err(message),
            ErrorKind::Damaged => DamagedError::new_err(message),
            ErrorKind::TimedOut => StatementTimeoutError::new_err(message),
            _ => DatabaseError::new_err(message),
        };
    }
    use DataFusionError::*;
    match error.find_root() {
        SQL(..) | Plan(_) | SchemaError(..) | Configuration(_) => InvalidError::new_err(message),
        NotImplemented(_) => NotSupportedError::new_err(message),
        ObjectStore(cause) if matches!(**cause, object_store::Error::NotFound { .. }) => {
            NotFoundError::new_err(message)
        }
        ObjectStore(_) | IoError(_) | ParquetError(_) | ResourcesExhausted(_) => OperationalError::new_err(message),
        ArrowError(..) => DataError::new_err(message),
        Internal(_) => InternalError::new_err(message),
        _ => DatabaseError::new_err(message),
    }
}

/// The error for a caught panic, which has printed itself. DataFusion's scan can panic on a file that shrinks under it.
pub fn panicked() -> DataFusionError {
    DataFusionError::Execution("the statement panicked: retry it if a file changed meanwhile".into())
}
