//! Keeps filters on nested columns out of a scan that filters rows itself.
//!
//! With `pushdown_filters`, DataFusion accepts a filter by the table's schema, and then silently skips it for a file
//! whose column must first be converted.

use std::sync::Arc;

use datafusion::arrow::datatypes::Field;

use crate::batch::{Hook, PassThroughExec, Plan};

pub(super) fn with_nested_filters_above(scan: Plan) -> Plan {
    match scan.schema().fields().iter().any(|field| field.data_type().is_nested()) {
        true => Arc::new(PassThroughExec { input: scan, hook: FlatFiltersOnly }),
        false => scan,
    }
}

#[derive(Debug)]
struct FlatFiltersOnly;

impl Hook for FlatFiltersOnly {
    const NAME: &'static str = "FlatFiltersOnlyExec";
    const SPLITS_INPUT: bool = true;

    fn reset(&self) -> Self {
        Self
    }

    fn passes_filters_on(column: &Field) -> bool {
        !column.data_type().is_nested()
    }
}
