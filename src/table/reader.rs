//! The state needed to convert any data file's columns to the table's.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_expr_adapter::PhysicalExprAdapterFactory;

use super::format::Table;
use super::listing::Listing;
use super::partial_struct::OnlyUsedFields;
use crate::predicate::UsedFields;

/// Reads listed files as the table's own scan would, and needs no session to do so.
#[derive(Debug, Clone)]
pub(crate) struct DataReader {
    /// Together with `fields`, identifies this column conversion in caches.
    pub id: u64,
    /// A hash of the struct fields that are read. `None` if all are.
    pub fields: Option<u64>,
    pub table: Arc<dyn Table>,
    pub listing: Arc<Listing>,
    /// The table's columns without its partition columns.
    pub file_schema: SchemaRef,
    /// The positions of the table's partition columns.
    pub partitions: Vec<usize>,
    /// Fills in the columns that a file lacks, and widens its types.
    pub adapter: Arc<dyn PhysicalExprAdapterFactory>,
}

impl DataReader {
    pub async fn try_new(table: &Arc<dyn Table>, listing: &Arc<Listing>) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let columns = table.columns();
        Ok(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            fields: None,
            table: table.clone(),
            listing: listing.clone(),
            file_schema: Arc::new(columns.schema.project(&columns.in_files())?),
            partitions: columns.partitions,
            adapter: table.column_mapping(listing).await?,
        })
    }

    /// A reader that skips the struct fields that are not `used`. `None` if all are used.
    pub fn only(&self, used: &UsedFields) -> Option<Self> {
        if !used.has_partial_column() {
            return None;
        }
        let mut fields = DefaultHasher::new();
        (self.fields, used).hash(&mut fields);
        let adapter = Arc::new(OnlyUsedFields { inner: self.adapter.clone(), used: used.clone() });
        Some(Self { fields: Some(fields.finish()), adapter, ..self.clone() })
    }
}
