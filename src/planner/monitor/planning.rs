//! Planning within `index.statement_timeout`.

use std::sync::Arc;

use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use futures::future::{Either, select};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::statement::{CURRENT, Monitor, Settings, note_plan};

/// Runs `planning`, which must have no effects. Under a timeout it gets a thread, so that the caller need not wait for
/// a long step of DataFusion's. That thread ends at its next `check_timeout`.
pub(crate) async fn plan_interruptibly<T: Send + 'static>(
    planning: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    const MIN_STACK: usize = 8 << 20;
    let Some(monitor) = CURRENT.try_with(Arc::clone).ok().filter(|monitor| monitor.settings.timeout.is_some()) else {
        return planning.await;
    };
    // The thread's own monitor has only the deadline. Sharing the caller's would hold back its record.
    let settings = Settings { is_recorded: false, ..monitor.settings.clone() };
    let own = Monitor { settings, started: monitor.started, report: <_>::default() };
    let (own, runtime, planning) = (Arc::new(own), Handle::current(), Box::pin(planning));
    let (mut sender, receiver) = oneshot::channel();
    let plan = move || {
        let planning = Box::pin(CURRENT.scope(own.clone(), planning));
        let planned = match runtime.block_on(select(Box::pin(sender.closed()), planning)) {
            Either::Left(_) => return,
            Either::Right((planned, _)) => planned,
        };
        let _abandoned = sender.send((planned, own.report.lock().clone()));
    };
    let stack = stacker::remaining_stack().unwrap_or_default().clamp(MIN_STACK, 1 << 30);
    std::thread::Builder::new().name("dfindex-planner".into()).stack_size(stack).spawn(plan)?;

    let (planned, noted) = receiver.await.map_err(|_| exec_datafusion_err!("planning the statement panicked"))?;
    monitor.report.lock().is_silent |= noted.is_silent;
    if let Some(plan) = &noted.plan {
        note_plan(plan, noted.plan_reused, || noted.reasons);
    }
    planned.and_then(|planned| monitor.check_timeout().map(|()| planned))
}
