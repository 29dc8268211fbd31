//! What is cached about the data files of a snapshot: footers, seek maps and column conversions.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::file_check::file_version;
use super::snapshot::Snapshot;
use crate::cache::{CacheKind, Cached, Identity, Name};
use crate::error::{ErrorKind, cause};
use crate::store::{is_worth_mapping, read_seek_map};
use crate::table::{DataReader, FileColumns, Footer, OpenFile, SeekMap, Table};

/// A cache marker for a file whose seek map could not be read.
struct NoSeekMap;

impl Cached for NoSeekMap {
    const CACHE_KIND: CacheKind = CacheKind::Other;

    fn bytes(&self) -> usize {
        0
    }
}

impl Snapshot {
    /// Returns the reader of this listing's files, with the column types of `table`.
    pub async fn data_reader(&self, table: &Arc<dyn Table>) -> Result<Arc<DataReader>> {
        // Sessions that share a runtime share its snapshots, and each has registered the table itself.
        const MAX_READERS: usize = 16;
        if let Some(reader) = self.readers.lock().iter().find(|reader| reader.table.is(table.as_ref())) {
            return Ok(reader.clone());
        }
        let reader = Arc::new(DataReader::try_new(table, &self.listing).await?);
        let mut readers = self.readers.lock();
        readers.truncate(MAX_READERS - 1);
        readers.push_front(reader.clone());
        Ok(reader)
    }

    /// A file's cache key: its identity (rule 4 of the log), and the token that tells apart two files of one size and
    /// time once a full refresh has seen the second.
    fn cache_key(&self, position: usize) -> String {
        format!(
            "{} {} {:?} {}",
            self.head.commit.content_token.as_str(),
            self.listing.trusts_page_index,
            self.listing.renaming.as_ref().map(|renaming| renaming.fingerprint()),
            file_version(self.file(position))
        )
    }

    pub async fn footer(&self, position: usize) -> Result<Arc<Footer>> {
        self.log.cache.get_or_load(&self.cache_key(position), Footer::load(&self.listing, self.file(position))).await
    }

    /// Loads the footers of the files at `positions`, in that order.
    pub async fn footers(&self, positions: impl IntoIterator<Item = usize>) -> Result<Vec<Arc<Footer>>> {
        const CONCURRENT_READS: usize = 32;
        let reads: Vec<_> = positions.into_iter().map(|position| self.footer(position)).collect();
        stream::iter(reads).buffered(CONCURRENT_READS).try_collect().await
    }

    /// Whether some index has made a seek map for the file.
    pub fn expects_seek_map(&self, position: usize) -> bool {
        let Some(source) = self.source(position).filter(|source| is_worth_mapping(source)) else { return false };
        self.open_indexes()
            .any(|index| index.bound.definition.index_options.seek_map && index.live_files.contains(source.id))
    }

    /// Whether the file's seek map, if it has one, may be of an earlier version.
    pub fn has_old_seek_map(&self, position: usize) -> bool {
        self.source(position).is_some_and(|source| source.id < self.head.commit.first_file_with_new_seek_map())
    }

    pub async fn seek_map_of(&self, position: usize) -> Option<Arc<SeekMap>> {
        self.seek_map(position, &self.cache_key(position)).await
    }

    /// Loads the file's seek map. Without one, the chunk reader reads the file (rule 7 of the log).
    async fn seek_map(&self, position: usize, key: &str) -> Option<Arc<SeekMap>> {
        let source = self.source(position).filter(|source| is_worth_mapping(source))?;
        if let Some(file) = self.in_memory.get(&position)
            && (file.seek_map.get().is_some() || file.source.id == source.id)
        {
            return file.seek_map.get().cloned();
        }
        let cache = &self.log.cache;
        if let Some(map) = cache.get(key) {
            return Some(map);
        }
        // Any later commit may come with the map.
        let absence_key = format!("{key} {}", self.head.commit.token.as_str());
        if cache.get::<NoSeekMap>(&absence_key).is_some() {
            return None;
        }
        let error = match read_seek_map(&self.log.folder, source).await {
            Ok(map) => return Some(cache.insert(key, map)),
            Err(error) => error,
        };
        let is_damage = ErrorKind::Damaged.caused(&error);
        if is_damage {
            cache.insert(&absence_key, NoSeekMap);
        }
        if self.expects_seek_map(position) {
            let remedy = if is_damage { ": run REFRESH INDEX … FULL" } else { "" };
            log::warn!("reading {} without its seek map: {}{remedy}", source.identity.path, cause(&error));
        }
        None
    }

    /// Opens the listed file at `position` for reads of the table's `columns`.
    pub async fn open_file(&self, position: usize, reader: &DataReader, columns: &[usize]) -> Result<OpenFile> {
        let file = self.file(position);
        let cache = &self.log.cache;
        let cache_key = self.cache_key(position);
        let footer = cache.get_or_load(&cache_key, Footer::load(&self.listing, file));
        let (footer, seek_map) = futures::join!(footer, self.seek_map(position, &cache_key));
        let footer = footer?;
        // Each snapshot has new readers, whose conversions replace the last snapshot's in the cache.
        let mut purpose = DefaultHasher::new();
        (Identity::of(reader.table.provider()), reader.fields, columns).hash(&mut purpose);
        let name = Name { of: &cache_key, part: purpose.finish() };
        let columns = match cache.get::<FileColumns>(name).filter(|known| known.is_for(reader, columns)) {
            Some(known) => known,
            None => {
                let converted = FileColumns::try_new(reader, file, &footer.metadata, columns);
                cache.insert(name, converted.map_err(|error| file.name_in_error(error))?)
            }
        };
        Ok(OpenFile {
            listing: self.listing.clone(),
            position,
            columns,
            seek_map: seek_map
                .filter(|_| self.source(position).is_some_and(|source| source.footer_checksum == footer.checksum)),
            cache: cache.clone(),
            cache_key,
            footer,
        })
    }
}
