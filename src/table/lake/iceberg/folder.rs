//! Finds and reads a table's current metadata file, with no catalog.

use std::time::Duration;

use bytes::Bytes;
use chrono::{TimeDelta, Utc};
use datafusion::catalog::Session;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;
use iceberg::io::FileIO;
use iceberg::spec::TableMetadata;
use itertools::Itertools;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use url::Url;

use super::metadata::{Metadata, Revision};
use super::paths::url_as_written;
use crate::error::{bail, failure};
use crate::table::Store;
use crate::table::lake::log_times::LogTimes;
use crate::table::lake::urls::as_folder;

const METADATA_FOLDER: &str = "metadata";
const HINT: &str = "version-hint.text";
const EXTENSIONS: [&str; 3] = [".metadata.json", ".gz.metadata.json", ".metadata.json.gz"];

pub(super) fn is_metadata(name: &str) -> bool {
    name.trim_end_matches(".gz").ends_with("metadata.json")
}

/// The number in `v7.metadata.json` or `00007-….metadata.json`.
fn version_number(file: &ObjectMeta) -> Option<u64> {
    file.location.filename()?.trim_start_matches('v').split(['-', '.']).next()?.parse().ok()
}

#[derive(Debug)]
pub(super) struct MetadataFolder {
    table: ListingTableUrl,
    /// Whether to take the newest metadata file if there is no version hint.
    may_guess: bool,
    last: Option<LastRead>,
}

#[derive(Debug)]
struct LastRead {
    found: Found,
    metadata: Metadata,
    log_times: Option<LogTimes>,
}

/// The metadata files that may be the current one.
#[derive(Debug, PartialEq)]
struct Found {
    candidates: Vec<ObjectMeta>,
    is_hinted: bool,
}

impl MetadataFolder {
    pub fn new(table: ListingTableUrl, may_guess: bool) -> Self {
        Self { table, may_guess, last: None }
    }

    pub fn path(&self) -> Path {
        self.table.prefix().clone().join(METADATA_FOLDER)
    }

    pub async fn current(&mut self, session: &dyn Session) -> Result<Metadata> {
        let store = Store::of(&self.table, session)?;
        if let Some(LastRead { metadata, log_times: Some(times), .. }) = &self.last
            && times.is_current(&store)
        {
            return Ok(metadata.clone());
        }
        let log_times = LogTimes::take(&store, vec![self.path(), self.path().join(HINT)]);
        let found = self.find(&store).await?;
        // A writer that numbers its files `v1`, `v2` commits by creating them, and removes the hint to replace it.
        let is_numbered = |file: &ObjectMeta| file.location.filename().is_some_and(|name| name.starts_with('v'));
        let awaits_its_hint = self.last.is_some() && found.candidates.iter().all(is_numbered);
        if !(found.is_hinted || self.may_guess || awaits_its_hint) {
            bail!(
                Invalid,
                "the Iceberg table at {} has no {HINT}, and only its catalog knows which metadata file was committed: \
                 open it through the catalog, or by the metadata.json that the catalog names, \
                 or take the newest with OPTIONS ('guess_version' true)",
                self.table
            );
        }
        let metadata = match self.last.as_ref().filter(|last| last.found == found) {
            Some(last) => last.metadata.clone(),
            None => read_latest(&found.candidates, &store).await?,
        };
        Ok(self.last.insert(LastRead { found, metadata, log_times }).metadata.clone())
    }

    async fn find(&self, store: &Store) -> Result<Found> {
        let expects_hint = self.last.as_ref().is_none_or(|last| last.found.is_hinted);
        if expects_hint && let Some(found) = self.find_by_hint(store).await? {
            return Ok(found);
        }
        let mut files = store.list_with_delimiter(Some(&self.path())).await?.objects;
        if files.iter().any(|file| file.location.filename() == Some(HINT))
            && let Some(found) = self.find_by_hint(store).await?
        {
            return Ok(found);
        }
        files.retain(|file| file.location.filename().is_some_and(|name| is_metadata(name) && !name.starts_with('.')));
        // A table that was dropped and recreated leaves files with higher numbers than the newest one's.
        let written_last = files.iter().max_by_key(|file| (file.last_modified, version_number(file)));
        let highest = files.iter().max_set_by_key(|file| version_number(file));
        let candidates = highest.into_iter().chain(written_last).sorted_by_key(|file| &file.location).dedup();
        let candidates = candidates.cloned().collect_vec();
        if candidates.is_empty() {
            bail!(
                NotFound,
                "there is no Iceberg table at {}: give the folder that holds its metadata folder, or a metadata.json",
                self.table
            );
        }
        Ok(Found { candidates, is_hinted: false })
    }

    /// Finds the file that the version hint names. A writer updates the hint after its commit, so later numbers count
    /// too.
    async fn find_by_hint(&self, store: &Store) -> Result<Option<Found>> {
        let hint = match async { store.get(&self.path().join(HINT)).await?.bytes().await }.await {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            bytes => String::from_utf8_lossy(&bytes?).trim_start_matches('\u{feff}').trim().to_owned(),
        };
        if hint.is_empty() {
            return Ok(None);
        }
        let number: Option<u32> = hint.parse().ok();
        let stem = |number: u64| format!("v{number}");
        let first = match number {
            Some(number) => stem(number.into()),
            None => {
                EXTENSIONS.iter().rev().find_map(|extension| hint.strip_suffix(extension)).unwrap_or(&hint).to_owned()
            }
        };
        let mut numbers = number.into_iter().flat_map(|number| u64::from(number) + 1..);
        let named_next = |next: Option<u64>| async move {
            let Some(next) = next else { return Ok(None) };
            self.named(&stem(next), store).await
        };
        let (mut current, mut later) = futures::try_join!(self.named(&first, store), named_next(numbers.next()))?;
        while later.is_some() {
            current = std::mem::replace(&mut later, named_next(numbers.next()).await?);
        }
        let missing = || {
            let table = &self.table;
            failure!(
                NotFound,
                "the {HINT} of {table} names {first}.metadata.json, which is missing: restore it, or open another by name"
            )
        };
        Ok(Some(Found { candidates: vec![current.ok_or_else(missing)?], is_hinted: true }))
    }

    async fn named(&self, stem: &str, store: &Store) -> Result<Option<ObjectMeta>> {
        let paths = EXTENSIONS.map(|extension| self.path().join(format!("{stem}{extension}")));
        let heads = futures::future::join_all(paths.iter().map(|path| store.head(path))).await;
        Ok(heads.into_iter().find(|head| !matches!(head, Err(object_store::Error::NotFound { .. }))).transpose()?)
    }
}

async fn read_latest(candidates: &[ObjectMeta], store: &Store) -> Result<Metadata> {
    let mut all = Vec::new();
    for file in candidates.iter().sorted_by_key(|file| version_number(file)) {
        all.push(read(&file.location, store).await?);
    }
    let latest = all.into_iter().max_by_key(|metadata| metadata.table.last_updated_ms());
    latest.ok_or_else(|| failure!(NotFound, "there is no metadata file"))
}

async fn read(path: &Path, store: &Store) -> Result<Metadata> {
    // Some writers fill the file in place, so a new one may not be complete yet.
    const ATTEMPTS: usize = 20;
    let name = store.show(path);
    let mut attempt = 0;
    loop {
        let reply = store.get(path).await.map_err(|error| match error {
            object_store::Error::NotFound { .. } => {
                failure!(NotFound, source: error, "the metadata file {name} is missing")
            }
            _ => error.into(),
        })?;
        let meta = reply.meta.clone();
        attempt += 1;
        match parse(reply.bytes().await?).await {
            Ok(table) => return Ok(Metadata { revision: Revision::File(meta), table: table.into() }),
            Err(_) if attempt < ATTEMPTS && Utc::now() - meta.last_modified < TimeDelta::seconds(1) => {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            Err(error) => bail!(
                Damaged,
                source: error,
                "the metadata file {name} is corrupt, or has a format version above 3 or a type that is not supported: {error}"
            ),
        }
    }
}

/// Parses metadata, which may be compressed. The `iceberg` crate reads that only through its own `FileIO`.
async fn parse(bytes: Bytes) -> iceberg::Result<TableMetadata> {
    const NAME: &str = "memory:///metadata.json";
    let files = FileIO::new_with_memory();
    files.new_output(NAME)?.write(bytes).await?;
    TableMetadata::read_from(&files, NAME).await
}

/// A metadata file that a statement names directly.
#[derive(Debug)]
pub(super) struct MetadataFile {
    pub metadata: Metadata,
    /// The table's folder.
    pub folder: ListingTableUrl,
}

impl MetadataFile {
    pub async fn read(url: Url, session: &dyn Session) -> Result<Self> {
        let file = ListingTableUrl::try_new(url.clone(), None)?;
        let metadata = read(file.prefix(), &Store::of(&file, session)?).await?;
        // A table can keep its metadata elsewhere, and is then at the location that the metadata gives.
        let is_in_the_table = file.prefix().parent().is_some_and(|parent| parent.filename() == Some(METADATA_FOLDER));
        let folder = if is_in_the_table { url.join("..").ok() } else { url_as_written(metadata.table.location()) };
        let folder =
            folder.ok_or_else(|| failure!(Invalid, "{url} is not in its table's metadata folder: put it back"))?;
        Ok(Self { metadata, folder: as_folder(folder)? })
    }

    /// Whether this is the table's newest metadata file. False too if the folder cannot tell.
    pub async fn is_newest(&self, session: &dyn Session) -> bool {
        let newest = async {
            let store = Store::of(&self.folder, session)?;
            read_latest(&MetadataFolder::new(self.folder.clone(), true).find(&store).await?.candidates, &store).await
        };
        newest.await.is_ok_and(|newest| newest.revision == self.metadata.revision)
    }
}
