//! Choosing the indexes of a scan. `steps` is the place to start.

pub(super) mod candidates;
pub(super) mod cheapest;
pub(super) mod path_finder;
pub(super) mod steps;
