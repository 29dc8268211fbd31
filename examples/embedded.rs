//! An app that embeds DataFusion: it shows each user their failed requests while a logger keeps
//! adding files, and leaves the index's maintenance to a background task.

use std::time::Duration;

use datafusion_index::datafusion::error::Result;
use datafusion_index::datafusion::prelude::{DataFrame, SessionContext, col, lit};
use datafusion_index::{IndexSpec, SessionContextIndexExt};

#[tokio::main]
async fn main() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let folder = format!("{}/", scratch.path().display());
    write_log_file(&folder, 0).await?;

    let ctx = SessionContext::new().with_indexes();
    ctx.register_parquet("requests", &folder, Default::default()).await?;

    // Safe to run at each start: the index is stored with the files.
    let indexes = ctx.table_indexes("requests").await?;
    let failures = IndexSpec::new("failures")
        .with_key(col("user_id"))
        .with_include(["url"])
        .with_predicate(col("status").gt_eq(lit(500)))
        .with_if_not_exists(true);
    println!("{} entries indexed", indexes.create(failures).await?.entries_added);
    let maintenance = indexes.maintain_in_background(Duration::from_millis(500), Duration::from_secs(3600));

    // A new file shows at once. It is scanned until the background task has indexed it.
    write_log_file(&folder, 1).await?;
    loop {
        let query = failures_of(&ctx, 7).await?;
        for verdict in ctx.explain_indexes(query.clone()).await? {
            println!("{} rows; index {}: {}", query.clone().count().await?, verdict.index, verdict.reason);
        }
        if indexes.list().await?.iter().all(|index| index.coverage == 1.0) {
            break;
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    failures_of(&ctx, 7).await?.show().await?;
    maintenance.stop().await;
    Ok(())
}

/// `status > 499` implies the index's `status >= 500`, so the index answers this alone.
async fn failures_of(ctx: &SessionContext, user_id: i64) -> Result<DataFrame> {
    let requests = ctx.table("requests").await?;
    requests.filter(col("user_id").eq(lit(user_id)).and(col("status").gt(lit(499))))?.select_columns(&["url"])
}

/// Stands for another program, which knows nothing of the index.
async fn write_log_file(folder: &str, number: u64) -> Result<()> {
    let rows = format!(
        "SELECT value % 1000 AS user_id, CASE WHEN value % 47 = 0 THEN 503 ELSE 200 END AS status, '/orders/' || value AS url \
         FROM range({}, {})",
        number * 100_000,
        (number + 1) * 100_000
    );
    SessionContext::new().sql(&format!("COPY ({rows}) TO '{folder}{number}.parquet'")).await?.collect().await.map(drop)
}
