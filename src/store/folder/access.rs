//! Keeping a local index folder no more readable than its table.
//!
//! The folder's mode is what keeps readers out, and it is set before any value is written. Its files then get the same
//! mode. Permissions are only ever removed, so a stricter mode that the owner chose stays.

#[cfg(unix)]
pub(super) use unix::{inherit, restrict_to_readers};

#[cfg(not(unix))]
pub(super) fn restrict_to_readers(_: &std::path::Path, _: Option<Vec<std::path::PathBuf>>) -> std::io::Result<()> {
    Ok(())
}

#[cfg(not(unix))]
pub(super) fn inherit(_: &std::path::Path, _: &std::path::Path) {}

#[cfg(unix)]
mod unix {
    use std::collections::HashSet;
    use std::fs::{self, Metadata, Permissions};
    use std::io::{self, ErrorKind};
    use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
    use std::path::{Path, PathBuf};

    const READ: u32 = 0o4;
    const ENTER: u32 = 0o1;

    /// Who may read, besides the folder's owner, who has read the data to index it.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    enum Readers {
        Everyone,
        Group(u32),
        Nobody,
    }

    impl Readers {
        /// The users to whom the mode of `file` grants `bits`.
        fn by_mode(file: &Metadata, bits: u32) -> Self {
            match (file.mode() >> 3 & bits == bits, file.mode() & bits == bits) {
                (true, true) => Self::Everyone,
                (true, false) => Self::Group(file.gid()),
                (false, _) => Self::Nobody,
            }
        }

        /// The users who have `bits` on `path`. With an access control list the mode does not tell, so nobody is
        /// assumed.
        fn of(path: &Path, bits: u32) -> io::Result<Self> {
            match path.metadata() {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::Everyone),
                _ if has_access_list(path) => Ok(Self::Nobody),
                file => Ok(Self::by_mode(&file?, bits)),
            }
        }

        fn and(self, other: Self) -> Self {
            match (self, other) {
                (Self::Everyone, only) | (only, Self::Everyone) => only,
                _ if self == other => self,
                _ => Self::Nobody,
            }
        }

        /// Removes everyone else's permissions from `path`. Returns whether there were any.
        fn restrict(self, path: &Path) -> io::Result<bool> {
            let file = path.symlink_metadata()?;
            let denied = match self {
                Self::Everyone => 0,
                Self::Group(group) if file.gid() == group || lchown(path, None, Some(group)).is_ok() => 0o007,
                _ => 0o077,
            };
            let is_too_open = file.mode() & denied != 0 && !file.is_symlink();
            if is_too_open {
                fs::set_permissions(path, Permissions::from_mode(file.mode() & !denied))?;
            }
            Ok(is_too_open)
        }

        /// Restricts everything under `folder`. Another user's file cannot be changed, but the folder's mode still
        /// protects it.
        fn restrict_all_in(self, folder: &Path) {
            for entry in folder.read_dir().into_iter().flatten().flatten() {
                let _ = self.restrict(&entry.path());
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    self.restrict_all_in(&entry.path());
                }
            }
        }
    }

    #[cfg(target_os = "linux")]
    fn has_access_list(path: &Path) -> bool {
        rustix::fs::getxattr(path, "system.posix_acl_access", &mut [0_u8; 0]).is_ok()
    }

    #[cfg(not(target_os = "linux"))]
    fn has_access_list(_: &Path) -> bool {
        false
    }

    /// Restricts `folder` to the readers of `data`. That is `None` for a remote store, which does not tell who can
    /// read.
    pub fn restrict_to_readers(folder: &Path, data: Option<Vec<PathBuf>>) -> io::Result<()> {
        let readers = data.map_or(Ok(Readers::Nobody), |data| readers_of(&data, folder))?;
        if readers != Readers::Everyone {
            fs::create_dir_all(folder)?;
            if readers.restrict(&folder.canonicalize()?)? {
                readers.restrict_all_in(folder);
            }
        }
        Ok(())
    }

    /// The users who can read all of `files`, among those who can reach `index_folder`.
    fn readers_of(files: &[PathBuf], index_folder: &Path) -> io::Result<Readers> {
        let shared_ancestor =
            index_folder.ancestors().skip(1).find_map(|folder| folder.canonicalize().ok()).unwrap_or_default();
        let mut seen = HashSet::new();
        let mut readers = Readers::Everyone;
        for file in files {
            readers = readers.and(Readers::of(file, READ)?);
            let target = file.is_symlink().then(|| file.canonicalize().ok()).flatten();
            for folder in [Some(file), target.as_ref()].into_iter().flatten().filter_map(|path| path.parent()) {
                if seen.insert(folder.to_owned())
                    && let Ok(folder) = folder.canonicalize()
                {
                    // Without listing the folder, nobody finds the file.
                    readers = readers.and(Readers::of(&folder, READ | ENTER)?);
                    for ancestor in
                        folder.ancestors().skip(1).take_while(|ancestor| !shared_ancestor.starts_with(ancestor))
                    {
                        readers = readers.and(Readers::of(ancestor, ENTER)?);
                    }
                }
            }
            if readers == Readers::Nobody {
                break;
            }
        }
        Ok(readers)
    }

    /// Restricts a new `file`, and its subfolder, to the readers of the index `folder`.
    pub fn inherit(file: &Path, folder: &Path) {
        let Ok(readers) = folder.metadata().map(|folder| Readers::by_mode(&folder, ENTER)) else {
            // Another store can be registered for `file://`, with its files elsewhere.
            return;
        };
        // The folder's mode protects the file anyway, so ignore a mount with no modes, or a file that is gone again.
        for path in file.ancestors().take_while(|path| *path != folder).filter(|_| readers != Readers::Everyone) {
            let _ = readers.restrict(path);
        }
    }
}
