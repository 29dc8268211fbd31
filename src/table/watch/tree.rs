//! Puts an inotify watch, called a mark here, on every folder and file of a tree.
//!
//! A folder's mark would report writes to its files, but not those through a hard link that lies elsewhere, and
//! such a link can be made at any time. So each file has a mark too.

use std::collections::HashMap;
use std::io;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

use super::events::{Counter, Events, Mark};
use crate::table::INDEX_FOLDER;

/// The `statfs` types of the file systems that only this kernel writes to: ext4, XFS, Btrfs, F2FS, ZFS, bcachefs,
/// tmpfs and overlayfs. A network or FUSE mount can change with no event.
const LOCAL_FILE_SYSTEMS: [u32; 8] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x2fc1_2fc1, 0xca45_1a4e, 0x0102_1994, 0x794c_7630];

/// A tree, as it was when its marks were last brought up to date.
#[derive(Clone)]
pub(super) struct TreeState {
    tree: Arc<Tree>,
    events_counted: u64,
    root: Inode,
}

struct Tree {
    events: &'static Events,
    root: PathBuf,
    counter: Counter,
    marks: Mutex<HashMap<Item, Mark>>,
}

#[derive(PartialEq, Eq, Hash)]
struct Item {
    path: PathBuf,
    inode: u64,
    is_folder: bool,
}

/// A device and an inode number.
type Inode = (u64, u64);

impl TreeState {
    /// Marks the tree at `root`, reusing the `earlier` state's marks. `None` if a change might cause no event.
    pub fn mark(root: PathBuf, earlier: Option<Self>) -> Option<Self> {
        Self::mark_in(Events::of_this_process()?, root, earlier)
    }

    fn mark_in(events: &'static Events, root: PathBuf, earlier: Option<Self>) -> Option<Self> {
        let earlier_root = earlier.as_ref().map(|state| state.root);
        let tree = earlier
            .map(|earlier| earlier.tree)
            .filter(|earlier| std::ptr::eq(earlier.events, events) && earlier.root == root);
        let tree =
            tree.unwrap_or_else(|| Arc::new(Tree { events, root, counter: <_>::default(), marks: <_>::default() }));
        let mut marks = tree.marks.lock();
        let mut events_counted = events.count(&tree.counter)?;
        let mut unused = std::mem::take(&mut *marks);
        let walked = tree.walk(&mut marks, &mut unused);
        if walked.is_err() || walked.as_ref().ok() != earlier_root.as_ref() {
            // The earlier states are about to lose their marks.
            events_counted += u64::from(tree.counter.fetch_add(1, Ordering::SeqCst) == events_counted);
        }
        events.remove(unused.into_values(), &tree.counter);
        drop(marks);
        let root = walked.inspect_err(|error| log::debug!("each query will list {}: {error}", tree.root.display()));
        Some(Self { root: root.ok()?, tree, events_counted })
    }

    pub fn is_current(&self) -> bool {
        // No event tells of a renamed ancestor, or of a symbolic link on the way to the root.
        self.tree.events.count(&self.tree.counter) == Some(self.events_counted)
            && self.tree.root.metadata().is_ok_and(|root| (root.dev(), root.ino()) == self.root)
    }
}

impl Tree {
    /// Marks the whole tree. Each folder is marked before it is read, so whatever is added meanwhile causes an event.
    fn walk(&self, marks: &mut HashMap<Item, Mark>, earlier: &mut HashMap<Item, Mark>) -> io::Result<Inode> {
        let root = self.root.metadata()?;
        check_file_system(&self.root)?;
        let mut waiting = vec![Item { path: self.root.clone(), inode: root.ino(), is_folder: root.is_dir() }];
        while let Some(item) = waiting.pop() {
            // The root may now be on another device, with the same inode number.
            let is_known = item.path != self.root && earlier.get(&item).is_some_and(|mark| self.events.still_has(mark));
            let mark = match is_known.then(|| earlier.remove(&item)).flatten() {
                Some(mark) => Ok(mark),
                None => self.events.mark(&item.path, item.is_folder, &self.counter),
            };
            let folder = item.is_folder.then(|| item.path.clone());
            let read = mark.and_then(|mark| {
                marks.insert(item, mark);
                folder.map_or(Ok(()), |folder| add_items_of(&folder, &mut waiting))
            });
            // An item that has just been removed is no error, as its removal caused an event.
            if read.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::NotFound || marks.is_empty()) {
                read?;
            }
        }
        Ok((root.dev(), root.ino()))
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        self.events.remove(self.marks.get_mut().drain().map(|(_, mark)| mark), &self.counter);
    }
}

fn add_items_of(folder: &Path, items: &mut Vec<Item>) -> io::Result<()> {
    check_file_system(folder)?;
    for entry in folder.read_dir()? {
        let entry = entry?;
        if entry.file_name() == INDEX_FOLDER {
            continue;
        }
        let kind = entry.file_type()?;
        if kind.is_symlink() {
            return Err(io::Error::other(format!("{} is a symbolic link", entry.path().display())));
        }
        items.push(Item { path: entry.path(), inode: entry.ino(), is_folder: kind.is_dir() });
    }
    Ok(())
}

fn check_file_system(path: &Path) -> io::Result<()> {
    match LOCAL_FILE_SYSTEMS.contains(&(rustix::fs::statfs(path)?.f_type as u32)) {
        true => Ok(()),
        false => Err(io::Error::other(format!("{} is not on a local file system", path.display()))),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// A folder with its own event queue, which no other test can overflow.
    struct Fixture {
        events: &'static Events,
        scratch: tempfile::TempDir,
    }

    impl Fixture {
        fn new() -> Self {
            let fixture =
                Self { events: Box::leak(Box::new(Events::new().unwrap())), scratch: tempfile::tempdir().unwrap() };
            fs::create_dir_all(fixture.path("lake/t/day=1")).unwrap();
            fs::create_dir_all(fixture.path("lake/t/_indexes/log")).unwrap();
            fs::write(fixture.path("lake/t/day=1/a"), "a").unwrap();
            fixture
        }

        fn path(&self, name: &str) -> PathBuf {
            self.scratch.path().join(name)
        }

        fn mark(&self, earlier: Option<TreeState>) -> Option<TreeState> {
            TreeState::mark_in(self.events, self.path("lake/t"), earlier)
        }
    }

    #[test]
    fn every_change_ends_a_state_and_nothing_else_does() {
        let fixture = Fixture::new();
        let path = |name| fixture.path(name);
        let changes: [(&str, &dyn Fn() -> io::Result<()>); 9] = [
            ("a new file", &|| fs::write(path("lake/t/day=1/b"), "b")),
            ("an overwritten file", &|| fs::write(path("lake/t/day=1/b"), "c")),
            ("a new subfolder", &|| fs::create_dir_all(path("lake/t/day=2/hour=1"))),
            ("a file in that", &|| fs::write(path("lake/t/day=2/hour=1/c"), "c")),
            ("a deleted file", &|| fs::remove_file(path("lake/t/day=1/b"))),
            ("a hard link", &|| fs::hard_link(path("lake/t/day=1/a"), path("elsewhere"))),
            ("a write through it", &|| fs::write(path("elsewhere"), "b")),
            ("a replaced ancestor", &|| fs::rename(path("lake"), path("old")).and(fs::create_dir_all(path("lake/t")))),
            ("a file under that", &|| fs::write(path("lake/t/d"), "d")),
        ];
        let mut state = fixture.mark(None).unwrap();
        fs::read(path("lake/t/day=1/a")).unwrap();
        fs::write(path("lake/t/_indexes/log/1"), "commit").unwrap();
        for (name, change) in changes {
            assert!(state.is_current(), "before {name}");
            change().unwrap();
            assert!(!state.is_current(), "after {name}");
            let later = fixture.mark(Some(state.clone())).unwrap();
            assert!(!state.is_current(), "after {name} and new marks");
            state = later;
        }
    }

    #[test]
    fn a_lost_event_ends_every_state() {
        let fixture = Fixture::new();
        let state = fixture.mark(None).unwrap();
        fs::create_dir(fixture.path("busy")).unwrap();
        fs::write(fixture.path("busy/0"), "").unwrap();
        let _busy = TreeState::mark_in(fixture.events, fixture.path("busy"), None).unwrap();
        let room: usize = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap().trim().parse().unwrap();
        for turn in 0..room / 2 {
            fs::rename(fixture.path(&format!("busy/{}", turn % 2)), fixture.path(&format!("busy/{}", 1 - turn % 2)))
                .unwrap();
        }
        // The new file is likely to get the old one's inode.
        fs::remove_file(fixture.path("lake/t/day=1/a")).unwrap();
        fs::write(fixture.path("lake/t/day=1/a"), "b").unwrap();
        assert!(!state.is_current());

        let state = fixture.mark(Some(state)).unwrap();
        assert!(state.is_current());
        fs::write(fixture.path("lake/t/day=1/a"), "c").unwrap();
        assert!(!state.is_current());
    }

    #[test]
    fn a_symbolic_link_or_another_kind_of_file_system_is_not_trusted() {
        let fixture = Fixture::new();
        std::os::unix::fs::symlink(fixture.path("elsewhere"), fixture.path("lake/t/day=1/link")).unwrap();
        assert!(fixture.mark(None).is_none());
        assert!(TreeState::mark_in(fixture.events, "/proc/sys/fs".into(), None).is_none());
    }
}
