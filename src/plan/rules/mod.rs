//! The optimizer rules. The public ones are registered in the session. The others must see the plan in its
//! final form, so the planner runs them.

mod absorb_filters;
mod blow_ups;
mod chain;
mod guard_filters;
mod index_scans;
mod join_shape;
mod keep_every_row;
mod late_conditions;
mod passage;
mod permissive_columns;
mod probe_joins;
mod restriction;
mod side;
mod side_size;
mod small_lookups;
mod struct_fields;
mod wanted;

pub(super) use absorb_filters::absorb_filters;
pub use blow_ups::RefuseBlowUps;
pub(crate) use blow_ups::check_growth;
pub use guard_filters::GuardFilters;
pub(crate) use guard_filters::with_guarded_filters;
pub use index_scans::IndexScans;
pub(super) use index_scans::{note_intents, reader_function};
pub use keep_every_row::KeepEveryRow;
pub(super) use keep_every_row::uses_an_index;
pub use permissive_columns::PermissiveColumns;
pub use probe_joins::ProbeJoins;
pub(super) use side::Side;
pub use small_lookups::SmallLookups;
pub(super) use struct_fields::with_struct_fields_as_columns;
