//! The conditions that name an element of a list, or a key of a map.

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::functions::core::get_field;
use datafusion::functions_nested::array_has::{array_has_all_udf, array_has_any_udf, array_has_udf};
use datafusion::functions_nested::map_keys::map_keys_udf;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{Expr, ExprSchemable, Like};

use super::items::{Items, Suffix, item_type, spell, start_entry};
use crate::key::{KeyType, logical_type, share_a_key_domain};
use crate::kind::syntax::{Comparison, Equality, arguments_of};
use crate::kind::{Demand, Reading, Token};

pub(super) fn read(key: &Expr, test: &Expr, schema: &DFSchema) -> Option<Reading> {
    let key_type = key.get_type(schema).ok()?;
    let search = Search { key, item_type: item_type(&key_type)?, schema };
    match key_type {
        DataType::Map(..) => search.in_map(test),
        _ => search.among_items(test, &|list| search.same_values(list) == key, &has_element),
    }
}

struct Search<'a> {
    key: &'a Expr,
    item_type: DataType,
    schema: &'a DFSchema,
}

impl Search<'_> {
    /// `expr` without the casts that lose no value, such as one from `INT[]` to `BIGINT[]`.
    fn same_values<'a>(&self, mut expr: &'a Expr) -> &'a Expr {
        while let Expr::Cast(cast) = expr
            && expr != self.key
            && cast.expr.get_type(self.schema).is_ok_and(|from| keeps_values(&from, cast.field.data_type()))
        {
            expr = &cast.expr;
        }
        expr
    }

    /// A test of which items a list has. `is_list` knows that list, and `has` gives what it takes to have one.
    fn among_items(
        &self,
        test: &Expr,
        is_list: &dyn Fn(&Expr) -> bool,
        has: &dyn Fn(&dyn Array) -> Reading,
    ) -> Option<Reading> {
        // A NULL in a literal list matches a NULL item, which has no token.
        let has =
            |item: ArrayRef| narrowed(&item, &self.item_type).map_or(Reading::loose(Demand::NOTHING), |own| has(&own));
        let each = |literal: &Expr| {
            let list = literal.as_literal().filter(|own| !own.is_null())?.to_array().ok()?;
            let Items { values, positions } = Items::of(&list, 0);
            item_type(list.data_type()).map(|_| positions.map(|at| has(values.slice(at, 1))).collect::<Vec<_>>())
        };
        if let Some([list, item]) = arguments_of(test, array_has_udf) {
            Some(has(item.as_literal().filter(|_| is_list(list))?.to_array().ok()?))
        } else if let Some([list, items]) = arguments_of(test, array_has_all_udf) {
            // Even a NULL list has all of no items.
            let each = each(items).filter(|_| is_list(list))?;
            Some(if each.is_empty() { Reading::loose(Demand::NOTHING) } else { Reading::all(each) })
        } else if let Some([left, right]) = arguments_of(test, array_has_any_udf) {
            let items = if is_list(left) { Some(right) } else { is_list(right).then_some(left) };
            each(items?).map(Reading::any)
        } else {
            None
        }
    }

    fn in_map(&self, test: &Expr) -> Option<Reading> {
        if let Some(Equality { subject, values }) = Equality::of(test)
            && let subject = self.same_values(subject)
            && let Some(key) = self.key_taken_by(subject)
            && let Ok(value_type) = subject.get_type(self.schema)
            && KeyType::of(&value_type).is_some()
            && let Ok(key) = key.to_array()
            && let Some(values) =
                values.iter().map(|value| narrowed(&value.to_array().ok()?, &value_type)).collect::<Option<Vec<_>>>()
        {
            return Some(Reading::any(values.iter().map(|value| has_entry(&key, Suffix::Value, Some(value)))));
        }
        let has_value = |subject: &Expr| {
            let key = self.key_taken_by(subject)?.to_array().ok()?;
            Some(has_entry(&key, Suffix::NotNull, None))
        };
        // These are not TRUE of a NULL, nor of one that has been cast.
        let is_strict = |mut subject: &Expr| {
            while let Expr::Cast(cast) = subject {
                subject = &cast.expr;
            }
            has_value(subject).map(|reading| Reading::loose(reading.demand))
        };
        match test {
            Expr::IsNotNull(subject) => has_value(subject),
            Expr::Like(Like { expr, .. }) => is_strict(expr),
            Expr::InList(InList { expr, list, .. }) if !list.is_empty() => is_strict(expr),
            flag if self.key_taken_by(flag).is_some() => is_strict(flag),
            Expr::BinaryExpr(_) => is_strict(Comparison::of(test).filter(|own| own.op.returns_null_on_null())?.subject),
            _ => {
                let is_keys = |list: &Expr| {
                    arguments_of(self.same_values(list), map_keys_udf).is_some_and(|own| own == [self.key.clone()])
                };
                let has_key = |key: &dyn Array| {
                    Reading::any([Suffix::Null, Suffix::NotNull].map(|suffix| has_entry(key, suffix, None)))
                };
                self.among_items(test, &is_keys, &has_key)
            }
        }
    }

    /// The `k` of `m[k]`. For a map in a struct, DataFusion makes one call of `s['m'][k]`.
    fn key_taken_by<'a>(&self, subject: &'a Expr) -> Option<&'a ScalarValue> {
        let (key, map) = arguments_of(subject, get_field)?.split_last()?;
        let is_ours = map == std::slice::from_ref(self.key) || Some(map) == arguments_of(self.key, get_field);
        key.as_literal()
            .filter(|key| is_ours && !key.is_null() && share_a_key_domain(&key.data_type(), &self.item_type))
    }
}

/// Here and below, an array is of one value.
fn has_element(element: &dyn Array) -> Reading {
    let mut token = Token::new();
    let is_exact = spell(element, 0, &mut token);
    Reading { demand: Demand::Token(token), is_exact }
}

fn has_entry(key: &dyn Array, suffix: Suffix, value: Option<&dyn Array>) -> Reading {
    let mut token = Token::new();
    let is_exact = start_entry(key, 0, suffix, &mut token) & value.is_none_or(|own| spell(own, 0, &mut token));
    Reading { demand: Demand::Token(token), is_exact }
}

/// Whether a cast keeps any two values apart, as those do that DataFusion adds to match a literal.
fn keeps_values(from: &DataType, to: &DataType) -> bool {
    use DataType::{Decimal128, FixedSizeList, Float32, Float64, List, Timestamp};
    match (logical_type(from), logical_type(to)) {
        (List(from) | FixedSizeList(from, _), List(to)) => keeps_values(from.data_type(), to.data_type()),
        (Timestamp(coarse, zone), Timestamp(fine, other)) => coarse <= fine && zone.is_some() == other.is_some(),
        (Decimal128(_, coarse), Decimal128(_, fine)) => coarse <= fine,
        (from, Decimal128(_, scale)) => from.is_integer() && scale >= 0,
        (Float32, Float64) => true,
        (from, to) => share_a_key_domain(&from, &to),
    }
}

/// A literal in the type that the index has, unless it is NULL or that type cannot hold it.
fn narrowed(value: &ArrayRef, stored: &DataType) -> Option<ArrayRef> {
    let has_that_type =
        || cast(value, stored).ok().filter(|own| cast(own, value.data_type()).is_ok_and(|back| *back == **value));
    match share_a_key_domain(value.data_type(), stored) {
        _ if value.logical_null_count() > 0 => None,
        true => Some(value.clone()),
        false => keeps_values(stored, value.data_type()).then(has_that_type)?,
    }
}
