//! Which indexes a scan can use, which is cheapest, and why. [`choose`] has the steps.
//!
//! ```text
//! Request   what the query wants of one table
//! IndexPath how one index would serve it
//! Access    one path, or a union or intersection of several, with its sizes
//! Choice    the cheapest access, or the scan
//! ```

mod access;
mod combine;
mod cost;
mod decide;
mod footprint;
mod path;
mod reasons;
mod request;

pub(crate) use access::{Access, RowSource, SizedLookup};
pub(crate) use decide::{Choice, Probe, choose};
pub use reasons::IndexVerdict;
pub(crate) use reasons::{DecidedScan, verdicts};
pub(crate) use request::{Intent, Request};
