//! `AfterWriteExec`: runs a step once a statement has written its files.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};

use super::common::{display_operator, only_child};
use crate::batch::Plan;

type Step = Arc<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>;

pub(crate) struct AfterWriteExec {
    write: Plan,
    step: Step,
}

impl AfterWriteExec {
    /// The step runs even if the write fails, since some of its files may be there.
    pub fn new<F: Future<Output = ()> + Send + 'static>(
        write: Plan,
        step: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self {
        Self { write, step: Arc::new(move || step().boxed()) }
    }
}

impl fmt::Debug for AfterWriteExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple(self.name()).field(&self.write).finish()
    }
}

impl DisplayAs for AfterWriteExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        display_operator(self.name(), Vec::new(), format, f)
    }
}

impl ExecutionPlan for AfterWriteExec {
    fn name(&self) -> &str {
        "AfterWriteExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.write.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.write]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { write: only_child(children)?, step: self.step.clone() }))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let write = self.write.execute(partition, context)?;
        let step = self.step.clone();
        // The row count is held back, so that a caller who has it knows that the step has run.
        let outcome = async move {
            let counts: Vec<_> = write.collect().await;
            step().await;
            stream::iter(counts)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), outcome.flatten_stream())))
    }
}
