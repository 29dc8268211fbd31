//! The parameters that only give an index key its value, so that another value needs no new proof.

use std::collections::HashSet;

use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::Session;
use datafusion::common::{DFSchemaRef, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, col};

use crate::definition::{BoundIndex, normalize};
use crate::dialect::{UUID, parse_uuid, with_function_rewrites};
use crate::key::{KeyType, Value};
use crate::lookup::Lookup;
use crate::parameter::{has_parameter, position_of};
use crate::table::Table;

/// The `$1` of `key = $1`, if no other filter, other key or index predicate reads that key's columns.
#[derive(Debug)]
pub(super) struct KeyParameter {
    pub parameter: usize,
    /// The position among the filters.
    pub filter: usize,
    /// The position among the index's keys.
    pub key: usize,
    key_type: DataType,
}

impl KeyParameter {
    /// Finds the key parameters of `lookup`, which was planned for `filters` with `values` and leaves `residual`.
    pub fn find_all(
        lookup: &Lookup,
        residual: &[Expr],
        filters: &[Expr],
        values: &[ScalarValue],
        table: &dyn Table,
        schema: &DFSchemaRef,
        session: &dyn Session,
    ) -> Vec<Self> {
        let index = &lookup.index.bound;
        // The search is exact for these keys, and so needs no filter after it.
        let has_plain_keys = lookup.index.kind.is_ordered() && lookup.parts.is_empty();
        let fixed_keys = lookup.key_sets.iter().take_while(|set| has_plain_keys && set.single().is_some()).count();
        let columns = table.columns();
        let key_parameter = |(position, filter): (usize, &Expr)| {
            let (compared, parameter) = as_equality(filter)?;
            let compared =
                normalize(with_function_rewrites(compared.clone(), schema, session).ok()?, schema, session).ok()?;
            let key = index.keys()[..fixed_keys].iter().position(|key| *key == compared)?;
            let others = all_but(filters, position).chain(all_but(index.keys(), key));
            let read_elsewhere: HashSet<_> =
                others.chain(&index.predicate).chain(residual).flat_map(Expr::column_refs).collect();
            let is_independent = read_elsewhere.is_disjoint(&compared.column_refs())
                && !all_but(filters, position).any(|other| has_parameter(other, |at| at == parameter))
                // The files that are kept would depend on the value.
                && !compared.column_refs().into_iter().any(|column| columns.is_partition_filter(&col(column.clone())));
            let key_type = index.entry_schema.field(key).data_type().clone();
            let found = Self { parameter, filter: position, key, key_type };
            (is_independent && found.key_value(values) == lookup.key_sets[key].single()).then_some(found)
        };
        filters.iter().enumerate().filter_map(key_parameter).collect()
    }

    /// Whether `entry_filter` came from this parameter's filter. That may have been simplified to read an included
    /// column and not the key, as `CAST(i AS BIGINT) = 7` is to `i = 7`. No other filter reads the key's columns.
    pub fn is_origin_of(&self, entry_filter: &Expr, index: &BoundIndex) -> bool {
        let (key_columns, read) = (index.keys()[self.key].column_refs(), entry_filter.column_refs());
        index.stored().any(|(on_table, field)| {
            read.iter().any(|column| column.name == *field.name()) && !on_table.column_refs().is_disjoint(&key_columns)
        })
    }

    /// The parameter's value as a key. `None` if comparing the two types rounds, changes units or parses a non-UUID.
    pub fn key_value(&self, values: &[ScalarValue]) -> Option<Value<'static>> {
        let value = &values[self.parameter];
        if let Some(text) = value.try_as_str().filter(|_| self.key_type == UUID) {
            return parse_uuid(text?).ok().map(Value::bytes);
        }
        let given = value.data_type();
        let is_exact = (given.is_integer() && self.key_type.is_integer())
            || (given.is_string() && self.key_type.is_string())
            || (given == self.key_type && KeyType::of(&given).is_some_and(|key_type| !key_type.is_float()));
        (is_exact && !value.is_null()).then(|| Value::of(value))?
    }
}

fn all_but(exprs: &[Expr], position: usize) -> impl Iterator<Item = &Expr> {
    exprs[..position].iter().chain(&exprs[position + 1..])
}

/// For `expr = $n`, where `expr` has no parameter: `expr`, and the parameter's position.
fn as_equality(filter: &Expr) -> Option<(&Expr, usize)> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = filter else {
        return None;
    };
    let (compared, parameter) =
        position_of(right).map(|at| (left, at)).or_else(|| Some((right, position_of(left)?)))?;
    (!has_parameter(compared, |_| true)).then_some((compared, parameter))
}
