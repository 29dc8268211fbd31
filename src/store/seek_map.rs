//! A seek map's file: naming, writing and reading it.

use std::ops::Range;

use bytes::Bytes;
use datafusion::error::Result;
use object_store::path::Path;
use twox_hash::XxHash64;

use crate::error::external;
use crate::store::{FileKind, IndexFolder, RandomName, SourceFile};
use crate::table::{Records, SeekMap, max_directory_bytes};

const MAGIC: &[u8; 4] = b"DFS2";
/// A map of stored format 1 or 2, which is all directory.
const MAGIC_1: &[u8; 4] = b"DFS1";
/// The magic number, a checksum, and the length of the directory.
const HEADER_BYTES: usize = 12;
/// The chunk reader decodes a file smaller than this in no more time than it takes to fetch its map.
const MIN_MAPPED_FILE_BYTES: u64 = 64 << 10;

pub(crate) fn is_worth_mapping(file: &SourceFile) -> bool {
    file.identity.size >= MIN_MAPPED_FILE_BYTES
}

/// Names a seek map after its data file's identity. An id would not do, since a lost log can repeat it (rule 4).
pub(crate) fn seek_map_name(file: &SourceFile) -> RandomName {
    if let Some(name) = &file.seek_map {
        return name.clone();
    }
    let identity = &file.identity;
    let text = format!(
        "{}\n{}\n{}.{:09}\n{}\n{}",
        identity.path,
        identity.size,
        identity.modified.timestamp(),
        identity.modified.timestamp_subsec_nanos(),
        identity.etag.as_deref().unwrap_or_default(),
        file.footer_checksum
    );
    let hash = |seed| u128::from(XxHash64::oneshot(seed, text.as_bytes()));
    RandomName::from(hash(0) << 64 | hash(1))
}

/// The checksum of a map's name and directory, so that one file's map cannot pass for another's.
fn checksum(name: &RandomName, directory: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(name.as_str().as_bytes());
    hasher.update(directory);
    hasher.finalize().to_le_bytes()
}

/// Reads the directory of a data file's seek map. Fails as `Damaged` if that is corrupt or missing.
pub(crate) async fn read_seek_map(folder: &IndexFolder, file: &SourceFile) -> Result<SeekMap> {
    let name = seek_map_name(file);
    let path = folder.file(FileKind::SeekMap, &name);
    let (most_bytes, on_disk) = (max_directory_bytes(file.identity.size), folder.store.on_disk(&path));
    // On a remote store, a second request would take longer than the bytes that it saves.
    let mut start = folder.get_start(&path, if on_disk.is_some() { HEADER_BYTES as u64 } else { most_bytes }).await?;
    let directory = directory_range(&start);
    if on_disk.is_some() {
        start = folder.get_start(&path, directory.as_ref().map_or(0, |it| it.end as u64).min(most_bytes)).await?;
    }
    let (mut map, end) = decode(&name, &start, folder, &path)?;
    if let (Some(path), 1..) = (on_disk, map.records_length) {
        map.records = Records::OnDisk { path, start: end as u64, is_damaged: false.into() };
    }
    Ok(map)
}

/// Checks all of a data file's seek map, its records too.
pub(crate) async fn verify_seek_map(folder: &IndexFolder, file: &SourceFile) -> Result<()> {
    let name = seek_map_name(file);
    let path = folder.file(FileKind::SeekMap, &name);
    let bytes = folder.get(&path).await?;
    let (map, end) = decode(&name, &bytes, folder, &path)?;
    match crc32fast::hash(&bytes[end..]) == map.records_checksum {
        true => Ok(()),
        false => Err(folder.damaged(&path, "its checksum does not match")),
    }
}

pub(crate) async fn write_seek_map(folder: &IndexFolder, file: &SourceFile, map: &SeekMap) -> Result<()> {
    let name = seek_map_name(file);
    let bytes = frame(&name, &map.to_directory().map_err(external)?, map.records.in_memory());
    folder.put(&folder.file(FileKind::SeekMap, &name), bytes).await
}

fn frame(name: &RandomName, directory: &[u8], records: &[u8]) -> Bytes {
    [MAGIC, &checksum(name, directory), &(directory.len() as u32).to_le_bytes(), directory, records].concat().into()
}

/// Where the directory lies in a file that begins with `start`, unless the file ends first.
fn directory_range(start: &[u8]) -> Option<Range<usize>> {
    match start.as_chunks().0 {
        [magic, _, length, ..] if magic == MAGIC => {
            Some(HEADER_BYTES..HEADER_BYTES + u32::from_le_bytes(*length) as usize)
        }
        [magic, _, ..] if magic == MAGIC_1 => Some(8..usize::MAX),
        _ => None,
    }
}

/// The directory of a file that begins with `start`, and its end. `None` if the magic number or checksum is wrong.
fn unframe<'a>(name: &RandomName, start: &'a [u8]) -> Option<(&'a [u8], usize)> {
    let range = directory_range(start)?;
    let end = if start.starts_with(MAGIC_1) { start.len() } else { range.end };
    Some((start.get(range.start..end)?, end)).filter(|(directory, _)| start[4..8] == checksum(name, directory))
}

fn decode(name: &RandomName, start: &[u8], folder: &IndexFolder, path: &Path) -> Result<(SeekMap, usize)> {
    let (directory, end) = unframe(name, start).ok_or_else(|| folder.damaged(path, "its checksum does not match"))?;
    let map = match start.starts_with(MAGIC_1) {
        true => SeekMap::from_version_1(directory),
        // A copy, so that the cache does not keep a larger read alive.
        false => SeekMap::from_directory(&Bytes::copy_from_slice(directory)),
    };
    Ok((map.map_err(|error| folder.malformed(path, error))?, end))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::Cached;
    use crate::fuzz::{corrupt, for_each_seed};

    /// A map of version 1, as `docs/format.md` describes it.
    #[rustfmt::skip]
    const VERSION_1: &[u8] = &[
        2, // chunks
        0, 0, 1, 9, 50, 0, 0, 0, 0, 1, 5, 50, // a dictionary: uncompressed, plain, one step
        1, 9, 40, 1, 0, 2, 10, 20, 1, 30, 40, 0, 1, 3, 1, 4, 6, 10, 2, 7, 20, 7, 30, // a page: Snappy, runs, levels
        0, 1, 0, // no dictionary
        2, 9, 30, 3, 2, 0, 0, 0, 1, 7, 56, 9, 30, 2, 0, 0, 0, 1, 7, 56, // pages: zstd, and another codec
    ];

    fn directory() -> Vec<u8> {
        let map = SeekMap::from_version_1(VERSION_1).unwrap();
        assert!(map.has_chunk(0, 0) && map.has_chunk(0, 1));
        map.to_directory().unwrap()
    }

    #[test]
    fn a_directory_is_read_under_its_own_name_only_and_without_the_records() {
        let (directory, records) = (directory(), b"records");
        let file = frame(&1.into(), &directory, records);
        let end = file.len() - records.len();
        assert_eq!(unframe(&1.into(), &file[..end]), Some((directory.as_slice(), end)));
        assert_eq!(unframe(&1.into(), &file[..end - 1]), None);
        assert_eq!(unframe(&2.into(), &file), None);
    }

    #[test]
    fn fuzzed_maps_are_refused_or_take_memory_in_proportion_to_their_bytes() {
        let (name, directory) = (RandomName::from(1), directory());
        let valid = frame(&name, &directory, &[]);
        for_each_seed(5_000, |rng| {
            let file = corrupt(&valid, rng);
            assert_eq!(unframe(&name, &file).is_some(), file.starts_with(&valid));
            let (new, old) = (corrupt(&directory, rng), corrupt(VERSION_1, rng));
            assert!(SeekMap::from_directory(&new.clone().into()).ok().is_none_or(|map| map.bytes() <= 128 * new.len()));
            assert!(SeekMap::from_version_1(&old).ok().is_none_or(|map| map.bytes() <= 128 * old.len()));
        });
    }
}
