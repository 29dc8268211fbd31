//! `AfterWriteExec`: runs a step once a statement has written its files.

use std::fmt;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};

use crate::batch::{Hook, PassThroughExec, Plan};

/// Runs `step` after `write`, even if that fails, since some of its files may be there.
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
        let (counts, step) = (write.execute(partition, context)?, self.0.clone());
        // The row count is held back, so that a caller who has it knows that the step has run.
        let outcome = async move {
            let counts: Vec<_> = counts.collect().await;
            step().await;
            stream::iter(counts)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(write.schema(), outcome.flatten_stream())))
    }
}
