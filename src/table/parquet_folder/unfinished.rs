//! Telling a file that is still being written from a damaged one.
//!
//! Only a disk shows a file before it is complete. An object store shows all of it or nothing.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;

use datafusion::error::Result;
use itertools::Itertools;
use object_store::ObjectMeta;

use super::membership::MAGIC;
use super::object::Object;
use crate::table::blocking::run_blocking;
use crate::table::{Store, UnfinishedFile};

/// Removes from `members`, and returns, the empty files and the recent ones that have no footer yet.
pub(super) async fn take_unfinished(
    members: &mut Vec<Object>,
    store: &Store,
    is_known_whole: impl Fn(&ObjectMeta) -> bool,
) -> Result<Vec<Object>> {
    let on_disk = |Object { meta, stamp, .. }: &Object| {
        (meta.size > 0 && store.is_local() && !is_known_whole(meta) && UnfinishedFile::is_recent(meta.last_modified))
            .then(|| {
                store.on_disk(&meta.location).or_else(|| stamp.map(|_| PathBuf::from(store.show(&meta.location))))
            })?
    };
    let mut suspects =
        members.iter().filter_map(|member| Some((member.meta.location.clone(), on_disk(member)?))).collect_vec();
    if !suspects.is_empty() {
        // Any other problem is left for the file's reader to report.
        let check = move || suspects.into_iter().filter(|(_, path)| lacks_footer(path).unwrap_or(false)).collect();
        suspects = run_blocking(check).await?;
    }
    let is_unfinished = |member: &mut Object| {
        member.meta.size == 0 || suspects.iter().any(|(location, _)| *location == member.meta.location)
    };
    Ok(members.extract_if(.., is_unfinished).collect())
}

/// Whether the file begins as Parquet does, and does not yet end so.
fn lacks_footer(path: &PathBuf) -> io::Result<bool> {
    /// Both magic numbers, and the footer's length.
    const SHORTEST_FILE: u64 = 12;
    let mut file = File::open(path)?;
    let mut bytes = Vec::new();
    if file.metadata()?.len() >= SHORTEST_FILE {
        file.seek(SeekFrom::End(-4))?;
        file.by_ref().take(4).read_to_end(&mut bytes)?;
        if MAGIC.iter().any(|magic| bytes == magic[..]) {
            return Ok(false);
        }
        bytes.clear();
        file.rewind()?;
    }
    file.take(4).read_to_end(&mut bytes)?;
    Ok(MAGIC.iter().any(|magic| magic.starts_with(&bytes)))
}

/// Warns of the files that a table's first listing leaves out. Nothing is known of their past, so they may be damaged.
pub(super) fn warn_of(unfinished: &[Object], store: &Store) {
    for Object { meta, .. } in unfinished.iter().filter(|file| file.meta.size > 0) {
        log::warn!(
            "{} has no footer yet, and is left out of its table while it is being written",
            store.show(&meta.location)
        );
    }
}
