//! `IndexTrialExec`: runs a lookup within a budget, and changes to the other plan if it runs over.
//!
//! No row comes out until the lookup has counted its entries, so none is lost or repeated.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlanProperties;
use futures::future::join_all;
use futures::{StreamExt, stream};
use itertools::Itertools;

use super::switch::{Chosen, Selector, SwitchExec};
use crate::batch::Plan;
use crate::lookup::Trial;

pub(crate) type IndexTrialExec = SwitchExec<Arc<Trial>>;

impl Selector for Arc<Trial> {
    const NAME: &'static str = "IndexTrialExec";
    const EXPECTS_A_LOOKUP: bool = true;

    fn attributes(&self) -> Vec<(&'static str, String)> {
        let budget =
            [("blocks", self.budget.blocks), ("checked", self.budget.checked), ("fetched", self.budget.fetched)];
        budget.into_iter().filter(|(_, max)| *max < usize::MAX).map(|(name, max)| (name, max.to_string())).collect()
    }

    async fn select(self, mut lookups: Vec<Plan>, context: Arc<TaskContext>) -> Result<Option<Chosen>> {
        let plan = lookups.remove(0);
        self.open();
        let partitions = 0..plan.output_partitioning().partition_count();
        let streams: Vec<_> = partitions.map(|partition| plan.execute(partition, context.clone())).try_collect()?;
        let firsts = join_all(streams.into_iter().map(|stream| stream.fuse().into_future())).await;
        let started = firsts.into_iter().map(|(first, rest)| Some(stream::iter(first).chain(rest).boxed()));
        Ok(self.confirm().then(|| Chosen { plan, started: started.collect_vec().into() }))
    }
}
