//! Noticing that a local file was overwritten, even with its size and modification time kept.
//!
//! As Git does, we also compare its change time, which no program can set, and its inode. `chmod` and `cp -a` change
//! those too, so another stamp only means that the content has to be compared.

use std::fs::Metadata;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ChangeStamp {
    inode: u64,
    /// In nanoseconds since 1970.
    ctime: u64,
}

impl ChangeStamp {
    #[cfg(unix)]
    pub fn of(file: &Metadata) -> Option<Self> {
        use std::os::unix::fs::MetadataExt;
        let since_1970 = Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec().try_into().ok()?);
        Some(Self { inode: file.ino(), ctime: since_1970.as_nanos().try_into().ok()? })
    }

    #[cfg(not(unix))]
    pub fn of(_: &Metadata) -> Option<Self> {
        None
    }

    /// How long a further write could still leave the stamp as it is.
    pub fn time_to_settle(self) -> Duration {
        time_to_settle(SystemTime::UNIX_EPOCH + Duration::from_nanos(self.ctime))
    }

    /// Until the stamp has settled, each listing gets another ETag, so that none reuses what an earlier one has read.
    pub fn to_etag(self) -> String {
        static UNSETTLED: AtomicU64 = AtomicU64::new(1);
        let turn = if self.time_to_settle().is_zero() { 0 } else { UNSETTLED.fetch_add(1, Ordering::Relaxed) };
        format!("{:x}-{:x}-{turn}", self.inode, self.ctime)
    }
}

/// How long a file system's clock could still give a write the time `written`. It ticks at least every 10 ms, or
/// every two seconds if it keeps no fractions.
pub(super) fn time_to_settle(written: SystemTime) -> Duration {
    let is_coarse = written.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|since| since.subsec_nanos() == 0);
    let tick = Duration::from_millis(if is_coarse { 2_000 } else { 12 });
    match written.elapsed() {
        Ok(age) => tick.saturating_sub(age),
        Err(ahead) if ahead.duration() < tick => tick,
        // It comes from another clock, of which ours says nothing.
        Err(_) => Duration::ZERO,
    }
}
