//! How a table's columns are made from those of its files.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::physical_expr_adapter::PhysicalExprAdapterFactory;

use super::partial_struct::OnlyUsedFields;
use super::{Listing, Table};
use crate::predicate::UsedFields;

/// Reads listed files as the table's own scan would, and needs no session to do so.
#[derive(Debug, Clone)]
pub(crate) struct DataReader {
    /// With `fields`, it stands for this way of converting columns.
    pub id: u64,
    /// A hash of the struct fields that it reads, unless it reads all.
    pub fields: Option<u64>,
    pub table: Arc<dyn Table>,
    pub listing: Arc<Listing>,
    /// The table's columns without its partition columns.
    pub file_schema: SchemaRef,
    /// The positions of its partition columns.
    pub partitions: Vec<usize>,
    /// Fills in the columns that a file lacks, and widens its types.
    pub adapter: Arc<dyn PhysicalExprAdapterFactory>,
}

impl DataReader {
    pub async fn try_new(table: &Arc<dyn Table>, listing: &Arc<Listing>, session: &dyn Session) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let columns = table.columns();
        Ok(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            fields: None,
            table: table.clone(),
            listing: listing.clone(),
            file_schema: Arc::new(columns.schema.project(&columns.in_files())?),
            partitions: columns.partitions,
            adapter: table.column_mapping(listing, session).await?,
        })
    }

    /// A reader that leaves alone the struct fields that are not `used`. `None` if there are none.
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
