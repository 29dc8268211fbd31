//! The files of one version, with their partition values and deleted rows.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::error::Result;
use delta_kernel::engine::arrow_data::EngineDataArrowExt;
use delta_kernel::log_replay::FileActionKey;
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
use crate::table::lake::columns::Columns;
use crate::table::lake::file_stats::{FileStats, data_file};
use crate::table::lake::urls::check_same_store;
use crate::table::{DataFile, DataFiles};

const CONCURRENT_READS: usize = 16;

/// After so many commits the log is read from its checkpoint again, since the kernel lists each commit that it follows.
const MAX_COMMITS_FOLLOWED: u64 = 1000;

/// One version of the table. The next is made from it and the commits between them.
#[derive(Debug)]
pub(super) struct Replayed {
    pub snapshot: Arc<Snapshot>,
    pub columns: Arc<Columns>,
    pub files: DataFiles,
    /// The last version that was read whole.
    read_whole_at: u64,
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

impl Replayed {
    pub fn can_be_continued(&self) -> bool {
        self.snapshot.version() - self.read_whole_at < MAX_COMMITS_FOLLOWED
    }

    /// Reads the files of `snapshot`. Any `base` is an earlier version of the same log, with the same columns.
    pub async fn read(
        snapshot: Arc<Snapshot>,
        columns: Arc<Columns>,
        kernel: &Kernel,
        base: Option<&Self>,
    ) -> Result<Self> {
        let (target, shared_columns) = (snapshot.clone(), columns.clone());
        let base_version = base.map(|base| base.snapshot.version()).filter(|version| *version < snapshot.version());
        let read = kernel.run(move |engine| {
            let removed = base_version.map(|since| removed_since(since, target.clone(), engine)).transpose()?.flatten();
            let since = base_version.filter(|_| removed.is_some());
            Ok((added_since(since, target, &shared_columns, engine)?, removed))
        });
        let (added, removed) = read.await?;
        let mut files = describe(added, &columns, kernel).await?;
        let Some((base, removed)) = base.zip(removed) else {
            return Ok(Self { read_whole_at: snapshot.version(), snapshot, columns, files: files.into() });
        };
        let added: HashSet<_> = files.iter().map(|file| file.meta.location.clone()).collect();
        // An action names a file together with its deletion vector.
        let resolve = |key: &FileActionKey| {
            Ok((resolve_path(key.path(), kernel.folder.get_url())?, key.dv_unique_id().is_some()))
        };
        let removed: HashSet<_> = removed.iter().map(resolve).collect::<Result<_>>()?;
        for file in base.files.iter() {
            let path = &file.meta.location;
            if !added.contains(path) && !removed.contains(&(path.clone(), file.deleted_rows.is_some())) {
                files.push(file.clone());
            }
        }
        Ok(Self { read_whole_at: base.read_whole_at, snapshot, columns, files: files.into() })
    }
}

/// Makes data files of `added`, and reads their deleted rows.
async fn describe(added: Vec<Added>, columns: &Columns, kernel: &Kernel) -> Result<Vec<DataFile>> {
    let mut files = Vec::with_capacity(added.len());
    let mut reads = Vec::new();
    for Added { path, size, partition_values, vector, stats } in added {
        let location = resolve_path(&path, kernel.folder.get_url())?;
        if vector.has_vector() {
            if stats.rows.is_none() {
                bail!(Damaged, "the log of {} gives {path} a deletion vector, and no count of rows", kernel.folder);
            }
            reads.push(read_vector(location.clone(), vector, kernel));
        }
        let file = data_file(&kernel.folder, &columns.ids.table, location, size, Arc::new(stats));
        files.push(DataFile { partition_values, ..file });
    }
    let vectors: HashMap<_, _> = stream::iter(reads).buffer_unordered(CONCURRENT_READS).try_collect().await?;
    for file in &mut files {
        file.deleted_rows = vectors.get(&file.meta.location).cloned();
    }
    Ok(files)
}

/// The files that the commits after version `since` remove. `None` if `snapshot` lacks some of those commits.
fn removed_since(
    since: u64,
    snapshot: Arc<Snapshot>,
    engine: &dyn Engine,
) -> KernelResult<Option<HashSet<FileActionKey>>> {
    let changes = snapshot.incremental_scan_builder(since).build(engine)?;
    changes.map(|changes| Ok(changes.into_summary()?.removes)).transpose()
}

/// The files of `snapshot`, or those that were added after version `since`.
fn added_since(
    since: Option<u64>,
    snapshot: Arc<Snapshot>,
    columns: &Columns,
    engine: &dyn Engine,
) -> KernelResult<Vec<Added>> {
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
    let batches: Box<dyn Iterator<Item = _>> = match since {
        Some(since) => scan.scan_metadata_from(engine, since, Vec::new(), None)?,
        None => Box::new(scan.scan_metadata(engine)?),
    };
    for batch in batches {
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

async fn read_vector(file: Path, stored: DvInfo, kernel: &Kernel) -> Result<(Path, Arc<RoaringTreemap>)> {
    let root = kernel.folder.get_url().clone();
    let vector = kernel.run(move |engine| {
        let rows: RoaringTreemap = stored.get_row_indexes(engine, &root)?.into_iter().flatten().collect();
        match stored.cardinality()? == Some(rows.len()) {
            true => Ok(Arc::new(rows)),
            false => Err(KernelError::deletion_vector("it has another number of rows than the log says")),
        }
    });
    Ok((file, vector.await?))
}
