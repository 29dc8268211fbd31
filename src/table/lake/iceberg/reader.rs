//! The state that the readers of manifests and delete files share.

use std::sync::Arc;

use datafusion::catalog::Session;
use iceberg::spec::TableMetadata;

use super::paths::Paths;
use super::schema::SchemaConverter;
use crate::table::lake::columns::Columns;

pub(super) const CONCURRENT_READS: usize = 16;

/// The context for reading one snapshot's manifests and delete files.
pub(super) struct SnapshotReader<'a> {
    pub paths: Paths<'a>,
    pub table: &'a TableMetadata,
    pub converter: &'a SchemaConverter<'a>,
    pub columns: &'a Arc<Columns>,
    pub session: &'a dyn Session,
}
