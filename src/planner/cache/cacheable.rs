//! Which logical plans can be cached, and which of their parameters can change from run to run.

use std::collections::BTreeSet;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, Volatility};

use crate::parameter::{position_of, positions_in};
use crate::planner::rules::index_scans::scan_only_function;
use crate::predicate::{find_mutable_part, operands};

/// Functions whose result's type follows from the types of their arguments alone.
const TYPED_BY_TYPES: [&str; 8] = ["coalesce", "greatest", "least", "make_array", "nullif", "nvl", "strpos", "struct"];

/// The parameters that planning needs the values of, as in `lag(x, $1)` or `round(price, $1)`, and those that are NULL.
/// Each value of these gets its own plan. `None` if `plan` cannot be cached at all.
pub(crate) fn pinned_parameters(plan: &LogicalPlan, values: &[ScalarValue]) -> Result<Option<Vec<usize>>> {
    let nulls = (0..values.len()).filter(|&at| values[at].is_null());
    let mut finder = PinFinder { pinned: nulls.collect(), is_cacheable: scan_only_function(plan, false)?.is_none() };
    plan.apply_with_subqueries(|node| {
        use LogicalPlan::*;
        let may_vary = match node {
            Projection(_) | Filter(_) | Window(_) | Aggregate(_) | Sort(_) | Join(_) | Union(_) | Distinct(_) => true,
            TableScan(_) | EmptyRelation(_) | Subquery(_) | SubqueryAlias(_) | Unnest(_) => true,
            // Any other limit is pushed into the operators below it.
            Limit(_) => std::ptr::eq(node, plan),
            // These are evaluated during planning, even `random()`.
            Values(rows) => {
                finder.is_cacheable &= rows.values.iter().flatten().all(|value| find_mutable_part(value).is_none());
                false
            }
            _ => {
                finder.is_cacheable = false;
                false
            }
        };
        if let Subquery(subquery) = node
            && !subquery.outer_ref_columns.is_empty()
        {
            finder.pin_above_aggregates(&subquery.subquery)?;
        }
        let schema = merge_schema(&node.inputs());
        match node {
            Filter(filter) => finder.visit_filter(&filter.predicate, &schema),
            _ => node.apply_expressions(|expr| finder.visit(expr, may_vary, &schema)),
        }
    })?;
    Ok(finder.is_cacheable.then(|| finder.pinned.into_iter().collect()))
}

struct PinFinder {
    pinned: BTreeSet<usize>,
    is_cacheable: bool,
}

impl PinFinder {
    fn pin(&mut self, expr: &Expr) -> Result<TreeNodeRecursion> {
        self.pinned.extend(positions_in(expr));
        self.is_cacheable &= !calls_a_stable_function(expr);
        Ok(TreeNodeRecursion::Continue)
    }

    /// To turn a correlated subquery into a join, the optimizer evaluates it for a key that has no rows. It cannot do
    /// that for `HAVING count(*) < $1`, and would give NULL in place of 0.
    fn pin_above_aggregates(&mut self, subquery: &LogicalPlan) -> Result<TreeNodeRecursion> {
        subquery.apply(|node| match node.exists(|below| Ok(matches!(below, LogicalPlan::Aggregate(_))))? {
            true => node.apply_expressions(|expr| self.pin(expr)),
            false => Ok(TreeNodeRecursion::Jump),
        })
    }

    fn visit_filter(&mut self, predicate: &Expr, schema: &DFSchema) -> Result<TreeNodeRecursion> {
        for condition in operands(predicate, Operator::And) {
            // Here NULL and FALSE come to the same, so the pattern may vary.
            match matches_a_regex(condition) {
                Some(true) => condition.apply_children(|operand| self.visit(operand, true, schema))?,
                _ => self.visit(condition, true, schema)?,
            };
        }
        Ok(TreeNodeRecursion::Continue)
    }

    /// `may_vary` is whether the parent of `expr` can do without its value, if it is a constant.
    #[recursive::recursive]
    fn visit(&mut self, expr: &Expr, may_vary: bool, schema: &DFSchema) -> Result<TreeNodeRecursion> {
        if is_constant(expr) {
            return if may_vary { Ok(TreeNodeRecursion::Continue) } else { self.pin(expr) };
        }
        self.is_cacheable &= match expr {
            Expr::Placeholder(_) | Expr::ScalarVariable(..) => false,
            // The optimizer may build the query's start time into such a call.
            Expr::ScalarFunction(call) => !is_stable(call) && call.func.as_async().is_none(),
            _ => true,
        };
        expr.apply_children(|child| {
            let may_vary = match expr {
                Expr::Alias(_) => may_vary,
                // The optimizer turns `s ~ '.*'` into `s IS NOT NULL`, which differs for a NULL.
                _ if matches_a_regex(expr).is_some() => false,
                Expr::ScalarFunction(call) => is_constant(child) && may_take_any_value(call, expr, child, schema),
                Expr::AggregateFunction(_) | Expr::WindowFunction(_) | Expr::HigherOrderFunction(_) => false,
                Expr::GroupingSet(_) => false,
                _ => true,
            };
            self.visit(child, may_vary, schema)
        })
    }
}

/// `Some(true)` if `expr` tests that a regular expression matches, and `Some(false)` if it tests that one does not.
fn matches_a_regex(expr: &Expr) -> Option<bool> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { op: Operator::RegexMatch | Operator::RegexIMatch, .. }) => Some(true),
        Expr::BinaryExpr(BinaryExpr { op: Operator::RegexNotMatch | Operator::RegexNotIMatch, .. }) => Some(false),
        Expr::ScalarFunction(call) if call.name() == "regexp_like" => Some(true),
        _ => None,
    }
}

/// Whether the type of `whole`, which is `call`, is sure not to depend on the value of `argument`. It does for
/// `round(decimal, 2)` and `date_part('epoch', ts)`.
fn may_take_any_value(call: &ScalarFunction, whole: &Expr, argument: &Expr, schema: &DFSchema) -> bool {
    let (Ok(result), Ok(argument)) = (whole.get_type(schema), argument.get_type(schema)) else {
        return false;
    };
    let is_a_plain_number = result.is_integer() || result.is_floating();
    TYPED_BY_TYPES.contains(&call.name())
        || result == DataType::Boolean
        || result.is_string()
        || (is_a_plain_number && !argument.is_string())
}

/// Whether `expr` has one value throughout a run.
pub(super) fn is_constant(expr: &Expr) -> bool {
    let depends_on_more = expr.exists(|part| {
        use Expr::*;
        Ok(match part {
            Literal(..) | Cast(_) | TryCast(_) | BinaryExpr(_) | Not(_) | Negative(_) | Case(_) => false,
            IsNull(_) | IsNotNull(_) | Between(_) | InList(_) | Like(_) => false,
            ScalarFunction(call) => part.is_volatile_node() || call.func.as_async().is_some(),
            _ => position_of(part).is_none(),
        })
    });
    depends_on_more.is_ok_and(|depends| !depends)
}

/// Whether `expr` has a call such as `now()`, whose value is new in each run.
pub(super) fn calls_a_stable_function(expr: &Expr) -> bool {
    expr.exists(|part| Ok(matches!(part, Expr::ScalarFunction(call) if is_stable(call)))).unwrap_or(true)
}

fn is_stable(call: &ScalarFunction) -> bool {
    call.func.signature().volatility == Volatility::Stable
}
