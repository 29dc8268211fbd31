//! Telling an indexed scan which fields of a struct the query reads, so that it can leave the others alone.
//!
//! ```text
//! Projection: st['a'], k                 Projection: __field_0 AS st[a], k
//!   TableScan: projection=[k, st]          TableScan: projection=[k, __field_0]
//! ```
//!
//! DataFusion has already moved each such field down to a projection just above the scan. It does the same with
//! `input_file_name()`, which becomes a column in the same way.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, TableScanBuilder};
use itertools::Itertools;

use crate::planner::indexed_table::IndexedTable;
use crate::predicate::{UsedFields, field_path, unqualified};
use crate::scan::{ScanHints, is_file_name};

pub(crate) fn with_struct_fields_as_columns(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|node| {
        let rewritten = if let LogicalPlan::Projection(projection) = &node { rewrite(projection)? } else { None };
        Ok(rewritten.map_or(Transformed::no(node), Transformed::yes))
    })?;
    Ok(rewritten.data)
}

fn rewrite(projection: &Projection) -> Result<Option<LogicalPlan>> {
    let LogicalPlan::TableScan(scan) = projection.input.as_ref() else {
        return Ok(None);
    };
    let has_struct =
        scan.projected_schema.fields().iter().any(|field| matches!(field.data_type(), DataType::Struct(_)));
    let names_files = projection.expr.iter().any(|expr| expr.exists(|part| Ok(is_file_name(part))).unwrap_or(false));
    let is_needed = |table: &&IndexedTable| if names_files { table.hints().scan_only.is_none() } else { has_struct };
    let Some(table) = IndexedTable::unplanned(scan).filter(is_needed) else {
        return Ok(None);
    };
    let schema = table.table().columns().schema;
    let used = UsedFields::of(&projection.expr, &schema);
    if !used.has_partial_column() && !names_files {
        return Ok(None);
    }

    let mut struct_fields = Vec::new();
    let mut as_column = |expr: Expr| {
        let is_in_partial_struct = |path: Vec<&str>| matches!(used.field(path[0]), Some(UsedFields::Only(_)));
        if !is_file_name(&expr) && !field_path(&expr, &schema).is_some_and(is_in_partial_struct) {
            return Ok(Transformed::no(expr));
        }
        let column = Column::new(Some(scan.table_name.clone()), ScanHints::name_of_field(struct_fields.len()));
        struct_fields.push(unqualified(expr)?);
        Ok(Transformed::new(Expr::Column(column), true, TreeNodeRecursion::Jump))
    };
    let mut exprs = Vec::new();
    for (expr, (qualifier, field)) in projection.expr.iter().zip(projection.schema.iter()) {
        exprs.push(match expr.clone().transform_down(&mut as_column)? {
            Transformed { data, transformed: true, .. } => {
                data.unalias().alias_qualified(qualifier.cloned(), field.name())
            }
            unchanged => unchanged.data,
        });
    }

    let whole = schema.fields().iter().positions(|field| used.field(field.name()) == Some(&UsedFields::All));
    let columns = whole.chain((schema.fields().len()..).take(struct_fields.len())).collect();
    let table = table.with_hints(ScanHints { struct_fields, ..table.hints().clone() })?;
    let scan = TableScanBuilder::new(scan.table_name.clone(), provider_as_source(Arc::new(table)))
        .with_projection(Some(columns))
        .with_filters(scan.filters.clone())
        .with_fetch(scan.fetch)
        .build()?;
    let input = Arc::new(LogicalPlan::TableScan(scan));
    Ok(Some(LogicalPlan::Projection(Projection::try_new_with_schema(exprs, input, projection.schema.clone())?)))
}
