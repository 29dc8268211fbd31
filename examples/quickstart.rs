//! Makes a table of Parquet files, and shows one query's time and plan without and with an index.
//!
//! `cargo run --example quickstart [ROWS]`

use std::time::Instant;

use datafusion_index::SessionContextIndexExt;
use datafusion_index::datafusion::error::Result;
use datafusion_index::datafusion::physical_plan::displayable;
use datafusion_index::datafusion::prelude::SessionContext;

const QUERY: &str = "SELECT ts, trace_id, status FROM events WHERE user_id = 4242 ORDER BY ts";

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let rows: u64 = match std::env::args().nth(1) {
        Some(text) => text.parse().map_err(|_| format!("{text} is not a number of rows"))?,
        None => 1_000_000,
    };
    let scratch = tempfile::tempdir()?;
    let folder = format!("{}/events/", scratch.path().display());
    let ctx = SessionContext::new().with_indexes();

    println!("Writing {rows} events to {folder}");
    let events = format!(
        "SELECT to_timestamp_seconds(1767225600 + value) AS ts, md5('' || value) AS trace_id, value * 7919 % 200003 AS user_id, \
         CASE WHEN value % 101 = 0 THEN 'error' ELSE 'ok' END AS status FROM range({rows})"
    );
    ctx.sql(&format!("COPY ({events}) TO '{folder}' STORED AS PARQUET OPTIONS (compression snappy)"))
        .await?
        .collect()
        .await?;
    ctx.register_parquet("events", &folder, Default::default()).await?;

    println!("\n{QUERY}");
    let scan = time_query(&ctx, "Without an index").await?;

    let create = "CREATE INDEX by_user ON events (user_id)";
    let started = Instant::now();
    ctx.sql_with_indexes(create).await?;
    println!("{create} took {:.1?}", started.elapsed());

    let lookup = time_query(&ctx, "With the index").await?;
    ctx.sql(QUERY).await?.show().await?;
    println!("The index made the query {:.0} times as fast.", scan / lookup);
    Ok(())
}

/// Prints the plan and the best of three times, and returns that in milliseconds.
async fn time_query(ctx: &SessionContext, title: &str) -> Result<f64> {
    let mut best = f64::MAX;
    for _ in 0..3 {
        let started = Instant::now();
        ctx.sql(QUERY).await?.collect().await?;
        best = best.min(started.elapsed().as_secs_f64() * 1000.0);
    }
    println!("\n{title}: {best:.1} ms");
    let plan = ctx.sql(QUERY).await?.create_physical_plan().await?;
    for line in displayable(plan.as_ref()).indent(false).to_string().lines() {
        println!("  {line:.100}");
    }
    println!();
    Ok(best)
}
