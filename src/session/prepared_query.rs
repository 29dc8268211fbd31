//! A query that is run again and again with other values.

use std::fmt;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::SessionContext;

use super::rows::Rows;
use super::statement::{RunOptions, Statement};
use crate::error::bail;

/// A query with parameters, from [`prepare_query`](crate::SessionContextIndexExt::prepare_query).
///
/// Each run sees the files, indexes, settings, rules and tables of its time. A query of few rows is not parsed
/// or planned again. A value keeps its own type, and never becomes SQL text.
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
    statement: Statement,
}

impl PreparedQuery {
    pub(super) async fn try_new(context: &SessionContext, sql: &str) -> Result<Self> {
        let statement = Statement::with_parameters(sql, context)?;
        if !statement.check(context).await? {
            bail!(Invalid, "only a query or an INSERT can be prepared: run the statement with sql_with_indexes()");
        }
        Ok(Self { context: context.clone(), sql: sql.into(), statement })
    }

    /// Runs it with `values` for `$1`, `$2` and so on, and gives all of its rows.
    pub async fn collect(&self, values: impl IntoIterator<Item = impl Into<ScalarValue>>) -> Result<Vec<RecordBatch>> {
        self.run(values.into_iter().map(Into::into).collect()).await?.collect().await
    }

    /// The same, with the rows as a stream.
    pub async fn execute_stream(
        &self,
        values: impl IntoIterator<Item = impl Into<ScalarValue>>,
    ) -> Result<SendableRecordBatchStream> {
        Ok(self.run(values.into_iter().map(Into::into).collect()).await?.into_stream())
    }

    async fn run(&self, values: Vec<ScalarValue>) -> Result<Rows> {
        self.statement.stream(&self.context, &values, RunOptions::default()).await
    }
}

impl fmt::Debug for PreparedQuery {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("PreparedQuery").field(&self.sql).finish()
    }
}
