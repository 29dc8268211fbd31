//! Keeping a local index folder no more readable than its table.
//!
//! The folder's own mode is the gate, and is set before any value is written. Its files then get the same. Permissions
//! are only ever taken away, so a stricter mode that the owner has chosen stays.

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
        /// Those whom the mode of `file` gives the permission `bits`.
        fn by_mode(file: &Metadata, bits: u32) -> Self {
            match (file.mode() >> 3 & bits == bits, file.mode() & bits == bits) {
                (true, true) => Self::Everyone,
                (true, false) => Self::Group(file.gid()),
                (false, _) => Self::Nobody,
            }
        }

        /// With an access control list, the mode does not say who can read.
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

        /// Takes from `path` the permissions of everyone else. Returns whether it had any.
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

        /// Another writer's file cannot be changed, and lies behind the folder's gate all the same.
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

    /// `data` is `None` if it lies in a remote store, which does not tell who can read it.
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

    /// Those who can read all of `files`, among those who can reach `index_folder`.
    fn readers_of(files: &[PathBuf], index_folder: &Path) -> io::Result<Readers> {
        let on_the_way =
            index_folder.ancestors().skip(1).find_map(|folder| folder.canonicalize().ok()).unwrap_or_default();
        let mut seen = HashSet::new();
        let mut readers = Readers::Everyone;
        for file in files {
            readers = readers.and(Readers::of(file, READ)?);
            let target = file.is_symlink().then(|| file.canonicalize().ok()).flatten();
            for folder in [Some(file), target.as_ref()].into_iter().flatten().filter_map(|own| own.parent()) {
                if seen.insert(folder.to_owned())
                    && let Ok(folder) = folder.canonicalize()
                {
                    // Without listing the folder, nobody finds the file.
                    readers = readers.and(Readers::of(&folder, READ | ENTER)?);
                    for gate in folder.ancestors().skip(1).take_while(|gate| !on_the_way.starts_with(gate)) {
                        readers = readers.and(Readers::of(gate, ENTER)?);
                    }
                }
            }
            if readers == Readers::Nobody {
                break;
            }
        }
        Ok(readers)
    }

    /// Gives a new `file` in the index `folder`, and the subfolder that it is in, no more readers than that has.
    pub fn inherit(file: &Path, folder: &Path) {
        let Ok(readers) = folder.metadata().map(|folder| Readers::by_mode(&folder, ENTER)) else {
            // Another store can be registered for `file://`, with its files elsewhere.
            return;
        };
        // The gate holds without this, so a mount that has no modes, or a file that is gone again, is no failure.
        for path in file.ancestors().take_while(|path| *path != folder).filter(|_| readers != Readers::Everyone) {
            let _ = readers.restrict(path);
        }
    }
}
