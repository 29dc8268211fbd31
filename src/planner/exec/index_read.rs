//! The operators of an [`IndexRead`], one for each of its steps.

use std::sync::Arc;

use super::common::Plan;
use super::lineage_join::LineageJoinExec;
use super::lookup::IndexLookupExec;
use super::row_set::RowSetExec;
use crate::scan::{EntrySource, IndexRead};

pub(crate) fn read_operators(IndexRead { entries, fetch }: IndexRead) -> Plan {
    let entries = entry_operators(entries);
    match fetch {
        Some(step) => Arc::new(LineageJoinExec::new(entries, step)),
        None => entries,
    }
}

fn entry_operators(source: EntrySource) -> Plan {
    match source {
        EntrySource::Lookup(step) => Arc::new(IndexLookupExec::new(step)),
        EntrySource::Combined { operation, inputs, estimated_rows } => {
            Arc::new(RowSetExec::new(operation, inputs.into_iter().map(entry_operators).collect(), estimated_rows))
        }
    }
}
