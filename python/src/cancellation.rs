//! Cancelling what another thread is waiting for, as a cancelled `asyncio` task must.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::prelude::*;

use crate::errors::OperationalError;

thread_local! {
    static CURRENT: RefCell<Option<Arc<AtomicBool>>> = const { RefCell::new(None) };
}

#[pyclass(frozen, module = "datafusion_index._native")]
#[derive(Default)]
pub struct Cancellation(Arc<AtomicBool>);

#[pymethods]
impl Cancellation {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// Calls `work`. After [`Self::cancel`], each statement that it waits for fails.
    fn run<'py>(&self, work: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let outer = CURRENT.replace(Some(self.0.clone()));
        let outcome = work.call0();
        CURRENT.set(outer);
        outcome
    }

    fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Fails if this thread's work has been cancelled.
pub fn check() -> PyResult<()> {
    match CURRENT.with_borrow(|current| current.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed))) {
        true => Err(OperationalError::new_err("the statement was cancelled")),
        false => Ok(()),
    }
}
