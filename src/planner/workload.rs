//! Recording what each query needs of its tables, for `SUGGEST INDEXES`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::discriminant;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};
use itertools::Itertools;

use super::indexed_table::table_of;
use super::pushdown::{push_down_to_all_tables, requests_in};
use crate::runtime::{IndexRuntime, RecordedQuery, RecordedScan};
use crate::scan::{LimitKind, ScanRequest};
use crate::table::Table;

/// Adds `plan` to the workload, unless it cannot be analyzed.
pub(super) fn record_query(plan: &LogicalPlan, runtime: &Arc<IndexRuntime>, session: &dyn Session) {
    if !matches!(plan, LogicalPlan::Explain(_))
        && let Ok(Some(fingerprint)) = fingerprint_of(plan)
    {
        runtime.workload.note(session.session_id(), fingerprint, || scans_wanted_by(plan, runtime, session).ok());
    }
}

/// Hashes `plan` without its literals. `None` unless it filters or sorts, and reads a table that can have indexes.
fn fingerprint_of(plan: &LogicalPlan) -> Result<Option<u64>> {
    let mut fingerprint = DefaultHasher::new();
    let mut is_indexable = false;
    let mut filters_or_sorts = false;
    plan.apply_with_subqueries(|node| {
        discriminant(node).hash(&mut fingerprint);
        match node {
            LogicalPlan::TableScan(scan) => {
                let table = table_of(scan);
                is_indexable |= table.is_some();
                filters_or_sorts |= !scan.filters.is_empty();
                (table.as_ref().map(|table| table.url()), &scan.projection).hash(&mut fingerprint);
            }
            LogicalPlan::Filter(_) | LogicalPlan::Sort(_) => filters_or_sorts = true,
            LogicalPlan::Projection(_) => {}
            _ => return Ok(TreeNodeRecursion::Continue),
        }
        node.apply_expressions(|expr| {
            expr.apply(|part| {
                match part {
                    Expr::Literal(..) => {}
                    Expr::Column(column) => column.name.hash(&mut fingerprint),
                    Expr::BinaryExpr(binary) => binary.op.hash(&mut fingerprint),
                    Expr::ScalarFunction(call) => call.name().hash(&mut fingerprint),
                    other => discriminant(other).hash(&mut fingerprint),
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok((is_indexable && filters_or_sorts).then(|| fingerprint.finish()))
}

/// The scan requests that the optimized `plan` would make if all its tables had indexes. Does no I/O.
pub(crate) fn scans_wanted_by(
    plan: &LogicalPlan,
    runtime: &Arc<IndexRuntime>,
    session: &dyn Session,
) -> Result<RecordedQuery> {
    let requests = requests_in(&push_down_to_all_tables(plan.clone(), runtime, session)?, session)?;
    let indexable = requests.into_iter().filter(|(_, request)| request.hints.scan_only.is_none());
    indexable.map(|(table, request)| wanted_scan(request, table.table().as_ref(), runtime, session)).collect()
}

fn wanted_scan(
    ScanRequest { filters, projection, hints, .. }: ScanRequest,
    table: &dyn Table,
    runtime: &IndexRuntime,
    session: &dyn Session,
) -> Result<RecordedScan> {
    let schema = table.columns().schema;
    let names_at = |position: usize| match schema.fields().get(position) {
        Some(field) => vec![field.name().clone()],
        None => hints.struct_fields[position - schema.fields().len()]
            .column_refs()
            .iter()
            .map(|column| column.name.clone())
            .collect(),
    };
    let limit = hints.limit.filter(|_| hints.limit_kind == LimitKind::Rows);
    Ok(RecordedScan {
        table: runtime.table_key(table, session)?,
        filters,
        columns: projection.into_iter().flat_map(names_at).unique().collect(),
        order: if limit.is_some() { hints.order.clone() } else { Vec::new() },
        limit,
    })
}
