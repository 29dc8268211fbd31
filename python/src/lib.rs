//! `datafusion_index._native`: the work behind the Python package, whose own modules are the API.
//!
//! Python is called only from a thread that has called us, and never from the runtime's workers. So no query
//! waits for the GIL.

mod cancellation;
mod connection;
mod engine;
mod errors;
mod gil;
mod host;
mod logging;
mod parameters;
mod query;
mod session;
mod stream;
mod table;
mod tuples;

use std::ffi::OsString;

use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs `dfindex`, and returns its exit status.
#[cfg(feature = "shell")]
#[pyfunction]
fn shell(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    let run = || dfindex::run(clap::Parser::parse_from(arguments), async |state| Ok(state));
    let status = py.detach(|| dfindex::block_on(run));
    (0..=u8::MAX).find(|code| std::process::ExitCode::from(*code) == status).unwrap_or(1)
}

#[cfg(not(feature = "shell"))]
#[pyfunction]
fn shell(_arguments: Vec<OsString>) -> u8 {
    eprintln!("Error: this package was built without dfindex: build it with the cargo feature shell");
    1
}

/// Whether the store of `url` has an option of this name.
#[pyfunction]
fn is_store_option(url: &str, name: &str) -> bool {
    datafusion_index::bindings::takes_option(url, name)
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    // Windows has no fork.
    if let Some(register) = py.import("os")?.getattr_opt("register_at_fork")? {
        register
            .call((), Some(&[("after_in_child", wrap_pyfunction!(engine::note_fork, module)?)].into_py_dict(py)?))?;
    }
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("DATAFUSION_MAJOR", datafusion_ffi::version())?;
    module.add_class::<cancellation::Cancellation>()?;
    module.add_class::<connection::Connection>()?;
    module.add_class::<connection::Prepared>()?;
    module.add_class::<query::Preview>()?;
    module.add_class::<query::Query>()?;
    module.add_class::<stream::Stream>()?;
    module.add_class::<table::Condition>()?;
    module.add_class::<table::Table>()?;
    module.add_function(wrap_pyfunction!(is_store_option, module)?)?;
    module.add_function(wrap_pyfunction!(table::schema_metadata, module)?)?;
    module.add_function(wrap_pyfunction!(shell, module)?)
}
