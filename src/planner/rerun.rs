//! Running a query again if a data file changes under it before it has given any row.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::catalog::MemTable;
use datafusion::datasource::source_as_provider;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{LogicalPlan, TableScan};
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};

use super::indexed_table::table_of;
use super::table_scans::scans_in;
use crate::batch::{Batches, Plan, TransparentExec, Wrapper};
use crate::error::find_source;
use crate::table::FileInFlux;

/// The pause before each further run, in milliseconds. The later ones give a writer time to finish.
const PAUSES: [u64; 5] = [0, 5, 25, 125, 300];
/// A run holds back its first rows, up to this much and for this long, so that a short result comes whole.
pub(super) const READ_AHEAD_BYTES: usize = 4 << 20;
const READ_AHEAD_TIME: Duration = Duration::from_millis(100);

/// Plans the query again, on the files of that time.
pub(crate) type Replan = Arc<dyn Fn() -> BoxFuture<'static, Result<Plan>> + Send + Sync>;

/// Calls `attempt` until it has not failed for a file that was being changed, a few times at most.
pub(super) async fn until_files_settle<T, Attempt>(mut attempt: impl FnMut() -> Attempt) -> Result<T>
where
    Attempt: Future<Output = Result<T>>,
{
    let mut pauses = Pauses::default();
    loop {
        match attempt().await {
            Err(error) if pauses.wait_after(&error).await => {}
            outcome => return outcome,
        }
    }
}

#[derive(Default)]
struct Pauses(usize);

impl Pauses {
    /// Waits, if `error` is worth another attempt.
    async fn wait_after(&mut self, error: &DataFusionError) -> bool {
        let Some(&pause) = PAUSES.get(self.0).filter(|_| find_source::<FileInFlux>(error).is_some()) else {
            return false;
        };
        self.0 += 1;
        if pause > 0 {
            tokio::time::sleep(Duration::from_millis(pause)).await;
        }
        true
    }
}

/// Whether `plan` is a query of our tables, and reads no other that may give its rows only once.
pub(crate) fn can_rerun(plan: &LogicalPlan) -> bool {
    use LogicalPlan::{Analyze, Copy, Dml, Explain, Extension};
    let is_in_memory = |scan: &TableScan| source_as_provider(&scan.source).is_ok_and(|table| table.is::<MemTable>());
    let is_ours = scans_in(plan, |scan| (!is_in_memory(scan)).then(|| table_of(scan).is_some())).unwrap_or_default();
    !matches!(plan, Dml(_) | Copy(_) | Explain(_) | Analyze(_) | Extension(_))
        && !is_ours.is_empty()
        && !is_ours.contains(&false)
}

/// Runs all partitions of `plan` as one stream, and plans it again if a file changes in time.
pub(crate) fn execute_with_reruns(plan: Plan, replan: Replan, context: Arc<TaskContext>) -> SendableRecordBatchStream {
    let schema = plan.schema();
    let rows = async move {
        let (mut plan, mut pauses) = (plan, Pauses::default());
        loop {
            let rows = execute_stream(TransparentExec::<Rerun>::unwrap(plan), context.clone())?;
            match read_ahead(rows).await {
                Err(error) if pauses.wait_after(&error).await => plan = replan().await?,
                outcome => return outcome,
            }
        }
    };
    Box::pin(RecordBatchStreamAdapter::new(schema, stream::once(rows).try_flatten()))
}

async fn read_ahead(mut rows: SendableRecordBatchStream) -> Result<Batches> {
    let (start, mut first, mut bytes) = (Instant::now(), Vec::new(), 0);
    while let Some(batch) = rows.try_next().await? {
        bytes += batch.get_array_memory_size();
        first.push(Ok(batch));
        if bytes > READ_AHEAD_BYTES || start.elapsed() > READ_AHEAD_TIME {
            return Ok(stream::iter(first).chain(rows).boxed());
        }
    }
    Ok(stream::iter(first).boxed())
}

/// Makes `plan`, which has one partition, run as [`execute_with_reruns`] would.
pub(super) fn with_reruns(plan: Plan, replan: Replan) -> Plan {
    TransparentExec::wrap(plan, Rerun(replan))
}

#[derive(Clone)]
struct Rerun(Replan);

impl Wrapper for Rerun {
    fn execute(&self, input: &Plan, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        // A caller may have optimized the plan again, and split it. No one partition can then start anew.
        match input.properties().partitioning.partition_count() {
            1 => Ok(execute_with_reruns(input.clone(), self.0.clone(), context)),
            _ => input.execute(partition, context),
        }
    }
}
