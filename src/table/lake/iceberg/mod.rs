//! Iceberg, whose metadata and manifests the `iceberg` crate parses. It has another Arrow, so it reads no rows.

mod catalog;
mod deletes;
mod equality;
mod files;
mod folder;
mod header;
mod manifest;
mod paths;
mod schema;
mod values;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;
use futures::FutureExt;
use iceberg::spec::{SnapshotRef, TableMetadata};

use super::factory::{LakeFormat, Opened, Opening};
use super::place::as_folder;
use super::{Log, Version};
use crate::error::{bail, failure};
use crate::table::Store;
use catalog::CatalogTable;
use files::{Known, Reading};
use folder::{MetadataFile, MetadataFolder};
use paths::Paths;

pub(crate) const ICEBERG: LakeFormat = LakeFormat {
    keyword: "ICEBERG",
    described: "an Iceberg",
    options: &["snapshot", "guess_version", "catalog.uri", "catalog.table", "catalog.*"],
    open: |opening, session| open(opening, session).boxed(),
};

/// What says which metadata is the table's.
#[derive(Debug)]
enum Source {
    Folder(MetadataFolder),
    File(MetadataFile),
    Catalog(CatalogTable),
}

/// One metadata file's content.
#[derive(Debug, Clone)]
struct Metadata {
    /// Changes with each commit.
    token: String,
    table: Arc<TableMetadata>,
}

impl Source {
    /// What it gave last time costs little to give again.
    async fn current(&mut self, session: &dyn Session) -> Result<Metadata> {
        match self {
            Self::Folder(folder) => folder.current(session).await,
            Self::File(file) => Ok(file.metadata.clone()),
            Self::Catalog(table) => table.current().await,
        }
    }
}

async fn open(Opening { location, mut options, has_views }: Opening, session: &dyn Session) -> Result<Opened> {
    header::allow_any_field_name();
    let chosen = options.remove("snapshot");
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
    let log = IcebergLog { folder: folder.clone(), source, chosen, has_views, token: None, known: Known::default() };
    Ok(Opened { folder, log: Box::new(log) })
}

#[derive(Debug)]
struct IcebergLog {
    folder: ListingTableUrl,
    source: Source,
    /// The id of the snapshot that it stays at, or the name of a tag or branch.
    chosen: Option<String>,
    has_views: bool,
    /// Of the metadata that was last read.
    token: Option<String>,
    known: Known,
}

impl IcebergLog {
    fn chosen_in<'a>(&self, table: &'a TableMetadata) -> Result<Option<&'a SnapshotRef>> {
        let find = |chosen: &String| {
            let by_id = chosen.trim().parse().ok().and_then(|id| table.snapshot_by_id(id));
            by_id.or_else(|| table.snapshot_for_ref(chosen)).ok_or_else(|| {
                let folder = &self.folder;
                failure!(
                    NotFound,
                    "the Iceberg table at {folder} has no snapshot, tag or branch {chosen}: it may have expired"
                )
            })
        };
        self.chosen.as_ref().map(find).transpose()
    }
}

#[async_trait]
impl Log for IcebergLog {
    async fn newer(&mut self, session: &dyn Session) -> Result<Option<Version>> {
        if self.token.is_some() && self.chosen.is_some() {
            return Ok(None);
        }
        let Metadata { token, table } = self.source.current(session).await?;
        if self.token.as_ref() == Some(&token) {
            return Ok(None);
        }
        let folder = &self.folder;
        let chosen = self.chosen_in(&table)?;
        let snapshot = chosen.or(table.current_snapshot());
        if snapshot.is_some_and(|snapshot| snapshot.encryption_key_id().is_some()) {
            bail!(Invalid, "the Iceberg table at {folder} is encrypted, which is not supported");
        }
        // An earlier snapshot has the columns of its time.
        let schema = chosen.and_then(|snapshot| table.schema_by_id(snapshot.schema_id()?));
        let types = schema::Types::of(&table, folder)?;
        let columns = Arc::new(types.columns(schema.unwrap_or(table.current_schema()), self.has_views)?);
        let store = Store::of(folder, session)?;
        let is_where_it_says = matches!(self.source, Source::Catalog(_));
        let reading = Reading {
            paths: Paths::new(folder, Some(table.location()).filter(|_| !is_where_it_says), &store),
            table: &table,
            types: &types,
            columns: &columns,
            session,
        };
        let (files, known) = reading.files_of(snapshot, &self.known).await?;
        (self.token, self.known) = (Some(token), known);
        Ok(Some(Version { columns, files: files.into() }))
    }

    async fn is_at_the_head(&self, session: &dyn Session) -> Result<bool> {
        match &self.source {
            _ if self.chosen.is_some() => Ok(false),
            Source::File(file) => Ok(file.is_the_newest(session).await),
            Source::Folder(_) | Source::Catalog(_) => Ok(true),
        }
    }
}
