//! Noting what each query wants of its tables, whether or not they have indexes.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::discriminant;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::tree_node::{TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use itertools::Itertools;

use super::planner::{indexed_scans, with_intents};
use super::scans::with_providers;
use super::{Counted, Indexable, IndexedTable};
use crate::predicate::unqualified;
use crate::runtime::{Example, IndexRuntime, WantedScan};
use crate::table::Table;

/// A query that cannot be understood is not noted.
pub(super) fn note_query(plan: &LogicalPlan, runtime: &Arc<IndexRuntime>, session: &dyn Session) {
    if !matches!(plan, LogicalPlan::Explain(_))
        && let Ok(Some(shape)) = shape_of(plan)
    {
        runtime.workload.note(session.session_id(), shape, || scans_wanted_by(plan, runtime, session).ok());
    }
}

fn table_of(scan: &TableScan) -> Option<Arc<dyn Table>> {
    Some(Indexable::try_new(&source_as_provider(&scan.source).ok()?).ok()?.table)
}

/// A hash of all but the plan's values. `None` unless it filters or sorts, and reads a table that can have indexes.
fn shape_of(plan: &LogicalPlan) -> Result<Option<u64>> {
    let mut shape = DefaultHasher::new();
    let mut is_indexable = false;
    let mut selects = false;
    plan.apply_with_subqueries(|node| {
        discriminant(node).hash(&mut shape);
        match node {
            LogicalPlan::TableScan(scan) => {
                let table = table_of(scan);
                is_indexable |= table.is_some();
                selects |= !scan.filters.is_empty();
                (table.as_ref().map(|table| table.url()), &scan.projection).hash(&mut shape);
            }
            LogicalPlan::Filter(_) | LogicalPlan::Sort(_) => selects = true,
            LogicalPlan::Projection(_) => {}
            _ => return Ok(TreeNodeRecursion::Continue),
        }
        node.apply_expressions(|expr| {
            expr.apply(|part| {
                match part {
                    Expr::Literal(..) => {}
                    Expr::Column(column) => column.name.hash(&mut shape),
                    Expr::BinaryExpr(binary) => binary.op.hash(&mut shape),
                    Expr::ScalarFunction(call) => call.name().hash(&mut shape),
                    other => discriminant(other).hash(&mut shape),
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok((is_indexable && selects).then(|| shape.finish()))
}

/// What the planner would ask of each table of `plan`, which is optimized, if they all had indexes. Nothing is read.
pub(crate) fn scans_wanted_by(
    plan: &LogicalPlan,
    runtime: &Arc<IndexRuntime>,
    session: &dyn Session,
) -> Result<Example> {
    let with_stand_ins = with_providers(plan.clone(), |scan| {
        let table = table_of(scan).filter(|_| IndexedTable::of(scan).is_none())?;
        Some(Arc::new(IndexedTable::new(table, runtime.clone()).standing_in()))
    });
    let mut wanted = Vec::new();
    for scan in indexed_scans(&with_intents(with_stand_ins.data()?, session)?)? {
        if let Some(table) = IndexedTable::of(&scan).filter(|table| table.intent().scan_only.is_none()) {
            wanted.push(wanted_by(&scan, table, runtime, session)?);
        }
    }
    Ok(wanted.into())
}

fn wanted_by(
    scan: &TableScan,
    table: &IndexedTable,
    runtime: &IndexRuntime,
    session: &dyn Session,
) -> Result<WantedScan> {
    let schema = table.table().columns().schema;
    let intent = table.intent();
    let names_at = |position: usize| match schema.fields().get(position) {
        Some(field) => vec![field.name().clone()],
        None => intent.struct_fields[position - schema.fields().len()]
            .column_refs()
            .iter()
            .map(|own| own.name.clone())
            .collect(),
    };
    let projection = scan.projection.clone().unwrap_or_else(|| (0..schema.fields().len()).collect());
    let limit = intent.limit.filter(|_| intent.counted == Counted::Rows);
    Ok(WantedScan {
        table: runtime.place_of_table(table.table().as_ref(), session)?,
        filters: scan.filters.iter().cloned().map(unqualified).try_collect()?,
        columns: projection.into_iter().flat_map(names_at).unique().collect(),
        order: if limit.is_some() { intent.order.clone() } else { Vec::new() },
        limit,
    })
}
