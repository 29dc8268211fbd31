//! Refusing a short statement that DataFusion's optimizer would make enormous.
//!
//! The optimizer rewrites `x BETWEEN a AND b` as `x >= a AND x <= b`, copies a CTE into each place that reads it, and
//! inlines a column's expression into each filter that it pushes past. When nested, each of these doubles the plan at
//! every level. The resulting size is computed here, in one pass over the plan as written.

use std::collections::HashMap;
use std::rc::Rc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison};
use datafusion::logical_expr::{Case, Expr, ExprSchemable, LogicalPlan, Subquery};
use datafusion::optimizer::AnalyzerRule;

use crate::error::bail;

/// A plan is refused if it would grow past this many nodes, and also to [`MAX_GROWTH`] times its written size.
const MAX_NODES: u64 = 10_000;
const MAX_GROWTH: u64 = 50;
/// How often a column can be computed from its last value. DataFusion takes seconds to plan 200 such steps.
const MAX_STEPS: u32 = 128;
/// Functions that are rewritten to test each argument but the last for NULL, and then return it.
const FIRST_NOT_NULL: [&str; 3] = ["coalesce", "ifnull", "nvl"];

/// An analyzer rule that refuses a plan which would double in size with each level of its nesting. It goes before
/// DataFusion's own.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct RefuseBlowUps;

impl AnalyzerRule for RefuseBlowUps {
    fn name(&self) -> &str {
        "index_refuse_blow_ups"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        check_growth(&plan).map(|()| plan)
    }
}

pub(crate) fn check_growth(plan: &LogicalPlan) -> Result<()> {
    let mut estimator = GrowthEstimator::default();
    let nodes = estimator.plan(plan)?.nodes;
    if nodes > MAX_NODES.max(MAX_GROWTH * estimator.written) {
        bail!(
            Invalid,
            "planning would expand the statement past the limit of {MAX_NODES} nodes and {MAX_GROWTH} times its size. \
             Nested BETWEEN, coalesce, CASE conditions and subqueries double at each level, and so do chained CTEs that \
             use a column or CTE twice: flatten them, or save a step with CREATE TABLE … AS"
        );
    }
    Ok(())
}

/// The expanded size of each computed column, by name.
type ColumnSizes = HashMap<String, Size>;

#[derive(Clone, Default)]
struct Expanded {
    nodes: u64,
    columns: Rc<ColumnSizes>,
}

#[derive(Default)]
struct GrowthEstimator {
    /// The nodes seen, with those of a CTE counted once.
    written: u64,
    /// Sizes by node address, since all readers of a CTE share its nodes.
    known: HashMap<*const LogicalPlan, Expanded>,
}

/// An expression's size as written, and with computed columns inlined.
#[derive(Clone, Copy)]
struct Size {
    alone: u64,
    inlined: u64,
    /// The longest chain of projections that computes one of its columns.
    steps: u32,
}

impl Size {
    fn plus(self, other: Self, times: u64) -> Self {
        let add = |base: u64, other: u64| base.saturating_add(other.saturating_mul(times));
        Self {
            alone: add(self.alone, other.alone),
            inlined: add(self.inlined, other.inlined),
            steps: self.steps.max(other.steps),
        }
    }

    fn max(self, other: Self) -> Self {
        Self { inlined: self.inlined.max(other.inlined), steps: self.steps.max(other.steps), ..self }
    }
}

impl GrowthEstimator {
    #[recursive::recursive]
    fn plan(&mut self, plan: &LogicalPlan) -> Result<Expanded> {
        if let Some(known) = self.known.get(&std::ptr::from_ref(plan)) {
            return Ok(known.clone());
        }
        self.written += 1;
        let mut expanded = Expanded { nodes: 1, ..Expanded::default() };
        let inputs = plan.inputs();
        for input in &inputs {
            let Expanded { nodes, columns } = self.plan(input)?;
            expanded.nodes = expanded.nodes.saturating_add(nodes);
            if expanded.columns.is_empty() {
                expanded.columns = columns;
            } else if !columns.is_empty() {
                let merged = Rc::make_mut(&mut expanded.columns);
                for (name, size) in columns.iter() {
                    merged.entry(name.clone()).and_modify(|known| *known = known.max(*size)).or_insert(*size);
                }
            }
        }
        let schema = inputs.first().map_or(plan.schema(), |input| input.schema());
        let is_pushed_down = matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
        let mut sizes = Vec::new();
        plan.apply_expressions(|expr| {
            let size = self.expr(expr, &expanded.columns, schema)?;
            expanded.nodes = expanded.nodes.saturating_add(if is_pushed_down { size.inlined } else { size.alone });
            sizes.push(Size { steps: size.steps + u32::from(size.alone > 1), ..size });
            Ok(TreeNodeRecursion::Continue)
        })?;
        match plan {
            LogicalPlan::Projection(projection) => {
                if sizes.iter().any(|size| size.steps > MAX_STEPS) {
                    bail!(
                        Invalid,
                        "a column is computed through more than the limit of {MAX_STEPS} CTEs or subqueries: \
                         save a step with CREATE TABLE … AS"
                    );
                }
                let computed = projection.schema.fields().iter().zip(sizes).filter(|(_, size)| size.inlined > 1);
                expanded.columns = Rc::new(computed.map(|(field, size)| (field.name().clone(), size)).collect());
            }
            // No filter is pushed past these, except on a plain grouping column.
            LogicalPlan::Limit(_) | LogicalPlan::Window(_) => expanded.columns = Rc::default(),
            _ => {}
        }
        self.known.insert(plan, expanded.clone());
        Ok(expanded)
    }

    #[recursive::recursive]
    fn expr(&mut self, expr: &Expr, columns: &ColumnSizes, schema: &DFSchema) -> Result<Size> {
        self.written += 1;
        let mut size = Size { alone: 1, inlined: 1, steps: 0 };
        match expr {
            Expr::Alias(alias) => return self.expr(&alias.expr, columns, schema),
            Expr::Column(column) => size = Size { alone: 1, ..columns.get(&column.name).copied().unwrap_or(size) },
            Expr::ScalarSubquery(Subquery { subquery, .. })
            | Expr::Exists(Exists { subquery: Subquery { subquery, .. }, .. })
            | Expr::InSubquery(InSubquery { subquery: Subquery { subquery, .. }, .. })
            | Expr::SetComparison(SetComparison { subquery: Subquery { subquery, .. }, .. }) => {
                // A subquery is not copied, but the optimizer visits it twice at each level.
                let nodes = self.plan(subquery)?.nodes;
                size = size.plus(Size { alone: nodes, inlined: nodes, steps: 0 }, 2);
            }
            _ => {}
        }
        let becomes_logic = matches!(expr, Expr::Case(case) if becomes_logic(case, schema));
        expr.apply_children(|child| {
            let is_child = |operand: &Expr| std::ptr::eq(operand, child);
            let copies = match expr {
                Expr::Between(between) if is_child(&between.expr) => 2,
                Expr::ScalarFunction(call)
                    if FIRST_NOT_NULL.contains(&call.name()) && !call.args.last().is_some_and(is_child) =>
                {
                    2
                }
                Expr::Case(case) if becomes_logic && case.when_then_expr.iter().any(|(when, _)| is_child(when)) => 3,
                _ => 1,
            };
            size = size.plus(self.expr(child, columns, schema)?, copies);
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(size)
    }
}

/// Whether the optimizer rewrites `case` with `AND`, `OR` and `NOT`, as it does a short one with boolean results.
fn becomes_logic(case: &Case, schema: &DFSchema) -> bool {
    let is_boolean = |result: &Expr| result.get_type(schema).is_ok_and(|data_type| data_type == DataType::Boolean);
    case.expr.is_none() && case.when_then_expr.len() < 3 && case.when_then_expr.iter().any(|(_, then)| is_boolean(then))
}
