//! Indexes on Parquet files for [Apache Ballista] clusters.
//!
//! The client plans with indexes, and sends the cluster self-contained tasks. So a scheduler and its
//! executors need only these codecs, and executors an object store that reaches the table:
//!
//! ```
//! use std::sync::Arc;
//! use ballista_executor::executor_process::ExecutorProcessConfig;
//! use ballista_scheduler::config::SchedulerConfig;
//! use dfindex_cluster::{LogicalCodec, PhysicalCodec};
//!
//! let scheduler = SchedulerConfig {
//!     override_logical_codec: Some(Arc::new(LogicalCodec::default())),
//!     override_physical_codec: Some(Arc::new(PhysicalCodec::default())),
//!     ..Default::default()
//! };
//! let executor = ExecutorProcessConfig {
//!     override_logical_codec: Some(Arc::new(LogicalCodec::default())),
//!     override_physical_codec: Some(Arc::new(PhysicalCodec::default())),
//!     ..Default::default()
//! };
//! ```
//!
//! A client calls [`connect`].
//!
//! [Apache Ballista]: https://datafusion.apache.org/ballista/
#![warn(missing_docs, missing_debug_implementations)]

mod client;
mod codec;
mod exec;
mod table;

pub use client::{LARGEST_MESSAGE, connect};
pub use codec::{LogicalCodec, PhysicalCodec};
