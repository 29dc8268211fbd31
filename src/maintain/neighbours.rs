//! Finding the index folders of other tables that share files with this one: a glob or a file in its folder, one of its
//! partitions, or a parent folder. A purge must not report success while one of them keeps a deleted value.

use std::collections::{BTreeMap, HashMap, HashSet};

use chrono::DateTime;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, future};
use object_store::path::Path;
use object_store::{Error, ObjectMeta};
use roaring::RoaringBitmap;

use super::Maintainer;
use super::clean::none_if_damaged;
use super::traces::load_state_if_clean;
use crate::runtime::Snapshot;
use crate::store::{FileKind, Head, IndexFolder, IndexRoot, Lineage, Log, SourceFile, seek_map_name};
use crate::table::{INDEX_FOLDER, Location, Store, store_name};

struct Neighbour {
    log: Log,
    head: Head,
    /// The folder that the neighbour's file paths are relative to.
    base: Path,
    /// Whether its location alone shows that it shares our files, whatever its lineage lists.
    overlaps: bool,
}

/// The table that is being purged.
struct Table<'a> {
    location: &'a Location,
    snapshot: &'a Snapshot,
    /// Every file under the table's folder.
    stored: HashMap<Path, ObjectMeta>,
}

impl Maintainer {
    /// The value of a commit's `table_folder`.
    pub(super) async fn table_folder_url(&self) -> Result<Option<String>> {
        if IndexRoot::of(self.session.as_ref())?.is_none() {
            return Ok(None);
        }
        let folder = self.table.locate(self.session.as_ref()).await?.folder;
        Ok(Some(format!("{}/{folder}", store_name(self.table.url().get_url()))))
    }

    pub(super) async fn neighbours_with_traces(&self, snapshot: &Snapshot) -> Result<Vec<IndexFolder>> {
        let location = self.table.locate(self.session.as_ref()).await?;
        let stored = match &location.file {
            Some(file) => vec![file.clone()],
            None => files_under(&location.store, &location.folder).await?,
        };
        let stored = stored.into_iter().map(|file| (file.location.clone(), file)).collect();
        let table = Table { location: &location, snapshot, stored };
        let mut neighbours = self.neighbours_beside_data(&table).await?;
        neighbours.extend(self.neighbours_under_root(&table).await?);
        let mut with_traces = Vec::new();
        for neighbour in neighbours {
            if neighbour.log.folder.to_string() != snapshot.log.folder.to_string()
                && neighbour.has_traces_of(&table).await?
            {
                with_traces.push(neighbour.log.folder);
            }
        }
        Ok(with_traces)
    }

    async fn neighbours_beside_data(&self, table: &Table<'_>) -> Result<Vec<Neighbour>> {
        let Location { store, folder, file, .. } = table.location;
        let mut paths: Vec<Path> = table.stored.keys().cloned().collect();
        for above in std::iter::successors(Some(folder.clone()), Path::parent).skip(usize::from(file.is_none())) {
            // The caller may have no access there, and could then not have made an index there either.
            let files = files_under(store, &above.join(INDEX_FOLDER)).await.unwrap_or_default();
            paths.extend(files.into_iter().map(|file| file.location));
        }
        let mut neighbours = Vec::new();
        for (path, base) in paths.iter().filter_map(index_folder_of).collect::<BTreeMap<_, _>>() {
            let is_of_a_whole_folder = path.filename() == Some(INDEX_FOLDER);
            let overlaps = is_of_a_whole_folder || (file.is_none() && base.prefix_matches(folder));
            let log = Log {
                folder: IndexFolder::beside(self.table.url(), store, path),
                cache: table.snapshot.log.cache.clone(),
            };
            neighbours.push(Neighbour { head: log.head().await?, log, base, overlaps });
        }
        Ok(neighbours)
    }

    async fn neighbours_under_root(&self, table: &Table<'_>) -> Result<Vec<Neighbour>> {
        let our_log = &table.snapshot.log;
        let (Some(_), Some(root)) = (IndexRoot::of(self.session.as_ref())?, our_log.folder.path.parent()) else {
            return Ok(Vec::new());
        };
        let store = format!("{}/", store_name(self.table.url().get_url()));
        let recorded = table.snapshot.lineage.files.iter().map(|file| &file.identity);
        let ours: HashSet<_> = recorded.chain(table.snapshot.listing.files.iter().map(|file| &file.identity)).collect();
        let mut neighbours = Vec::new();
        for path in our_log.folder.store.list_with_delimiter(Some(&root)).await?.common_prefixes {
            let log = Log { folder: our_log.folder.at(path), cache: our_log.cache.clone() };
            // A root can be shared with users whose indexes, like their tables, are closed to the caller.
            let Ok(head) = log.head().await else { continue };
            let base = match &head.commit.table_folder {
                Some(url) => url.strip_prefix(&store).and_then(|folder| Path::parse(folder).ok()),
                None => {
                    let has_one_of_ours =
                        files_in_history(&log, &head).await?.iter().any(|file| ours.contains(&file.identity));
                    has_one_of_ours.then(|| table.location.folder.clone())
                }
            };
            neighbours.extend(base.map(|base| {
                let overlaps = table.location.file.is_none() && base.prefix_matches(&table.location.folder);
                Neighbour { log, head, base, overlaps }
            }));
        }
        Ok(neighbours)
    }
}

impl Neighbour {
    async fn has_traces_of(&self, table: &Table<'_>) -> Result<bool> {
        let Self { log, head, base, overlaps } = self;
        let path_of = |file: &SourceFile| Path::parse(format!("{base}/{}", file.identity.path)).unwrap_or_default();
        if !overlaps && !files_in_history(log, head).await?.iter().any(|file| table.contains_path(&path_of(file))) {
            return Ok(false);
        }
        let lineage = match &head.commit.lineage {
            Some(lineage) => none_if_damaged(log.folder.read_uncached::<Lineage>(lineage).await)?.unwrap_or_default(),
            None => Lineage::default(),
        };
        let is_live =
            |file: &&SourceFile| !table.contains_path(&path_of(file)) || table.still_has(&path_of(file), file);
        let live: RoaringBitmap = lineage.files.iter().filter(is_live).map(|file| file.id).collect();
        let mut named = HashSet::new();
        for commit in &head.files {
            match load_state_if_clean(log, head, commit.id, &live).await? {
                Some(state) => named.extend(state.files()),
                None => return Ok(true),
            }
        }
        named.extend(lineage.files.iter().filter(is_live).map(seek_map_name));
        // A build that was cut short can have left any entries, and the seek map of a retired file holds some of its bytes.
        for kind in [FileKind::Segment, FileKind::SeekMap] {
            if !log.folder.names(kind).await?.is_subset(&named) {
                return Ok(true);
            }
        }
        Ok(!log.folder.staged_files().is_empty())
    }
}

impl Table<'_> {
    fn contains_path(&self, path: &Path) -> bool {
        let Location { folder, file, .. } = self.location;
        file.as_ref().map_or(path.prefix_matches(folder), |file| file.location == *path)
    }

    /// Whether the file at `path` has every row that it had as `recorded`.
    fn still_has(&self, path: &Path, recorded: &SourceFile) -> bool {
        let identity = &recorded.identity;
        let listed = self.snapshot.listing.find(path);
        if self.snapshot.listing.is_versioned() {
            return listed.is_some_and(|file| file.meta.size == identity.size && recorded.has_erased_deletes_of(file));
        }
        let is_same = |now: &ObjectMeta| {
            let tag_now = now.e_tag.as_deref().map(|tag| tag.trim_matches('"'));
            let has_same_tag = identity.etag.as_deref().is_none_or(|tag| tag_now == Some(tag));
            // A table's log gives no time, and its files never change.
            now.size == identity.size
                && (identity.modified == DateTime::UNIX_EPOCH
                    || (now.last_modified == identity.modified && has_same_tag))
        };
        let stamps = recorded.evidence.stamp.zip(listed.and_then(|file| file.stamp));
        self.stored.get(path).is_some_and(is_same) && stamps.is_none_or(|(then, now)| then == now)
    }
}

/// The files in the lineage of every commit that can still be read.
async fn files_in_history(log: &Log, head: &Head) -> Result<Vec<SourceFile>> {
    let mut lineages = Vec::new();
    for file in &head.files {
        let lineage = none_if_damaged(log.read(file).await)?.and_then(|commit| commit.lineage.clone());
        lineages.extend(lineage.filter(|lineage| !lineages.contains(lineage)));
    }
    let mut files = Vec::new();
    for lineage in &lineages {
        files.extend(none_if_damaged(log.folder.read_uncached::<Lineage>(lineage).await)?.unwrap_or_default().files);
    }
    Ok(files)
}

/// The index folder that `file` is in, and the folder of its table.
fn index_folder_of(file: &Path) -> Option<(Path, Path)> {
    let names: Vec<_> = file.parts().collect();
    let start = names.iter().rposition(|name| name.as_ref() == INDEX_FOLDER)?;
    let depth = match &names[start + 1..] {
        [_, _] => 1,
        [tables, _, _, _] if tables.as_ref() == "tables" => 3,
        _ => return None,
    };
    Some((names[..start + depth].iter().cloned().collect(), names[..start].iter().cloned().collect()))
}

/// Lists a folder recursively. Skips names that the store cannot represent, since none of ours is such a name.
async fn files_under(store: &Store, folder: &Path) -> Result<Vec<ObjectMeta>> {
    let files = store.list(Some(folder)).filter(|file| future::ready(!matches!(file, Err(Error::InvalidPath { .. }))));
    Ok(files.try_collect().await?)
}
