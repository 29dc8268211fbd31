//! Serializes a table's registration and files for another process.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::catalog::TableProvider;
use datafusion::common::internal_datafusion_err;
use datafusion::config::{ConfigField, TableParquetOptions};
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl};
use datafusion::error::Result;
use itertools::Itertools;
use object_store::ObjectMeta;
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use url::Url;

use super::registration::ParquetFolder;
use crate::error::external;
use crate::table::{DataFile, Table};

#[derive(Serialize, Deserialize)]
struct Description {
    url: String,
    glob: Option<String>,
    /// An Arrow IPC stream with no rows, in hex.
    schema: String,
    first_partition: usize,
    /// The Parquet options that differ from their defaults.
    options: BTreeMap<String, String>,
    files: Vec<File>,
}

/// A data file. The keys are short, since a task carries one of these for each file that has no id.
#[derive(Serialize, Deserialize)]
struct File {
    #[serde(rename = "p")]
    path: String,
    #[serde(rename = "s")]
    size: u64,
    #[serde(rename = "t")]
    last_modified: DateTime<Utc>,
    #[serde(rename = "e")]
    e_tag: Option<String>,
}

pub(super) fn encode(table: &ParquetFolder, files: &[&DataFile]) -> Result<serde_json::Value> {
    let columns = table.columns();
    let defaults = TableParquetOptions::default().entries();
    let changed = table.parquet_options().entries().into_iter().filter(|entry| !defaults.contains(entry));
    let file = |DataFile { meta, .. }: &DataFile| File {
        path: meta.location.to_string(),
        size: meta.size,
        last_modified: meta.last_modified,
        e_tag: meta.e_tag.clone(),
    };
    let description = Description {
        url: table.url().get_url().to_string(),
        glob: table.url().get_glob().as_ref().map(ToString::to_string),
        schema: hex::encode(StreamWriter::try_new(Vec::new(), &columns.schema)?.into_inner()?),
        first_partition: columns.in_files().len(),
        options: changed.filter_map(|entry| Some((entry.key, entry.value?))).collect(),
        files: files.iter().copied().map(file).collect(),
    };
    serde_json::to_value(description).map_err(external)
}

pub(super) fn decode(description: serde_json::Value, more: Vec<ObjectMeta>) -> Result<ParquetFolder> {
    let description: Description = serde_json::from_value(description).map_err(external)?;
    let table = ParquetFolder::open(&description.provider()?).and_then(Result::ok);
    let table = table.ok_or_else(|| internal_datafusion_err!("the task's table is not of Parquet files"))?;
    let meta = |File { path, size, last_modified, e_tag }| {
        Path::parse(path).map(|location| ObjectMeta { location, last_modified, size, e_tag, version: None })
    };
    let listed = description.files.into_iter().map(meta).chain(more.into_iter().map(Ok));
    Ok(ParquetFolder { listed: Some(listed.try_collect().map_err(external)?), ..table })
}

impl Description {
    fn provider(&self) -> Result<Arc<dyn TableProvider>> {
        let folder = ListingTableUrl::try_new(Url::parse(&self.url).map_err(external)?, None)?;
        let url = self.glob.as_ref().map_or(Ok(folder.clone()), |glob| folder.clone().with_glob(glob))?;
        let mut options = TableParquetOptions::default();
        for (key, value) in &self.options {
            options.set(key, value)?;
        }
        let schema = StreamReader::try_new(Cursor::new(hex::decode(&self.schema).map_err(external)?), None)?.schema();
        let partitions = schema.fields().iter().skip(self.first_partition);
        let partitions = partitions.map(|field| (field.name().clone(), field.data_type().clone()));
        let listing = ListingOptions::new(Arc::new(ParquetFormat::new().with_options(options)))
            .with_table_partition_cols(partitions.collect());
        let file_schema = Arc::new(schema.project(&(0..self.first_partition).collect_vec())?);
        let config = ListingTableConfig::new(url).with_listing_options(listing).with_schema(file_schema);
        Ok(Arc::new(ListingTable::try_new(config)?))
    }
}
