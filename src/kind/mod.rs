//! Index kinds: what entries the rows have, and which of them a filter wants.
//!
//! ```text
//! ordered keys   (key_0, …, file_id, row_number, include_0, …)   an entry for each row
//! tokens         (token, file_id, first row, postings)           one for each token in a row span
//! ```
//!
//! Both are sorted by key, so all kinds share segments, file groups and maintenance. A new kind implements
//! [`Tokenizer`].
//!
//! Postings of single rows would make a text index larger than its text, and a fetch decodes a row's neighbours anyway,
//! so those of grams are of granules of a few rows.

mod entries;
mod inverted;
mod ngram;
mod postings;
mod query;
mod row_span;
mod syntax;

use std::fmt::Debug;
use std::sync::Arc;

use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;

use crate::definition::{BoundIndex, Definition, KeyRules, TableColumns};
use crate::error::bail;
use crate::key::KeyType;

pub(crate) use query::{Token, TokenFilter, TokenQuery};

pub(crate) use entries::{EntryScan, of_files, rows_to_entries};
pub(crate) use postings::Granules;
pub(crate) use row_span::{Postings, RowSpan};

/// Every kind that `USING` can name, besides the layouts of ordered keys.
pub(crate) const TOKENIZERS: &[&dyn Tokenizer] = &[
    &ngram::Ngram,
    &inverted::Inverted,
    #[cfg(test)]
    &crate::extension_tests::Digits,
];

#[derive(Debug, Clone, Copy)]
pub(crate) enum IndexKind {
    /// Entries hold the keys as they are. They can answer conditions, supply columns, give an order and serve a join.
    Ordered,
    Tokens(&'static dyn Tokenizer),
}

/// A kind that finds rows by the tokens in their one key.
pub(crate) trait Tokenizer: Debug + Sync {
    /// The kind's name, in lower case. It is stored as `indexType`, and is the word after `USING`.
    fn name(&self) -> &'static str;

    /// Checks the key's type. The error is a phrase that follows "the key has this type,".
    fn check_type(&self, key: &DataType) -> Result<(), &'static str>;

    /// The approximate size of the key at `row`. It must not depend on the Arrow encoding, since `VERIFY` must get the
    /// same number again.
    fn key_bytes(&self, keys: &dyn Array, row: usize) -> usize;

    /// The most rows in a granule. With more than one, no filter is exact.
    fn max_granule_rows(&self) -> u8;

    /// Builds a span's postings, usually by calling [`RowSpan::postings`].
    fn postings(&self, span: RowSpan) -> Postings;

    /// Derives a token query from `test`, which is not an AND or OR. `None` if this kind does not support the test.
    fn read(&self, key: &Expr, test: &Expr, schema: &DFSchema) -> Option<TokenFilter>;

    fn advice(&self) -> Advice;
}

/// For `EXPLAIN INDEXES`: phrases that follow a test which the index cannot serve.
pub(crate) struct Advice {
    /// Used if [`Tokenizer::read`] returns `None`.
    pub if_unsupported: &'static str,
    /// Used if the token query matches every row.
    pub if_no_tokens: &'static str,
}

impl IndexKind {
    pub fn tokenizer(self) -> Option<&'static dyn Tokenizer> {
        match self {
            Self::Ordered => None,
            Self::Tokens(tokenizer) => Some(tokenizer),
        }
    }

    pub fn is_ordered(self) -> bool {
        matches!(self, Self::Ordered)
    }
}

impl KeyRules for IndexKind {
    fn entry_type(&self, key: &DataType) -> Result<DataType, &'static str> {
        match self {
            Self::Tokens(tokenizer) => tokenizer.check_type(key).map(|()| DataType::Binary),
            Self::Ordered if KeyType::of(key).is_some() => Ok(key.clone()),
            Self::Ordered if key.is_list() || matches!(key, DataType::Map(..)) => {
                Err("which has no order: write USING INVERTED, index a scalar taken from it, or put it in INCLUDE")
            }
            Self::Ordered => Err("which has no order: index a scalar taken from it, or put it in INCLUDE"),
        }
    }
}

pub(crate) fn token_kind_names() -> impl Iterator<Item = &'static str> {
    TOKENIZERS.iter().map(|tokenizer| tokenizer.name())
}

pub(crate) fn find_kind(name: &str) -> Result<IndexKind> {
    const REMEDY: &str = "upgrade datafusion-index, or drop the index and create it again";
    match TOKENIZERS.iter().find(|tokenizer| tokenizer.name() == name) {
        Some(tokenizer) => Ok(IndexKind::Tokens(*tokenizer)),
        None if name == Definition::ORDERED => Ok(IndexKind::Ordered),
        None => bail!(Damaged, "its kind, {name}, is unknown: {REMEDY}"),
    }
}

/// Applies `definition` to a table's present schema, by the rules of its kind.
pub(crate) fn bind(definition: Definition, table: &TableColumns, session: &dyn Session) -> Result<Arc<BoundIndex>> {
    let kind = find_kind(definition.kind())?;
    BoundIndex::try_new(definition, &kind, table, session).map(Arc::new)
}
