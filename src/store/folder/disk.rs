//! Local disk operations that the object store does not offer.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Flushes a file or folder, where that can be done.
pub(super) fn sync(path: &Path) -> io::Result<()> {
    match File::open(path).and_then(|file| file.sync_all()) {
        // Another store can be registered for `file://`, with its files elsewhere.
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        // Some network and FUSE mounts have no fsync, above all for a folder.
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
        outcome => outcome,
    }
}

/// A temporary `NAME#1` file, which the local store writes and then renames. The store neither lists nor deletes such a
/// file.
#[derive(Debug)]
pub(crate) struct StagedFile {
    /// The path within the index folder.
    pub name: String,
    path: PathBuf,
    pub size: u64,
    pub modified: SystemTime,
}

impl StagedFile {
    pub fn delete(&self) -> io::Result<()> {
        match std::fs::remove_file(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }
}

/// Lists the staged files in `subfolder`, skipping any that cannot be read.
pub(super) fn staged_files(index_folder: &Path, subfolder: &str) -> Vec<StagedFile> {
    let staged = |entry: std::fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        name.split_once('#')?.1.parse::<u64>().ok()?;
        let metadata = entry.metadata().ok().filter(|metadata| metadata.is_file())?;
        Some(StagedFile {
            name: format!("{subfolder}/{name}"),
            path: entry.path(),
            size: metadata.len(),
            modified: metadata.modified().ok()?,
        })
    };
    std::fs::read_dir(index_folder.join(subfolder)).into_iter().flatten().flatten().filter_map(staged).collect()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_folder_that_cannot_be_synced_is_no_failure() {
        let refusal = File::open("/proc").unwrap().sync_all().unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::InvalidInput);
        assert!(sync(Path::new("/proc")).is_ok());
    }
}
