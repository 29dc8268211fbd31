//! Physical plans that run many times, with new parameter values and the current snapshots.
//!
//! ```text
//! cached                  each run
//! AggregateExec           AggregateExec          a copy, with no state from any other run
//!   CachedScanExec          CachedScanExec
//!                             IndexLookupExec    the operators that a planned query would have
//! ```
//!
//! | Level | Made | Depends on |
//! |---|---|---|
//! | [`ParameterizedPlan`]: the optimized logical plan | once | the statement, its types and the session |
//! | `Template`: the physical plan | once, or for each run that overlaps another | nothing more. It is only tuned to one run. |
//! | `CachedScan`: each scan's operators | for each snapshot, or else for each run | the indexes and files |
//!
//! A cached plan has one partition, so it is taken only while each scan has few rows. Otherwise a run gives `None`, and
//! the statement is planned for its values. `session` decides which plan a statement gets, and whether it is still valid.

mod cacheable;
mod constants;
mod derived;
mod limit;
mod misses;
mod plan;
mod pool;
mod run;
mod scan;
mod shape;
mod size;
mod template;
mod weak_tables;

pub(crate) use cacheable::pinned_parameters;
pub(crate) use plan::ParameterizedPlan;
pub(crate) use run::{RunSession, StartedRun};
pub(crate) use shape::Shape;
pub(crate) use size::plan_bytes;
pub(crate) use weak_tables::WeakPlan;
