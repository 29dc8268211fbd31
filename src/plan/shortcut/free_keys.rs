//! The parameters that do nothing but name a key, so that another value needs no new proof.

use std::collections::HashSet;

use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchemaRef, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use itertools::Itertools;

use super::form::{Form, position_of};
use crate::definition::normalize;
use crate::dialect::{UUID, parse_uuid, rewritten};
use crate::key::{KeyType, Value};
use crate::lookup::Lookup;

#[derive(Debug)]
pub(super) struct FreeKey {
    pub parameter: usize,
    /// Its position among the index's keys.
    pub key: usize,
    data_type: DataType,
}

impl FreeKey {
    /// Those of `lookup`, which serves `form` with `values` and leaves `residual` to be applied.
    pub fn all_of(
        lookup: &Lookup,
        residual: &[Expr],
        form: &Form,
        values: &[ScalarValue],
        schema: &DFSchemaRef,
        session: &dyn Session,
    ) -> Vec<Self> {
        let index = &lookup.index.bound;
        // The search is exact for these keys, and so needs no filter after it.
        let has_plain_keys = lookup.index.kind.is_ordered() && lookup.parts.is_empty();
        let pinned = lookup.key_sets.iter().take_while(|set| has_plain_keys && set.single().is_some()).count();
        let table = form.table.columns();
        let free_key = |(position, condition): (usize, &Expr)| {
            let (compared, parameter) = as_equality(condition)?;
            let compared = normalize(rewritten(compared.clone(), schema, session).ok()?, schema, session).ok()?;
            let key = index.keys()[..pinned].iter().position(|key| *key == compared)?;
            let conditions =
                || form.conditions.iter().enumerate().filter(|(at, _)| *at != position).map(|(_, own)| own);
            let keys = index.keys().iter().enumerate().filter(|(at, _)| *at != key).map(|(_, own)| own);
            let read: HashSet<_> =
                conditions().chain(keys).chain(&index.predicate).chain(residual).flat_map(Expr::column_refs).collect();
            let is_alone = read.is_disjoint(&compared.column_refs())
                && !conditions().any(|other| has_parameter(other, parameter))
                && !table.decides_by_file(&compared);
            let free = Self { parameter, key, data_type: index.entry_schema.field(key).data_type().clone() };
            (is_alone && free.value_among(values) == lookup.key_sets[key].single()).then_some(free)
        };
        form.conditions.iter().enumerate().filter_map(free_key).collect_vec()
    }

    /// `None` unless SQL compares the two types with no rounding or change of unit, and parses nothing but a UUID.
    pub fn value_among(&self, values: &[ScalarValue]) -> Option<Value<'static>> {
        let value = &values[self.parameter];
        if let Some(text) = value.try_as_str().filter(|_| self.data_type == UUID) {
            return parse_uuid(text?).ok().map(Value::bytes);
        }
        let given = value.data_type();
        let is_exact = (given.is_integer() && self.data_type.is_integer())
            || (given.is_string() && self.data_type.is_string())
            || (given == self.data_type && KeyType::of(&given).is_some_and(|own| !own.is_float()));
        (is_exact && !value.is_null()).then(|| Value::of(value))?
    }
}

/// What `condition` sets equal to a parameter, if that has no parameter itself, and the parameter's position.
fn as_equality(condition: &Expr) -> Option<(&Expr, usize)> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else {
        return None;
    };
    let ((compared, Expr::Placeholder(parameter)) | (Expr::Placeholder(parameter), compared)) = (&**left, &**right)
    else {
        return None;
    };
    let has_another = compared.exists(|part| Ok(matches!(part, Expr::Placeholder(_)))).ok()?;
    (!has_another).then_some((compared, position_of(&parameter.id)?))
}

fn has_parameter(condition: &Expr, parameter: usize) -> bool {
    let is_it = |part: &Expr| Ok(matches!(part, Expr::Placeholder(own) if position_of(&own.id) == Some(parameter)));
    condition.exists(is_it).unwrap_or(true)
}
