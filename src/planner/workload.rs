//! Recording what each query needs of its tables, for `SUGGEST INDEXES`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::discriminant;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, ident};
use itertools::Itertools;

use super::indexed_table::{IndexedTable, table_of};
use super::join_graph::{Origin, equalities};
use super::pushdown::{push_down_to_all_tables, requests_in};
use super::table_scans::scans_in;
use crate::predicate::contains;
use crate::runtime::{IndexRuntime, RecordedJoin, RecordedQuery, RecordedScan};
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

/// Hashes `plan` without its literals. `None` unless it filters, joins or sorts, and reads a table that can have indexes.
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
            LogicalPlan::Filter(_) | LogicalPlan::Sort(_) | LogicalPlan::Join(_) => filters_or_sorts = true,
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
    let plan = push_down_to_all_tables(plan.clone(), runtime, session)?;
    // Each scan has its own provider by now, which tells it from any other of the same table.
    let sources = scans_in(&plan, |scan| IndexedTable::of(scan).map(|_| scan.source.clone()))?;
    let position_of = |scan: &TableScan| sources.iter().position(|source| Arc::ptr_eq(source, &scan.source));
    let mut joins = vec![Vec::new(); sources.len()];
    for [driven, other] in equalities(&plan)?.into_iter().flat_map(|[a, b]| [[a, b], [b, a]]) {
        if let Origin::Table { scan, column } = driven
            && let Some(at) = position_of(scan)
        {
            let source = if let Origin::Table { scan, .. } = other { position_of(scan) } else { None };
            joins[at].push(RecordedJoin { key: ident(column), source });
        }
    }
    let requests = requests_in(&plan, session)?.into_iter().zip(joins);
    let indexable = requests.filter(|((_, request), _)| request.hints.scan_only.is_none());
    indexable
        .map(|((table, request), joins)| wanted_scan(request, joins, table.table().as_ref(), runtime, session))
        .collect()
}

fn wanted_scan(
    ScanRequest { filters, projection, hints, .. }: ScanRequest,
    mut joins: Vec<RecordedJoin>,
    table: &dyn Table,
    runtime: &IndexRuntime,
    session: &dyn Session,
) -> Result<RecordedScan> {
    let probes = hints.runtime_filters.iter().filter(|filter| filter.obstacle.is_none());
    let probed = probes.filter_map(|filter| filter.branches.iter().exactly_one().ok()).flat_map(|only| &only.compared);
    joins.retain(|join| probed.clone().any(|compared| contains(compared, &join.key)));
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
        joins,
        made_up: Vec::new(),
    })
}
