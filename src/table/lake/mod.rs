//! What Delta Lake and Iceberg have in common: a log, each version of which gives columns, files and deleted rows.
//!
//! Each format implements [`Log`](version::Log). Everything else here serves both, and keeps the rest of the crate
//! from needing to know more:
//!
//! - Footers are renamed as they are read, by field id or physical name, so that everything after goes by the table's names.
//! - Every kind of delete becomes row numbers when a version is read. Scans skip those rows, and lookups mask their entries.
//! - A change of columns makes a new provider, which `planner/schema_changes.rs` puts in the catalog. Index definitions
//!   follow by column id.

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
mod registration;
mod rename;
mod scan;
mod table;
mod urls;
mod version;

#[cfg(feature = "delta")]
pub(super) use self::delta::DELTA;
#[cfg(feature = "iceberg")]
pub(super) use self::iceberg::ICEBERG;
