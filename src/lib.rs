//! Secondary, partial and covering indexes for Parquet files, inside [Apache DataFusion].
//!
//! The files stay as they are. An index lives in `_indexes/` beside them, and never changes an
//! answer: files that it does not cover are scanned.
//!
//! ```
//! use datafusion_index::SessionContextIndexExt;
//! use datafusion_index::datafusion::prelude::SessionContext;
//!
//! # #[tokio::main]
//! # async fn main() -> datafusion_index::datafusion::error::Result<()> {
//! # let scratch = tempfile::tempdir()?;
//! # let folder = format!("{}/", scratch.path().display());
//! let ctx = SessionContext::new().with_indexes();
//! # ctx.sql(&format!("COPY (SELECT value AS user_id, 'error' AS status FROM range(100)) TO '{folder}' STORED AS PARQUET")).await?.collect().await?;
//! ctx.register_parquet("events", &folder, Default::default()).await?;
//! ctx.sql_with_indexes("CREATE INDEX errors ON events (user_id) WHERE status = 'error'").await?;
//!
//! // Plain `sql` and the DataFrame API use the index.
//! let query = ctx.sql("SELECT * FROM events WHERE user_id = 7 AND status = 'error'").await?;
//! assert!(ctx.explain_indexes(query.clone()).await?[0].chosen);
//! assert_eq!(query.count().await?, 1);
//! # Ok(())
//! # }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | add indexes to a session, and run index SQL | [`SessionContextIndexExt`] |
//! | create and maintain indexes from Rust | [`TableIndexes`], [`IndexSpec`] |
//! | change the `index.*` settings | [`IndexConfig`] |
//! | tell one failure from another | [`IndexError`] |
//! | ask whether one condition implies another | [`prove_implication`] |
//!
//! Warnings, such as for a damaged index, go to the [`log`](::log) crate.
//!
//! [Apache DataFusion]: https://datafusion.apache.org

#![warn(missing_docs, missing_debug_implementations)]

// In reading order: a module imports only from those before it.
mod error;

mod config;

mod batch;
mod cache;
mod key;

mod predicate;

mod definition;

mod source;

mod folder;
mod lineage;

mod fetch;
mod segment;

mod log;

mod task;

mod choose;
mod maintain;

mod exec;

mod provider;

mod optimizer;
mod worker;

mod api;
mod registration;

mod sql;

mod session;

pub use api::{CommitInfo, FileInfo, IndexInfo, MaintenanceTask, TableIndexes};
pub use choose::IndexVerdict;
pub use config::{IndexConfig, IndexMode};
pub use datafusion;
pub use definition::{IndexLayout, IndexOptions, IndexSpec, IndexVersion};
pub use error::{ErrorKind, IndexError};
pub use maintain::{Adoption, CleanReport, IndexChange, Progress, Stage, Status, Verification};
pub use predicate::{Counterexample, Implication, prove_implication};
pub use session::SessionContextIndexExt;
pub use sql::IndexStatement;

pub use self::log::{CleanMode, CleanPolicy};

/// What a distributed engine needs to run index builds and lookups. For Apache Ballista, the
/// `dfindex-cluster` package does all of this.
pub mod distributed {
    pub use crate::task::{Cluster, Tasks, attach};
    pub use crate::worker::Worker;
}
