//! `USING INVERTED`: a token is an element of a list, or a key of a map with or without its value.
//!
//! Each row has its own postings, so most searches are exact, and the list or map need not be read again.

mod conditions;
mod items;

use std::collections::BTreeSet;

use datafusion::arrow::array::{Array, AsArray, MapArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;

use super::row_span::TokenCollector;
use super::{Advice, Postings, RowSpan, Token, TokenFilter, Tokenizer};
use crate::definition::Definition;
use crate::key::{KeyType, Value};
use items::{Items, Suffix, encode_value, item_type, start_entry};

/// The size that is counted for each item, besides the bytes of its text.
const ITEM_OVERHEAD_BYTES: usize = 8;

#[derive(Debug)]
pub(super) struct Inverted;

impl Tokenizer for Inverted {
    fn name(&self) -> &'static str {
        Definition::INVERTED
    }

    fn check_type(&self, key: &DataType) -> Result<(), &'static str> {
        match item_type(key) {
            Some(item) if KeyType::of(&item).is_some() => Ok(()),
            Some(_) => Err("whose items have no order: index a list of scalars taken from it"),
            None if key.is_string() => Err("and INVERTED takes a list or a map: for text, write USING NGRAM"),
            None => Err("and INVERTED takes a list or a map: leave out USING INVERTED"),
        }
    }

    fn key_bytes(&self, keys: &dyn Array, row: usize) -> usize {
        let key_bytes = |items: &dyn Array, at| ITEM_OVERHEAD_BYTES + Value::at(items, at).heap_bytes();
        let Items { values, positions } = Items::of(keys, row);
        positions.map(|at| key_bytes(values, at) + keys.as_map_opt().map_or(0, |map| key_bytes(map.values(), at))).sum()
    }

    fn max_granule_rows(&self) -> u8 {
        1
    }

    fn postings(&self, span: RowSpan) -> Postings {
        let mut token = Token::new();
        let tokenize = move |keys: &dyn Array, row: usize, tokens: &mut TokenCollector<Token>| match keys.as_map_opt() {
            Some(map) => collect_map_entries(map, row, &mut token, tokens),
            None if keys.is_null(row) => {}
            None => {
                let Items { values, positions } = Items::of(keys, row);
                for at in positions.filter(|at| values.is_valid(*at)) {
                    token.clear();
                    encode_value(values, at, &mut token);
                    tokens.add(token.as_slice());
                }
            }
        };
        span.postings(tokenize, |token| token)
    }

    fn read(&self, key: &Expr, test: &Expr, schema: &DFSchema) -> Option<TokenFilter> {
        conditions::read(key, test, schema)
    }

    fn advice(&self) -> Advice {
        Advice {
            if_unsupported: "is no search of the key: apply array_has, array_has_any, array_has_all or ['key'] to the \
                              key itself, with constants of its own types",
            if_no_tokens: "names no item that a row must have: give some values of the items' type, and no NULL",
        }
    }
}

/// Collects the tokens of one map. Like `m['key']`, it takes only the first entry with each key, and ignores whether
/// the map is NULL.
fn collect_map_entries(map: &MapArray, row: usize, token: &mut Token, tokens: &mut TokenCollector<Token>) {
    let Items { values: keys, positions } = Items::of(map, row);
    let has_order = KeyType::of(map.value_type()).is_some();
    let mut seen = BTreeSet::new();
    for at in positions.filter(|at| seen.insert(Value::at(keys, *at))) {
        let is_null = map.values().is_null(at) || map.value_type().is_null();
        start_entry(keys, at, if is_null { Suffix::Null } else { Suffix::NotNull }, token);
        tokens.add(token.as_slice());
        if has_order && !is_null {
            start_entry(keys, at, Suffix::Value, token);
            encode_value(map.values(), at, token);
            tokens.add(token.as_slice());
        }
    }
}
