//! Running work so that it gives way to queries.

use tokio::runtime::{Builder, Handle, RuntimeFlavor};

use crate::cache::StoreId;
use crate::table::Store;

/// Starts the work that `start` returns, on a thread of its own that the system runs only when others leave it time.
///
/// That thread has its own Tokio runtime. A store's connections belong to the caller's, which `start` is given if it
/// must send requests there.
pub(super) fn spawn_at_low_priority<Work>(store: &Store, start: impl FnOnce(Option<Handle>) -> Work)
where
    Work: Future<Output = ()> + Send + 'static,
{
    let Ok(caller) = Handle::try_current() else { return };
    let is_on_disk = store.id() == StoreId::PlainDisk;
    // A single-threaded runtime runs only while its owner waits on it, so another thread's requests could hang.
    if !is_on_disk && caller.runtime_flavor() == RuntimeFlavor::CurrentThread {
        return drop(caller.spawn(start(None)));
    }
    let work = start((!is_on_disk).then_some(caller));
    let run = || {
        lower_priority();
        Builder::new_current_thread().enable_time().build().map(|runtime| runtime.block_on(work))
    };
    if let Err(error) = std::thread::Builder::new().name("index-in-memory".into()).spawn(run) {
        log::debug!("cannot start a thread to index files in memory: {error}");
    }
}

/// On Linux each thread has its own nice value. Elsewhere it would be the whole process's.
fn lower_priority() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(10);
}
