//! A table's registration, in a form that can travel.

use std::io::Cursor;
use std::sync::Arc;

use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::catalog::TableProvider;
use datafusion::common::internal_datafusion_err;
use datafusion::config::{ConfigField, TableParquetOptions};
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl};
use datafusion::error::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::source::{GlobTable, ParquetTable};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Registration {
    url: String,
    glob: Option<String>,
    is_glob_table: bool,
    extension: String,
    /// An Arrow IPC stream with no rows, in hex.
    schema: String,
    first_partition: usize,
    /// The Parquet options that differ from their defaults.
    options: Vec<(String, String)>,
}

impl Registration {
    pub fn of(table: &ParquetTable) -> Result<Self> {
        let (columns, defaults) = (table.columns(), TableParquetOptions::default().entries());
        let changed = table.parquet_options().entries().into_iter().filter(|entry| !defaults.contains(entry));
        Ok(Self {
            url: table.url().get_url().to_string(),
            glob: table.url().get_glob().as_ref().map(ToString::to_string),
            is_glob_table: table.glob_table().is_some(),
            extension: table.listing().options().file_extension.clone(),
            schema: hex::encode(StreamWriter::try_new(Vec::new(), &columns.schema)?.into_inner()?),
            first_partition: columns.first_partition,
            options: changed.filter_map(|entry| Some((entry.key, entry.value?))).collect(),
        })
    }

    pub fn table(&self) -> Result<ParquetTable> {
        let malformed =
            |problem: &dyn std::fmt::Display| internal_datafusion_err!("a task's table is malformed: {problem}");
        let folder = ListingTableUrl::try_new(Url::parse(&self.url).map_err(|error| malformed(&error))?, None)?;
        let url = self.glob.as_ref().map_or(Ok(folder.clone()), |glob| folder.clone().with_glob(glob))?;
        let mut options = TableParquetOptions::default();
        for (key, value) in &self.options {
            options.set(key, value)?;
        }
        let schema =
            StreamReader::try_new(Cursor::new(hex::decode(&self.schema).map_err(|error| malformed(&error))?), None)?
                .schema();
        let partitions = schema
            .fields()
            .iter()
            .skip(self.first_partition)
            .map(|field| (field.name().clone(), field.data_type().clone()));
        let listing = ListingOptions::new(Arc::new(ParquetFormat::new().with_options(options)))
            .with_file_extension(&self.extension)
            .with_table_partition_cols(partitions.collect());
        let file_schema = Arc::new(schema.project(&(0..self.first_partition).collect_vec())?);
        let table_at = |url| {
            ListingTable::try_new(ListingTableConfig::new(url).with_listing_options(listing).with_schema(file_schema))
        };
        let provider: Arc<dyn TableProvider> = match self.is_glob_table {
            true => Arc::new(GlobTable::new(table_at(folder)?, url)),
            false => Arc::new(table_at(url)?),
        };
        ParquetTable::try_new(&provider).map_err(|reason| malformed(&reason))
    }
}
