//! Which indexes a scan can use, which is cheapest, and why. [`choose`] has the steps.
//!
//! ```text
//! Request   what the query wants of one table
//! IndexPath how one index would serve it
//! Access    one path, or a union or intersection of several, with its sizes
//! Probe     an access that gets its keys, and is weighed, at run time
//! Choice    the cheapest access, or the scan
//! ```

mod access;
mod advice;
mod combine;
mod cost;
mod decide;
mod effort;
mod footprint;
mod intent;
mod offers;
mod path;
mod pick;
mod probe;
mod reasons;
mod request;
mod scales;
mod what_if;

pub(crate) use access::{Access, Luck, NEEDLE_ROWS, RowSource, SizedLookup};
pub(crate) use decide::{Choice, choose, has_offers, obvious_access};
pub(crate) use intent::{Counted, Intent, LateBranch, LateCondition, Obstacle};
pub(crate) use pick::OnTrial;
pub(crate) use probe::{Accepted, Fate, LateValues, Probe};
pub use reasons::IndexVerdict;
pub(crate) use reasons::{DecidedScan, verdicts};
pub(crate) use request::Request;
pub(crate) use what_if::{Found, Weighed, WhatIf};
