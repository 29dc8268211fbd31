//! The log targets that are not faults, and `tracing` spans that report their duration.
//!
//! With no subscriber, `tracing` hands its events to the `log` crate, which is how the shell and Python get them. That
//! has no spans, so each ends with an event that gives its time.

use std::time::{Duration, Instant};

use tracing::{Instrument, Span};

/// The `log` target of slow statements.
pub const SLOW_LOG: &str = "datafusion_index::slow";
/// The `log` target of what a user should know of a statement that has gone well.
pub const NOTICE_LOG: &str = "datafusion_index::notice";

/// A span at the debug level that logs its duration when it is dropped.
pub(crate) struct TimedSpan {
    pub span: Span,
    name: &'static str,
    started: Instant,
}

impl TimedSpan {
    /// `None` if nobody listens, and `span` is then not called. Use [`timed_span!`].
    pub fn start(name: &'static str, span: impl FnOnce() -> Span) -> Option<Self> {
        let is_wanted = tracing::enabled!(tracing::Level::DEBUG) || log::log_enabled!(log::Level::Debug);
        is_wanted.then(|| Self { span: span(), name, started: Instant::now() })
    }
}

impl Drop for TimedSpan {
    fn drop(&mut self) {
        tracing::debug!(parent: &self.span, "{} took {:.3} ms", self.name, milliseconds(self.started.elapsed()));
    }
}

/// Starts a [`TimedSpan`] with a name and `tracing`'s fields. No field may hold a query's or a table's values.
macro_rules! timed_span {
    ($name:literal, $($fields:tt)*) => {
        $crate::trace::TimedSpan::start($name, || tracing::debug_span!(target: "datafusion_index::trace", $name, $($fields)*))
    };
}

pub(crate) use timed_span;

/// Runs `work` inside `span`, if there is one. The caller pins it, since a move would copy kilobytes.
pub(crate) async fn in_span<T>(span: Option<TimedSpan>, work: impl Future<Output = T> + Unpin) -> T {
    match &span {
        Some(timed) => work.instrument(timed.span.clone()).await,
        None => work.await,
    }
}

pub(crate) fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
