//! Recognising a plan that only filters one table, and picks, sorts and counts off its rows.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{SortColumn, SortOptions, concat_batches, lexsort_to_indices, take_record_batch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, FetchType, LogicalPlan, Operator, SkipType, SortExpr, lit};
use itertools::Itertools;

use crate::batch::{batch_of, compact};
use crate::plan::rules::reader_function;
use crate::plan::unserved::table_of;
use crate::predicate::{mutable_part, operands, unqualified};
use crate::table::Table;

/// The functions that may have a parameter. The SQL planner knows each by its name alone.
pub(crate) const SEARCH_FUNCTIONS: [&str; 6] =
    ["array_has", "contains", "ends_with", "regexp_like", "starts_with", "strpos"];

#[derive(Debug)]
pub(super) struct Form {
    pub table: Arc<dyn Table>,
    /// All must hold. They have a placeholder for each parameter.
    pub conditions: Vec<Expr>,
    pub parameters: usize,
    /// The table's column for each of the result's.
    outputs: Vec<usize>,
    order: Vec<SortKey>,
    skip: usize,
    fetch: Option<usize>,
    pub schema: SchemaRef,
}

#[derive(Debug)]
struct SortKey {
    column: usize,
    options: SortOptions,
}

impl Form {
    /// `plan` is as the SQL planner made it.
    pub fn of(plan: &LogicalPlan) -> Option<Self> {
        let (mut node, skip, fetch) = match plan {
            LogicalPlan::Limit(limit) => match (limit.get_skip_type().ok()?, limit.get_fetch_type().ok()?) {
                (SkipType::Literal(skip), FetchType::Literal(fetch)) => (limit.input.as_ref(), skip, fetch),
                _ => return None,
            },
            _ => (plan, 0, None),
        };
        let mut outputs = (0..plan.schema().fields().len()).collect_vec();
        let mut order: Vec<SortKey> = Vec::new();
        let filter = loop {
            let input = *node.inputs().first()?;
            let position_of = |expr: &Expr| input.schema().maybe_index_of_column(expr.clone().unalias().try_as_col()?);
            match node {
                LogicalPlan::Projection(projection) => {
                    let below: Vec<usize> = projection.expr.iter().map(position_of).collect::<Option<_>>()?;
                    let columns = outputs.iter_mut().chain(order.iter_mut().map(|key| &mut key.column));
                    columns.for_each(|column| *column = below[*column]);
                }
                LogicalPlan::Sort(sort) if order.is_empty() && sort.fetch.is_none() => {
                    let key = |own: &SortExpr| {
                        Some(SortKey {
                            column: position_of(&own.expr)?,
                            options: SortOptions::new(!own.asc, own.nulls_first),
                        })
                    };
                    order = sort.expr.iter().map(key).collect::<Option<_>>()?;
                }
                LogicalPlan::Filter(filter) => break filter,
                _ => return None,
            }
            node = input;
        };
        let input =
            if let LogicalPlan::SubqueryAlias(alias) = filter.input.as_ref() { &alias.input } else { &filter.input };
        let LogicalPlan::TableScan(scan) = input.as_ref() else {
            return None;
        };
        let numbers: Vec<_> =
            plan.get_parameter_names().ok()?.iter().map(|id| position_of(id)).collect::<Option<_>>()?;
        let parameters = numbers.len();
        let conditions = operands(&filter.predicate, Operator::And).into_iter().cloned().map(unqualified);
        let conditions: Vec<Expr> = conditions.try_collect().ok()?;
        let is_plain = scan.projection.is_none() && scan.filters.is_empty() && scan.fetch.is_none();
        (is_plain && numbers.iter().all(|position| *position < parameters)).then_some(())?;
        let nulls = vec![ScalarValue::Null; parameters];
        let is_fixed = |condition| {
            only_compares_parameters(condition)
                && with_values(condition, &nulls).is_ok_and(|own| is_fixed_by_the_row(&own))
        };
        (conditions.iter().all(is_fixed) && reader_function(plan).ok()?.is_none()).then_some(())?;
        let schema = plan.schema().inner().clone();
        Some(Self { table: table_of(scan)?, conditions, parameters, outputs, order, skip, fetch, schema })
    }

    /// The table's columns that the result needs, in order.
    pub fn columns(&self) -> Vec<usize> {
        self.outputs.iter().copied().chain(self.order.iter().map(|key| key.column)).sorted_unstable().dedup().collect()
    }

    pub fn has_limit(&self) -> bool {
        self.fetch.is_some()
    }

    /// How many of the rows that pass are enough, if any will do.
    pub fn unordered_limit(&self) -> Option<usize> {
        self.fetch.filter(|_| self.order.is_empty()).map(|fetch| fetch.saturating_add(self.skip))
    }

    /// The result, from the `rows` that pass, which have the table's ascending `columns`.
    pub fn finish(&self, mut rows: Vec<RecordBatch>, columns: &[usize]) -> Result<Vec<RecordBatch>> {
        let column_of =
            |batch: &RecordBatch, column: usize| batch.column(columns.partition_point(|own| *own < column)).clone();
        if let Some(first) = rows.first().filter(|_| !self.order.is_empty()) {
            let all = concat_batches(first.schema_ref(), &rows)?;
            let key = |key: &SortKey| SortColumn { values: column_of(&all, key.column), options: Some(key.options) };
            let order = lexsort_to_indices(&self.order.iter().map(key).collect_vec(), None)?;
            rows = vec![take_record_batch(&all, &order)?];
        }
        let mut skip = self.skip;
        let mut room = self.fetch.unwrap_or(usize::MAX);
        let mut result = Vec::with_capacity(rows.len());
        for mut batch in rows {
            let skipped = skip.min(batch.num_rows());
            let count = room.min(batch.num_rows() - skipped);
            skip -= skipped;
            room -= count;
            if count < batch.num_rows() {
                batch = batch.slice(skipped, count);
            }
            if count > 0 {
                let outputs = self.outputs.iter().map(|&column| column_of(&batch, column)).collect();
                result.push(compact(batch_of(self.schema.clone(), outputs, count)?)?);
            }
        }
        Ok(result)
    }
}

/// Of the value for the placeholder `$1` and so on.
pub(super) fn position_of(id: &str) -> Option<usize> {
    id.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)
}

pub(super) fn with_values(condition: &Expr, values: &[ScalarValue]) -> Result<Expr> {
    let fill = |part: Expr| {
        let value = if let Expr::Placeholder(own) = &part { position_of(&own.id).map(|at| &values[at]) } else { None };
        Ok(value.map_or(Transformed::no(part), |value| Transformed::yes(lit(value.clone()))))
    };
    condition.clone().transform_up(fill).data()
}

/// The SQL planner picks the meaning of an operator such as `||` or `@>` by types, which a placeholder lacks.
fn only_compares_parameters(condition: &Expr) -> bool {
    let takes_any_type = |part: &Expr| match part {
        Expr::BinaryExpr(binary) => {
            use Operator::*;
            matches!(binary.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
        }
        Expr::ScalarFunction(call) => SEARCH_FUNCTIONS.contains(&call.name()),
        _ => matches!(part, Expr::InList(_) | Expr::Between(_) | Expr::Like(_) | Expr::Cast(_) | Expr::TryCast(_)),
    };
    let has_a_parameter = |part: &Expr| -> Result<bool> {
        let stop_at_one = |operand: &Expr| {
            Ok(if let Expr::Placeholder(_) = operand { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        };
        Ok(part.apply_children(stop_at_one)? == TreeNodeRecursion::Stop)
    };
    condition.exists(|part| Ok(!takes_any_type(part) && has_a_parameter(part)?)).is_ok_and(|is_in_doubt| !is_in_doubt)
}

/// `now()` would be folded into a recipe. Nothing would notice a higher-order function being replaced.
fn is_fixed_by_the_row(condition: &Expr) -> bool {
    mutable_part(condition).is_none()
        && condition.exists(|part| Ok(matches!(part, Expr::HigherOrderFunction(_)))).is_ok_and(|has_one| !has_one)
}
