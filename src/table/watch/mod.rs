//! Detects that a folder on disk has not changed, without listing it.
//!
//! Linux queues an inotify event before the call that causes it returns. So if the queue is drained when a query
//! begins, and holds nothing about a folder, a listing made after that folder was watched is still valid. Other systems
//! deliver their events later, so there every query lists.

#[cfg(target_os = "linux")]
mod events;
#[cfg(target_os = "linux")]
mod tree;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::blocking::run_blocking;
#[cfg(target_os = "linux")]
use tree::TreeState;

/// After this long a folder is listed anyway, since a write through a memory mapping causes no event until its file is
/// closed. A folder that could not be watched is then tried again.
const LIFETIME: Duration = Duration::from_secs(60);

/// Watches a file or a tree of folders for changes, from one moment on.
#[derive(Clone)]
pub(crate) struct Watch {
    since: Instant,
    /// `None` if the events cannot be trusted.
    state: Option<TreeState>,
}

impl Watch {
    /// Starts watching `root`, except for any index folder in it. List `root` only after this returns.
    pub async fn start(root: PathBuf, earlier: Option<&Self>) -> Self {
        let since = Instant::now();
        if let Some(refused) = earlier.filter(|watch| watch.state.is_none() && watch.since.elapsed() < LIFETIME) {
            return refused.clone();
        }
        let earlier = earlier.and_then(|watch| watch.state.clone());
        let state = run_blocking(move || TreeState::mark(root, earlier)).await.ok().flatten();
        Self { since, state }
    }

    pub fn is_trusted(&self) -> bool {
        self.state.is_some()
    }

    /// Whether nothing has changed since the watch started.
    pub fn is_quiet(&self) -> bool {
        self.state.as_ref().is_some_and(TreeState::is_current) && self.since.elapsed() < LIFETIME
    }
}

#[cfg(not(target_os = "linux"))]
#[derive(Clone)]
enum TreeState {}

#[cfg(not(target_os = "linux"))]
impl TreeState {
    fn mark(_: PathBuf, _: Option<Self>) -> Option<Self> {
        None
    }

    fn is_current(&self) -> bool {
        match *self {}
    }
}
