//! Lists a folder on the local disk.
//!
//! `object_store` enters every hidden folder, gives no change times, and fails on a name that it cannot represent,
//! such as the `Icon\r` that macOS leaves.

use std::fs::DirEntry;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;
use object_store::ObjectMeta;
use object_store::path::Path;

use super::membership::{FileSelector, NameKind};
use super::object::Object;
use super::spark_stream;
use crate::error::{bail, failure};
use crate::table::blocking::run_blocking;
use crate::table::{ChangeStamp, ManagedBy};

/// Lists the files under `folder`, which is at `on_disk`. A folder that is hidden from the table at `url` is entered
/// only if it is a log that says which files count.
pub(super) async fn list(on_disk: PathBuf, folder: Path, url: ListingTableUrl) -> Result<Vec<Object>> {
    let list = move || {
        let mut walk = Walk { url, files: Vec::new(), links: Vec::new() };
        walk.folder(&on_disk, &folder).map(|()| walk.files)
    };
    run_blocking(list).await?
}

struct Walk {
    url: ListingTableUrl,
    files: Vec<Object>,
    /// The targets of the symbolic links that lead to the folder being read.
    links: Vec<PathBuf>,
}

impl Walk {
    fn folder(&mut self, on_disk: &std::path::Path, folder: &Path) -> Result<()> {
        let entries = unless_gone(on_disk.read_dir(), on_disk)?;
        entries.into_iter().flatten().try_for_each(|entry| self.entry(&entry?, folder))
    }

    fn entry(&mut self, entry: &DirEntry, folder: &Path) -> Result<()> {
        let file_name = entry.file_name();
        let name = file_name.to_string_lossy();
        let is_log = ManagedBy::of_folder(&name).is_some() || name == spark_stream::LOG_FOLDER;
        // The root of an ext4 volume has a `lost+found`, which only root can read.
        if !(FileSelector::can_see(&self.url, &name) || is_log) || name == "lost+found" {
            return Ok(());
        }
        let on_disk = entry.path();
        let is_link = entry.file_type()?.is_symlink();
        let Some(metadata) = unless_gone(if is_link { on_disk.metadata() } else { entry.metadata() }, &on_disk)? else {
            return Ok(());
        };
        let Some(path) = file_name.to_str().and_then(|name| Path::parse(format!("{folder}/{name}")).ok()) else {
            if metadata.is_dir() || (metadata.len() > 0 && NameKind::of(&name) != NameKind::NotData) {
                bail!(Invalid, "the name of {on_disk:?} is not UTF-8, or has a control character: rename it");
            }
            return Ok(());
        };
        if metadata.is_dir() && is_link {
            return self.linked_folder(&on_disk, &path);
        }
        if metadata.is_dir() {
            return self.folder(&on_disk, &path);
        }
        if metadata.is_file() && !is_being_uploaded(&name) {
            let (last_modified, size) = (metadata.modified()?.into(), metadata.len());
            let meta = ObjectMeta { location: path, last_modified, size, e_tag: None, version: None };
            self.files.push(Object::stamped(meta, ChangeStamp::of(&metadata)));
        }
        Ok(())
    }

    fn linked_folder(&mut self, link: &std::path::Path, path: &Path) -> Result<()> {
        let target = link.canonicalize()?;
        if self.links.contains(&target) {
            bail!(Invalid, "the symbolic link {} leads to a folder that holds it: remove it", link.display());
        }
        self.links.push(target);
        self.folder(link, path)?;
        self.links.pop();
        Ok(())
    }
}

/// `object_store` writes `NAME#1`, and then renames it.
fn is_being_uploaded(name: &str) -> bool {
    name.split_once('#')
        .is_some_and(|(_, suffix)| !suffix.is_empty() && suffix.bytes().all(|byte| byte.is_ascii_digit()))
}

fn unless_gone<T>(outcome: io::Result<T>, path: &std::path::Path) -> Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(failure!(Invalid, source: error, "cannot list {}: {error}", path.display())),
        Ok(found) => Ok(Some(found)),
    }
}
