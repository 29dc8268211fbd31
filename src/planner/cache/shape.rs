//! The shape of a `DataFrame`: its analyzed plan, with a parameter for each literal that a filter compares with.

use std::hash::{Hash, Hasher};
use std::mem::discriminant;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::error::Result;
use datafusion::functions::core::r#struct::StructFunc;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, TableProviderFilterPushDown, TableScan};
use itertools::Itertools;

use super::cacheable::is_constant;
use crate::parameter::{SEARCH_FUNCTIONS, placeholder};

#[derive(Debug)]
pub(crate) struct Shape {
    pub plan: LogicalPlan,
    pub values: Vec<ScalarValue>,
}

impl Shape {
    /// Literals anywhere else stay, since a column's name or type may come from them.
    pub fn of(mut plan: LogicalPlan) -> Result<Self> {
        let mut literals = Literals(Vec::new());
        if let LogicalPlan::Limit(limit) = &mut plan
            && let Some(skip) = limit.skip.take()
        {
            limit.skip = Some(Box::new(literals.take_from_constant(*skip)?.data));
        }
        let plan = plan.transform_down_with_subqueries(|node| match node {
            LogicalPlan::Filter(_) | LogicalPlan::Join(_) => {
                node.map_expressions(|expr| literals.take_from_condition(expr))
            }
            LogicalPlan::TableScan(scan) if !scan.filters.is_empty() => {
                without_copied_filters(scan).map(Transformed::yes)
            }
            _ => Ok(Transformed::no(node)),
        });
        Ok(Self { plan: plan.data()?, values: literals.0 })
    }
}

/// Covers the plan and not the values. It also covers the time zone of each literal, which equality ignores.
impl Hash for Shape {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.plan.hash(state);
        let mut hash_type = |part: &Expr| {
            part.as_literal().map(ScalarValue::data_type).hash(state);
            Ok(TreeNodeRecursion::Continue)
        };
        let _infallible =
            self.plan.apply_with_subqueries(|node| node.apply_expressions(|expr| expr.apply(&mut hash_type)));
    }
}

/// The plan of an `EXECUTE` has been optimized once, so its scans have copies of the filters above them.
fn without_copied_filters(mut scan: TableScan) -> Result<LogicalPlan> {
    let mut support = scan.source.supports_filters_pushdown(&scan.filters.iter().collect_vec())?.into_iter();
    scan.filters.retain(|_| support.next() != Some(TableProviderFilterPushDown::Inexact));
    Ok(LogicalPlan::TableScan(scan))
}

struct Literals(Vec<ScalarValue>);

impl Literals {
    fn take_from_condition(&mut self, condition: Expr) -> Result<Transformed<Expr>> {
        condition.transform_down(|mut part| {
            if let Expr::InList(test) = &mut part {
                let item = self.spread(&test.list)?;
                let is_spread = item.is_some();
                test.list = item.map_or_else(|| std::mem::take(&mut test.list), |item| vec![item]);
                return Ok(Transformed::new_transformed(part, is_spread));
            }
            if !compares(&part) {
                return Ok(Transformed::no(part));
            }
            part.map_children(|operand| match is_constant(&operand) {
                true => self.take_from_constant(operand),
                false => Ok(Transformed::no(operand)),
            })
        })
    }

    fn take_from_constant(&mut self, constant: Expr) -> Result<Transformed<Expr>> {
        let mut taken = constant.transform_down(|part| {
            Ok(match part {
                Expr::Literal(value, None) if can_vary(&value) => Transformed::yes(self.push(value.data_type(), value)),
                Expr::Cast(_) | Expr::TryCast(_) | Expr::Negative(_) | Expr::BinaryExpr(_) => Transformed::no(part),
                Expr::ScalarFunction(ref call) if call.args.len() == 1 || call.func.inner().is::<StructFunc>() => {
                    Transformed::no(part)
                }
                _ => Transformed::new(part, false, TreeNodeRecursion::Jump),
            })
        })?;
        taken.tnr = TreeNodeRecursion::Continue;
        Ok(taken)
    }

    /// One item that stands for all of `items`, if they differ only in their literals.
    fn spread(&mut self, items: &[Expr]) -> Result<Option<Expr>> {
        let Some((first, data_type)) = items.first().and_then(|first| Some((first, literal_in(first)?.data_type())))
        else {
            return Ok(None);
        };
        let value_of = |item| literal_in(item).filter(|value| is_alike(item, first) && value.data_type() == data_type);
        let Some(values) = items.iter().map(|item| value_of(item).cloned()).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let list = SingleRowListArrayBuilder::new(ScalarValue::iter_to_array(values)?).build_list_scalar();
        let parameter = self.push(data_type, list);
        let replace = |part| {
            Ok(if let Expr::Literal(..) = part { Transformed::yes(parameter.clone()) } else { Transformed::no(part) })
        };
        first.clone().transform_up(replace).data().map(Some)
    }

    fn push(&mut self, data_type: DataType, value: ScalarValue) -> Expr {
        self.0.push(value);
        placeholder(self.0.len() - 1, data_type)
    }
}

fn compares(expr: &Expr) -> bool {
    use Operator::*;
    match expr {
        Expr::BinaryExpr(binary) => matches!(binary.op, Eq | NotEq | Lt | LtEq | Gt | GtEq),
        Expr::Between(_) | Expr::Like(_) => true,
        Expr::ScalarFunction(call) => SEARCH_FUNCTIONS.contains(&call.name()),
        _ => false,
    }
}

/// The optimizer makes better plans for the others.
fn can_vary(value: &ScalarValue) -> bool {
    !value.is_null() && !matches!(value, ScalarValue::Boolean(_)) && !value.data_type().is_nested()
}

/// The literal that an item of a list is, under any cast or `to_uuid` that type coercion has added.
fn literal_in(item: &Expr) -> Option<&ScalarValue> {
    let inner = match item {
        Expr::Cast(cast) => &cast.expr,
        Expr::ScalarFunction(call) if call.args.len() == 1 && !item.is_volatile_node() => &call.args[0],
        _ => item,
    };
    if let Expr::Literal(value, None) = inner { Some(value).filter(|value| can_vary(value)) } else { None }
}

fn is_alike(a: &Expr, b: &Expr) -> bool {
    match (a, b) {
        (Expr::Cast(a), Expr::Cast(b)) => a.field == b.field,
        (Expr::ScalarFunction(a), Expr::ScalarFunction(b)) => a.func == b.func,
        _ => discriminant(a) == discriminant(b),
    }
}
