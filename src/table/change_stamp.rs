//! Detects that a local file was overwritten, even if its size and modification time were kept.
//!
//! As Git does, we also compare its change time, which no program can set, and its inode. `chmod` and `cp -a` change
//! those too, so a different stamp only means that the content has to be compared.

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

    /// The time left in which another write could go unnoticed, because it would get the same change time.
    pub fn time_to_settle(self) -> Duration {
        time_to_settle(SystemTime::UNIX_EPOCH + Duration::from_nanos(self.ctime))
    }

    /// The stamp as an ETag. Until it has settled, each call gives a new one, so that no listing reuses cached data.
    pub fn to_etag(self) -> String {
        static UNSETTLED: AtomicU64 = AtomicU64::new(1);
        let turn = if self.time_to_settle().is_zero() { 0 } else { UNSETTLED.fetch_add(1, Ordering::Relaxed) };
        format!("{:x}-{:x}-{turn}", self.inode, self.ctime)
    }
}

/// The time left in which the file system's clock could still stamp a write with `written`. The clock ticks at least
/// every 10 ms, or every two seconds if it keeps no fractions.
pub(super) fn time_to_settle(written: SystemTime) -> Duration {
    let is_coarse = written.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|since| since.subsec_nanos() == 0);
    let tick = Duration::from_millis(if is_coarse { 2_000 } else { 12 });
    match written.elapsed() {
        Ok(age) => tick.saturating_sub(age),
        Err(ahead) if ahead.duration() < tick => tick,
        // The time comes from another machine's clock, so waiting on ours would prove nothing.
        Err(_) => Duration::ZERO,
    }
}
