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

// Each imports only from those before it. `docs/architecture.md` has the order, and a test holds it.
mod error;

mod config;

mod batch;
mod cache;
mod key;

mod predicate;

mod definition;

mod table;

mod store;

mod kind;

mod runtime;

mod lookup;

mod maintain;
mod plan;

pub mod distributed;

mod api;

mod sql;

mod session;

pub use api::{CommitInfo, FileInfo, IndexInfo, MaintenanceTask, TableIndexes};
pub use config::{IndexConfig, IndexMode};
pub use datafusion;
pub use definition::{IndexLayout, IndexOptions, IndexSpec, IndexVersion};
pub use error::{ErrorKind, IndexError};
pub use maintain::{Adoption, CleanReport, IndexChange, Progress, Stage, Status, Verification};
pub use plan::{IndexVerdict, IndexedTable};
pub use predicate::{Counterexample, Implication, prove_implication};
pub use runtime::IndexRuntime;
pub use session::SessionContextIndexExt;
pub use sql::IndexStatement;
pub use store::{CleanMode, CleanPolicy};

/// The optimizer rules that [`with_indexes`](SessionContextIndexExt::with_indexes) registers, for an app
/// that lists a session's rules itself. Each says where it goes.
pub mod rules {
    pub use crate::plan::{GuardFilters, IndexScans, KeepEveryRow, ProbeJoins, SmallLookups};
}
