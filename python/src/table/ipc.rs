//! What pyarrow cannot read of its own pickled expressions.

use datafusion::arrow::ipc::reader::read_footer_length;
use datafusion::arrow::ipc::root_as_footer;
use pyo3::prelude::*;

/// The keys and values of an IPC file's schema metadata, in order and with repeats. `None` if it is no such file.
#[pyfunction]
pub fn schema_metadata(file: &[u8]) -> Option<Vec<(String, String)>> {
    let (rest, tail) = file.split_last_chunk()?;
    let footer = root_as_footer(&rest[rest.len().checked_sub(read_footer_length(*tail).ok()?)?..]).ok()?;
    footer.schema()?.custom_metadata()?.iter().map(|entry| Some((entry.key()?.into(), entry.value()?.into()))).collect()
}
