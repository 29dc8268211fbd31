//! Planning one scan of one table: what the query needs, which indexes to use, and how their rows are read.
//!
//! ```text
//! ScanRequest --ScanPlan::choose--> ScanPlan --ReadBuilder::build--> IndexRead
//! ```
//!
//! Nothing here knows a logical or physical plan. `planner` makes the requests, and wraps each read in operators.

mod access;
mod bound_request;
mod budget;
mod choose;
mod cost;
mod explain;
mod filters;
mod key_conditions;
mod parameterized;
mod path;
mod plan;
mod probe;
mod read;
mod read_builder;
mod request;
#[cfg(test)]
mod tests;
mod what_if;

pub(crate) use access::Access;
pub(crate) use bound_request::BoundRequest;
pub(crate) use choose::steps::has_candidates;
pub(crate) use explain::log::{ExplainLog, ProbeOutcome};
pub use explain::verdicts::IndexVerdict;
pub(crate) use explain::verdicts::verdicts;
pub(crate) use filters::{pushdown_support, simplify_filter};
pub(crate) use key_conditions::ParameterTest;
pub(crate) use parameterized::{GenericPlan, MAX_ROWS, ParameterizedRequest};
pub(crate) use plan::{FileSplit, ScanPlan, TrialPlan};
pub(crate) use probe::{AcceptedProbe, Probe, ProbeBranch, ProbeValues};
pub(crate) use read::{EntrySource, FetchStep, IndexRead, LookupStep, ProbeSlot, SetOperation};
pub(crate) use read_builder::{ReadBuilder, ReadOptions, positions_in};
pub(crate) use request::{LimitKind, Obstacle, RuntimeBranch, RuntimeFilter, ScanHints, ScanRequest, is_file_name};
pub(crate) use what_if::{SampledLookup, WhatIf, WhatIfEstimate};
