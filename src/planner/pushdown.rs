//! From an optimized logical plan to a request, and then a plan, for each of its indexed scans.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::display::{PlanType, ToStringifiedPlan};
use datafusion::common::tree_node::TransformedResult;
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{OptimizerContext, OptimizerRule};
use itertools::Itertools;

use super::hooks::Distribution;
use super::indexed_table::{InFileOrder, IndexedTable, PlannedScan};
use super::rules::absorb_filters::absorb_filters;
use super::rules::index_scans::{Capabilities, IndexScans, push_down_hints};
use super::rules::struct_fields::with_struct_fields_as_columns;
use super::table_scans::{plain_table_of, scans_in, with_providers};
use crate::predicate::unqualified;
use crate::runtime::IndexRuntime;
use crate::scan::{ScanPlan, ScanRequest};

/// Pushes filters, order, limits, join keys and struct fields down to each [`IndexedTable`] of `plan`.
pub(crate) fn push_down_to_scans(plan: LogicalPlan, session: &dyn Session) -> Result<LogicalPlan> {
    let cluster = Distribution::of(session);
    let context = OptimizerContext::new_with_config_options(session.config().options().clone());
    let plan = absorb_filters(plan, cluster.as_deref())?;
    let can_name_files = cluster.is_none() && session.config().get_extension::<InFileOrder>().is_none();
    let plan = push_down_hints(plan, Capabilities { can_probe: cluster.is_none(), can_name_files })?;
    with_struct_fields_as_columns(OptimizeProjections::new().rewrite(plan, &context)?.data)
}

/// As [`push_down_to_scans`], for every table that can have indexes. Does no I/O.
pub(super) fn push_down_to_all_tables(
    plan: LogicalPlan,
    runtime: &Arc<IndexRuntime>,
    session: &dyn Session,
) -> Result<LogicalPlan> {
    let indexed = with_providers(plan, |scan| {
        Some(Arc::new(IndexedTable::new(plain_table_of(scan)?, runtime.clone()).keeping_filters_above()))
    });
    push_down_to_scans(indexed.data()?, session)
}

/// The table and the request of each indexed scan of `plan`.
pub(super) fn requests_in(plan: &LogicalPlan, session: &dyn Session) -> Result<Vec<(IndexedTable, ScanRequest)>> {
    let scans = scans_in(plan, |scan| IndexedTable::of(scan).map(|table| request_of(scan, table, session)))?;
    scans.into_iter().collect()
}

pub(super) fn request_of(
    scan: &TableScan,
    table: &IndexedTable,
    session: &dyn Session,
) -> Result<(IndexedTable, ScanRequest)> {
    let filters: Vec<_> = scan.filters.iter().cloned().map(unqualified).try_collect()?;
    Ok((table.clone(), table.request(scan.projection.as_ref(), &filters, session)))
}

/// Gives each indexed scan of `plan` its [`ScanPlan`].
pub(crate) async fn plan_scans(plan: LogicalPlan, session: &dyn Session) -> Result<LogicalPlan> {
    let mut planned = Vec::new();
    for scan in scans_in(&plan, |scan| IndexedTable::unplanned(scan).map(|table| request_of(scan, table, session)))? {
        let (mut table, request) = scan?;
        let filters = request.filters.clone();
        table.planned = Some(PlannedScan { filters, plan: table.choose(request, session).await? });
        planned.push(table);
    }
    // Both walks visit the scans in the same order.
    let mut planned = planned.into_iter();
    let mut plan =
        with_providers(plan, |scan| Some(Arc::new(IndexedTable::unplanned(scan).and_then(|_| planned.next())?)))
            .data()?;
    // For `EXPLAIN VERBOSE`, since the registered rule has left plain tables as they were.
    if let LogicalPlan::Explain(explain) = &mut plan {
        let step = PlanType::OptimizedLogicalPlan { optimizer_name: IndexScans.name().into() };
        explain.stringified_plans.push(explain.plan.to_stringified(step));
    }
    Ok(plan)
}

/// The plans that [`plan_scans`] has left in `plan`.
pub(crate) fn scan_plans_in(plan: &LogicalPlan) -> Result<Vec<Arc<ScanPlan>>> {
    scans_in(plan, |scan| IndexedTable::of(scan)?.scan_plan().cloned())
}
