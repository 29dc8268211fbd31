//! What to fetch from the data files for each entry.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;

use crate::runtime::Snapshot;
use crate::table::{ColumnBound, DataReader};

/// Fetches the rows of entries, whose columns must be `(file_id, row_number, carried columns…)`.
#[derive(Debug, Clone)]
pub(crate) struct RowFetcher {
    pub snapshot: Arc<Snapshot>,
    pub data: Arc<DataReader>,
    /// The columns to fetch, as positions in the table's schema.
    pub fetched: Vec<usize>,
    /// For each column of `schema`, its position among an entry's columns and then the fetched ones.
    pub outputs: Vec<usize>,
    pub schema: SchemaRef,
    /// A row that lies outside one of these is not wanted, and may be left out.
    pub bounds: Vec<ColumnBound>,
    /// About how many wanted rows are adjacent. They take little longer to fetch than one.
    pub granule_rows: usize,
}
