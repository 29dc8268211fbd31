//! `JoinKeysExec` marks the side of a join whose keys a probe looks up. `KeyExchangeExec`, at the top of the
//! plan, lets the probes read such sides before their joins have asked for them. Both pass their rows on unchanged.

use std::sync::{Arc, OnceLock};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};

use super::key_side::KeySide;
use crate::batch::{Hook, PassThroughExec, Plan};

pub(crate) type JoinKeysExec = PassThroughExec<Arc<KeySide>>;
pub(crate) type KeyExchangeExec = PassThroughExec<Exchange>;

impl Hook for Arc<KeySide> {
    const NAME: &'static str = "JoinKeysExec";

    fn reset(&self) -> Self {
        self.clone()
    }

    fn execute(&self, input: &Plan, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (side, plan) = (self.clone(), input.clone());
        let start = async move {
            match side.take(partition).await {
                Some(rows) => Ok(rows),
                None => plan.execute(partition, context).map(StreamExt::boxed),
            }
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(input.schema(), stream::once(start).try_flatten())))
    }
}

/// Set once the sides below are bound.
#[derive(Debug, Default)]
pub(crate) struct Exchange(OnceLock<()>);

impl Hook for Exchange {
    const NAME: &'static str = "KeyExchangeExec";

    fn reset(&self) -> Self {
        Self::default()
    }

    fn execute(&self, input: &Plan, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.0.get_or_init(|| {
            let _infallible = input.apply(|node| {
                if let Some(side) = node.downcast_ref::<JoinKeysExec>() {
                    side.hook.bind(side.input.clone(), context.clone());
                }
                // Another exchange binds its own, each time that it runs.
                Ok(if node.is::<KeyExchangeExec>() { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
            });
        });
        input.execute(partition, context)
    }
}
