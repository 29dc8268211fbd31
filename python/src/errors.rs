//! DataFusion's errors and ours, as the exceptions of `datafusion_index.errors`.

use datafusion::error::DataFusionError;
use datafusion_index::{ErrorKind, IndexError};
use pyo3::{PyErr, import_exception};

import_exception!(datafusion_index.errors, Error);
import_exception!(datafusion_index.errors, AlreadyExistsError);
import_exception!(datafusion_index.errors, ClosedError);
import_exception!(datafusion_index.errors, DamagedError);
import_exception!(datafusion_index.errors, InvalidError);
import_exception!(datafusion_index.errors, NotFoundError);
import_exception!(datafusion_index.errors, RetryError);
import_exception!(datafusion_index.errors, UnwritableError);

pub fn exception(error: DataFusionError) -> PyErr {
    if let Some(ours) = IndexError::find(&error) {
        let message = ours.to_string();
        return match ours.kind() {
            ErrorKind::Invalid => InvalidError::new_err(message),
            ErrorKind::AlreadyExists => AlreadyExistsError::new_err(message),
            ErrorKind::NotFound => NotFoundError::new_err(message),
            ErrorKind::Retry => RetryError::new_err(message),
            ErrorKind::Unwritable => UnwritableError::new_err(message),
            ErrorKind::Damaged => DamagedError::new_err(message),
            _ => Error::new_err(message),
        };
    }
    let message = error.strip_backtrace();
    match error.find_root() {
        DataFusionError::SQL(..)
        | DataFusionError::Plan(_)
        | DataFusionError::SchemaError(..)
        | DataFusionError::Configuration(_)
        | DataFusionError::NotImplemented(_) => InvalidError::new_err(message),
        DataFusionError::ObjectStore(cause) if matches!(**cause, object_store::Error::NotFound { .. }) => {
            NotFoundError::new_err(message)
        }
        _ => Error::new_err(message),
    }
}

/// The error for a caught panic, which has printed itself. DataFusion's scan can panic on a file that shrinks under it.
pub fn panicked() -> DataFusionError {
    DataFusionError::Execution("the statement panicked: retry it if a file changed meanwhile".into())
}
