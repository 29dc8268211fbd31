//! Reads manifests, keeping only the parts of their entries that we need.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::{DataFusionError, Result};
use iceberg::spec::{
    DataContentType, DataFileFormat, Literal, Manifest, ManifestContentType, ManifestEntry, ManifestFile, ManifestList,
    ManifestMetadata, PartitionField, PrimitiveLiteral, Snapshot, Struct, Transform,
};
use itertools::Itertools;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use roaring::RoaringTreemap;

use super::header::{needs_repair, repair_manifest};
use super::reader::SnapshotReader;
use super::values::{bucket_of, converted, limits_between, partition_limits, to_scalar};
use crate::error::{BoxedError, bail, failure};
use crate::key::{KeyType, Value};
use crate::table::Limits;
use crate::table::lake::columns::{Column, ColumnKind};
use crate::table::lake::file_stats::{Bucket, ColumnStats, FileStats};

/// A live data file or delete file of the snapshot.
#[derive(Debug)]
pub(super) struct Entry {
    /// The path as the manifest has it, by which delete files refer to a data file.
    pub name: String,
    pub location: Path,
    pub size: u64,
    /// The data sequence number.
    pub sequence: i64,
    pub partition: Partition,
    pub stats: Arc<FileStats>,
    pub content: Content,
}

/// Identifies a delete file or deletion vector. Several vectors may share a file.
#[derive(PartialEq, Eq, Hash, Clone, Copy)]
pub(super) struct DeleteId<'a> {
    name: &'a str,
    offset: u64,
}

impl Entry {
    pub fn delete_id(&self) -> DeleteId<'_> {
        let offset = if let Content::DeletionVector { bytes, .. } = &self.content { bytes.start } else { 0 };
        DeleteId { name: &self.name, offset }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Partition {
    pub spec: i32,
    pub values: Struct,
}

#[derive(Debug)]
pub(super) enum Content {
    Data,
    /// Deletes from `data_file` if that is named, and otherwise from any file in the partition.
    PositionDeletes {
        data_file: Option<String>,
    },
    DeletionVector {
        data_file: String,
        bytes: Range<u64>,
    },
    EqualityDeletes {
        field_ids: Vec<i32>,
        is_global: bool,
    },
}

/// A data file, and the delete files that have yet to be applied to it.
pub(super) struct Pending<'a> {
    pub file: &'a Entry,
    pub deletes: Vec<Arc<Entry>>,
}

/// Rows, by the name of their data file.
pub(super) type RowsByFile = HashMap<String, RoaringTreemap>;

impl SnapshotReader<'_> {
    pub async fn manifests_of(&self, snapshot: &Snapshot) -> Result<Vec<ManifestFile>> {
        let name = snapshot.manifest_list();
        let list = ManifestList::parse_with_version(&self.get(name).await?, self.table.format_version());
        let manifests = list.map_err(|error| corrupt(name, error))?.consume_entries().into_iter().collect_vec();
        if is_truncated(&manifests, snapshot) {
            bail!(
                Damaged,
                "the manifest list {name} has been cut short: it lacks files that its snapshot counts. Restore it"
            );
        }
        Ok(manifests)
    }

    pub async fn entries_of(&self, listed: &ManifestFile) -> Result<Vec<Arc<Entry>>> {
        let name = &listed.manifest_path;
        let bytes = self.get(name).await?;
        let manifest = match self.table.partition_spec_by_id(listed.partition_spec_id) {
            Some(spec) if !needs_repair(spec, self.table) => Manifest::parse_avro(&bytes),
            _ => Manifest::parse_avro(&repair_manifest(&bytes).map_err(|error| corrupt(name, error))?),
        };
        let manifest = manifest.map_err(|error| corrupt(name, error))?;
        // An Avro file that is truncated between two blocks still parses.
        let live = manifest.entries().iter().filter(|entry| entry.is_alive());
        let is_short = (bytes.len() as i64) < listed.manifest_length;
        if is_short && live_file_count(listed).is_none_or(|promised| (live.clone().count() as u64) < promised) {
            bail!(Damaged, "the manifest {name} is corrupt: it has been cut short");
        }
        let mut entries = Vec::new();
        for entry in live {
            let file = entry.data_file();
            entries.push(Arc::new(Entry {
                name: file.file_path().into(),
                location: self.paths.resolve(file.file_path()).await?,
                size: file.file_size_in_bytes(),
                sequence: entry.sequence_number().unwrap_or(listed.sequence_number),
                partition: Partition { spec: listed.partition_spec_id, values: promoted(file.partition()) },
                stats: Arc::new(self.read_file_stats(entry, manifest.metadata())),
                content: content_of(entry, manifest.metadata())?,
            }));
        }
        Ok(entries)
    }

    async fn get(&self, name: &str) -> Result<Bytes> {
        let path = self.paths.resolve(name).await?;
        async { self.paths.store.get(&path).await?.bytes().await }.await.map_err(|error| self.unreadable(&path, error))
    }

    pub fn unreadable(&self, path: &Path, error: object_store::Error) -> DataFusionError {
        match error {
            object_store::Error::NotFound { .. } => failure!(
                NotFound,
                source: error,
                "the Iceberg table at {} needs the file {}, which is missing: if its snapshot has expired, read a later one",
                self.paths.folder,
                self.paths.store.show(path)
            ),
            _ => error.into(),
        }
    }

    fn read_file_stats(&self, entry: &ManifestEntry, manifest: &ManifestMetadata) -> FileStats {
        let file = entry.data_file();
        let partitions = manifest.partition_spec().fields().iter().zip(file.partition().iter()).collect_vec();
        let column_stats = |column: &Column| {
            let (Some(id), ColumnKind::Leaf(data_type)) = (column.field_id, &column.kind) else {
                return None;
            };
            let bounds = file.lower_bounds().get(&id).zip(file.upper_bounds().get(&id));
            let mut stats = ColumnStats {
                id: column.id.clone(),
                limits: bounds.and_then(|(lower, upper)| limits_between(lower, upper, data_type)),
                nulls: file.null_value_counts().get(&id).copied(),
                ..Default::default()
            };
            for (field, value) in partitions.iter().filter(|(field, _)| field.source_id == id) {
                add_partition(&mut stats, field, *value, data_type, entry, manifest);
            }
            Some(stats)
        };
        FileStats::new(Some(file.record_count()), self.columns.all.iter().filter_map(column_stats).collect())
    }
}

/// The number of live files in a manifest. `None` if the list does not say, which version 1 allows.
fn live_file_count(manifest: &ManifestFile) -> Option<u64> {
    Some(u64::from(manifest.added_files_count?) + u64::from(manifest.existing_files_count?))
}

/// Whether a manifest list has fewer files than the snapshot's summary counts. An Avro file that is truncated between
/// two blocks still parses, and nothing records a manifest list's length.
fn is_truncated(manifests: &[ManifestFile], snapshot: &Snapshot) -> bool {
    let counted =
        |name: &str| snapshot.summary().additional_properties.get(name).and_then(|count| count.parse::<u64>().ok());
    let has_too_few = |content, total| {
        let listed: Option<u64> =
            manifests.iter().filter(|manifest| manifest.content == content).map(live_file_count).sum();
        listed.zip(counted(total)).is_some_and(|(listed, total)| listed < total)
    };
    let lacks_added_files = counted("added-data-files").is_some_and(|added| added > 0) && manifests.is_empty();
    lacks_added_files
        || has_too_few(ManifestContentType::Data, "total-data-files")
        || has_too_few(ManifestContentType::Deletes, "total-delete-files")
}

/// Adds to `stats` what the `value` of one partition field implies about its source column.
fn add_partition(
    stats: &mut ColumnStats,
    field: &PartitionField,
    value: Option<&Literal>,
    data_type: &DataType,
    entry: &ManifestEntry,
    manifest: &ManifestMetadata,
) -> Option<()> {
    let value = value.and_then(Literal::as_primitive_literal);
    match (field.transform, value) {
        (Transform::Identity, None) => {
            stats.nulls = Some(entry.record_count());
            stats.constant = Some(ScalarValue::try_new_null(data_type).ok()?.into());
        }
        (Transform::Identity, Some(value)) => {
            let written_as = manifest.schema().field_by_id(field.source_id)?.field_type.as_primitive_type()?;
            let value = converted(to_scalar(&value, written_as)?, data_type)?;
            let limit = Value::of(&value)?;
            stats.constant = Some(value.into());
            stats.limits = Limits::try_new(limit.clone(), limit, KeyType::of(data_type)?);
            stats.nulls = Some(0);
        }
        (Transform::Bucket(count), Some(PrimitiveLiteral::Int(number))) => {
            stats.bucket = Some(Bucket { count, number, number_of: bucket_of });
        }
        (transform, Some(value)) if stats.limits.is_none() => {
            stats.limits = partition_limits(transform, &value, data_type)
        }
        _ => {}
    }
    Some(())
}

/// Widens partition values, so that they compare equal across a promotion of their column's type.
fn promoted(partition: &Struct) -> Struct {
    let widest = |value: &Literal| match value {
        Literal::Primitive(PrimitiveLiteral::Int(number)) => Literal::long(*number),
        Literal::Primitive(PrimitiveLiteral::Float(number)) => Literal::double(number.0),
        other => other.clone(),
    };
    partition.iter().map(|value| value.map(widest)).collect()
}

fn content_of(entry: &ManifestEntry, manifest: &ManifestMetadata) -> Result<Content> {
    let file = entry.data_file();
    let name = file.file_path();
    if file.key_metadata().is_some_and(|key| !key.is_empty()) {
        bail!(Invalid, "the table's file {name} is encrypted, which is not supported");
    }
    let lacking = |what| failure!(Damaged, "the manifest's entry for the delete file {name} lacks its {what}");
    Ok(match (file.content_type(), file.file_format()) {
        (DataContentType::Data, DataFileFormat::Parquet) => Content::Data,
        (DataContentType::PositionDeletes, DataFileFormat::Parquet) => {
            Content::PositionDeletes { data_file: file.referenced_data_file() }
        }
        (DataContentType::PositionDeletes, DataFileFormat::Puffin) => {
            let unsigned = |number: Option<i64>| u64::try_from(number?).ok();
            let start = unsigned(file.content_offset()).ok_or_else(|| lacking("offset"))?;
            let length = unsigned(file.content_size_in_bytes()).ok_or_else(|| lacking("length"))?;
            let data_file = file.referenced_data_file().ok_or_else(|| lacking("data file"))?;
            Content::DeletionVector { data_file, bytes: start..start + length }
        }
        (DataContentType::EqualityDeletes, DataFileFormat::Parquet) => Content::EqualityDeletes {
            field_ids: file.equality_ids().filter(|ids| !ids.is_empty()).ok_or_else(|| lacking("columns"))?,
            is_global: manifest.partition_spec().is_unpartitioned(),
        },
        (_, format) => bail!(Invalid, "the table's file {name} is {format}, and only Parquet is supported: rewrite it"),
    })
}

fn corrupt(name: &str, error: impl Into<BoxedError>) -> DataFusionError {
    let error = error.into();
    failure!(Damaged, source: error, "the manifest {name} is corrupt: {error}")
}
