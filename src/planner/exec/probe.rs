//! `IndexProbeExec`: runs either a lookup of keys that a join or a scalar subquery gives at run time,
//! or the plan that the table would have had without them.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::PhysicalExpr;
use futures::future::join_all;
use itertools::Itertools;
use parking_lot::Mutex;

use super::common::Plan;
use super::probe_values::{Feed, Gathered};
use super::switch::{Chosen, Selector, SwitchExec};
use crate::error::{ErrorKind, cause};
use crate::scan::{Accepted, ExplainLog, Probe, ProbeOutcome, ProbeSlot};

pub(crate) type IndexProbeExec = SwitchExec<Probes>;

/// Once the physical rule has settled them, each is one of the operator's lookups.
#[derive(Debug, Clone)]
pub(crate) struct Probes {
    pub options: Vec<ProbeOption>,
}

#[derive(Debug, Clone)]
pub(crate) struct ProbeOption {
    pub probe: Arc<Probe>,
    pub plan: Plan,
    pub branches: Vec<OfferedBranch>,
    /// Each is enough by itself.
    pub feeds: Vec<Feed>,
    pub explain: Option<Arc<ExplainLog>>,
}

impl ProbeOption {
    pub fn record(&self, outcome: ProbeOutcome) {
        if let Some(log) = &self.explain {
            log.record_probe(&self.probe, outcome);
        }
    }
}

/// A branch of a [`Probe`], on the columns that the table returns.
#[derive(Debug, Clone)]
pub(crate) struct OfferedBranch {
    pub known: Vec<Arc<dyn PhysicalExpr>>,
    pub compared: Option<Arc<dyn PhysicalExpr>>,
    pub lookup: ProbeSlot,
}

impl IndexProbeExec {
    /// It runs `fallback`, unless the physical rule feeds an option.
    pub fn offering(options: Vec<ProbeOption>, fallback: Plan) -> Self {
        Self::new(Probes { options }, Vec::new(), fallback)
    }

    pub fn on_offer(plan: &Plan) -> Option<&Self> {
        plan.downcast_ref::<Self>().filter(|exec| !exec.has_lookups())
    }

    /// The operator with just the options that are fed, or else the fallback.
    pub fn settled(&self) -> Plan {
        let options = self.selector.options.iter().filter(|option| !option.feeds.is_empty()).cloned().collect_vec();
        for option in &options {
            option.record(ProbeOutcome::Taken);
            option.feeds.iter().for_each(Feed::keep_its_values);
        }
        match options.iter().map(|option| option.plan.clone()).collect_vec() {
            lookups if lookups.is_empty() => self.fallback.clone(),
            lookups => Arc::new(Self::new(Probes { options }, lookups, self.fallback.clone())),
        }
    }
}

impl Selector for Probes {
    const NAME: &'static str = "IndexProbeExec";
    const EXPECTS_A_LOOKUP: bool = false;

    fn attributes(&self) -> Vec<(&'static str, String)> {
        let key = |option: &ProbeOption| option.branches.iter().flat_map(|branch| &branch.compared).join(" OR ");
        self.options.iter().filter(|option| !option.feeds.is_empty()).map(|option| ("key", key(option))).collect()
    }

    async fn decide(self, lookups: Vec<Plan>, _: Arc<TaskContext>) -> Result<Option<Chosen>> {
        let mut gathering = Vec::new();
        for (at, option) in self.options.iter().enumerate().take(lookups.len()) {
            for feed in &option.feeds {
                gathering.push(async move { Some((at, feed.gather(&option.probe).await?)) });
            }
        }
        let mut best: Option<(usize, Accepted)> = None;
        for (at, values) in join_all(gathering).await.into_iter().flatten().sorted_by_key(|(_, values)| values.rows()) {
            let accepted = weigh(&self.options[at].probe, &values).await?;
            let better = accepted.filter(|own| best.as_ref().is_none_or(|(_, best)| own.cost < best.cost));
            best = better.map(|own| (at, own)).or(best);
            if best.as_ref().is_some_and(|(_, best)| best.cost == 0.0) {
                break;
            }
        }
        Ok(best.map(|(at, accepted)| {
            for (branch, lookup) in self.options[at].branches.iter().zip(accepted.lookups) {
                *branch.lookup.lock() = lookup.map(Arc::new);
            }
            Chosen { plan: lookups[at].clone(), started: Mutex::default() }
        }))
    }
}

/// Weighing takes time for each key, so many keys are first weighed by a sample.
async fn weigh(probe: &Probe, values: &Gathered) -> Result<Option<Accepted>> {
    let weighed = async {
        if let Some(sample) = values.sample().filter(|_| !probe.is_forced())
            && probe.weigh(sample).await?.is_none()
        {
            return Ok(None);
        }
        match values.all() {
            Some(all) => probe.weigh(all).await,
            None => Ok(None),
        }
    };
    match weighed.await {
        Err(error) if ErrorKind::Damaged.caused(&error) => {
            let names = probe.access.source.lookups().iter().map(|lookup| lookup.index_name()).unique().join(" or ");
            log::warn!("not using index {names}: {}: run REFRESH INDEX … FULL", cause(&error));
            Ok(None)
        }
        weighed => weighed,
    }
}
