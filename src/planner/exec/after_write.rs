//! `AfterWriteExec`: makes a statement's files appear if it succeeds, and then runs a step.

use std::fmt;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};

use super::staged_writes::StagedWrites;
use crate::batch::{Hook, PassThroughExec, Plan};

/// Runs `step` after `write`, even if that fails: a store that writes in another way may have some of its files.
pub(crate) fn after_write<F: Future<Output = ()> + Send + 'static>(
    write: Plan,
    step: impl Fn() -> F + Send + Sync + 'static,
) -> Plan {
    Arc::new(PassThroughExec { input: write, hook: Step(Arc::new(move || step().boxed())) })
}

struct Step(Arc<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>);

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(Self::NAME)
    }
}

impl Hook for Step {
    const NAME: &'static str = "AfterWriteExec";

    fn reset(&self) -> Self {
        Self(self.0.clone())
    }

    fn execute(&self, write: &Plan, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (staged, step) = (StagedWrites::default(), self.0.clone());
        let counts = write.execute(partition, staged.context(&context))?;
        // The row count is held back, so that a caller who has it knows that the step has run.
        let outcome = async move {
            let mut counts: Vec<_> = counts.collect().await;
            if counts.iter().any(Result::is_err) {
                staged.abort().await;
            } else if let Err(error) = staged.commit().await {
                counts = vec![Err(error)];
            }
            step().await;
            stream::iter(counts)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(write.schema(), outcome.flatten_stream())))
    }
}
