//! Files from other writers. These tests read each `*.parquet` in the folder that an environment
//! variable names, so they are ignored unless asked for.

use std::path::Path;

use datafusion::common::utils::quote_identifier;
use datafusion::prelude::SessionContext;
use itertools::Itertools;

use crate::support::{Fixture, take_warnings};

/// Indexes each column that has an order, looks up some of its values, and fetches rows by number.
/// Returns how many column chunks were read through seek maps.
async fn exercise(path: &Path) -> usize {
    println!("{}", path.display());
    let stock =
        async { SessionContext::new().read_parquet(path.to_str().unwrap(), Default::default()).await?.collect().await };
    if let Err(error) = stock.await {
        eprintln!("DataFusion itself cannot read {}: {error}", path.display());
        return 0;
    }
    let mut t = Fixture::on_disk();
    t.put("0.parquet", std::fs::read(path).unwrap()).await;
    t.register("STORED AS PARQUET LOCATION '{}'").await;
    t.load_twin().await;
    let mut sought = 0;
    for field in t
        .context
        .table_provider("t")
        .await
        .unwrap()
        .schema()
        .fields()
        .iter()
        .filter(|field| !field.data_type().is_nested())
    {
        let column = quote_identifier(field.name());
        t.run(&format!("CREATE INDEX i ON t ({column})")).await;
        for order in ["", "DESC NULLS LAST"] {
            let one_value = format!("SELECT {column} FROM t ORDER BY {column} {order} LIMIT 1");
            let value = t.twin.sql(&one_value).await.unwrap().collect().await.unwrap().remove(0);
            for context in [&t.context, &t.twin] {
                context.deregister_table("probe").unwrap();
                context.register_batch("probe", value.clone()).unwrap();
            }
            let outcome = t.check(&format!("SELECT t.* FROM probe LEFT JOIN t ON t.{column} = probe.{column}")).await;
            assert!(outcome.indexes.contains("i"), "{column}: {}", outcome.plan);
        }
        assert_eq!(t.get("VERIFY INDEX i", "status").await, ["ok"], "{column}");
        t.run("DROP INDEX i").await;
    }
    t.run("CALL adopt('t')").await;
    let all = crate::support::rows_of(&t.twin.table("t").await.unwrap().collect().await.unwrap());
    for step in [all.len() / 3 + 1, 11] {
        let rows = (step / 2..all.len()).step_by(step).take(2000).chain([all.len() - 1]).dedup().collect_vec();
        let sql = format!(
            "SELECT * EXCLUDE (_row_id, _file_id) FROM table_snapshot('t') WHERE _row_id IN ({}) ORDER BY _row_id",
            rows.iter().join(", ")
        );
        let outcome = t.query(&sql).await;
        assert!(
            outcome.rows.iter().eq(rows.iter().map(|&row| &all[row])) && outcome.plan.contains("LineageJoinExec"),
            "{}",
            outcome.plan
        );
        sought += outcome.metric("chunks_sought");
    }
    assert_eq!(take_warnings(), "");
    sought
}

async fn exercise_all(variable: &str) {
    let folder = std::env::var(variable).unwrap_or_else(|_| panic!("set {variable} to a folder of Parquet files"));
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut sought = 0;
    for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == "parquet")).sorted() {
        sought += exercise(&path).await;
    }
    assert!(sought > 0);
}

#[tokio::test]
#[ignore = "needs PARQUET_TESTING_DIR: files from data/ in apache/parquet-testing"]
async fn the_parquet_projects_test_files_can_be_indexed() {
    exercise_all("PARQUET_TESTING_DIR").await;
}

#[tokio::test]
#[ignore = "needs OTHER_WRITERS_DIR: the output of tests/write_with_other_tools.py"]
async fn files_from_pyarrow_and_duckdb_can_be_indexed() {
    exercise_all("OTHER_WRITERS_DIR").await;
}
