//! Reading a catalog file, and replacing it atomically under a lock.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write, read_to_string};
use std::path::{Path, PathBuf};

use datafusion::error::Result;
use same_file::Handle;
use tempfile::Builder;

use crate::error::{bail, failure};
use crate::sql::without_bom;

/// Whether a session's own changes go to its catalog file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CatalogAccess {
    /// The file must exist, and is never written.
    Read,
    /// The first change makes the file, if there is none.
    ReadWrite,
}

/// Its path is absolute, and leads through no link, so that replacing the file keeps any link to it.
#[derive(Debug)]
pub(super) struct CatalogFile(PathBuf);

impl CatalogFile {
    pub fn at(path: &Path) -> Result<Self> {
        let in_folder = || {
            let path = std::path::absolute(path).ok()?;
            Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
        };
        match path.canonicalize().ok().or_else(in_folder) {
            Some(found) if found.is_dir() => {
                bail!(Invalid, "the catalog {} is a folder: name a file in it", path.display())
            }
            Some(found) => Ok(Self(found)),
            None => bail!(NotFound, "there is no folder for the catalog '{}': create that first", path.display()),
        }
    }

    /// Where the file's relative paths start.
    pub fn folder(&self) -> &Path {
        self.0.parent().unwrap_or(&self.0)
    }

    pub fn read(&self, access: CatalogAccess) -> Result<String> {
        match File::open(&self.0) {
            Ok(file) => {
                // Only where locks are mandatory does a writer's keep this from reading.
                let _unsupported = file.lock_shared();
                self.text_of(&file)
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(self.unreadable(error)),
            Err(_) if access == CatalogAccess::ReadWrite => Ok(String::new()),
            Err(_) => bail!(NotFound, "there is no catalog file {self}: check the path"),
        }
    }

    /// Replaces the text with what `edit` makes of it. No other process changes the file meanwhile.
    pub fn update(&self, edit: impl Fn(&str) -> Result<String>) -> Result<()> {
        // A file that already says so need not be writable.
        let known = self.read(CatalogAccess::ReadWrite)?;
        if edit(&known)? == known {
            return Ok(());
        }
        let unwritable =
            |error: io::Error| failure!(Unwritable, source: error, "cannot write the catalog {self}: {error}");
        let locked = self.lock().map_err(unwritable)?;
        self.replace(&edit(&self.text_of(&locked)?)?, &locked).map_err(unwritable)
    }

    /// Locks the file itself, so that no other is left beside it. One that was replaced during the wait is let go.
    fn lock(&self) -> io::Result<File> {
        loop {
            let file = File::options().read(true).write(true).create(true).truncate(false).open(&self.0)?;
            file.lock()?;
            if Handle::from_file(file.try_clone()?)? == Handle::from_path(&self.0)? {
                return Ok(file);
            }
        }
    }

    fn replace(&self, text: &str, old: &File) -> io::Result<()> {
        let mut new = Builder::new().prefix(".catalog-").tempfile_in(self.folder())?;
        new.write_all(text.as_bytes())?;
        fs::set_permissions(new.path(), old.metadata()?.permissions())?;
        new.as_file().sync_all()?;
        new.persist(&self.0)?;
        // Not every system can sync a folder.
        let _unsupported = File::open(self.folder()).and_then(|folder| folder.sync_all());
        Ok(())
    }

    fn text_of(&self, file: &File) -> Result<String> {
        read_to_string(file).map(|text| without_bom(&text).into()).map_err(|error| self.unreadable(error))
    }

    fn unreadable(&self, error: io::Error) -> datafusion::error::DataFusionError {
        failure!(Invalid, source: error, "cannot read the catalog {self} ({error}): it must be a readable file of UTF-8 text")
    }
}

impl fmt::Display for CatalogFile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.display().fmt(f)
    }
}
