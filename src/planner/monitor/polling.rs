//! Polling a statement under its monitor. At its timeout it is cancelled by being dropped, where it waits or yields.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::future::poll_fn;
use futures::{FutureExt, StreamExt, stream};
use tokio::time::Sleep;

use super::clock::Clock;
use super::statement::{CURRENT, Monitor};
use crate::error::ErrorKind;

impl Monitor {
    /// Runs a step of the statement, within its timeout. The caller pins it, since a move would copy kilobytes.
    pub async fn run<T>(self: &Arc<Self>, mut work: impl Future<Output = Result<T>> + Unpin) -> Result<T> {
        let mut poller = Poller::new(self.clone());
        let outcome = poll_fn(|context| poller.poll(context, |context| work.poll_unpin(context))).await.flatten();
        outcome.inspect_err(|error| self.note_failure(error))
    }

    /// Counts `rows`, and keeps them within the timeout.
    pub fn watch(self: Arc<Self>, rows: SendableRecordBatchStream) -> SendableRecordBatchStream {
        let schema = rows.schema();
        let (mut running, mut is_late) = (Some((rows, Poller::new(self))), false);
        let watched = stream::poll_fn(move |context| {
            let Some((rows, poller)) = &mut running else {
                return Poll::Ready(None);
            };
            let mut next = ready!(poller.poll(context, |context| rows.poll_next_unpin(context))).map(Option::transpose);
            if let Ok(Ok(Some(batch))) = &next {
                // One late batch is let through: it may be the count of a write that has taken effect.
                match poller.monitor.check_timeout() {
                    Err(timeout) if std::mem::replace(&mut is_late, true) => next = Err(timeout),
                    _ => poller.monitor.report.lock().rows += batch.num_rows() as u64,
                }
            }
            let next = next.flatten().inspect_err(|error| poller.monitor.note_failure(error)).transpose();
            running.take_if(|_| !matches!(next, Some(Ok(_))));
            Poll::Ready(next)
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, watched))
    }

    /// The error's own message may quote a value.
    fn note_failure(&self, error: &DataFusionError) {
        self.report.lock().failure = Some(if ErrorKind::TimedOut.caused(error) { "it timed out" } else { "it failed" });
    }
}

/// Polls a statement's future or stream with its monitor as the current one, and wakes it at the deadline.
struct Poller {
    monitor: Arc<Monitor>,
    alarm: Option<Pin<Box<Sleep>>>,
    is_waiting: bool,
}

impl Poller {
    fn new(monitor: Arc<Monitor>) -> Self {
        Self { monitor, alarm: None, is_waiting: false }
    }

    /// Fails if `poll` is still pending at the deadline.
    fn poll<T>(&mut self, context: &mut Context, poll: impl FnOnce(&mut Context) -> Poll<T>) -> Poll<Result<T>> {
        let outcome = match CURRENT.sync_scope(self.monitor.clone(), || poll(context)) {
            Poll::Ready(value) => Poll::Ready(Ok(value)),
            Poll::Pending => self.set_alarm(context).map_or_else(|error| Poll::Ready(Err(error)), |()| Poll::Pending),
        };
        self.is_waiting = outcome.is_pending();
        outcome
    }

    fn set_alarm(&mut self, context: &mut Context) -> Result<()> {
        let Some(deadline) = self.monitor.deadline() else {
            return Ok(());
        };
        let alarm = match &mut self.alarm {
            Some(alarm) => alarm,
            none => {
                let clock = &self.monitor.settings.history.clock;
                let clock = match clock.get() {
                    Some(clock) => clock,
                    None => Clock::start().map(|started| clock.get_or_init(|| started))?,
                };
                none.insert(Box::pin(clock.alarm(deadline)))
            }
        };
        let _has_rung = alarm.as_mut().poll(context);
        self.monitor.check_timeout()
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        if self.is_waiting {
            self.monitor.report.lock().failure.get_or_insert("it was cancelled");
        }
    }
}
