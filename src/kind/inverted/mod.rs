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

use super::stretch::Collector;
use super::{Advice, Postings, Reading, Stretch, Token, Tokenizer};
use crate::definition::Definition;
use crate::key::{KeyType, Value};
use items::{Items, Suffix, item_type, spell, start_entry};

/// What an item weighs, besides the bytes of its text.
const ITEM_WEIGHT: usize = 8;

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

    fn weight(&self, keys: &dyn Array, row: usize) -> usize {
        let weight = |items: &dyn Array, at| ITEM_WEIGHT + Value::at(items, at).heap_bytes();
        let Items { values, positions } = Items::of(keys, row);
        positions.map(|at| weight(values, at) + keys.as_map_opt().map_or(0, |map| weight(map.values(), at))).sum()
    }

    fn most_granule_rows(&self) -> u8 {
        1
    }

    fn postings(&self, stretch: Stretch) -> Postings {
        let mut token = Token::new();
        let post = move |keys: &dyn Array, row: usize, tokens: &mut Collector<Token>| match keys.as_map_opt() {
            Some(map) => post_entries(map, row, &mut token, tokens),
            None if keys.is_null(row) => {}
            None => {
                let Items { values, positions } = Items::of(keys, row);
                for at in positions.filter(|at| values.is_valid(*at)) {
                    token.clear();
                    spell(values, at, &mut token);
                    tokens.post(token.as_slice());
                }
            }
        };
        stretch.postings(post, |token| token)
    }

    fn read(&self, key: &Expr, test: &Expr, schema: &DFSchema) -> Option<Reading> {
        conditions::read(key, test, schema)
    }

    fn advice(&self) -> Advice {
        Advice {
            on_another_form: "is no search of the key: apply array_has, array_has_any, array_has_all or ['key'] to the \
                              key itself, with constants of its own types",
            on_no_demand: "names no item that a row must have: give some values of the items' type, and no NULL",
        }
    }
}

/// `m['key']` takes the first entry with that key, and does not ask whether the map is NULL.
fn post_entries(map: &MapArray, row: usize, token: &mut Token, tokens: &mut Collector<Token>) {
    let Items { values: keys, positions } = Items::of(map, row);
    let has_order = KeyType::of(map.value_type()).is_some();
    let mut seen = BTreeSet::new();
    for at in positions.filter(|at| seen.insert(Value::at(keys, *at))) {
        let is_null = map.values().is_null(at) || map.value_type().is_null();
        start_entry(keys, at, if is_null { Suffix::Null } else { Suffix::NotNull }, token);
        tokens.post(token.as_slice());
        if has_order && !is_null {
            start_entry(keys, at, Suffix::Value, token);
            spell(map.values(), at, token);
            tokens.post(token.as_slice());
        }
    }
}
