//! Infers the columns of a table that declares none, from the footers of its files.

use std::collections::HashMap;
use std::slice;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::{DataFusionError, Result};
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::basic::LogicalType;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use itertools::Itertools;

use super::session::pinned_session;
use crate::dialect::{UUID, is_uuid, marked_as_uuid};
use crate::error::{ErrorKind, bail, cause, failure, find_source};
use crate::key::{common_type, logical_type};
use crate::table::{DataFile, Listing, permissive_schema, read_footer};

/// A column's type as merged so far, and the first file that had the column.
struct MergedColumn<'a> {
    field: Field,
    position: usize,
    file: &'a DataFile,
}

/// Reads the columns of each file of `listing`, whose table is at `url`.
pub(super) fn file_schemas<'a>(
    listing: &'a Arc<Listing>,
    url: &ListingTableUrl,
    format: &'a Arc<dyn FileFormat>,
    session: &dyn Session,
) -> Result<BoxStream<'a, (&'a DataFile, Result<SchemaRef>)>> {
    let pinned = Arc::new(pinned_session(listing, Vec::new(), session)?);
    let store = pinned.runtime_env().object_store(url)?;
    let read = |file: &'a DataFile| {
        let (pinned, store) = (pinned.clone(), store.clone());
        async move { (file, format.infer_schema(pinned.as_ref(), &store, slice::from_ref(&file.meta)).await) }
    };
    let concurrency = session.config_options().execution.meta_fetch_concurrency.get();
    Ok(stream::iter(listing.files.iter().map(read).collect_vec()).buffered(concurrency).boxed())
}

/// Merges the schemas of all the files. An error names the file at fault.
pub(super) async fn infer(
    listing: &Arc<Listing>,
    url: &ListingTableUrl,
    format: &Arc<dyn FileFormat>,
    session: &dyn Session,
) -> Result<Schema> {
    let mut schemas = file_schemas(listing, url, format, session)?;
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
    let (mut fields, mut uuids) = (Vec::new(), HashMap::new());
    for MergedColumn { field, file, .. } in columns.into_values().sorted_by_key(|known| known.position) {
        if *field.data_type() == UUID && !uuids.contains_key(&file.meta.location) {
            // An encrypted footer cannot be read here. Its columns stay bytes.
            uuids.insert(&file.meta.location, uuid_columns(listing, file).await.unwrap_or_default());
        }
        let is_marked = *field.data_type() == UUID && uuids[&file.meta.location].contains(field.name());
        fields.push(if is_marked { marked_as_uuid(field) } else { field });
    }
    Ok(Schema::new_with_metadata(fields, metadata))
}

/// The columns that `file` marks as UUIDs, in Parquet's way or in Arrow's. DataFusion drops both marks.
async fn uuid_columns(listing: &Arc<Listing>, file: &DataFile) -> Result<Vec<String>> {
    let footer = read_footer(listing, file).await?.metadata;
    let (parquet, key_values) = (footer.file_metadata().schema_descr(), footer.file_metadata().key_value_metadata());
    let arrow = parquet_to_arrow_schema(parquet, key_values)?;
    let columns = arrow.fields().iter().zip(parquet.root_schema().get_fields());
    let marked = columns.filter(|(field, stored)| {
        is_uuid(field) || stored.get_basic_info().logical_type_ref() == Some(&LogicalType::Uuid)
    });
    Ok(marked.map(|(field, _)| field.name().clone()).collect())
}

/// Adds the columns of a new file to a table's `columns`, and widens their types. Returns `columns` itself if it holds
/// them all. A type that fits no other stays, and reading the file then names the column.
pub(super) fn widened(columns: &SchemaRef, file: &Schema, partitions: &[(String, DataType)]) -> SchemaRef {
    let positions: HashMap<_, _> = columns.fields().iter().map(|field| field.name()).zip(0..).collect();
    let mut fields = columns.fields().to_vec();
    for field in permissive_schema(file).fields() {
        match positions.get(field.name()).map(|&position: &usize| &mut fields[position]) {
            Some(known) => {
                let is_wider = |both: &Field| logical_type(both.data_type()) != logical_type(known.data_type());
                if let Some(both) = merged(known, field).filter(is_wider) {
                    *known = both.into();
                }
            }
            None if partitions.iter().any(|(name, _)| name == field.name()) => {}
            None => fields.push(field.clone()),
        }
    }
    match fields[..] == columns.fields()[..] {
        true => columns.clone(),
        false => Arc::new(Schema::new_with_metadata(fields, columns.metadata().clone())),
    }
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
    let wider = || Some(Field::new(a.name(), common_type(plain(a).data_type(), plain(b).data_type())?, true));
    merged(a.clone(), b).or_else(|| merged(plain(a), &plain(b))).or_else(wider)
}
