//! Timers on a thread of their own. Those of the session's runtime stall while a query keeps all its workers busy.

use std::time::Instant;

use datafusion::error::Result;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::time::{Sleep, sleep_until};

pub(super) struct Clock {
    handle: Handle,
    _stop_on_drop: oneshot::Sender<()>,
}

impl Clock {
    pub fn start() -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_time().build()?;
        let (handle, (_stop_on_drop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        std::thread::Builder::new().name("dfindex-timeout".into()).spawn(move || runtime.block_on(stopped))?;
        Ok(Self { handle, _stop_on_drop })
    }

    pub fn alarm(&self, deadline: Instant) -> Sleep {
        let _runtime_guard = self.handle.enter();
        sleep_until(deadline.into())
    }
}
