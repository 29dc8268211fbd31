//! A table's Hive partition columns.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::catalog::Session;
use datafusion::datasource::file_format::FileFormat;
use datafusion::error::Result;
use datafusion::logical_expr::CreateExternalTable;
use itertools::Itertools;

use super::infer_columns;
use super::location::ListedLocation;
use crate::error::bail;
use crate::table::parquet_folder::list::required_partition_values;
use crate::table::parquet_folder::object::Object;

type Columns = Vec<(String, DataType)>;

/// Determines the partition columns, and removes them from `in_files`.
///
/// A column that the files hold too, as Polars writes them, is read from the folders' names, which lets it prune. It has
/// the files' type, if every name can be read as that.
pub(super) fn take_columns(
    in_files: &mut Schema,
    locations: &[ListedLocation],
    statement: &CreateExternalTable,
    session: &dyn Session,
) -> Result<Columns> {
    let is_declared = !statement.schema.fields().is_empty();
    let may_infer = !is_declared && session.config_options().execution.listing_table_factory_infer_partitions;
    let names = match (&statement.table_partition_cols[..], locations.first()) {
        ([], Some(first)) if may_infer => inferred_names(first),
        (names, _) => names.to_vec(),
    };
    let file_count: usize = locations.iter().map(|location| location.files.len()).sum();
    let keys = if file_count <= u16::MAX.into() { DataType::UInt16 } else { DataType::UInt32 };
    let text = DataType::Dictionary(Box::new(keys), Box::new(DataType::Utf8));
    let mut columns: Columns = names.into_iter().map(|name| (name, text.clone())).collect();

    let mut fields = in_files.fields().to_vec();
    for position in 0..columns.len() {
        let name = &columns[position].0;
        match fields.iter().position(|field| field.name() == name) {
            Some(in_file) => {
                let mut typed = columns.clone();
                typed[position].1 = fields.remove(in_file).data_type().clone();
                if is_declared || check_paths(&typed, locations).is_ok() {
                    columns = typed;
                }
            }
            None if is_declared => {
                bail!(Invalid, "PARTITIONED BY names {name}, which is not declared: add it to the columns")
            }
            None => {}
        }
    }
    check_paths(&columns, locations)?;
    *in_files = Schema::new_with_metadata(fields, in_files.metadata().clone());
    Ok(columns)
}

/// Fails if a `declared` column is only in the folders' names. Without `PARTITIONED BY` it would be NULL.
pub(super) async fn refuse_undeclared(
    declared: &Schema,
    locations: &[ListedLocation],
    format: &Arc<dyn FileFormat>,
    session: &dyn Session,
) -> Result<()> {
    let Some(first) = locations.first() else { return Ok(()) };
    let keys = inferred_names(first);
    if !keys.iter().any(|key| declared.index_of(key).is_ok()) {
        return Ok(());
    }
    let ListedLocation { url, location, files, .. } = first;
    let sample = ListedLocation {
        url: url.clone(),
        location: location.clone(),
        files: files[..1].to_vec(),
        unfinished: Vec::new(),
        ..*first
    };
    let stored = infer_columns(&[sample], format, session).await?;
    if let Some(key) = keys.iter().find(|key| declared.index_of(key).is_ok() && stored.index_of(key).is_err()) {
        bail!(
            Invalid,
            "the column {key} is in the names of the table's folders, and not in its files: add PARTITIONED BY ({})",
            keys.join(", ")
        );
    }
    Ok(())
}

fn check_paths(columns: &Columns, locations: &[ListedLocation]) -> Result<()> {
    for ListedLocation { url, location, files, .. } in locations {
        for file in files {
            required_partition_values(url, columns, &file.meta.location, &location.store)?;
        }
    }
    Ok(())
}

/// The keys of the `key=value` folders with which the files' paths begin.
///
/// If the files disagree, a glob has no partition columns. A folder gets the longest list, so that the error names the
/// file which does not fit.
fn inferred_names(ListedLocation { url, files, .. }: &ListedLocation) -> Vec<String> {
    let keys_of = |file: &Object| {
        let folder = file.meta.location.parent().unwrap_or_default();
        let names = url.strip_prefix(&folder).into_iter().flatten();
        names.map_while(|name| Some(name.split_once('=')?.0.to_owned())).collect_vec()
    };
    let layouts = files.iter().map(keys_of).unique().collect_vec();
    match layouts.len() > 1 && url.get_glob().as_ref().is_some_and(|glob| glob.as_str().contains('/')) {
        true => Vec::new(),
        false => layouts.into_iter().max_by_key(|keys| (keys.len(), keys.clone())).unwrap_or_default(),
    }
}
