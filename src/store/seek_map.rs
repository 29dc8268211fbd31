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
    let stored = bytes.strip_prefix(MAGIC).and_then(|rest| rest.split_first_chunk());
    match stored.filter(|(stored, body)| **stored == checksum(&name, body)) {
        Some((_, body)) => postcard::from_bytes(body).map_err(|error| folder.malformed(&path, error)),
        None => Err(folder.damaged(&path, "its checksum does not match")),
    }
}

pub(crate) async fn write_seek_map(folder: &IndexFolder, file: &SourceFile, map: &SeekMap) -> Result<()> {
    let body = postcard::to_allocvec(map).map_err(external)?;
    let name = seek_map_name(file);
    let bytes = [MAGIC, &checksum(&name, &body), body.as_slice()].concat();
    folder.put(&folder.file(FileKind::SeekMap, &name), bytes.into()).await
}
