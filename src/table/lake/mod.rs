//! What Delta Lake and Iceberg have in common: a log, each version of which gives columns, files and deleted rows.
//!
//! Each format implements [`Log`](version::Log). Everything else here serves both.

#![cfg_attr(not(all(feature = "delta", feature = "iceberg")), allow(dead_code))]

mod adapter;
mod columns;
mod conform;
#[cfg(feature = "delta")]
mod delta;
mod factory;
mod file_stats;
mod follower;
#[cfg(feature = "iceberg")]
mod iceberg;
mod log_times;
mod nested_filters;
mod provider;
mod rename;
mod scan;
mod table;
mod urls;
mod version;

#[cfg(feature = "delta")]
pub(super) use self::delta::DELTA;
#[cfg(feature = "iceberg")]
pub(super) use self::iceberg::ICEBERG;
