//! `USING NGRAM`: a token is three characters that follow each other, with their case folded.

mod conditions;
mod fold;
mod pattern;

use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;

use super::row_span::TokenCollector;
use super::{Advice, Postings, RowSpan, Token, TokenFilter, Tokenizer};
use crate::definition::Definition;
use crate::key::{KeyType, Value};
use fold::fold;

const CHARACTER_BITS: u32 = 21;

#[derive(Debug)]
pub(super) struct Ngram;

/// The last three characters of some text, or as many as it has, under a leading 1 bit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Gram(u64);

impl Gram {
    const EMPTY: Self = Self(1);

    fn length(self) -> u32 {
        self.0.ilog2() / CHARACTER_BITS
    }

    fn last(self, count: u32) -> Self {
        let lead = 1 << (count * CHARACTER_BITS);
        if self.0 < lead { self } else { Self(lead | self.0 & (lead - 1)) }
    }

    #[inline]
    fn then(self, next: char) -> Self {
        Self(self.last(2).0 << CHARACTER_BITS | u64::from(fold(next)))
    }

    fn is_whole(self) -> bool {
        self.0 >> (3 * CHARACTER_BITS) == 1
    }

    fn token(self) -> Token {
        let character = |back: u32| char::from_u32((self.0 >> (back * CHARACTER_BITS)) as u32 % (1 << CHARACTER_BITS));
        (0..self.length()).rev().filter_map(character).collect::<String>().into_bytes()
    }
}

impl Tokenizer for Ngram {
    fn name(&self) -> &'static str {
        Definition::NGRAM
    }

    fn check_type(&self, key: &DataType) -> Result<(), &'static str> {
        match KeyType::of(key) {
            Some(KeyType::Text) => Ok(()),
            Some(_) => Err("and NGRAM takes text: cast it, or leave out USING NGRAM"),
            None => Err("and NGRAM takes text: for a list or a map, write USING INVERTED"),
        }
    }

    fn key_bytes(&self, keys: &dyn Array, row: usize) -> usize {
        Value::at(keys, row).heap_bytes()
    }

    fn max_granule_rows(&self) -> u8 {
        32
    }

    fn postings(&self, span: RowSpan) -> Postings {
        span.postings(collect_grams, Gram::token)
    }

    fn read(&self, key: &Expr, test: &Expr, schema: &DFSchema) -> Option<TokenFilter> {
        conditions::gram_query(key, test, schema).map(TokenFilter::inexact)
    }

    fn advice(&self) -> Advice {
        Advice {
            if_unsupported: "is no search of the key: apply LIKE, ILIKE, contains or a regex to the key itself",
            if_no_tokens: "demands no gram: search for a pattern with three characters in a row that every match has",
        }
    }
}

fn collect_grams(keys: &dyn Array, row: usize, grams: &mut TokenCollector<Gram>) {
    let Value::Bytes(text) = Value::at(keys, row) else {
        return;
    };
    // DataFusion reads a binary column as text without checking it.
    for chunk in text.utf8_chunks() {
        let mut gram = Gram::EMPTY;
        for next in chunk.valid().chars() {
            gram = gram.then(next);
            if gram.is_whole() {
                grams.add(&gram);
            }
        }
    }
}
