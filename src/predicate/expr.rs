//! Small operations on DataFusion expressions.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, Volatility, binary_expr};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use itertools::Itertools;

use crate::batch::batch_of;
use crate::error::bail;
use crate::key::Value;
use crate::parameter::{Slot, has_parameter, position_of};

/// `expr` without table qualifiers and aliases.
pub(crate) fn unqualified(expr: Expr) -> Result<Expr> {
    let stripped = expr.transform_up(|expr| {
        Ok(match expr {
            Expr::Column(column) => Transformed::yes(Expr::Column(Column::from_name(column.name))),
            Expr::Alias(alias) => Transformed::yes(*alias.expr),
            other => Transformed::no(other),
        })
    })?;
    Ok(stripped.data)
}

/// The operands of a chain of `AND`s or `OR`s, found without recursion: chains can be long.
pub(crate) fn operands(expr: &Expr, chained: Operator) -> Vec<&Expr> {
    let mut pending = vec![expr];
    let mut found = Vec::new();
    while let Some(expr) = pending.pop() {
        match expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if *op == chained => pending.extend([&**right, &**left]),
            other => found.push(other),
        }
    }
    found
}

/// The conjunction of `conjuncts`, as a balanced tree.
pub(crate) fn conjoin(conjuncts: impl IntoIterator<Item = Expr>) -> Option<Expr> {
    conjuncts.into_iter().tree_reduce(Expr::and)
}

pub(crate) fn contains(expr: &Expr, part: &Expr) -> bool {
    expr.exists(|node| Ok(node == part)).unwrap_or(false)
}

/// The first part of `expr` that is not a fixed function of the row's own columns.
pub(crate) fn find_mutable_part(expr: &Expr) -> Option<&Expr> {
    let is_mutable = |expr: &Expr| match expr {
        Expr::ScalarFunction(call) => call.func.signature().volatility != Volatility::Immutable,
        Expr::HigherOrderFunction(call) => call.func.signature().volatility != Volatility::Immutable,
        _ => matches!(
            expr,
            Expr::ScalarVariable(..)
                | Expr::Placeholder(_)
                | Expr::OuterReferenceColumn(..)
                | Expr::Exists(_)
                | Expr::InSubquery(_)
                | Expr::SetComparison(_)
                | Expr::ScalarSubquery(_)
                | Expr::AggregateFunction(_)
                | Expr::WindowFunction(_)
                | Expr::GroupingSet(_)
                | Expr::Unnest(_)
        ),
    };
    let mut found = None;
    let walked = expr.apply(|expr| {
        found = is_mutable(expr).then_some(expr);
        Ok(found.map_or(TreeNodeRecursion::Continue, |_| TreeNodeRecursion::Stop))
    });
    walked.map_or(Some(expr), |_| found)
}

/// Whether a scan could evaluate `expr`, with the same result as an operator above it.
pub(crate) fn is_row_local(expr: &Expr) -> Result<bool> {
    let needs_more = expr.exists(|part| {
        let is_outside = matches!(
            part,
            Expr::ScalarSubquery(_)
                | Expr::InSubquery(_)
                | Expr::Exists(_)
                | Expr::SetComparison(_)
                | Expr::OuterReferenceColumn(..)
                | Expr::AggregateFunction(_)
        );
        let is_unbound = matches!(part, Expr::Placeholder(_)) && position_of(part).is_none();
        let is_async = matches!(part, Expr::ScalarFunction(call) if call.func.as_async().is_some());
        Ok(is_outside || is_unbound || is_async || part.is_volatile_node())
    })?;
    Ok(!needs_more)
}

/// The physical form of a coerced expression over batches of `schema`. Any parameter must be
/// [bound](crate::parameter::bind_physical) before it is evaluated.
pub(crate) fn compile(expr: &Expr, schema: &SchemaRef, props: &ExecutionProps) -> Result<Arc<dyn PhysicalExpr>> {
    if has_parameter(expr) {
        return compile(&Slot::default().connect(expr.clone())?.data, schema, props);
    }
    if !expr.exists(|part| Ok(matches!(part, Expr::Lambda(_))))? {
        return create_physical_expr(expr, &DFSchema::try_from(schema.clone())?, props, &Default::default());
    }
    // A lambda's parameters join the schema, where one named like an unqualified column is ambiguous.
    const QUALIFIER: &str = "row";
    let qualified = expr.clone().transform_up(|part| match part {
        Expr::Column(column) => Ok(Transformed::yes(Expr::Column(Column::new(Some(QUALIFIER), column.name)))),
        other => Ok(Transformed::no(other)),
    })?;
    let schema = DFSchema::try_from_qualified_schema(QUALIFIER, schema)?;
    create_physical_expr(&qualified.data, &schema, props, &Default::default())
}

/// The value of `expr` on one row, as DataFusion computes it.
pub(super) fn evaluate(expr: &Expr, row: &[(&str, ScalarValue)], props: &ExecutionProps) -> Result<ScalarValue> {
    let fields = row.iter().map(|(name, value)| Field::new(*name, value.data_type(), true));
    let schema = Arc::new(Schema::new(fields.collect_vec()));
    let columns = row.iter().map(|(_, value)| value.to_array()).try_collect()?;
    let value = compile(expr, &schema, props)?.evaluate(&batch_of(schema.clone(), columns, 1)?)?;
    ScalarValue::try_from_array(&value.into_array(1)?, 0)
}

/// `condition`, unqualified and type-coerced. Each operand of an AND or OR is coerced alone, since
/// DataFusion takes quadratic time over a whole chain.
pub(crate) fn coerced_filter(condition: &Expr, schema: &DFSchema) -> Result<Expr> {
    if let Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) = condition {
        let parts: Vec<Expr> =
            operands(condition, *op).into_iter().map(|part| coerced_filter(part, schema)).try_collect()?;
        return Ok(parts.into_iter().tree_reduce(|a, b| binary_expr(a, *op, b)).unwrap_or_default());
    }
    let condition = unqualified(condition.clone())?;
    for column in condition.column_refs() {
        schema.index_of_column(column)?;
    }
    let condition = condition.rewrite(&mut TypeCoercionRewriter::new(schema))?.data;
    match condition.get_type(schema)? {
        DataType::Boolean => Ok(condition),
        DataType::Null => condition.cast_to(&DataType::Boolean, schema),
        other => bail!(Invalid, "{condition} is not a condition: its type is {other}, not Boolean"),
    }
}

/// Whether `condition` is a float equality that could match both zeros.
///
/// Such a filter must stay in the plan. Under `x = 0`, DataFusion takes `x` for a constant, and `ORDER BY x, id` sorts
/// by `id` alone. Without the filter it would put -0.0 before 0.0.
pub(crate) fn may_equate_signed_zeros(condition: &Expr, schema: &DFSchema) -> bool {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else {
        return false;
    };
    let may_be_zero = |side: &Expr| side.as_literal().and_then(Value::of).is_none_or(is_float_zero);
    left.get_type(schema).is_ok_and(|data_type| data_type.is_floating()) && may_be_zero(left) && may_be_zero(right)
}

/// Whether `condition` has a test such as `s['x'] IN (0.0, 1.0)`, whose result the optimizer can still change. The list
/// tells the two zeros apart, until DataFusion computes `s['x']` as a column and turns it into equalities.
pub(crate) fn has_float_zero_in_list(condition: &Expr) -> Result<bool> {
    let is_zero = |item: &Expr| {
        let float = constant(item).filter(|value| value.data_type().is_floating());
        float.as_ref().and_then(Value::of).is_some_and(is_float_zero)
    };
    condition.exists(|part| {
        Ok(matches!(part, Expr::InList(test) if test.expr.try_as_col().is_none() && test.list.iter().any(is_zero)))
    })
}

fn is_float_zero(value: Value) -> bool {
    [0.0, -0.0].map(Value::float).contains(&value)
}

/// The value of a literal, after the casts that coercion puts on it.
pub(super) fn constant(expr: &Expr) -> Option<ScalarValue> {
    match expr {
        Expr::Literal(value, _) => Some(value.clone()),
        Expr::Cast(cast) => constant(&cast.expr)?.cast_to(cast.field.data_type()).ok(),
        Expr::Negative(inner) => constant(inner)?.arithmetic_negate().ok(),
        _ => None,
    }
}
