//! A table's metadata, as read from a file or a catalog.

use std::sync::Arc;

use iceberg::spec::TableMetadata;
use object_store::ObjectMeta;
use uuid::Uuid;

#[derive(Debug, Clone)]
pub(super) struct Metadata {
    pub revision: Revision,
    pub table: Arc<TableMetadata>,
}

/// Identifies one state of the metadata. Every commit changes it.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Revision {
    File(ObjectMeta),
    Catalog { file: Option<String>, table: Uuid, updated_ms: i64, snapshot: Option<i64> },
}
