//! The one rule for which files belong to a table.
//!
//! A location that names a file has only that file. Under a folder, at any depth, a file belongs if:
//!
//! 1. It matches the table's glob, if there is one.
//! 2. No part of its path is hidden. As in Hadoop, that is a name that begins with `.` or `_`.
//! 3. Its name ends as a Parquet file's does. If the name says nothing, its first bytes must be Parquet's.
//! 4. Spark's streaming log, if the folder has one, has committed it.
//! 5. It is not [unfinished](super::unfinished). [`FileSelector`] leaves this test to its callers.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::OnceLock;

use datafusion::catalog::Session;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use glob::{MatchOptions, Pattern};
use itertools::Itertools;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use parking_lot::Mutex;

use super::object::Object;
use super::{other_formats, spark_stream};
use crate::table::{INDEX_FOLDER, Location, Store};

const PARQUET_EXTENSIONS: [&str; 4] = ["parquet", "parq", "pq", "pqt"];
/// Extensions that may follow Parquet's, as in pandas' `data.parquet.gzip`.
const CODEC_EXTENSIONS: [&str; 9] = ["br", "brotli", "gz", "gzip", "lz4", "lzo", "snappy", "zst", "zstd"];
/// The extensions of backups and of files that are still being written or copied. Their content may well be Parquet.
const UNFINISHED_EXTENSIONS: [&str; 12] = [
    "_copying_",
    "bak",
    "crdownload",
    "download",
    "filepart",
    "incomplete",
    "inprogress",
    "old",
    "part",
    "partial",
    "temp",
    "tmp",
];
/// Extensions so common beside data that it pays not to read such files.
const OTHER_EXTENSIONS: [&str; 18] = [
    "arrow", "avro", "crc", "csv", "html", "ini", "json", "jsonl", "log", "md", "metadata", "ndjson", "orc", "py",
    "sql", "tsv", "txt", "yaml",
];
/// How a Parquet file begins, without and with an encrypted footer.
pub(super) const MAGIC: [&[u8; 4]; 2] = [b"PAR1", b"PARE"];

/// Selects the data files at one location of a table.
#[derive(Debug)]
pub(super) struct FileSelector {
    /// The location, with its glob.
    pub url: ListingTableUrl,
    /// The suffix that names must have. It is empty unless the table asks for an unusual extension.
    extension: String,
    /// For each file whose name is inconclusive, the version that was read, and whether it was Parquet.
    sniffed: Mutex<HashMap<Path, (ObjectMeta, bool)>>,
    /// Set once the ancestor folders have been found to hold no table of another format.
    has_plain_ancestors: OnceLock<()>,
}

impl Hash for FileSelector {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.url.get_glob(), &self.extension).hash(state);
    }
}

/// What a file's name says of its content.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum NameKind {
    Parquet,
    NotData,
    Unknown,
}

impl NameKind {
    pub fn of(name: &str) -> Self {
        let is = |extension: &str, known: &[&str]| known.iter().any(|known| known.eq_ignore_ascii_case(extension));
        let extensions = || name.rsplit('.').take(name.matches('.').count());
        match extensions().find(|extension| !is(extension, &CODEC_EXTENSIONS)) {
            Some(last) if is(last, &PARQUET_EXTENSIONS) => Self::Parquet,
            Some(last) if is(last, &UNFINISHED_EXTENSIONS) || is(last, &OTHER_EXTENSIONS) => Self::NotData,
            // Such as `0.parquet.8f3a`, the temporary name of a download.
            _ if name.ends_with('~') || extensions().any(|extension| is(extension, &PARQUET_EXTENSIONS)) => {
                Self::NotData
            }
            _ => Self::Unknown,
        }
    }
}

/// Whether Hadoop would hide `name`. A partition folder such as `_day=1` is not hidden.
fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('='))
}

impl FileSelector {
    pub fn new(url: &ListingTableUrl, extension: &str) -> Self {
        Self {
            url: url.clone(),
            extension: if extension.trim_start_matches('.') == "parquet" { String::new() } else { extension.into() },
            sniffed: Mutex::default(),
            has_plain_ancestors: OnceLock::new(),
        }
    }

    fn glob(&self) -> Option<&str> {
        self.url.get_glob().as_ref().map(Pattern::as_str)
    }

    /// Asks the store whether a URL with no final slash is a file or a folder.
    pub async fn locate(&self, session: &dyn Session) -> Result<Location> {
        let store = Store::of(&self.url, session)?;
        let file = if self.url.is_collection() { None } else { store.file_at(self.url.prefix()).await? };
        // Tables with these globs have always shared the folder's indexes.
        let whole_folder = ["*", "*.parquet", "**/*", "**/*.parquet"];
        let (folder, selector) = match &file {
            Some(file) => (file.location.parent().unwrap_or_default(), file.location.filename()),
            None => (self.url.prefix().clone(), self.glob().filter(|glob| !whole_folder.contains(glob))),
        };
        Ok(Location { selector: selector.map(String::from), store, folder, file })
    }

    /// Whether files under a folder of this name, or a file of this name, can belong. As in a shell, a glob reaches a
    /// hidden name only by spelling out its first character.
    pub fn can_see(url: &ListingTableUrl, name: &str) -> bool {
        let names_it = |part: &str| is_hidden(part) && Pattern::new(part).is_ok_and(|part| part.matches(name));
        !is_hidden(name)
            || (name != INDEX_FOLDER
                && url.get_glob().as_ref().is_some_and(|glob| glob.as_str().split('/').any(names_it)))
    }

    /// Whether `path` has the table's extension, and matches its glob: as a shell would match it, or as DataFusion
    /// does, which skips partition folders.
    pub fn matches(&self, path: &Path, session: &dyn Session) -> bool {
        let as_in_a_shell = |glob: &Pattern| {
            let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
            self.url.strip_prefix(path).is_some_and(|mut names| glob.matches_with(&names.join("/"), options))
        };
        let ignore_subdirectory = session.config_options().execution.listing_table_ignore_subdirectory;
        path.as_ref().ends_with(&self.extension)
            && (self.url.get_glob().as_ref())
                .is_none_or(|glob| self.url.contains(path, ignore_subdirectory) || as_in_a_shell(glob))
    }

    fn verdict_by_name(&self, file: &ObjectMeta, session: &dyn Session) -> NameKind {
        let path = &file.location;
        let is_visible =
            self.url.strip_prefix(path).is_some_and(|mut names| names.all(|name| Self::can_see(&self.url, name)));
        if !is_visible || !self.matches(path, session) {
            return NameKind::NotData;
        }
        let names_an_ending = |glob: &str| !glob.ends_with('*') || (glob.ends_with(".*") && !glob.ends_with("*.*"));
        let asks_for_its_ending = !self.extension.is_empty() || self.glob().is_some_and(names_an_ending);
        match NameKind::of(path.filename().unwrap_or_default()) {
            NameKind::NotData if asks_for_its_ending => NameKind::Unknown,
            verdict => verdict,
        }
    }

    /// Keeps the `objects`, which were listed under the folder, that belong to the table.
    ///
    /// Fails if any of them belongs to a table of another format, whose log says which of its rows count.
    pub async fn members(
        &self,
        objects: Vec<Object>,
        location: &Location,
        session: &dyn Session,
    ) -> Result<Vec<Object>> {
        let (mut members, mut unknown, mut others) = (Vec::with_capacity(objects.len()), Vec::new(), Vec::new());
        for object in objects {
            match self.verdict_by_name(&object.meta, session) {
                NameKind::Parquet => members.push(object),
                NameKind::Unknown => unknown.push(object),
                NameKind::NotData => others.push(object.meta),
            }
        }
        // Paimon's metadata has no extension, so the formats are looked for before any file is read.
        let listed = others.iter().chain(unknown.iter().map(|object| &object.meta)).map(|file| &file.location);
        other_formats::refuse_managed(listed, &members, location)?;
        if self.has_plain_ancestors.get().is_none() {
            other_formats::refuse_managed_ancestor(location).await?;
            self.has_plain_ancestors.get_or_init(|| ());
        }
        members.extend(self.with_parquet_content(unknown, &location.store, session).await?);
        spark_stream::keep_committed(&mut members, &others, &location.store).await?;
        Ok(members)
    }

    async fn with_parquet_content(
        &self,
        files: Vec<Object>,
        store: &Store,
        session: &dyn Session,
    ) -> Result<Vec<Object>> {
        let sniff = |file: Object| async move {
            let known = self.sniffed.lock().get(&file.meta.location).cloned();
            let is_parquet = match known {
                Some((read, is_parquet)) if read == file.meta => is_parquet,
                // It may be a data file that is being overwritten.
                _ if file.meta.size == 0 => true,
                _ => has_parquet_magic(&file.meta, store).await?,
            };
            Result::<_>::Ok((file, is_parquet))
        };
        let concurrency = session.config_options().execution.meta_fetch_concurrency.get();
        let reads = files.into_iter().map(sniff).collect_vec();
        let sniffed: Vec<_> = stream::iter(reads).buffer_unordered(concurrency).try_collect().await?;
        let verdicts =
            sniffed.iter().map(|(file, is_parquet)| (file.meta.location.clone(), (file.meta.clone(), *is_parquet)));
        *self.sniffed.lock() = verdicts.collect();
        Ok(sniffed.into_iter().filter_map(|(file, is_parquet)| is_parquet.then_some(file)).collect())
    }
}

/// Whether `file` starts with Parquet's magic bytes. False if it has been removed since it was listed.
pub(super) async fn has_parquet_magic(file: &ObjectMeta, store: &Store) -> Result<bool> {
    if file.size < MAGIC[0].len() as u64 {
        return Ok(false);
    }
    match store.get_range(&file.location, 0..MAGIC[0].len() as u64).await {
        Ok(start) => Ok(MAGIC.iter().any(|magic| start == magic[..])),
        Err(object_store::Error::NotFound { .. }) => Ok(false),
        Err(error) => {
            let what =
                format!("cannot tell whether {} is a data file (a glob can leave it out)", store.show(&file.location));
            Err(datafusion::error::DataFusionError::from(error).context(what))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_says_parquet_something_else_or_nothing() {
        let cases = [
            (
                NameKind::Parquet,
                "0.parquet b.parq c.parquet.gzip D.PARQUET part-0.c000.snappy.parquet a.tmp.parquet x.pq",
            ),
            (
                NameKind::NotData,
                "0.parquet.tmp 0.parquet._COPYING_ 0.parquet.8f3a 0.parquet~ a.csv.gz q.metadata 0.TMP",
            ),
            (NameKind::Unknown, "000000_0 000000_0.snappy part-0.c000 README parquet 20260101_120000_00001_abcde_1.gz"),
        ];
        for (verdict, names) in cases {
            names.split(' ').for_each(|name| assert_eq!(NameKind::of(name), verdict, "{name}"));
        }
    }
}
