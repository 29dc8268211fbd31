//! The conditions that name an element of a list, or a key of a map.

use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::functions::core::get_field;
use datafusion::functions_nested::array_has::{array_has_all_udf, array_has_any_udf, array_has_udf};
use datafusion::functions_nested::map_keys::map_keys_udf;
use datafusion::logical_expr::{Expr, ExprSchemable};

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

/// One item of a literal.
#[derive(Clone, Copy)]
struct Item<'a> {
    values: &'a dyn Array,
    at: usize,
}

impl Search<'_> {
    /// `expr` without the casts that change no value, such as one from `INT[]` to `BIGINT[]`.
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
        has: &dyn Fn(Item) -> Reading,
    ) -> Option<Reading> {
        // A NULL in a literal list matches a NULL item, which has no token.
        let has = |item: Item| {
            let is_known =
                item.values.is_valid(item.at) && share_a_key_domain(item.values.data_type(), &self.item_type);
            if is_known { has(item) } else { Reading::loose(Demand::NOTHING) }
        };
        let each = |literal: &Expr| {
            let list = literal.as_literal().filter(|own| !own.is_null())?.to_array().ok()?;
            let Items { values, positions } = Items::of(&list, 0);
            item_type(list.data_type()).map(|_| positions.map(|at| has(Item { values, at })).collect::<Vec<_>>())
        };
        if let Some([list, item]) = arguments_of(test, array_has_udf) {
            let values = item.as_literal().filter(|_| is_list(list))?.to_array().ok()?;
            Some(has(Item { values: &values, at: 0 }))
        } else if let Some([list, items]) = arguments_of(test, array_has_all_udf) {
            // Even a NULL list has all of no items.
            each(items).filter(|each| is_list(list) && !each.is_empty()).map(Reading::all)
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
            && values.iter().all(|value| share_a_key_domain(&value.data_type(), &value_type))
        {
            let key = key.to_array().ok()?;
            let entry = |value: &&ScalarValue| {
                Some(has_entry(Item { values: &key, at: 0 }, Suffix::Value, Some(&value.to_array().ok()?)))
            };
            return values.iter().map(entry).collect::<Option<Vec<_>>>().map(Reading::any);
        }
        let has_value = |subject: &Expr| {
            let key = self.key_taken_by(subject)?.to_array().ok()?;
            Some(has_entry(Item { values: &key, at: 0 }, Suffix::NotNull, None))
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
            Expr::Like(like) => is_strict(&like.expr),
            Expr::BinaryExpr(_) => is_strict(Comparison::of(test).filter(|own| own.op.returns_null_on_null())?.subject),
            _ => {
                let is_keys = |list: &Expr| {
                    arguments_of(self.same_values(list), map_keys_udf).is_some_and(|own| own == [self.key.clone()])
                };
                let has_key = |key: Item| {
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

fn has_element(Item { values, at }: Item) -> Reading {
    let mut token = Token::new();
    let is_exact = spell(values, at, &mut token);
    Reading { demand: Demand::Token(token), is_exact }
}

fn has_entry(Item { values, at }: Item, suffix: Suffix, value: Option<&dyn Array>) -> Reading {
    let mut token = Token::new();
    let is_exact = start_entry(values, at, suffix, &mut token) & value.is_none_or(|own| spell(own, 0, &mut token));
    Reading { demand: Demand::Token(token), is_exact }
}

fn keeps_values(from: &DataType, to: &DataType) -> bool {
    use DataType::{FixedSizeList, List};
    match (logical_type(from), logical_type(to)) {
        (List(from) | FixedSizeList(from, _), List(to)) => share_a_key_domain(from.data_type(), to.data_type()),
        (from, to) => share_a_key_domain(&from, &to),
    }
}
