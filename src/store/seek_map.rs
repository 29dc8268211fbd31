//! A seek map's file: naming, writing and reading it.

use datafusion::error::Result;
use twox_hash::XxHash64;

use crate::error::external;
use crate::store::{FileKind, IndexFolder, RandomName, SourceFile};
use crate::table::SeekMap;

const MAGIC: &[u8; 4] = b"DFS1";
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

/// The checksum of a map's name and body, so that one file's map cannot pass for another's.
fn checksum(name: &RandomName, body: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(name.as_str().as_bytes());
    hasher.update(body);
    hasher.finalize().to_le_bytes()
}

/// Reads a data file's seek map. Fails as `Damaged` if it is corrupt or missing.
pub(crate) async fn read_seek_map(folder: &IndexFolder, file: &SourceFile) -> Result<SeekMap> {
    let name = seek_map_name(file);
    let path = folder.file(FileKind::SeekMap, &name);
    let bytes = folder.get(&path).await?;
    let body = unframe(&name, &bytes).ok_or_else(|| folder.damaged(&path, "its checksum does not match"))?;
    postcard::from_bytes(body).map_err(|error| folder.malformed(&path, error))
}

pub(crate) async fn write_seek_map(folder: &IndexFolder, file: &SourceFile, map: &SeekMap) -> Result<()> {
    let name = seek_map_name(file);
    let bytes = frame(&name, &postcard::to_allocvec(map).map_err(external)?);
    folder.put(&folder.file(FileKind::SeekMap, &name), bytes.into()).await
}

fn frame(name: &RandomName, body: &[u8]) -> Vec<u8> {
    [MAGIC, &checksum(name, body), body].concat()
}

/// The body of a map's file. `None` if its magic number or checksum is wrong.
fn unframe<'a>(name: &RandomName, bytes: &'a [u8]) -> Option<&'a [u8]> {
    let (stored, body) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
    (*stored == checksum(name, body)).then_some(body)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::Cached;
    use crate::fuzz::{corrupt, for_each_seed};

    /// A map as `docs/format.md` describes it.
    #[rustfmt::skip]
    const BODY: &[u8] = &[
        2, // chunks
        0, 0, 1, 9, 50, 0, 0, 0, 0, 1, 5, 50, // a dictionary: uncompressed, plain, one step
        1, 9, 40, 1, 0, 2, 10, 20, 1, 30, 40, 0, 1, 3, 1, 4, 6, 10, 2, 7, 20, 7, 30, // a page: Snappy, runs, levels
        0, 1, 0, // no dictionary
        2, 9, 30, 3, 2, 0, 0, 0, 1, 7, 56, 9, 30, 2, 0, 0, 0, 1, 7, 56, // pages: zstd, and another codec
    ];

    #[test]
    fn a_map_round_trips_under_its_own_name_only() {
        let file = frame(&1.into(), BODY);
        let map: SeekMap = postcard::from_bytes(unframe(&1.into(), &file).unwrap()).unwrap();
        assert_eq!(postcard::to_allocvec(&map).unwrap(), BODY);
        assert_eq!(unframe(&2.into(), &file), None);
    }

    #[test]
    fn fuzzed_maps_are_refused_or_take_memory_in_proportion_to_their_bytes() {
        let name = RandomName::from(1);
        let valid = frame(&name, BODY);
        for_each_seed(5_000, |rng| {
            let file = corrupt(&valid, rng);
            assert_eq!(unframe(&name, &file).is_some(), file == valid);
            let file = frame(&name, &corrupt(BODY, rng));
            if let Ok(map) = postcard::from_bytes::<SeekMap>(unframe(&name, &file).unwrap()) {
                assert!(map.bytes() <= 64 * file.len());
            }
        });
    }
}
