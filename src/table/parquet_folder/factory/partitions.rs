//! Partition columns that the files hold too, as Polars writes them.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::datasource::listing::{ListingOptions, ListingTable};
use datafusion::error::Result;

use super::Surveyed;
use crate::table::parquet_folder::list::partition_values;

/// A table's columns, with none of them twice.
pub(super) struct Columns {
    pub file_schema: SchemaRef,
    pub options: ListingOptions,
    pub has_merged: bool,
}

impl Columns {
    /// A column that is in both places is read from the folders' names, which lets it prune. It has
    /// the files' type, if every name can be read as that.
    pub fn of(table: &ListingTable, locations: &[Surveyed]) -> Result<Self> {
        let schema = table.schema();
        let mut options = table.options().clone();
        let mut in_files = schema.fields()[..schema.fields().len() - options.table_partition_cols.len()].to_vec();
        let count = in_files.len();
        for position in 0..options.table_partition_cols.len() {
            let (name, _) = &options.table_partition_cols[position];
            if let Some(twin) = in_files.iter().position(|field| field.name() == name) {
                let mut typed = options.table_partition_cols.clone();
                typed[position].1 = in_files.remove(twin).data_type().clone();
                if locations.iter().all(|location| has_values_of(location, &typed)) {
                    options.table_partition_cols = typed;
                }
            }
        }
        let has_merged = in_files.len() < count;
        Ok(Self {
            file_schema: Arc::new(Schema::new_with_metadata(in_files, schema.metadata().clone())),
            options,
            has_merged,
        })
    }
}

fn has_values_of(location: &Surveyed, columns: &[(String, DataType)]) -> bool {
    location.files.iter().all(|file| partition_values(&location.url, columns, &file.location).is_ok())
}
