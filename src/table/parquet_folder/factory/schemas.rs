//! Reading each file's schema, once DataFusion has failed to make one of them all.
//!
//! Either the files differ only in encoding, as the strings of Polars and pyarrow do, or one file is at fault, which
//! DataFusion's own error does not name.

use std::collections::HashMap;
use std::slice;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::error::ArrowError;
use datafusion::catalog::TableProviderFactory;
use datafusion::common::DFSchema;
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableUrl};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::CreateExternalTable;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use object_store::ObjectMeta;
use object_store::path::Path;

use super::partitions::Columns;
use super::rebuilt;
use crate::error::{cause, failure, find_source};
use crate::key::logical_type;

/// A column as the files so far have it, and the first of them that did.
struct Known {
    field: Field,
    position: usize,
    file: Path,
}

/// What the files have, with one encoding for each column.
struct Merged {
    paths: Vec<ListingTableUrl>,
    schema: SchemaRef,
}

/// The table that `factory` has failed to make with `error`, or else the best account of why there is none.
pub(super) async fn mend(
    error: DataFusionError,
    factory: &dyn TableProviderFactory,
    session: &SessionState,
    statement: &CreateExternalTable,
) -> Result<ListingTable> {
    let merged = merge(session, statement).await.transpose()?;
    let Some(Merged { paths, schema }) =
        merged.filter(|_| matches!(find_source(&error), Some(ArrowError::SchemaError(_))))
    else {
        return Err(error);
    };
    // With declared columns the factory finds no partitions and adds no glob, so only its options are taken.
    let declared = CreateExternalTable {
        schema: Arc::new(DFSchema::try_from(schema.clone())?),
        table_partition_cols: Vec::new(),
        ..statement.clone()
    };
    let table = factory.create(session, &declared).await?;
    let options = table.downcast_ref::<ListingTable>().ok_or(error)?.options().clone();
    let options = with_partitions(options, session, statement).await?;
    rebuilt(paths, Columns { file_schema: schema, options, has_merged: false }, statement, session)
}

/// As DataFusion's factory finds them.
async fn with_partitions(
    options: ListingOptions,
    session: &SessionState,
    statement: &CreateExternalTable,
) -> Result<ListingOptions> {
    let paths: Vec<_> = statement.locations.iter().map(ListingTableUrl::parse).try_collect()?;
    let mut names = statement.table_partition_cols.clone();
    if names.is_empty()
        && session.config_options().execution.listing_table_factory_infer_partitions
        && let Some(first) = paths.first()
    {
        names = options.infer_partitions(session, first).await?;
    }
    let text = DataType::Dictionary(Box::new(DataType::UInt16), Box::new(DataType::Utf8));
    let options = options.with_table_partition_cols(names.into_iter().map(|name| (name, text.clone())).collect());
    for path in &paths {
        options.validate_partitions(session, path).await?;
    }
    Ok(options)
}

/// An error names the file that is at fault. `None` if the files cannot be surveyed.
async fn merge(session: &SessionState, statement: &CreateExternalTable) -> Option<Result<Merged>> {
    if !statement.schema.fields().is_empty() {
        return None;
    }
    let format = session.get_file_format_factory(&statement.file_type)?.create(session, &statement.options).ok()?;
    let mut columns: HashMap<String, Known> = HashMap::new();
    let mut paths = Vec::new();
    for location in &statement.locations {
        let mut url = ListingTableUrl::parse(location).ok()?.with_table_ref(statement.name.clone());
        // As DataFusion's factory does.
        if url.is_folder() && url.get_glob().is_none() {
            url = url.with_glob("*.parquet").ok()?;
        }
        let store = session.runtime_env().object_store(&url).ok()?;
        let mut files: Vec<ObjectMeta> =
            url.list_all_files(session, store.as_ref(), "").await.ok()?.try_collect().await.ok()?;
        files.retain(|file| file.size > 0);
        files.sort_unstable_by(|a, b| a.location.cmp(&b.location));
        let reads = files.iter().map(|file| format.infer_schema(session, &store, slice::from_ref(file))).collect_vec();
        let mut schemas = stream::iter(reads).buffered(session.config_options().execution.meta_fetch_concurrency.get());
        for ObjectMeta { location: path, .. } in &files {
            let schema = match schemas.next().await? {
                Ok(schema) => schema,
                // The store's error names its file, and the shell acts on its kind.
                Err(error) if find_source::<object_store::Error>(&error).is_some() => return None,
                Err(error) => {
                    return Some(Err(failure!(
                        Invalid,
                        source: error,
                        "cannot read the data file {path} ({}): mend or remove it, or leave it out with a glob",
                        cause(&error)
                    )));
                }
            };
            for field in schema.fields() {
                let position = columns.len();
                let first = || Known { field: Field::clone(field), position, file: path.clone() };
                let known = columns.entry(field.name().clone()).or_insert_with(first);
                let known_type = known.field.data_type().clone();
                if !known.takes(field) {
                    return Some(Err(failure!(
                        Invalid,
                        "the column {} has type {} in the data file {path}, and {known_type} in {}: \
                         declare the table's columns, with a type that holds both",
                        field.name(),
                        field.data_type(),
                        known.file
                    )));
                }
            }
        }
        paths.push(url);
    }
    let fields = columns.into_values().sorted_by_key(|known| known.position);
    // Some files may lack it.
    let fields = fields.map(|known| known.field.with_nullable(true)).collect_vec();
    Some(Ok(Merged { paths, schema: Arc::new(Schema::new(fields)) }))
}

impl Known {
    /// Whether one type holds both this and `field`, which it then has.
    fn takes(&mut self, field: &Field) -> bool {
        let plain = |field: &Field| field.clone().with_data_type(logical_type(field.data_type()));
        let merged = |mut own: Field, other: &Field| own.try_merge(other).is_ok().then_some(own);
        let both = merged(self.field.clone(), field).or_else(|| merged(plain(&self.field), &plain(field)));
        both.map(|both| self.field = both).is_some()
    }
}
