//! The physical plan above a cached plan's scans, and its copy for each run.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{ScalarValue, internal_err, project_schema};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::physical_planning_context::ScalarSubqueryResults;
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::{ChildrenPropertiesMode, ExecutionPlan, ReplaceChildrenOptions};
use itertools::Itertools;

use super::scan::BoundScan;
use crate::batch::Plan;
use crate::parameter::{Slot, rewrite_expressions};
use crate::planner::exec::cached_scan::{CachedScanExec, DrivenProbe, ScanOutput};
use crate::planner::exec::join_keys::JoinKeysExec;
use crate::planner::exec::key_side::KeySide;
use crate::planner::exec::merge_partitions::in_one_partition;
use crate::planner::exec::probe::{IndexProbeExec, PhysicalBranch, ProbeOption, Probes};
use crate::planner::query_planner::DEFAULT_PLANNER;
use crate::planner::table_scans::with_providers;
use crate::scan::{MAX_ROWS, Probe};

#[derive(Debug)]
pub(super) struct Template {
    root: Plan,
    /// Set if an operator reads a parameter. Expressions cannot be replaced in every operator, so they keep their slot.
    slot: Option<Slot>,
    /// These are built into expressions likewise.
    subqueries: Vec<ScalarSubqueryResults>,
    /// The positions of the scans that get their keys at run time.
    pub probed_scans: Vec<usize>,
    pub has_nested_loop: bool,
}

impl Template {
    /// Plans `logical`, whose table scans are like `scans` in this run. Their sizes and indexes decide the joins.
    pub async fn build(logical: LogicalPlan, scans: &[BoundScan], session: &SessionState) -> Result<Self> {
        let mut session = session.clone();
        let options = session.config_mut().options_mut();
        options.execution.target_partitions = 1;
        // No scan takes a dynamic filter, and an aggregate's would outlast the run.
        options.set("datafusion.optimizer.enable_dynamic_filter_pushdown", "false")?;

        let (slot, mut reads_the_slot) = (Slot::default(), false);
        let logical = logical.transform_up_with_subqueries(|node| match node {
            // These filters stay only to tell one subquery from another.
            LogicalPlan::TableScan(_) => Ok(Transformed::no(node)),
            _ => {
                rewrite_expressions(node, |expr| slot.connect(expr)).inspect(|node| reads_the_slot |= node.transformed)
            }
        });
        let mut scans = scans.iter().enumerate();
        let logical = with_providers(logical.data()?, |scan| {
            let (position, bound) = scans.next()?;
            Some(Arc::new(LeafTable::new(position, bound, scan.source.schema())))
        });
        let root = DEFAULT_PLANNER.create_physical_plan(&logical.data()?, &session).await?;

        let (mut subqueries, mut probed_scans, mut has_nested_loop) = (Vec::new(), Vec::new(), false);
        let root = root.transform_down(|node| {
            subqueries.extend(node.downcast_ref::<ScalarSubqueryExec>().map(|exec| exec.results().clone()));
            has_nested_loop |= node.is::<NestedLoopJoinExec>() || node.is::<CrossJoinExec>();
            if let Some(probe) = node.downcast_ref::<IndexProbeExec>() {
                let leaf = leaf_with_probes(probe)?;
                probed_scans.push(leaf.scan);
                return Ok(Transformed::yes(CachedScanExec::plan(leaf, Vec::new())));
            }
            Ok(match node.downcast_ref::<CoalescePartitionsExec>() {
                Some(merge) => Transformed::yes(merge_on_this_thread(merge)),
                None => Transformed::no(node),
            })
        });
        let root = in_one_partition(root.data()?);
        Ok(Self { root, slot: reads_the_slot.then_some(slot), subqueries, probed_scans, has_nested_loop })
    }

    pub fn has_probes(&self) -> bool {
        !self.probed_scans.is_empty()
    }

    pub fn can_be_shared(&self) -> bool {
        self.slot.is_none() && self.subqueries.is_empty()
    }

    pub fn set_values(&self, values: &[ScalarValue]) {
        self.slot.iter().for_each(|slot| slot.set(values.to_vec()));
    }

    /// Forgets the last run's values and subquery results.
    pub fn clear_values(&self) {
        self.set_values(&[]);
        self.subqueries.iter().for_each(ScalarSubqueryResults::clear);
    }

    /// Whether each scan has few rows, or a probe that this plan drives, and some scan uses an index.
    pub fn can_run(&self, scans: &[BoundScan]) -> bool {
        if !self.has_probes() {
            return scans.iter().all(|scan| scan.operators.rows.is_some()) && scans.iter().any(|scan| scan.is_lookup);
        }
        let lacks_rows = self.root.exists(|node| {
            Ok(node.downcast_ref::<CachedScanExec>().is_some_and(|leaf| {
                let operators = &scans[leaf.operator.scan].operators;
                operators.rows.is_none()
                    && operators.probes.iter().all(|option| driver_of(option, &leaf.operator).is_none())
            }))
        });
        lacks_rows.is_ok_and(|lacks| !lacks)
    }

    /// A copy of the plan with no state, over `scans`.
    pub fn instantiate(
        &self,
        scans: Vec<BoundScan>,
        lease: Option<Arc<dyn Any + Send + Sync>>,
        has_metrics: bool,
    ) -> Result<Plan> {
        let scans = scans.into_iter().map(Some).collect();
        let mut copier = Copier { scans, sides: Vec::new(), lease, has_metrics };
        match self.root.downcast_ref::<CachedScanExec>() {
            Some(leaf) if leaf.operator.columns.is_none() => copier.scan_for(&leaf.operator).map(in_one_partition),
            _ => copier.copy(&self.root),
        }
    }
}

fn merge_on_this_thread(merge: &CoalescePartitionsExec) -> Plan {
    let merged = in_one_partition(merge.input().clone());
    if merge.fetch().is_some() { Arc::new(GlobalLimitExec::new(merged, 0, merge.fetch())) } else { merged }
}

/// Keeps what `ProbeJoins` has proved, without the lookups of one snapshot.
fn leaf_with_probes(exec: &IndexProbeExec) -> Result<ScanOutput> {
    let Some(leaf) = exec.fallback.downcast_ref::<CachedScanExec>().filter(|leaf| leaf.operator.columns.is_none())
    else {
        return internal_err!("a rule has changed the scan under a probe");
    };
    let driven = |option: &ProbeOption| DrivenProbe {
        branches: option.probe.branches.clone(),
        conditions: option.conditions.clone(),
    };
    let probes = exec.selector.options.iter().map(driven).collect();
    Ok(ScanOutput { probes, ..leaf.operator.clone() })
}

fn driver_of<'a>(option: &ProbeOption, leaf: &'a ScanOutput) -> Option<&'a DrivenProbe> {
    leaf.probes.iter().find(|driven| driven.branches == option.probe.branches)
}

struct Copier {
    /// Each is taken by its leaf.
    scans: Vec<Option<BoundScan>>,
    /// Each of the template's join sides, and this run's.
    sides: Vec<[Arc<KeySide>; 2]>,
    lease: Option<Arc<dyn Any + Send + Sync>>,
    has_metrics: bool,
}

impl Copier {
    #[recursive::recursive]
    fn copy(&mut self, plan: &Plan) -> Result<Plan> {
        if let Some(leaf) = plan.downcast_ref::<CachedScanExec>() {
            let output = ScanOutput { _lease: self.lease.clone(), ..leaf.operator.clone() };
            return Ok(leaf.replaced(output, vec![self.scan_for(&leaf.operator)?], self.has_metrics));
        }
        if let Some(keys) = plan.downcast_ref::<JoinKeysExec>() {
            return Ok(Arc::new(JoinKeysExec { input: self.copy(&keys.input)?, hook: self.side_for(&keys.hook) }));
        }
        let inputs = plan.children().into_iter().map(|input| self.copy(input)).try_collect()?;
        let copy = plan.clone().replace_children(inputs, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep))?;
        // For these two, that was already all that a reset does.
        if copy.is::<ProjectionExec>() || copy.is::<AggregateExec>() { Ok(copy) } else { copy.reset_state() }
    }

    fn scan_for(&mut self, leaf: &ScanOutput) -> Result<Plan> {
        let Some(BoundScan { operators, .. }) = self.scans[leaf.scan].take() else {
            return internal_err!("a cached plan has one scan in two places");
        };
        let drive = |option: ProbeOption| {
            let conditions = driver_of(&option, leaf)?.conditions.iter();
            let conditions = conditions.map(|condition| condition.with_sides(|side| self.side_for(side))).collect();
            Some(ProbeOption { conditions, ..option })
        };
        let options = operators.probes.into_iter().filter_map(drive).collect_vec();
        let fallback = match (operators.rows, options.first()) {
            (Some(rows), _) => rows,
            (None, Some(option)) => CachedScanExec::plan(leaf.giving_up(option.plan.schema()), Vec::new()),
            (None, None) => return internal_err!("a cached plan has a scan with no rows"),
        };
        Ok(IndexProbeExec::driven(Probes { options, max_rows: MAX_ROWS }, fallback))
    }

    fn side_for(&mut self, planned: &Arc<KeySide>) -> Arc<KeySide> {
        if let Some([_, own]) = self.sides.iter().find(|[known, _]| Arc::ptr_eq(known, planned)) {
            return own.clone();
        }
        let own = Arc::new(planned.unread());
        self.sides.push([planned.clone(), own.clone()]);
        own
    }
}

/// A table whose scan is a [`CachedScanExec`], with the probes that `ProbeJoins` could drive.
#[derive(Debug)]
struct LeafTable {
    output: ScanOutput,
    probes: Vec<Arc<Probe>>,
}

impl LeafTable {
    fn new(position: usize, scan: &BoundScan, schema: SchemaRef) -> Self {
        let output = ScanOutput {
            scan: position,
            schema,
            columns: None,
            estimated_rows: scan.estimated_rows.ceil() as usize,
            is_lookup: scan.is_lookup,
            probes: Arc::default(),
            _lease: None,
        };
        Self { output, probes: scan.operators.probes.iter().map(|option| option.probe.clone()).collect() }
    }
}

#[async_trait]
impl TableProvider for LeafTable {
    fn schema(&self) -> SchemaRef {
        self.output.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let schema = project_schema(&self.output.schema, projection)?;
        let leaf = CachedScanExec::plan(ScanOutput { schema: schema.clone(), ..self.output.clone() }, Vec::new());
        let option = |probe: &Arc<Probe>| {
            let branches = PhysicalBranch::all(probe, &schema, session.execution_props())?;
            Some(ProbeOption {
                probe: probe.clone(),
                plan: leaf.clone(),
                branches,
                conditions: Vec::new(),
                explain: None,
            })
        };
        let options = self.probes.iter().filter_map(option).collect_vec();
        Ok(if options.is_empty() { leaf } else { Arc::new(IndexProbeExec::pending(options, leaf)) })
    }
}
