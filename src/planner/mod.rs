//! What DataFusion sees of indexes: a query planner, optimizer rules, a table provider and operators.
//!
//! `query_planner` is the place to start. Refreshes and clusters are reached only through [`hooks`].

mod cache;
mod exec;
mod explain;
mod hooks;
mod indexed_table;
mod join_graph;
mod memory_indexing;
mod partial_listing;
mod provider;
mod pushdown;
mod query_planner;
mod query_tables;
mod rerun;
mod rules;
mod scan_operators;
mod schema_changes;
mod table_scans;
mod time_travel;
mod workload;

pub(crate) use cache::{ParameterizedPlan, RunSession, Shape, StartedRun, WeakPlan, pinned_parameters, plan_bytes};
pub(crate) use exec::ordered_scan::{read_in_order, split_into_chunks};
pub(crate) use hooks::{AfterInsert, Distribution, Distributor, Inserted};
pub use indexed_table::IndexedTable;
pub(crate) use indexed_table::{InFileOrder, Indexable, ResolvedTable};
pub(crate) use pushdown::{plan_scans, push_down_to_scans, scan_plans_in};
pub(crate) use query_planner::{FrameCache, IndexPlanner, optimize_afresh};
pub(crate) use rerun::{can_rerun, execute_with_reruns};
pub(crate) use rules::absorb_filters::absorb_filters;
pub use rules::blow_ups::RefuseBlowUps;
pub(crate) use rules::blow_ups::check_growth;
pub use rules::guard_filters::GuardFilters;
pub(crate) use rules::guard_filters::with_guarded_filters;
pub use rules::index_scans::IndexScans;
pub(crate) use rules::index_scans::push_down_hints;
pub use rules::keep_every_row::KeepEveryRow;
pub(crate) use rules::keep_every_row::uses_an_index;
pub use rules::permissive_columns::PermissiveColumns;
pub use rules::probe_joins::ProbeJoins;
pub(crate) use rules::side::Side;
pub use rules::small_lookups::SmallLookups;
pub use schema_changes::replace_table;
pub(crate) use schema_changes::{has_outdated_columns, refresh_scanned_schemas, refresh_schema, register_successor};
pub(crate) use table_scans::scans_in;
pub(crate) use time_travel::TableAtCommit;
pub(crate) use workload::scans_wanted_by;
