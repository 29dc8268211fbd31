//! The parts of a lookup that a cached plan's parameters decide.

use datafusion::arrow::array::Array;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use roaring::RoaringBitmap;

use crate::key::{KeyType, Value, ValueSet};
use crate::parameter::items_of;
use crate::table::ColumnBound;

/// What one run gives to the lookups of a scan.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Bindings<'a> {
    pub values: &'a [ScalarValue],
    /// The wanted files, if a partition filter has a parameter.
    pub files: Option<&'a RoaringBitmap>,
    /// The scan's limit, if that is a parameter.
    pub limit: Option<usize>,
    /// What to prune row groups by, if that depends on a parameter.
    pub bounds: Option<&'a [ColumnBound]>,
}

/// How the keys of a lookup follow from parameters.
#[derive(Debug)]
pub(crate) struct KeyParameters {
    /// For each key, the values that the conditions without parameters allow.
    pub fixed_sets: Vec<ValueSet>,
    pub conditions: Vec<KeyCondition>,
    /// Whether other runs want other files.
    pub has_variable_files: bool,
}

/// `key op $n`, or `key IN $n`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct KeyCondition {
    /// The position among the index's keys.
    pub key: usize,
    /// `None` for `IN`.
    pub op: Option<Operator>,
    pub parameter: usize,
}

impl KeyParameters {
    /// The set of each key. `values` must not be NULL, or have a NULL item.
    pub fn key_sets(&self, key_types: &[KeyType], values: &[ScalarValue]) -> Option<Vec<ValueSet>> {
        let mut sets = self.fixed_sets.clone();
        for &KeyCondition { key, op, parameter } in &self.conditions {
            let value = values.get(parameter)?;
            let allowed = match op {
                Some(op) => key_types[key].compared(op, Value::of(value)?),
                None => {
                    let items = items_of(value)?;
                    key_types[key].set_of((0..items.len()).map(|at| Value::at(items, at).into_owned()))
                }
            };
            sets[key] = if sets[key].is_all() { allowed } else { sets[key].intersect(&allowed) };
        }
        Some(sets)
    }
}
