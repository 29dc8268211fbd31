//! The kind of ordered keys: an entry for each row, in a `HASH`, `BTREE` or `LOCAL` layout.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;

use super::{IndexKind, Search};
use crate::definition::{Definition, KeyRules};
use crate::key::KeyType;
use crate::predicate::Premise;

#[derive(Debug)]
pub(super) struct OrderedKeys;

impl KeyRules for OrderedKeys {
    fn entry_type(&self, key: &DataType) -> Result<DataType, &'static str> {
        match KeyType::of(key) {
            Some(_) => Ok(key.clone()),
            None => Err("which has no order: index a scalar taken from it, or put it in INCLUDE"),
        }
    }
}

impl IndexKind for OrderedKeys {
    fn name(&self) -> &'static str {
        Definition::ORDERED
    }

    fn is_exact(&self) -> bool {
        true
    }

    fn entries(&self, rows: RecordBatch, _: &SchemaRef) -> Result<RecordBatch> {
        Ok(rows)
    }

    fn searches<'a>(&self, keys: &'a [Expr], _: &[&'a Expr], premise: &mut Premise<'a>) -> Vec<Search> {
        vec![Search { key_sets: keys.iter().map(|key| premise.values_of(key)).collect() }]
    }
}
