//! The cost model. Costs are in microseconds of one core, and only their ratios matter.

pub(super) mod comparison;
mod indexing;
pub(super) mod model;
pub(super) mod read_cost;
pub(super) mod row_groups;
