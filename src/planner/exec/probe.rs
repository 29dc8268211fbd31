//! `IndexProbeExec`: runs either a lookup of keys that a join or a scalar subquery gives at run time,
//! or the plan that the table would have had without them.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::physical_plan::PhysicalExpr;
use futures::future::join_all;
use itertools::Itertools;
use parking_lot::Mutex;

use super::probe_values::{ProbeCondition, ProbeInput};
use super::switch::{Chosen, Selector, SwitchExec};
use crate::batch::Plan;
use crate::error::{ErrorKind, cause};
use crate::predicate::compile;
use crate::scan::{AcceptedProbe, ExplainLog, Probe, ProbeBranch, ProbeOutcome, ProbeSlot};

pub(crate) type IndexProbeExec = SwitchExec<Probes>;

/// The probes of one scan. After the `ProbeJoins` rule has run, each matches one of the operator's lookups.
#[derive(Debug, Clone)]
pub(crate) struct Probes {
    pub options: Vec<ProbeOption>,
    /// A probe that would find more rows is not taken.
    pub max_rows: f64,
}

#[derive(Debug, Clone)]
pub(crate) struct ProbeOption {
    pub probe: Arc<Probe>,
    pub plan: Plan,
    pub branches: Vec<PhysicalBranch>,
    /// The conditions that can supply its keys. Any one is enough.
    pub conditions: Vec<ProbeCondition>,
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
pub(crate) struct PhysicalBranch {
    pub known: Vec<Arc<dyn PhysicalExpr>>,
    pub compared: Option<Arc<dyn PhysicalExpr>>,
    pub slot: ProbeSlot,
}

impl PhysicalBranch {
    /// The branches of `probe`. `None` if the scan does not return its key, since no operator above can then be
    /// comparing that.
    pub fn all(probe: &Probe, schema: &SchemaRef, props: &ExecutionProps) -> Option<Vec<Self>> {
        let physical = |expr: &Expr| compile(expr, schema, props);
        let branch = |branch: &ProbeBranch| {
            let compared = branch.probe_key.as_ref().map(|key| physical(&key.compared)).transpose().ok()?;
            Some(Self {
                known: branch.known.iter().map(physical).try_collect().ok()?,
                compared,
                slot: ProbeSlot::default(),
            })
        };
        probe.branches.iter().map(branch).collect()
    }
}

impl IndexProbeExec {
    /// An operator that runs `fallback`, unless the `ProbeJoins` rule gives an option a condition.
    pub fn pending(options: Vec<ProbeOption>, fallback: Plan) -> Self {
        Self::new(Probes { options, max_rows: f64::MAX }, Vec::new(), fallback)
    }

    pub fn as_pending(plan: &Plan) -> Option<&Self> {
        plan.downcast_ref::<Self>().filter(|exec| !exec.has_lookups())
    }

    /// Keeps only the options that have a condition. With none, returns the fallback.
    pub fn finalized(&self) -> Plan {
        let options =
            self.selector.options.iter().filter(|option| !option.conditions.is_empty()).cloned().collect_vec();
        for option in &options {
            option.record(ProbeOutcome::Taken);
            option.conditions.iter().for_each(ProbeCondition::request_values);
        }
        Self::driven(Probes { options, ..self.selector }, self.fallback.clone())
    }

    /// The operator for `probes`, which all have a condition.
    pub fn driven(probes: Probes, fallback: Plan) -> Plan {
        match probes.options.iter().map(|option| option.plan.clone()).collect_vec() {
            lookups if lookups.is_empty() => fallback,
            lookups => Arc::new(Self::new(probes, lookups, fallback)),
        }
    }
}

impl Selector for Probes {
    const NAME: &'static str = "IndexProbeExec";
    const EXPECTS_A_LOOKUP: bool = false;

    fn attributes(&self) -> Vec<(&'static str, String)> {
        let key = |option: &ProbeOption| option.branches.iter().flat_map(|branch| &branch.compared).join(" OR ");
        self.options.iter().filter(|option| !option.conditions.is_empty()).map(|option| ("key", key(option))).collect()
    }

    async fn select(self, lookups: Vec<Plan>, _: Arc<TaskContext>) -> Result<Option<Chosen>> {
        let mut pending = Vec::new();
        for (at, option) in self.options.iter().enumerate().take(lookups.len()) {
            for condition in &option.conditions {
                pending.push(async move { Some((at, condition.gather(&option.probe).await?)) });
            }
        }
        let mut best: Option<(usize, AcceptedProbe)> = None;
        for (at, values) in join_all(pending).await.into_iter().flatten().sorted_by_key(|(_, values)| values.rows()) {
            let accepted = cost_probe(&self.options[at].probe, &values).await?;
            let accepted = accepted.filter(|accepted| accepted.estimated_rows <= self.max_rows);
            let better = accepted.filter(|accepted| best.as_ref().is_none_or(|(_, best)| accepted.cost < best.cost));
            best = better.map(|accepted| (at, accepted)).or(best);
            if best.as_ref().is_some_and(|(_, best)| best.cost == 0.0) {
                break;
            }
        }
        Ok(best.map(|(at, accepted)| {
            for (branch, lookup) in self.options[at].branches.iter().zip(accepted.lookups) {
                *branch.slot.lock() = lookup.map(Arc::new);
            }
            Chosen { plan: lookups[at].clone(), started: Mutex::default() }
        }))
    }
}

/// Costs `probe` for `values`. That takes time for each key, so a sample of a large set is costed first.
async fn cost_probe(probe: &Probe, values: &ProbeInput) -> Result<Option<AcceptedProbe>> {
    let outcome = async {
        if let Some(sample) = values.sample().filter(|_| !probe.is_forced())
            && probe.accept_if_cheapest(sample).await?.is_none()
        {
            return Ok(None);
        }
        match values.all() {
            Some(all) => probe.accept_if_cheapest(all).await,
            None => Ok(None),
        }
    };
    match outcome.await {
        Err(error) if ErrorKind::Damaged.caused(&error) => {
            let names = probe.access.index_names(" or ");
            log::warn!("not using index {names}: {}: run REFRESH INDEX … FULL", cause(&error));
            Ok(None)
        }
        outcome => outcome,
    }
}
