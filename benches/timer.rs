//! Times statements for `compare.py`, from SQL text to collected rows.
//!
//! Each line of input is a number of clients and then statements, separated by tabs. The reply is a
//! line of JSON: the milliseconds that they took together, and each one's milliseconds and row count.
//! With `--frames`, a query goes through `SessionContext::sql`. With `--stock`, the session is DataFusion's own too.

use std::time::Instant;

use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion_index::SessionContextIndexExt;
use futures::future::try_join_all;

#[derive(Clone, Copy)]
enum EntryPoint {
    Collect,
    DataFrame,
}

async fn time_each(
    context: SessionContext,
    entry_point: EntryPoint,
    statements: Vec<String>,
) -> Result<Vec<(f64, usize)>> {
    let mut timings = Vec::new();
    for sql in statements {
        let started = Instant::now();
        let batches = match entry_point {
            EntryPoint::DataFrame if sql.starts_with("SELECT") => context.sql(&sql).await?.collect().await?,
            _ => context.collect_with_indexes(&sql).await?,
        };
        let rows = batches.iter().map(|batch| batch.num_rows()).sum();
        timings.push((started.elapsed().as_secs_f64() * 1000.0, rows));
    }
    Ok(timings)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // `cargo bench` runs this too, with nobody to talk to it.
    if std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let has_flag = |flag: &str| std::env::args().any(|argument| argument == flag);
    let is_stock = has_flag("--stock");
    let entry_point = if is_stock || has_flag("--frames") { EntryPoint::DataFrame } else { EntryPoint::Collect };
    let context = if is_stock { SessionContext::new() } else { SessionContext::new().with_indexes() };
    for line in std::io::stdin().lines() {
        let line = line?;
        let mut fields = line.split('\t').map(String::from);
        let clients: usize = fields.next().unwrap_or_default().parse()?;
        let statements: Vec<String> = fields.collect();
        let started = Instant::now();
        let shares = statements.chunks(statements.len().div_ceil(clients));
        let tasks =
            try_join_all(shares.map(|share| tokio::spawn(time_each(context.clone(), entry_point, share.to_vec()))))
                .await?;
        let timings = tasks.into_iter().collect::<Result<Vec<_>>>()?.concat();
        println!("{}", serde_json::json!([started.elapsed().as_secs_f64() * 1000.0, timings]));
    }
    Ok(())
}
