//! The optimizer rules. The public ones are registered in the session. The others must see the plan in its
//! final form, so the query planner runs them.

pub(super) mod absorb_filters;
pub(super) mod blow_ups;
pub(super) mod guard_filters;
pub(super) mod index_scans;
pub(super) mod keep_every_row;
pub(super) mod permissive_columns;
pub(super) mod physical_join;
pub(super) mod probe_joins;
pub(super) mod requirements;
pub(super) mod restriction;
pub(super) mod restriction_pushdown;
pub(super) mod runtime_filters;
pub(super) mod scan_chain;
pub(super) mod side;
pub(super) mod side_size;
pub(super) mod small_lookups;
pub(super) mod struct_fields;
pub(super) mod time_literals;
