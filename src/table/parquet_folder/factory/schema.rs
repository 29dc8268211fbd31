//! Infers the columns of a table that declares none, from the footers of all its files.

use std::collections::HashMap;
use std::slice;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::datasource::file_format::FileFormat;
use datafusion::error::{DataFusionError, Result};
use futures::{FutureExt, StreamExt, stream};
use itertools::Itertools;

use super::location::ListedLocation;
use crate::error::{ErrorKind, bail, cause, failure, find_source};
use crate::key::logical_type;
use crate::table::parquet_folder::session::pinned_session;
use crate::table::{DataFile, Listing, permissive_schema};

/// A column's type as merged so far, and the first file that had the column.
struct MergedColumn<'a> {
    field: Field,
    position: usize,
    file: &'a DataFile,
}

/// Merges the schemas of all the files. An error names the file at fault.
pub(super) async fn infer(
    locations: &[ListedLocation],
    format: &Arc<dyn FileFormat>,
    session: &dyn Session,
) -> Result<Schema> {
    if let Some(empty) = locations.iter().find(|location| location.files.is_empty()) {
        bail!(
            NotFound,
            "there is no Parquet file at {}{}: check the location, or declare the table's columns if it is still empty",
            empty.url,
            empty.url.get_glob().as_ref().map_or("", |glob| glob.as_str())
        );
    }
    let files = locations
        .iter()
        .flat_map(|listed| listed.files.iter().map(|file| file.clone().into_data_file(&listed.location)));
    let Some(ListedLocation { url, location, .. }) = locations.first() else {
        return Ok(Schema::empty());
    };
    let listing = Arc::new(Listing::of_files(files.collect_vec().into(), location.store.clone()));
    let pinned = pinned_session(&listing, Vec::new(), session)?;
    let store = pinned.runtime_env().object_store(url)?;
    let reads = listing.files.iter().map(|file| {
        format.infer_schema(&pinned, &store, slice::from_ref(&file.meta)).map(move |schema| (file, schema))
    });
    let concurrency = session.config_options().execution.meta_fetch_concurrency.get();
    let mut schemas = stream::iter(reads.collect_vec()).buffered(concurrency);

    let mut columns = HashMap::new();
    let mut metadata = HashMap::new();
    let mut last: Option<SchemaRef> = None;
    while let Some((file, schema)) = schemas.next().await {
        let schema = schema.map_err(|error| unreadable(file, error))?;
        if last.replace(schema.clone()).is_none_or(|last| last != schema) {
            add_columns(&mut columns, &permissive_schema(&schema), file)?;
            metadata.extend(schema.metadata().clone());
        }
    }
    let fields = columns.into_values().sorted_by_key(|known| known.position).map(|known| known.field);
    Ok(Schema::new_with_metadata(fields.collect_vec(), metadata))
}

fn unreadable(file: &DataFile, error: DataFusionError) -> DataFusionError {
    if ErrorKind::Retry.caused(&error) || find_source::<object_store::Error>(&error).is_some() {
        return file.name_in_error(error);
    }
    let (path, cause) = (file.name(), cause(&error));
    failure!(Invalid, source: error, "cannot read the data file {path} ({cause}): mend or remove it, or leave it out with a glob")
}

fn add_columns<'a>(columns: &mut HashMap<String, MergedColumn<'a>>, schema: &Schema, file: &'a DataFile) -> Result<()> {
    for field in schema.fields() {
        let position = columns.len();
        let known = columns.entry(field.name().clone()).or_insert_with(|| MergedColumn {
            field: Field::clone(field),
            position,
            file,
        });
        let Some(both) = merged(&known.field, field) else {
            bail!(
                Invalid,
                "the column {} has type {} in the data file {}, and {} in {}: \
                 declare the table's columns, with a type that holds both",
                field.name(),
                field.data_type(),
                file.name(),
                known.field.data_type(),
                known.file.name()
            );
        };
        known.field = both;
    }
    Ok(())
}

/// Merges two fields into one that holds both. They may differ in encoding, as the strings of Polars and pyarrow do.
fn merged(a: &Field, b: &Field) -> Option<Field> {
    let merged = |mut field: Field, other: &Field| field.try_merge(other).is_ok().then_some(field);
    let plain = |field: &Field| Field::new(field.name(), logical_type(field.data_type()), true);
    merged(a.clone(), b).or_else(|| merged(plain(a), &plain(b)))
}
