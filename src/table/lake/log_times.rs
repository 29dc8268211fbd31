//! Detects that a log on the local disk has not changed, without listing it.

use std::fs::File;
use std::time::{Duration, Instant, SystemTime};

use object_store::path::Path;

use crate::table::Store;
use crate::table::change_stamp::time_to_settle;

/// Some mounts of object stores never change a folder's time, so the log is still listed this often.
const TRUSTED_FOR: Duration = Duration::from_secs(1);

/// The modification times of a log's folder, which change with each new file, and of some files in it.
#[derive(Debug)]
pub(super) struct LogTimes {
    paths: Vec<Path>,
    /// `None` for a file that is not there.
    times: Vec<Option<SystemTime>>,
    taken: Instant,
}

impl LogTimes {
    /// Reads the times, which must happen before the log is listed. The first of `paths` is the log's folder. `None` if
    /// the store is not the local disk, or if a further change could leave a time as it is.
    pub fn take(store: &Store, paths: Vec<Path>) -> Option<Self> {
        let (taken, now) = (Instant::now(), SystemTime::now());
        let times = times_of(store, &paths)?;
        let has_settled = |time: &SystemTime| *time < now && time_to_settle(*time).is_zero();
        (times.first()?.is_some() && times.iter().flatten().all(has_settled)).then_some(Self { paths, times, taken })
    }

    pub fn is_current(&self, store: &Store) -> bool {
        self.taken.elapsed() < TRUSTED_FOR && times_of(store, &self.paths).is_some_and(|times| times == self.times)
    }
}

fn times_of(store: &Store, paths: &[Path]) -> Option<Vec<Option<SystemTime>>> {
    // Opening a file makes a network mount ask its server.
    let time = |path| File::open(path).and_then(|file| file.metadata()?.modified()).ok();
    paths.iter().map(|path| store.on_disk(path).map(time)).collect()
}
