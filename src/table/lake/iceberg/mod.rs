//! Iceberg tables. The `iceberg` crate parses metadata and manifests, but no rows, as it uses another Arrow version.

mod catalog;
mod deletes;
mod equality;
mod files;
mod folder;
mod header;
mod manifest;
mod metadata;
mod paths;
mod reader;
mod schema;
mod values;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;
use futures::FutureExt;
use iceberg::spec::{SnapshotRef, TableMetadata};

use super::urls::as_folder;
use super::version::{LakeFormat, Log, OpenRequest, OpenedLog, Version};
use crate::error::{bail, failure};
use crate::table::Store;
use catalog::CatalogTable;
use files::SnapshotCache;
use folder::{MetadataFile, MetadataFolder};
use metadata::{Metadata, Revision};
use paths::Paths;
use reader::SnapshotReader;

pub(crate) const ICEBERG: LakeFormat = LakeFormat {
    keyword: "ICEBERG",
    described: "an Iceberg",
    options: &["snapshot", "guess_version", "catalog.uri", "catalog.table", "catalog.*"],
    open: |request, session| open(request, session).boxed(),
};

/// Where the table's current metadata comes from.
#[derive(Debug)]
enum Source {
    Folder(MetadataFolder),
    File(MetadataFile),
    Catalog(CatalogTable),
}

impl Source {
    /// Gets the current metadata, which is cheap if it has not changed.
    async fn current(&mut self, session: &dyn Session) -> Result<Metadata> {
        match self {
            Self::Folder(folder) => folder.current(session).await,
            Self::File(file) => Ok(file.metadata.clone()),
            Self::Catalog(table) => table.current().await,
        }
    }
}

async fn open(
    OpenRequest { location, mut options, has_views }: OpenRequest,
    session: &dyn Session,
) -> Result<OpenedLog> {
    let pinned = options.remove("snapshot");
    let as_boolean = |text: String| {
        text.to_lowercase().parse().map_err(|_| failure!(Invalid, "guess_version is '{text}': write true or false"))
    };
    let may_guess = options.remove("guess_version").map_or(Ok(false), as_boolean)?;
    let (folder, source) = if !options.is_empty() {
        let table = CatalogTable::connect(options).await?;
        (table.folder(&location, session).await?, Source::Catalog(table))
    } else if folder::is_metadata(location.path()) {
        let file = MetadataFile::read(location, session).await?;
        (file.folder.clone(), Source::File(file))
    } else {
        let folder = as_folder(location)?;
        (folder.clone(), Source::Folder(MetadataFolder::new(folder, may_guess)))
    };
    let log_folder = match &source {
        Source::Folder(metadata) => Some(metadata.path()),
        Source::File(_) | Source::Catalog(_) => None,
    };
    let log = IcebergLog {
        folder: folder.clone(),
        source,
        pinned,
        has_views,
        revision: None,
        known: SnapshotCache::default(),
    };
    Ok(OpenedLog { folder, log_folder, log: Box::new(log) })
}

#[derive(Debug)]
struct IcebergLog {
    folder: ListingTableUrl,
    source: Source,
    /// The snapshot id, tag or branch that the table is pinned to, if any.
    pinned: Option<String>,
    has_views: bool,
    /// The revision of the metadata that was last read.
    revision: Option<Revision>,
    known: SnapshotCache,
}

impl IcebergLog {
    fn pinned_snapshot<'a>(&self, table: &'a TableMetadata) -> Result<Option<&'a SnapshotRef>> {
        let find = |pinned: &String| {
            let by_id = pinned.trim().parse().ok().and_then(|id| table.snapshot_by_id(id));
            by_id.or_else(|| table.snapshot_for_ref(pinned)).ok_or_else(|| {
                let folder = &self.folder;
                failure!(
                    NotFound,
                    "the Iceberg table at {folder} has no snapshot, tag or branch {pinned}: it may have expired"
                )
            })
        };
        self.pinned.as_ref().map(find).transpose()
    }
}

#[async_trait]
impl Log for IcebergLog {
    async fn read_if_changed(&mut self, session: &dyn Session) -> Result<Option<Version>> {
        if self.revision.is_some() && self.pinned.is_some() {
            return Ok(None);
        }
        let Metadata { revision, table } = self.source.current(session).await?;
        if self.revision.as_ref() == Some(&revision) {
            return Ok(None);
        }
        let folder = &self.folder;
        let pinned = self.pinned_snapshot(&table)?;
        let snapshot = pinned.or(table.current_snapshot());
        if snapshot.is_some_and(|snapshot| snapshot.encryption_key_id().is_some()) {
            bail!(Invalid, "the Iceberg table at {folder} is encrypted, which is not supported");
        }
        // A pinned snapshot is read with its own schema.
        let schema = pinned.and_then(|snapshot| table.schema_by_id(snapshot.schema_id()?));
        let converter = schema::SchemaConverter::of(&table, folder)?;
        let columns = Arc::new(converter.columns(schema.unwrap_or(table.current_schema()), self.has_views)?);
        let store = Store::of(folder, session)?;
        let is_from_catalog = matches!(self.source, Source::Catalog(_));
        let reader = SnapshotReader {
            paths: Paths::new(folder, Some(table.location()).filter(|_| !is_from_catalog), &store),
            table: &table,
            converter: &converter,
            columns: &columns,
            session,
        };
        let (files, known) = reader.files_of(snapshot, &self.known).await?;
        (self.revision, self.known) = (Some(revision), known);
        Ok(Some(Version { columns, files: files.into() }))
    }

    async fn is_at_the_head(&self, session: &dyn Session) -> Result<bool> {
        match &self.source {
            _ if self.pinned.is_some() => Ok(false),
            Source::File(file) => Ok(file.is_newest(session).await),
            Source::Folder(_) | Source::Catalog(_) => Ok(true),
        }
    }
}
