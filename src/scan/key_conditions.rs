//! The filters that compare an index's key with a parameter.

use datafusion::common::DFSchema;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};

use crate::definition::BoundIndex;
use crate::key::{ValueSet, share_a_key_domain};
use crate::lookup::KeyCondition;
use crate::parameter::{as_in_list, position_of};

/// `tested op $n`, or `tested IN $n`.
pub(crate) struct ParameterTest<'a> {
    pub tested: &'a Expr,
    /// `None` for `IN`.
    pub op: Option<Operator>,
    parameter: usize,
}

impl<'a> ParameterTest<'a> {
    pub fn of(filter: &'a Expr) -> Option<Self> {
        use Operator::*;
        let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Eq | Lt | LtEq | Gt | GtEq), right }) = filter else {
            return as_in_list(filter).map(|(tested, parameter)| Self { tested, op: None, parameter });
        };
        match position_of(right) {
            Some(parameter) => Some(Self { tested: left, op: Some(*op), parameter }),
            None => Some(Self { tested: right, op: Some(op.swap()?), parameter: position_of(left)? }),
        }
    }
}

/// For each of `filters`, the condition that it puts on a key of `index`, if any.
pub(super) fn key_conditions(filters: &[&Expr], index: &BoundIndex, schema: &DFSchema) -> Vec<Option<KeyCondition>> {
    let condition = |filter: &&Expr| {
        let ParameterTest { tested, op, parameter } = ParameterTest::of(filter)?;
        let key = index.keys().iter().position(|key| key == tested)?;
        let (data_type, stored) = (tested.get_type(schema).ok()?, index.entry_schema.field(key).data_type());
        // DataFusion equates the two zeros of plain floats only.
        let is_comparable = data_type.is_floating() || !index.key_types[key].is_float();
        (is_comparable && share_a_key_domain(&data_type, stored)).then_some(KeyCondition { key, op, parameter })
    };
    filters.iter().map(condition).collect()
}

/// Whether the key search returns only entries that pass `condition`, whatever the values. It narrows a key exactly
/// only while each key before it has one value.
pub(super) fn is_exact(
    condition: KeyCondition,
    all: &[KeyCondition],
    fixed_sets: &[ValueSet],
    index: &BoundIndex,
) -> bool {
    let has_one_value = |key: usize| {
        let is_equated = all.iter().any(|other| other.key == key && other.op == Some(Operator::Eq));
        fixed_sets[key].single().is_some() || (is_equated && !index.key_types[key].is_float())
    };
    !index.key_types[condition.key].is_float() && (0..condition.key).all(has_one_value)
}
