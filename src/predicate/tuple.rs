//! What a comparison of rows, such as `(a, b) IN ((1, 'x'), (2, 'y'))` or `(a, b) > (1, 'x')`, says about
//! `a` and `b`. DataFusion orders rows by their first difference, with NULL lowest, as [`Value`] does.

use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions::core::r#struct::StructFunc;
use datafusion::logical_expr::Expr;

use super::cast;
use super::terms::Terms;
use crate::key::{KeyType, Value, ValueSet, logical_type};

/// A member of a row, and the literals that it is compared with.
pub(super) struct Member<'a> {
    pub expr: &'a Expr,
    data_type: DataType,
    compared_type: DataType,
    literals: Vec<Value<'static>>,
}

/// The members of `tuple`, if each of `items` is a literal row. A member of an unordered type is `None`.
pub(super) fn members<'a>(tuple: &'a Expr, items: &[Expr], terms: &Terms) -> Option<Vec<Option<Member<'a>>>> {
    let uncast = if let Expr::Cast(cast) = tuple { &cast.expr } else { tuple };
    let call = if let Expr::ScalarFunction(call) = uncast { Some(call) } else { None };
    let exprs = &call.filter(|call| call.func.inner().is::<StructFunc>())?.args;
    let compared_type = logical_type(&terms.type_of(tuple)?);
    let (DataType::Struct(written), DataType::Struct(compared)) = (terms.type_of(uncast)?, &compared_type) else {
        return None;
    };
    // A cast matches fields by name.
    if !written.iter().map(|field| field.name()).eq(compared.iter().map(|field| field.name())) {
        return None;
    }
    let mut rows = Vec::new();
    for item in items {
        match item.as_literal()? {
            ScalarValue::Struct(row) if logical_type(row.data_type()) == compared_type => rows.push(row),
            _ => return None,
        }
    }
    let member = |(at, expr): (usize, &'a Expr)| {
        let compared_type = compared.get(at)?.data_type().clone();
        KeyType::of(&compared_type)?;
        let literals = rows.iter().map(|row| Value::at(row.column(at), 0).into_owned()).collect();
        Some(Member { expr, data_type: terms.type_of(expr)?, compared_type, literals })
    };
    Some(exprs.iter().enumerate().map(member).collect())
}

impl Member<'_> {
    /// A set that holds the member's value whenever it equals one of the literals.
    pub fn equal(&self) -> Option<ValueSet> {
        self.uncast(KeyType::of(&self.compared_type)?.set_of(self.literals.iter().cloned()))
    }

    /// The member's values above the first literal or, unless `above`, below it.
    pub fn beyond(&self, above: bool) -> Option<ValueSet> {
        let literal = self.literals.first()?;
        self.uncast(match above {
            true => ValueSet::range(KeyType::of(&self.compared_type)?.after(literal), None),
            false => ValueSet::range(Value::Null, Some(literal.clone())),
        })
    }

    fn uncast(&self, compared: ValueSet) -> Option<ValueSet> {
        cast::preimage(&compared, &self.data_type, &self.compared_type)
    }
}
