//! Token queries for the conditions that name an element of a list, or a key of a map.

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::functions::core::get_field;
use datafusion::functions_nested::array_has::{array_has_all_udf, array_has_any_udf, array_has_udf};
use datafusion::functions_nested::map_keys::map_keys_udf;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{Expr, ExprSchemable, Like};

use super::items::{Items, Suffix, encode_value, item_type, start_entry};
use crate::key::{KeyType, logical_type, share_a_key_domain};
use crate::kind::syntax::{Comparison, Equality, call_arguments};
use crate::kind::{Token, TokenFilter, TokenQuery};

pub(super) fn read(key: &Expr, test: &Expr, schema: &DFSchema) -> Option<TokenFilter> {
    let key_type = key.get_type(schema).ok()?;
    let search = Search { key, item_type: item_type(&key_type)?, schema };
    match key_type {
        DataType::Map(..) => search.in_map(test),
        _ => search.in_list(test, &|list| search.strip_lossless_casts(list) == key, &has_element),
    }
}

struct Search<'a> {
    key: &'a Expr,
    item_type: DataType,
    schema: &'a DFSchema,
}

impl Search<'_> {
    /// Strips the casts that lose no value from `expr`, such as one from `INT[]` to `BIGINT[]`.
    fn strip_lossless_casts<'a>(&self, mut expr: &'a Expr) -> &'a Expr {
        while let Expr::Cast(cast) = expr
            && expr != self.key
            && cast.expr.get_type(self.schema).is_ok_and(|from| is_lossless_cast(&from, cast.field.data_type()))
        {
            expr = &cast.expr;
        }
        expr
    }

    /// Analyzes a list membership test. `is_list` recognises the indexed list, and `has` gives the filter for one item.
    fn in_list(
        &self,
        test: &Expr,
        is_list: &dyn Fn(&Expr) -> bool,
        has: &dyn Fn(&dyn Array) -> TokenFilter,
    ) -> Option<TokenFilter> {
        // A NULL in a literal list matches a NULL item, which has no token.
        let has = |item: ArrayRef| {
            cast_to_stored(&item, &self.item_type)
                .map_or(TokenFilter::inexact(TokenQuery::MATCH_ALL), |item| has(&item))
        };
        let each = |literal: &Expr| {
            let list = literal.as_literal().filter(|list| !list.is_null())?.to_array().ok()?;
            let Items { values, positions } = Items::of(&list, 0);
            item_type(list.data_type()).map(|_| positions.map(|at| has(values.slice(at, 1))).collect::<Vec<_>>())
        };
        if let Some([list, item]) = call_arguments(test, array_has_udf) {
            Some(has(item.as_literal().filter(|_| is_list(list))?.to_array().ok()?))
        } else if let Some([list, items]) = call_arguments(test, array_has_all_udf) {
            // Even a NULL list has all of no items.
            let each = each(items).filter(|_| is_list(list))?;
            Some(if each.is_empty() { TokenFilter::inexact(TokenQuery::MATCH_ALL) } else { TokenFilter::all(each) })
        } else if let Some([left, right]) = call_arguments(test, array_has_any_udf) {
            let items = if is_list(left) { Some(right) } else { is_list(right).then_some(left) };
            each(items?).map(TokenFilter::any)
        } else {
            None
        }
    }

    fn in_map(&self, test: &Expr) -> Option<TokenFilter> {
        if let Some(Equality { subject, values }) = Equality::of(test)
            && let subject = self.strip_lossless_casts(subject)
            && let Some(key) = self.accessed_key(subject)
            && let Ok(value_type) = subject.get_type(self.schema)
            && KeyType::of(&value_type).is_some()
            && let Ok(key) = key.to_array()
            && let Some(values) = values
                .iter()
                .map(|value| cast_to_stored(&value.to_array().ok()?, &value_type))
                .collect::<Option<Vec<_>>>()
        {
            return Some(TokenFilter::any(values.iter().map(|value| has_entry(&key, Suffix::Value, Some(value)))));
        }
        let has_value = |subject: &Expr| {
            let key = self.accessed_key(subject)?.to_array().ok()?;
            Some(has_entry(&key, Suffix::NotNull, None))
        };
        // The remaining tests are never TRUE of a NULL, even through a cast, so the key must have a value.
        let is_strict = |mut subject: &Expr| {
            while let Expr::Cast(cast) = subject {
                subject = &cast.expr;
            }
            has_value(subject).map(|filter| TokenFilter::inexact(filter.token_query))
        };
        match test {
            Expr::IsNotNull(subject) => has_value(subject),
            Expr::Like(Like { expr, .. }) => is_strict(expr),
            Expr::InList(InList { expr, list, .. }) if !list.is_empty() => is_strict(expr),
            flag if self.accessed_key(flag).is_some() => is_strict(flag),
            Expr::BinaryExpr(_) => {
                is_strict(Comparison::of(test).filter(|comparison| comparison.op.returns_null_on_null())?.subject)
            }
            _ => {
                let is_keys = |list: &Expr| {
                    call_arguments(self.strip_lossless_casts(list), map_keys_udf)
                        .is_some_and(|arguments| arguments == [self.key.clone()])
                };
                let has_key = |key: &dyn Array| {
                    TokenFilter::any([Suffix::Null, Suffix::NotNull].map(|suffix| has_entry(key, suffix, None)))
                };
                self.in_list(test, &is_keys, &has_key)
            }
        }
    }

    /// The `k` of `m[k]`. For a map in a struct, DataFusion makes one call of `s['m'][k]`.
    fn accessed_key<'a>(&self, subject: &'a Expr) -> Option<&'a ScalarValue> {
        let (key, map) = call_arguments(subject, get_field)?.split_last()?;
        let is_ours = map == std::slice::from_ref(self.key) || Some(map) == call_arguments(self.key, get_field);
        key.as_literal()
            .filter(|key| is_ours && !key.is_null() && share_a_key_domain(&key.data_type(), &self.item_type))
    }
}

/// The filter for a list that has `element`. Here and below, an array holds a single value.
fn has_element(element: &dyn Array) -> TokenFilter {
    let mut token = Token::new();
    let is_exact = encode_value(element, 0, &mut token);
    TokenFilter { token_query: TokenQuery::Token(token), is_exact }
}

fn has_entry(key: &dyn Array, suffix: Suffix, value: Option<&dyn Array>) -> TokenFilter {
    let mut token = Token::new();
    let is_exact =
        start_entry(key, 0, suffix, &mut token) & value.is_none_or(|value| encode_value(value, 0, &mut token));
    TokenFilter { token_query: TokenQuery::Token(token), is_exact }
}

/// Whether a cast maps distinct values to distinct values, like those that DataFusion adds to match a literal.
fn is_lossless_cast(from: &DataType, to: &DataType) -> bool {
    use DataType::{Decimal128, FixedSizeList, Float32, Float64, List, Timestamp};
    match (logical_type(from), logical_type(to)) {
        (List(from) | FixedSizeList(from, _), List(to)) => is_lossless_cast(from.data_type(), to.data_type()),
        (Timestamp(coarse, zone), Timestamp(fine, other)) => coarse <= fine && zone.is_some() == other.is_some(),
        (Decimal128(_, coarse), Decimal128(_, fine)) => coarse <= fine,
        (from, Decimal128(_, scale)) => from.is_integer() && scale >= 0,
        (Float32, Float64) => true,
        (from, to) => share_a_key_domain(&from, &to),
    }
}

/// Casts a literal to the type that the index stores. `None` if it is NULL or does not fit that type.
fn cast_to_stored(value: &ArrayRef, stored: &DataType) -> Option<ArrayRef> {
    let has_that_type =
        || cast(value, stored).ok().filter(|narrow| cast(narrow, value.data_type()).is_ok_and(|back| *back == **value));
    match share_a_key_domain(value.data_type(), stored) {
        _ if value.logical_null_count() > 0 => None,
        true => Some(value.clone()),
        false => is_lossless_cast(stored, value.data_type()).then(has_that_type)?,
    }
}
