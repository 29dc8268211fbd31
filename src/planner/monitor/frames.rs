//! Monitoring a `DataFrame`. Its caller runs the physical plan, so the plan's root starts the monitor.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlanProperties;
use parking_lot::Mutex;

use super::statement::{CURRENT, Monitor, Report, Settings};
use crate::batch::{Plan, TransparentExec, Wrapper};

/// The config extension with the text, without literals, of the statement that a frame was made from.
pub(crate) struct StatementText(pub Arc<str>);

/// Runs `planning`. Unless that is part of a monitored statement, each run of its plan gets a monitor.
pub(crate) async fn monitored_frame(
    session: &dyn Session,
    planning: impl Future<Output = Result<Plan>> + Unpin,
) -> Result<Plan> {
    if CURRENT.try_with(|_| ()).is_ok() {
        return planning.await;
    }
    let monitor = Arc::new(Monitor::start(session));
    if let Some(text) = session.config().get_extension::<StatementText>() {
        monitor.set_statement(text.0.clone(), true);
    }
    let plan = monitor.run(planning).await?;
    let (mut report, settings) = (monitor.report.lock().clone(), monitor.settings.clone());
    let planning = monitor.postpone();
    if !report.is_listed && settings.timeout.or(settings.log_slower_than).is_none() {
        return Ok(plan);
    }
    // The root's input is the plan that runs, even after a caller has optimized it again.
    (report.planning, report.plan) = (Some(planning), None);
    Ok(TransparentExec::wrap(plan, MonitoredRoot(Arc::new(Frame { settings, report, planning, run: <_>::default() }))))
}

#[derive(Clone)]
struct MonitoredRoot(Arc<Frame>);

struct Frame {
    settings: Settings,
    report: Report,
    planning: Duration,
    /// The monitor of the run that is starting, and how many of its partitions have started.
    run: Mutex<Option<(Arc<Monitor>, usize)>>,
}

impl Wrapper for MonitoredRoot {
    fn execute(&self, input: &Plan, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Frame { settings, report, planning, run } = self.0.as_ref();
        let start = || {
            let report = Mutex::new(Report { plan: Some(input.clone()), ..report.clone() });
            (Arc::new(Monitor { settings: settings.clone(), started: Instant::now(), report }.after(*planning)), 0)
        };
        let mut run = run.lock();
        let (monitor, started) = run.take().unwrap_or_else(start);
        *run = (started + 1 < input.output_partitioning().partition_count()).then(|| (monitor.clone(), started + 1));
        drop(run);
        Ok(monitor.watch(input.execute(partition, context)?))
    }
}
