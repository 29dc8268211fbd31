//! A query that is run again and again with other values.

use std::fmt;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::memory::MemoryStream;
use datafusion::prelude::{DataFrame, SQLOptions, SessionContext};
use futures::TryStreamExt;

use super::{SessionContextIndexExt, Shortcut, take_over_paths};
use crate::error::bail;
use crate::sql::{IndexStatement, Shape, plan_with_current_columns};

/// A query with parameters, from [`prepare_query`](SessionContextIndexExt::prepare_query).
///
/// Each run sees the files, indexes, settings, rules and tables of its time. A lookup of a few rows is not parsed
/// or planned again. Values are bound as by [`DataFrame::with_param_values`], so a list needs a cast where its type
/// picks the operator: `tags @> CAST($1 AS TEXT[])`.
///
/// ```
/// use datafusion_index::SessionContextIndexExt;
/// use datafusion_index::datafusion::prelude::SessionContext;
///
/// # #[tokio::main]
/// # async fn main() -> datafusion_index::datafusion::error::Result<()> {
/// # let scratch = tempfile::tempdir()?;
/// # let folder = format!("{}/", scratch.path().display());
/// let ctx = SessionContext::new().with_indexes();
/// # ctx.sql(&format!("COPY (SELECT value AS user_id, 'u' AS url FROM range(100)) TO '{folder}' STORED AS PARQUET")).await?.collect().await?;
/// # ctx.register_parquet("events", &folder, Default::default()).await?;
/// ctx.sql_with_indexes("CREATE INDEX by_user ON events (user_id)").await?;
///
/// let urls = ctx.prepare_query("SELECT url FROM events WHERE user_id = $1").await?;
/// for user in 0..10_i64 {
///     let batches = urls.collect([user]).await?;
///     assert_eq!(batches[0].num_rows(), 1);
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct PreparedQuery {
    context: SessionContext,
    sql: String,
    shape: Option<Shape>,
}

impl PreparedQuery {
    pub(super) async fn try_new(context: &SessionContext, sql: &str) -> Result<Self> {
        let sql = sql.trim_start_matches('\u{feff}');
        take_over_paths(context);
        let session = context.state();
        if IndexStatement::parse(sql, session.config_options())?.is_some() {
            bail!(Invalid, "an index statement cannot be prepared: run it with sql_with_indexes()");
        }
        let plan = plan_with_current_columns(sql, &session).await?;
        if SQLOptions::new().with_allow_ddl(false).with_allow_statements(false).verify_plan(&plan).is_err() {
            bail!(Invalid, "only a query or an INSERT can be prepared: run the statement with sql_with_indexes()");
        }
        let shape = Shape::of_prepared(sql, &session.config_options().sql_parser);
        Ok(Self { context: context.clone(), sql: sql.into(), shape })
    }

    /// Runs it with `values` for `$1`, `$2` and so on, and gives all of its rows.
    pub async fn collect(&self, values: impl IntoIterator<Item = impl Into<ScalarValue>>) -> Result<Vec<RecordBatch>> {
        self.run(values.into_iter().map(Into::into).collect()).await?.try_collect().await
    }

    /// The same, with the rows as a stream.
    pub async fn execute_stream(
        &self,
        values: impl IntoIterator<Item = impl Into<ScalarValue>>,
    ) -> Result<SendableRecordBatchStream> {
        self.run(values.into_iter().map(Into::into).collect()).await
    }

    async fn run(&self, values: Vec<ScalarValue>) -> Result<SendableRecordBatchStream> {
        if let Some(shape) = &self.shape
            && let Some(shortcut) = Shortcut::of(&self.context, shape, values.clone()).await
            && let Some(rows) = shortcut.rows(&self.context).await
        {
            return Ok(Box::pin(MemoryStream::try_new(rows, shortcut.schema().clone(), None)?));
        }
        let frame = self.context.sql_with_indexes(&self.sql).await?.with_param_values(values)?;
        Box::pin(DataFrame::execute_stream(frame)).await
    }
}

impl fmt::Debug for PreparedQuery {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("PreparedQuery").field(&self.sql).finish()
    }
}
