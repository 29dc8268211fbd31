//! The rules that bring indexes into a plan, and the planner wrapper that runs them.

mod chain;
mod distribute;
mod exact_rule;
mod field_rule;
mod guard_rule;
mod join_rule;
mod planner;
mod scan_rule;
mod small_rule;

pub(crate) use exact_rule::KeepEveryRow;
pub(crate) use guard_rule::with_guarded_filters;
pub(crate) use join_rule::ProbeJoins;
pub(crate) use planner::IndexPlanner;
pub(crate) use small_rule::SmallLookups;
