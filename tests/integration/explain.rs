//! The reasons that `EXPLAIN INDEXES` gives.

use itertools::Itertools;

use crate::support::random::events;
use crate::support::{Fixture, assert_mentions, take_warnings};

async fn verdict(t: &Fixture, index: &str, query: &str) -> String {
    let rows = t.get(&format!("EXPLAIN INDEXES {query}"), "index_name, usable, chosen, reason").await;
    rows.iter().find_map(|row| row.strip_prefix(&format!("{index}|"))).unwrap().into()
}

async fn table() -> Fixture {
    let t = Fixture::on_disk().with(&[&events(0, 20_000)]).await;
    t.run("CREATE INDEX errors ON t (k) INCLUDE (id) WHERE status = 'error'").await;
    t.run("CREATE INDEX by_v ON t (v)").await;
    t
}

#[tokio::test]
async fn a_failed_implication_comes_with_its_counterexample() {
    let t = table().await;
    let reason = verdict(&t, "errors", "SELECT * FROM t WHERE k = 7 AND status IN ('error', 'timeout')").await;
    assert_mentions(
        &reason,
        &["false|false|the query can return rows with status = 'timeout', which the index leaves out"],
    );
}

#[tokio::test]
async fn each_reason_says_what_to_do() {
    let t = table().await;
    let needle = "SELECT * FROM t WHERE v = 'v7'";
    assert_mentions(&verdict(&t, "by_v", "SELECT * FROM t WHERE k = 7").await, &["false|false|", "leading key, v"]);
    assert_mentions(&verdict(&t, "by_v", needle).await, &["true|true|", "lacks id, k, status", "INCLUDE"]);
    assert_mentions(
        &verdict(&t, "errors", "SELECT id FROM t WHERE status = 'error'").await,
        &["true|true|", "covers the query"],
    );
    let both = "SELECT * FROM t WHERE v = 'v7' AND status = 'error'";
    assert_mentions(
        &verdict(&t, "errors", both).await,
        &["true|false|index by_v is cheaper: an estimated", "ms, against"],
    );

    t.run("SET index.mode = 'auto'").await;
    assert_mentions(
        &verdict(&t, "by_v", "SELECT * FROM t WHERE v > 'a'").await,
        &["true|false|the scan is", "ms, against"],
    );
    t.write("1.parquet", &events(0, 10)).await;
    assert_mentions(&verdict(&t, "by_v", needle).await, &["true|true|", "1 newer file has to be scanned"]);
    t.remove("0.parquet").await;
    assert_mentions(&verdict(&t, "by_v", needle).await, &["true|false|it covers no current file: run REFRESH INDEX"]);
    t.run("SET index.mode = 'off'").await;
    assert_mentions(&verdict(&t, "by_v", needle).await, &["true|false|index.mode is 'off'"]);
}

#[tokio::test]
async fn there_is_a_row_for_each_index_of_each_table() {
    let (t, u) = (table().await, Fixture::on_disk().with(&[&events(0, 50)]).await);
    t.context.register_parquet("u", &u.url, Default::default()).await.unwrap();
    t.run("CREATE INDEX by_id ON u (id)").await;
    let rows = t
        .get(
            "EXPLAIN INDEXES SELECT * FROM t JOIN u USING (v) WHERE u.id = 7",
            "table_name, index_name, usable, chosen",
        )
        .await;
    assert_eq!(rows.iter().sorted().collect_vec(), ["t|by_v|true|true", "t|errors|false|false", "u|by_id|true|true"]);
    assert!(t.run("EXPLAIN INDEXES SELECT 1").await.is_empty());
    assert_mentions(&t.error("EXPLAIN INDEXES DROP TABLE t").await, &["takes a query"]);
}

#[tokio::test]
async fn a_join_is_explained_as_it_is_planned() {
    let t = table().await;
    t.run("SET index.mode = 'auto'").await;
    t.on_both("CREATE TABLE u AS SELECT 'v' || value AS x, value AS y, nullif('v' || value, 'v1') AS z FROM range(3)")
        .await;
    for (query, expected) in [
        ("SELECT id FROM t JOIN u a ON k = a.y JOIN u b ON v = b.x", "true|true|left to run time"),
        ("SELECT id FROM t WHERE v = (SELECT max(x) FROM u)", "true|true|left to run time"),
        ("SELECT id, y FROM t LEFT JOIN u ON v = x", "false|false|the join keeps this table's unmatched rows"),
        ("SELECT x FROM u WHERE z NOT IN (SELECT v FROM t)", "false|false|NOT IN needs every row"),
        ("SELECT id FROM (SELECT * FROM t ORDER BY id LIMIT 9) JOIN u ON v = x", "false|false|a limit, a window"),
        ("SELECT id FROM t JOIN u ON upper(v) = x", "gives no range of it"),
    ] {
        let verdict = verdict(&t, "by_v", query).await;
        assert_mentions(&verdict, &[expected]);
        let outcome = t.check(query).await;
        assert_eq!(outcome.indexes.contains("by_v"), verdict.starts_with("true|true"), "{query}\n{}", outcome.plan);
    }
}

#[tokio::test]
async fn a_query_that_scans_is_told_which_index_would_help() {
    let t = table().await;
    assert_mentions(&verdict(&t, "by_v", "SELECT * FROM t WHERE id = 7").await, &["an index on (id) could serve"]);
    assert_mentions(
        &verdict(&t, "by_v", "SELECT * FROM t WHERE v = 'v7' OR id = 7").await,
        &["false|false|it could serve one branch of an OR", "(id = 7)"],
    );
}

#[tokio::test]
async fn a_table_with_no_index_gets_a_notice() {
    let t = Fixture::on_disk().with(&[&events(0, 50)]).await;
    t.run("CREATE TABLE u AS SELECT 1 AS x").await;
    assert!(t.run("EXPLAIN INDEXES SELECT * FROM t WHERE k = 7").await.is_empty());
    assert_mentions(&take_warnings(), &["t has no index", "CREATE INDEX"]);
    assert!(t.run("EXPLAIN INDEXES SELECT * FROM u").await.is_empty());
    assert_mentions(&take_warnings(), &["u can have no index", "not a table of Parquet files"]);
}
