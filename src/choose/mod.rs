//! Which indexes a scan can use, which is cheapest, and why.

mod access;
mod combine;
mod cost;
mod decide;
mod footprint;
mod lookup;
mod reasons;
mod request;

pub(crate) use access::{Access, RowSource};
pub(crate) use cost::ENTRIES_PER_PASS;
pub(crate) use decide::{Choice, Probe, choose};
pub(crate) use lookup::{FirstEntries, Lookup};
pub use reasons::IndexVerdict;
pub(crate) use reasons::verdicts;
pub(crate) use request::{Intent, Request};
