//! The files of one version, with their partition values and deleted rows.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::error::Result;
use delta_kernel::engine::arrow_data::EngineDataArrowExt;
use delta_kernel::scan::StatsOptions;
use delta_kernel::scan::state::{DvInfo, ScanFile};
use delta_kernel::{Engine, KernelError, KernelResult, Snapshot};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use object_store::path::Path;
use roaring::RoaringTreemap;
use url::Url;

use super::kernel::Kernel;
use super::statistics::read_file_stats;
use crate::error::{bail, failure};
use crate::table::DataFile;
use crate::table::lake::columns::Columns;
use crate::table::lake::file_stats::{FileStats, data_file};
use crate::table::lake::urls::check_same_store;

const CONCURRENT_READS: usize = 16;

/// The deletion vector of each data file that has one, cached so that the next version reads only those that differ.
#[derive(Debug, Default)]
pub(super) struct DeletionVectors(HashMap<Path, DeletionVector>);

#[derive(Debug, Clone)]
struct DeletionVector {
    stored: DvInfo,
    rows: Arc<RoaringTreemap>,
}

/// An `add` action that no later `remove` has cancelled.
struct Added {
    /// A URL, which may be relative to the table.
    path: String,
    size: u64,
    partition_values: Vec<ScalarValue>,
    vector: DvInfo,
    stats: FileStats,
}

pub(super) async fn read(
    snapshot: Arc<Snapshot>,
    columns: &Arc<Columns>,
    kernel: &Kernel,
    known: &DeletionVectors,
) -> Result<(Vec<DataFile>, DeletionVectors)> {
    let shared_columns = columns.clone();
    let added = kernel.run(move |engine| replay(snapshot, &shared_columns, engine)).await?;
    let mut files = Vec::with_capacity(added.len());
    let mut reads = Vec::new();
    for Added { path, size, partition_values, vector, stats } in added {
        let location = resolve_path(&path, kernel.folder.get_url())?;
        if vector.has_vector() {
            if stats.rows.is_none() {
                bail!(Damaged, "the log of {} gives {path} a deletion vector, and no count of rows", kernel.folder);
            }
            reads.push(read_vector(location.clone(), vector, kernel, known));
        }
        let file = data_file(&kernel.folder, &columns.ids.table, location, size, Arc::new(stats));
        files.push(DataFile { partition_values, ..file });
    }
    let vectors: HashMap<_, _> = stream::iter(reads).buffer_unordered(CONCURRENT_READS).try_collect().await?;
    for file in &mut files {
        file.deleted_rows = vectors.get(&file.meta.location).map(|vector| vector.rows.clone());
    }
    Ok((files, DeletionVectors(vectors)))
}

fn replay(snapshot: Arc<Snapshot>, columns: &Columns, engine: &dyn Engine) -> KernelResult<Vec<Added>> {
    let schema = snapshot.schema();
    let partition_value = |file: &ScanFile, position: usize| {
        let data_type = schema.field_at_index(position).and_then(|field| field.data_type().as_primitive_opt());
        let data_type = data_type.ok_or_else(|| KernelError::unsupported("a partition column of a nested type"))?;
        // In the Delta protocol an empty value means NULL.
        let text = file.partition_values.get(columns.all[position].id.as_ref()).map_or("", String::as_str);
        ScalarValue::try_from_array(&data_type.parse_scalar(text)?.to_array(1)?, 0)
            .and_then(|value| value.cast_to(columns.schema.field(position).data_type()))
            .map_err(KernelError::generic_err)
    };
    let scan = snapshot.scan_builder().with_stats(StatsOptions::all_struct()).without_row_transforms().build()?;
    let mut added = Vec::new();
    for batch in scan.scan_metadata(engine)? {
        let batch = batch?;
        let files = batch.visit_scan_files(Vec::new(), |files, file| files.push(file))?;
        let rows = batch.scan_files.apply_selection_vector().try_into_record_batch()?;
        if rows.num_rows() != files.len() {
            return Err(KernelError::generic("an add action has no path"));
        }
        for (row, file) in files.into_iter().enumerate() {
            let partition_values = columns.partitions.iter().map(|&column| partition_value(&file, column));
            added.push(Added {
                partition_values: partition_values.try_collect()?,
                stats: read_file_stats(&rows, row, columns),
                size: file.size.try_into().map_err(KernelError::generic_err)?,
                path: file.path,
                vector: file.dv_info,
            });
        }
    }
    Ok(added)
}

fn resolve_path(path: &str, root: &Url) -> Result<Path> {
    let url = root.join(path).map_err(|error| failure!(Damaged, "the log of {root} has the path {path}: {error}"))?;
    check_same_store(&url, root)?;
    Ok(Path::from_url_path(url.path())?)
}

async fn read_vector(
    file: Path,
    stored: DvInfo,
    kernel: &Kernel,
    known: &DeletionVectors,
) -> Result<(Path, DeletionVector)> {
    if let Some(known) = known.0.get(&file).filter(|known| known.stored == stored) {
        return Ok((file, known.clone()));
    }
    let root = kernel.folder.get_url().clone();
    let vector = kernel.run(move |engine| {
        let rows: RoaringTreemap = stored.get_row_indexes(engine, &root)?.into_iter().flatten().collect();
        match stored.cardinality()? == Some(rows.len()) {
            true => Ok(DeletionVector { stored, rows: Arc::new(rows) }),
            false => Err(KernelError::deletion_vector("it has another number of rows than the log says")),
        }
    });
    Ok((file, vector.await?))
}
