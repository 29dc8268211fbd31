//! Naming the file that keeps a table from being registered, which DataFusion's own error does not.

use std::collections::HashMap;
use std::slice;

use datafusion::arrow::datatypes::Field;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::logical_expr::CreateExternalTable;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use object_store::ObjectMeta;
use object_store::path::Path;

use crate::error::{cause, failure, find_source};

/// A column as the files so far have it, and the first of them that did.
struct Known {
    field: Field,
    file: Path,
}

/// Reads each file's schema alone. `None` if no one file is at fault.
pub(super) async fn find(session: &SessionState, statement: &CreateExternalTable) -> Option<DataFusionError> {
    if !statement.schema.fields().is_empty() {
        return None;
    }
    let format = session.get_file_format_factory(&statement.file_type)?.create(session, &statement.options).ok()?;
    let mut columns: HashMap<String, Known> = HashMap::new();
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
                    return Some(failure!(
                        Invalid,
                        source: error,
                        "cannot read the data file {path} ({}): mend or remove it, or leave it out with a glob",
                        cause(&error)
                    ));
                }
            };
            for field in schema.fields() {
                let first = || Known { field: Field::clone(field), file: path.clone() };
                let known = columns.entry(field.name().clone()).or_insert_with(first);
                let known_type = known.field.data_type().clone();
                if known.field.try_merge(field).is_err() {
                    return Some(failure!(
                        Invalid,
                        "the column {} has type {} in the data file {path}, and {known_type} in {}: \
                         declare the table's columns, with a type that holds both",
                        field.name(),
                        field.data_type(),
                        known.file
                    ));
                }
            }
        }
    }
    None
}
