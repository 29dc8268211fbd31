//! What `(a, b) IN ((1, 'x'), (2, 'y'))` says about `a` and `b` apart.

use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;

use super::cast;
use super::terms::Terms;
use crate::key::{KeyType, Value, ValueSet, logical_type};

/// Members of `tuple`, each with a set that holds its value whenever the tuple equals one of `items`.
pub(super) fn bounds<'a>(tuple: &'a Expr, items: &[Expr], terms: &Terms) -> Option<Vec<(&'a Expr, ValueSet)>> {
    let uncast = if let Expr::Cast(cast) = tuple { &cast.expr } else { tuple };
    let call = if let Expr::ScalarFunction(call) = uncast { Some(call) } else { None };
    let members = &call.filter(|call| call.name() == "struct")?.args;
    let compared_type = logical_type(&terms.type_of(tuple)?);
    let (DataType::Struct(own), DataType::Struct(compared)) = (terms.type_of(uncast)?, &compared_type) else {
        return None;
    };
    // A cast matches fields by name.
    if !own.iter().map(|field| field.name()).eq(compared.iter().map(|field| field.name())) {
        return None;
    }
    let mut rows = Vec::new();
    for item in items {
        match item.as_literal()? {
            ScalarValue::Struct(row) if logical_type(row.data_type()) == compared_type => rows.push(row),
            _ => return None,
        }
    }
    let bound = |(at, member): (usize, &'a Expr)| {
        let compared = compared.get(at)?.data_type();
        let values = rows.iter().map(|row| Value::at(row.column(at), 0).into_owned());
        let set = KeyType::of(compared)?.set_of(values);
        Some((member, cast::preimage(&set, &terms.type_of(member)?, compared)?))
    };
    Some(members.iter().enumerate().filter_map(bound).collect())
}
