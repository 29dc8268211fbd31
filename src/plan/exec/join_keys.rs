//! `JoinKeysExec`: notes the keys of a hash join's build side as they pass, for the probe side to look up.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::task::Poll;

use datafusion::arrow::array::Array;
use datafusion::common::Statistics;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::filter_pushdown::{FilterDescription, FilterPushdownPhase};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PhysicalExpr, PlanProperties,
};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::{Plan, only_child};
use crate::error::{ErrorKind, cause};
use crate::key::Value;
use crate::lookup::Lookup;
use crate::plan::choose::Probe;

/// With more distinct keys than this, the table is scanned.
const MAX_KEYS: usize = 1 << 18;

/// What the two sides of a join share.
#[derive(Debug)]
pub(crate) struct JoinKeys {
    pub probe: Probe,
    /// Replaced when the plan runs again.
    round: Mutex<Arc<Round>>,
}

#[derive(Debug, Default)]
struct Round {
    seen: Mutex<Seen>,
    decision: OnceCell<Option<Arc<Lookup>>>,
}

#[derive(Debug, Default)]
struct Seen {
    started: BTreeSet<usize>,
    finished: usize,
    /// Set once every partition of the build side has ended.
    is_complete: bool,
    keys: BTreeSet<Value<'static>>,
}

impl JoinKeys {
    pub fn new(probe: Probe) -> Arc<Self> {
        Arc::new(Self { probe, round: Mutex::default() })
    }

    fn start(&self, partition: usize) -> Arc<Round> {
        let mut round = self.round.lock();
        if !round.seen.lock().started.insert(partition) {
            *round = Arc::default();
            round.seen.lock().started.insert(partition);
        }
        round.clone()
    }

    /// Stands in for a build side of one row.
    pub(super) fn confine_to(&self, key: Value<'static>) {
        let keys = [key].into_iter().filter(|key| *key != Value::Null).collect();
        let mut round = self.round.lock();
        // Each partition calls this, and they must share one decision.
        let is_known = |seen: &Seen| seen.is_complete && seen.keys == keys;
        if !is_known(&round.seen.lock()) {
            let seen = Seen { keys, is_complete: true, ..Seen::default() };
            *round = Arc::new(Round { seen: seen.into(), decision: OnceCell::new() });
        }
    }

    /// Whether to use the index. The first caller decides for all, and keys that are not yet
    /// complete mean the scan.
    pub(super) async fn decide(&self) -> Result<bool> {
        let round = self.round.lock().clone();
        let weigh = || async {
            let key_type = self.probe.lookup.index.bound.key_types[self.probe.key];
            let keys = {
                let seen = round.seen.lock();
                (seen.is_complete && seen.keys.len() <= MAX_KEYS).then(|| key_type.set_of(seen.keys.iter().cloned()))
            };
            let Some(keys) = keys else {
                return Ok(None);
            };
            match self.probe.weigh(&keys).await {
                Err(error) if ErrorKind::Damaged.caused(&error) => {
                    log::warn!(
                        "not using index {}: {}: run REFRESH INDEX … FULL",
                        self.probe.lookup.index.bound.name(),
                        cause(&error)
                    );
                    Ok(None)
                }
                weighed => weighed.map(|lookup| lookup.map(Arc::new)),
            }
        };
        Ok(round.decision.get_or_try_init(weigh).await?.is_some())
    }

    pub(super) fn lookup(&self) -> Option<Arc<Lookup>> {
        self.round.lock().decision.get()?.clone()
    }
}

#[derive(Debug)]
pub(crate) struct JoinKeysExec {
    pub input: Plan,
    pub key: Arc<dyn PhysicalExpr>,
    pub null_matches_null: bool,
    pub shared: Arc<JoinKeys>,
}

impl DisplayAs for JoinKeysExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        super::display(self.name(), vec![("key", self.key.to_string())], format, f)
    }
}

impl ExecutionPlan for JoinKeysExec {
    fn name(&self) -> &str {
        "JoinKeysExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self {
            input: only_child(children)?,
            key: self.key.clone(),
            null_matches_null: self.null_matches_null,
            shared: self.shared.clone(),
        }))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        visit(&self.key)
    }

    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        FilterDescription::from_children(filters, &self.children())
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(inputs[0].clone())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let round = self.shared.start(partition);
        let partitions = self.input.output_partitioning().partition_count();
        let key = self.key.clone();
        let null_matches_null = self.null_matches_null;
        let mut input = self.input.execute(partition, context)?;
        let noting = stream::poll_fn(move |task| {
            let batch = std::task::ready!(input.poll_next_unpin(task)).transpose()?;
            let mut seen = round.seen.lock();
            match &batch {
                None => {
                    seen.finished += 1;
                    seen.is_complete = seen.finished == partitions;
                }
                Some(batch) if seen.keys.len() <= MAX_KEYS => {
                    let keys = key.evaluate(batch)?.into_array(batch.num_rows())?;
                    let keys = (0..keys.len()).map(|row| Value::at(&keys, row).into_owned());
                    seen.keys.extend(keys.filter(|key| null_matches_null || *key != Value::Null));
                }
                Some(_) => {}
            }
            Poll::Ready(batch.map(Ok))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), noting.fuse())))
    }
}
