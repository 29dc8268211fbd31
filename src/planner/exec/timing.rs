//! Measuring how long an operator's consumer waits for it.
//!
//! Our operators spend much of their time in I/O and in other tasks, which the time inside `poll` would leave out.

use std::task::Poll;
use std::time::Instant;

use datafusion::physical_plan::metrics::Time;
use futures::{StreamExt, stream};

use crate::batch::{Batches, Plan};
use crate::trace::TimedSpan;

/// Adds to `waited` the time from each request for a batch until its answer, and polls `rows` inside `span`.
pub(super) fn timed(mut rows: Batches, waited: Time, mut span: Option<TimedSpan>) -> Batches {
    let mut requested = None;
    let timed = stream::poll_fn(move |context| {
        let since = *requested.get_or_insert_with(Instant::now);
        let entered = span.as_ref().map(|timed| timed.span.enter());
        let next = rows.poll_next_unpin(context);
        drop(entered);
        if next.is_ready() {
            waited.add_elapsed(since);
            requested = None;
        }
        span.take_if(|_| matches!(next, Poll::Ready(None)));
        next
    });
    timed.boxed()
}

/// The nanoseconds that `plans` and all operators below them report.
pub(super) fn total_time<'a>(plans: impl IntoIterator<Item = &'a Plan>) -> usize {
    let own = |plan: &Plan| plan.metrics().and_then(|metrics| metrics.elapsed_compute()).unwrap_or(0);
    plans.into_iter().map(|plan| own(plan) + total_time(plan.children())).sum()
}
