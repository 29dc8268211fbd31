//! Secondary, partial and covering indexes for Parquet files, inside [Apache DataFusion].
//!
//! The files stay as they are. An index lives in `_indexes/` beside them, and never changes an
//! answer: files that it does not cover are scanned. This page goes task by task.
//!
//! # Index a table and query it
//!
//! [`with_indexes`](SessionContextIndexExt::with_indexes) installs everything, on a context or a
//! `SessionStateBuilder`. Index statements go through
//! [`sql_with_indexes`](SessionContextIndexExt::sql_with_indexes). Queries need no change.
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
//! let query = ctx.sql("SELECT * FROM events WHERE user_id = 7 AND status = 'error'").await?;
//! assert!(ctx.explain_indexes(query.clone()).await?[0].chosen);
//! assert_eq!(query.count().await?, 1);
//! # Ok(())
//! # }
//! ```
//!
//! # Run many lookups
//!
//! A query that differs from an earlier one only in its values runs a cached plan. A `DataFrame` is still parsed and
//! analyzed, which takes longer than a lookup. A [`PreparedQuery`] is not, and nor is a statement given to
//! [`collect_with_indexes`](SessionContextIndexExt::collect_with_indexes).
//!
//! # See why an index is not used
//!
//! Each [`IndexVerdict`] gives a reason, and what would help. [`prove_implication`] answers the same
//! question of any two conditions.
//!
//! ```
//! # use datafusion_index::SessionContextIndexExt;
//! # #[tokio::main]
//! # async fn main() -> datafusion_index::datafusion::error::Result<()> {
//! # let scratch = tempfile::tempdir()?;
//! # let folder = format!("{}/", scratch.path().display());
//! # let ctx = datafusion_index::datafusion::prelude::SessionContext::new().with_indexes();
//! # ctx.sql(&format!("COPY (SELECT value AS user_id, 'error' AS status FROM range(100)) TO '{folder}' STORED AS PARQUET")).await?.collect().await?;
//! # ctx.register_parquet("events", &folder, Default::default()).await?;
//! # ctx.sql_with_indexes("CREATE INDEX errors ON events (user_id) WHERE status = 'error'").await?;
//! let any_status = ctx.sql("SELECT * FROM events WHERE user_id = 7").await?;
//! let verdict = ctx.explain_indexes(any_status).await?.remove(0);
//! assert!(!verdict.usable && verdict.reason.contains("add its predicate to the filter"));
//! # Ok(())
//! # }
//! ```
//!
//! # Build indexes and keep them current, from Rust
//!
//! [`TableIndexes`] has a typed form of each statement, and [`IndexSpec`] is `CREATE INDEX`. An `INSERT`
//! refreshes the indexes by itself. Files from other programs are scanned, or indexed in memory, until a
//! refresh. `SET index.auto_refresh` or [`maintain_in_background`](TableIndexes::maintain_in_background) sees to that.
//!
//! ```
//! use datafusion_index::datafusion::prelude::col;
//! use datafusion_index::{IndexLayout, IndexSpec};
//!
//! # use datafusion_index::SessionContextIndexExt;
//! # #[tokio::main]
//! # async fn main() -> datafusion_index::datafusion::error::Result<()> {
//! # let scratch = tempfile::tempdir()?;
//! # let folder = format!("{}/", scratch.path().display());
//! # let ctx = datafusion_index::datafusion::prelude::SessionContext::new().with_indexes();
//! # ctx.sql(&format!("COPY (SELECT value AS user_id, 'error' AS status FROM range(100)) TO '{folder}' STORED AS PARQUET")).await?.collect().await?;
//! # ctx.register_parquet("events", &folder, Default::default()).await?;
//! # ctx.sql_with_indexes("CREATE INDEX errors ON events (user_id) WHERE status = 'error'").await?;
//! let indexes = ctx.table_indexes("events").await?;
//! indexes.create(IndexSpec::new("by_user").with_key(col("user_id")).with_layout(IndexLayout::BTree)).await?;
//!
//! ctx.sql(&format!("COPY (SELECT 100 AS user_id, 'ok' AS status) TO '{folder}new.parquet'")).await?.collect().await?;
//! assert_eq!(indexes.refresh("by_user").await?.entries_added, 1);
//! assert!(indexes.verify("by_user").await?.is_ok());
//! # Ok(())
//! # }
//! ```
//!
//! # Serve many sessions from one cache
//!
//! Put one [`IndexRuntime`] in each session's config. [`IndexConfig`] has the `index.*` settings.
//!
//! ```
//! use std::{sync::Arc, time::Duration};
//! use datafusion_index::datafusion::execution::SessionStateBuilder;
//! use datafusion_index::datafusion::prelude::{SessionConfig, SessionContext};
//! use datafusion_index::{IndexConfig, IndexRuntime, SessionContextIndexExt};
//!
//! let mut settings = IndexConfig::default();
//! settings.max_staleness = Duration::from_secs(5);
//! let config = SessionConfig::new().with_option_extension(settings).with_extension(Arc::new(IndexRuntime::new(1 << 30)));
//!
//! let new_session = || SessionStateBuilder::new_with_default_features().with_config(config.clone()).with_indexes().build();
//! let ctx = SessionContext::from(new_session());
//! assert!(ctx.state().config().get_extension::<IndexRuntime>().is_some());
//! ```
//!
//! # Keep a session from writing
//!
//! ```
//! use datafusion_index::datafusion::prelude::SQLOptions;
//!
//! # use datafusion_index::SessionContextIndexExt;
//! # #[tokio::main]
//! # async fn main() -> datafusion_index::datafusion::error::Result<()> {
//! # let scratch = tempfile::tempdir()?;
//! # let folder = format!("{}/", scratch.path().display());
//! # let ctx = datafusion_index::datafusion::prelude::SessionContext::new().with_indexes();
//! # ctx.sql(&format!("COPY (SELECT value AS user_id, 'error' AS status FROM range(100)) TO '{folder}' STORED AS PARQUET")).await?.collect().await?;
//! # ctx.register_parquet("events", &folder, Default::default()).await?;
//! # ctx.sql_with_indexes("CREATE INDEX errors ON events (user_id) WHERE status = 'error'").await?;
//! let read_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
//! assert!(ctx.sql_with_indexes_and_options("SHOW INDEXES", read_only).await.is_ok());
//! assert!(ctx.sql_with_indexes_and_options("DROP INDEX errors", read_only).await.is_err());
//! # Ok(())
//! # }
//! ```
//!
//! # Use your own catalog, planner or rules
//!
//! | You have | Do |
//! |---|---|
//! | analyzer or optimizer rules, such as row security | Add them before or after `with_indexes`. They apply to indexed plans too. |
//! | a query planner | Call `with_indexes` after it, or have it call the planner that it replaces. |
//! | a provider that wraps tables, or a planner that must be the only one | Use an [`IndexedTable`], with the [`rules`] if you can. |
//! | a distributed engine | See the module `distributed`. |
//!
//! `docs/embedding.md` says what each of these keeps.
//!
//! # Handle errors
//!
//! An [`IndexError`] has an [`ErrorKind`] to act on, and keeps its cause as its `source()`. Warnings, such
//! as for a damaged index, go to the [`log`] crate.
//!
//! ```
//! use datafusion_index::{ErrorKind, IndexError};
//!
//! # use datafusion_index::SessionContextIndexExt;
//! # #[tokio::main]
//! # async fn main() -> datafusion_index::datafusion::error::Result<()> {
//! # let scratch = tempfile::tempdir()?;
//! # let folder = format!("{}/", scratch.path().display());
//! # let ctx = datafusion_index::datafusion::prelude::SessionContext::new().with_indexes();
//! # ctx.sql(&format!("COPY (SELECT value AS user_id, 'error' AS status FROM range(100)) TO '{folder}' STORED AS PARQUET")).await?.collect().await?;
//! # ctx.register_parquet("events", &folder, Default::default()).await?;
//! # ctx.sql_with_indexes("CREATE INDEX errors ON events (user_id) WHERE status = 'error'").await?;
//! let error = ctx.sql_with_indexes("CREATE INDEX errors ON events (status)").await.unwrap_err();
//! assert_eq!(IndexError::find(&error).map(IndexError::kind), Some(ErrorKind::AlreadyExists));
//! # Ok(())
//! # }
//! ```
//!
//! # Index a Delta Lake or Iceberg table
//!
//! The features `delta` and `iceberg` add `CREATE EXTERNAL TABLE … STORED AS DELTA` and `STORED AS ICEBERG`.
//! The rest is as for a folder. `docs/table-formats.md` has their options.
//!
//! # Search text, tags and JSON
//!
//! [`IndexSpec::ngram`] finds substrings and patterns, and [`IndexSpec::inverted`] the items of lists and maps. The
//! feature `json` adds the functions and operators of `datafusion-functions-json`. `docs/search.md` has examples.
//!
//! # Query paths and buckets
//!
//! In a [`standalone_context`], a path can stand for a table. With the feature `cloud`, so can a URL.
//!
//! # Compile less
//!
//! `default-features = false` leaves out the feature `distributed`, and asks only for the DataFusion features `parquet`,
//! `sql`, `nested_expressions` and `recursive_protection`.
//!
//! [Apache DataFusion]: https://datafusion.apache.org

#![warn(missing_docs, missing_debug_implementations)]
// The layers below `distributed` have hooks that only it calls.
#![cfg_attr(not(feature = "distributed"), allow(dead_code, unused_imports))]

// Each imports only from those before it. `docs/architecture.md` has the order, and a test holds it.
mod error;
mod random;
mod spelling;
mod trace;

mod config;

mod batch;
mod cache;
mod cloud;
mod dialect;
mod key;
mod parameter;

mod predicate;

mod definition;

mod table;

mod store;

mod kind;

mod runtime;

mod lookup;

mod maintain;
mod scan;

mod planner;

mod advisor;
#[cfg(feature = "distributed")]
pub mod distributed;

mod api;

mod sql;

mod session;

#[doc(hidden)]
pub mod bindings;

#[cfg(test)]
mod extension_tests;
#[cfg(test)]
mod fuzz;

pub use advisor::Suggestion;
pub use api::{CommitInfo, FileInfo, IndexInfo, IndexStatus, MaintenanceTask, TableIndexes};
pub use config::{IndexConfig, IndexMode};
pub use datafusion;
pub use definition::{IndexLayout, IndexOptions, IndexSpec, IndexVersion};
pub use error::{ErrorKind, IndexError};
pub use maintain::{
    Adoption, Advice, AdviceKind, CleanReport, IndexChange, Progress, PurgeReport, Stage, Status, Verification,
};
pub use planner::IndexedTable;
pub use predicate::{Counterexample, Implication, prove_implication};
pub use runtime::IndexRuntime;
pub use scan::IndexVerdict;
pub use session::{PreparedQuery, SessionContextIndexExt, standalone_context};
pub use sql::IndexStatement;
pub use store::{CleanMode, CleanPolicy};

/// The analyzer and optimizer rules that [`with_indexes`](SessionContextIndexExt::with_indexes) registers, for an app
/// that lists a session's rules itself. Each says where it goes.
pub mod rules {
    pub use crate::planner::{
        GuardFilters, IndexScans, KeepEveryRow, PermissiveColumns, ProbeJoins, RefuseBlowUps, SmallLookups,
        TimeLiterals,
    };
}
