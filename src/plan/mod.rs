//! The read path: from a query's plan to operators that use indexes.
//!
//! It knows nothing of the write path or of clusters. The two places where it needs them are in [`hooks`].

mod choose;
mod exec;
mod explain;
mod hooks;
mod planner;
mod provider;
mod resolution;
mod rules;
mod scans;
mod shortcut;
mod small_sides;
mod succession;
mod unserved;
mod workload;

pub use choose::IndexVerdict;
pub(crate) use choose::{Counted, DecidedScan, Found, Intent, Request, Weighed, WhatIf};
pub(crate) use exec::{in_turn, parts_of};
pub(crate) use hooks::{Distribution, Distributor, Inserted};
pub(crate) use planner::IndexPlanner;
pub use provider::IndexedTable;
pub(crate) use provider::{InTableOrder, Indexable, ResolvedTable, TableAtCommit, TableNumber};
pub use rules::{GuardFilters, IndexScans, KeepEveryRow, PermissiveColumns, ProbeJoins, RefuseBlowUps, SmallLookups};
pub(crate) use rules::{check_growth, with_guarded_filters};
pub(crate) use scans::scans_in;
pub(crate) use shortcut::{PreparedLookup, SEARCH_FUNCTIONS};
pub use succession::replace_table;
pub(crate) use succession::{follow_columns, follow_scanned_columns, register_successor};
pub(crate) use workload::scans_wanted_by;
