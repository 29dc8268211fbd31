//! The shapes of query that use an index.

use datafusion::prelude::{col, lit};
use itertools::Itertools;

use crate::support::random::events;
use crate::support::{Fixture, Outcome, assert_mentions};

async fn indexed(indexes: &[&str]) -> Fixture {
    let t = Fixture::on_disk().with(&[&events(0, 10_000), &events(10_000, 20_000)]).await;
    for index in indexes {
        t.run(&format!("CREATE INDEX {index}")).await;
    }
    t
}

#[tokio::test]
async fn equality_and_lists_read_one_group_for_each_key() {
    let t = indexed(&["i ON t (id) WITH (file_groups = 16)"]).await;
    assert_eq!(t.uses("i", "SELECT * FROM t WHERE id = 7").await.metric("file_groups_read"), 1);
    assert_eq!(t.uses("i", "SELECT * FROM t WHERE '7' = id").await.metric("file_groups_read"), 1);
    assert!(t.uses("i", "SELECT * FROM t WHERE id IN (7, 9000, 19000)").await.metric("file_groups_read") <= 3);
    assert!(t.uses("i", "SELECT * FROM t WHERE id IN (7, 7, 8, 9, 10, -1)").await.metric("file_groups_read") <= 5);
}

#[tokio::test]
async fn a_hundred_thousand_keys_read_each_block_once() {
    let t = indexed(&["i ON t (id) WITH (file_groups = 4)"]).await;
    let keys = (0..100_000).map(|n| 3 * n).join(",");
    let outcome = t.uses("i", &format!("SELECT count(v) FROM t WHERE id IN ({keys})")).await;
    assert_eq!(outcome.rows, ["6667"]);
    assert!(outcome.metric("blocks_read") <= 24 && outcome.metric("row_groups_read") == 6);
}

#[tokio::test]
async fn ranges_and_prefixes_read_only_the_groups_that_overlap() {
    let t = indexed(&["i ON t USING BTREE (id) WITH (file_groups = 8)", "by_v ON t (v)"]).await;
    assert_eq!(t.uses("i", "SELECT * FROM t WHERE id > 2400 AND id <= 2600").await.metric("file_groups_read"), 2);
    assert_eq!(t.uses("i", "SELECT * FROM t WHERE id < 5 OR id >= 19995").await.metric("file_groups_read"), 2);
    assert_eq!(t.uses("by_v", "SELECT * FROM t WHERE v LIKE 'v777%'").await.metric("blocks_read"), 1);
    t.uses("by_v", "SELECT * FROM t WHERE starts_with(v, 'v777')").await;
    t.scans("SELECT * FROM t WHERE v ILIKE 'V777%' OR k = 1").await;
}

#[tokio::test]
async fn an_or_across_indexes_gives_no_row_twice() {
    let t = indexed(&["by_k ON t (k)", "by_v ON t (v)"]).await;
    insta::assert_snapshot!(t.uses("by_k, by_v", "SELECT id FROM t WHERE k = 7 OR v = 'v107'").await.plan, @r"
    LineageJoinExec: fetch=[id, k, v], filter=(k@1 = 7 OR v@2 = v107)
      RowSetExec: operation=union
        IndexLookupExec: index=by_k, version=V2, file_groups=1/1
        IndexLookupExec: index=by_v, version=V2, file_groups=1/1
    ");
    t.write("2.parquet", &events(20_000, 21_000)).await;
    t.run("REFRESH INDEX by_k").await;
    t.uses("by_k, by_v", "SELECT id FROM t WHERE k = 7 OR v = 'v20008'").await;
    t.scans("SELECT id FROM t WHERE k = 7 OR id = 8").await;
}

#[tokio::test]
async fn an_and_across_indexes_fetches_only_the_rows_in_both() {
    let rows =
        "SELECT value AS id, value % 97 AS a, value % 101 AS b, repeat(md5('' || value), 8) AS wide FROM range(200000)";
    let t = Fixture::on_disk().with(&[rows]).await;
    t.run("CREATE INDEX by_a ON t (a)").await;
    t.run("CREATE INDEX by_b ON t (b)").await;
    assert_mentions(
        &t.uses("by_a, by_b", "SELECT * FROM t WHERE a = 7 AND b = 9").await.plan,
        &["operation=intersection"],
    );
}

#[tokio::test]
async fn a_partial_index_needs_no_key_condition_and_need_not_store_its_predicate() {
    let t = indexed(&["errors ON t (k) INCLUDE (id) WHERE status = 'error'"]).await;
    t.uses("errors", "SELECT * FROM t WHERE status = 'error'").await;
    let covered = t.uses("errors", "SELECT id, status FROM t WHERE k = 7 AND status = 'error'").await;
    insta::assert_snapshot!(covered.plan, @"IndexLookupExec: index=errors, version=V2, file_groups=1/1");
    t.scans("SELECT id FROM t WHERE k = 7").await;
    t.scans("SELECT id FROM t WHERE k = 7 AND status IN ('error', 'ok')").await;
}

#[tokio::test]
async fn a_filter_narrower_than_the_predicate_is_still_applied() {
    let t = indexed(&["late ON t (k) WHERE id > 5000"]).await;
    assert!(t.uses("late", "SELECT k FROM t WHERE k = 7 AND id >= 5001").await.reads_no_data_file());
    assert!(!t.uses("late", "SELECT k FROM t WHERE k = 7 AND id > 7000").await.reads_no_data_file());
}

#[tokio::test]
async fn aggregates_come_from_the_index_alone() {
    let t = indexed(&["i ON t (k) INCLUDE (id)"]).await;
    for sql in [
        "SELECT count(*) FROM t WHERE k = 7",
        "SELECT count(*) FROM t WHERE k = -1",
        "SELECT k, min(id), sum(id), count(DISTINCT id) FROM t WHERE k < 5 GROUP BY k",
        "SELECT id, row_number() OVER (PARTITION BY k ORDER BY id) FROM t WHERE k IN (1, 2)",
    ] {
        assert!(t.uses("i", sql).await.reads_no_data_file(), "{sql}");
    }
}

#[tokio::test]
async fn a_small_lookup_is_not_repartitioned() {
    let t = indexed(&["i ON t (k)"]).await;
    let plan = t.uses("i", "SELECT max(v) FROM t WHERE k = 7 AND status = 'ok'").await.plan;
    assert!(!plan.contains("RepartitionExec"), "{plan}");
}

#[tokio::test]
async fn a_limit_stops_early() {
    let t = indexed(&["i ON t (status)"]).await;
    let outcome = t.query("SELECT * FROM t WHERE status = 'ok' LIMIT 5 OFFSET 2").await;
    let all = t.expected("SELECT * FROM t WHERE status = 'ok'").await;
    assert_eq!(outcome.rows.iter().filter(|row| all.contains(row)).unique().count(), 5);
    assert_eq!((outcome.metric("blocks_read"), outcome.metric("row_groups_read")), (1, 1));
}

#[tokio::test]
async fn an_ordered_limit_reads_only_the_first_blocks() {
    for (layout, most_blocks) in [("USING BTREE (id)", 2), ("(id)", 8)] {
        let t = indexed(&[&format!("i ON t {layout} WITH (file_groups = 4)")]).await;
        for order in ["id", "id DESC", "id DESC NULLS LAST, v"] {
            let outcome = t.uses("i", &format!("SELECT * FROM t ORDER BY {order} LIMIT 5 OFFSET 1")).await;
            assert!(outcome.metric("blocks_read") <= most_blocks, "{layout} {order}: {outcome:?}");
        }
        t.uses("i", "SELECT * FROM t WHERE id > 50 AND status = 'ok' ORDER BY id LIMIT 5").await;
        t.write("2.parquet", &events(30_000, 30_002)).await;
        let newest = t.query("SELECT id FROM t ORDER BY id DESC LIMIT 3").await;
        assert_eq!((newest.rows.join(" "), newest.indexes.len()), ("30001 30000 19999".into(), 1));
    }
}

#[tokio::test]
async fn the_small_side_of_a_join_probes_the_index() {
    let t = indexed(&["i ON t (id)"]).await;
    t.on_both("CREATE TABLE u AS SELECT CAST(value * 37 AS INT) AS x, value % 3 AS y FROM range(400)").await;
    for sql in [
        "SELECT v, y FROM t JOIN u ON id = x",
        "SELECT v, y FROM u JOIN t ON id = x AND k > y WHERE status = 'ok'",
        "SELECT v, y FROM u LEFT JOIN t ON id = x + 10000",
        "SELECT * FROM t WHERE id IN (SELECT x FROM u WHERE y = 1)",
        "SELECT * FROM t WHERE EXISTS (SELECT 1 FROM u WHERE x = id)",
        "SELECT x FROM u WHERE NOT EXISTS (SELECT 1 FROM t WHERE id = x * 2)",
        "SELECT * FROM t WHERE id IN (SELECT unnest([1, 5, NULL]))",
    ] {
        assert!(!t.uses("i", sql).await.rows.is_empty(), "{sql}");
    }
    t.scans("SELECT count(*), count(x) FROM t LEFT JOIN u ON id = x").await;
    t.scans("SELECT count(*) FROM t WHERE id NOT IN (SELECT x FROM u)").await;
}

#[tokio::test]
async fn a_join_scans_when_its_keys_turn_out_to_be_many() {
    let t = indexed(&["i ON t (k)"]).await;
    t.run("SET index.mode = 'auto'").await;
    t.on_both("CREATE TABLE u AS SELECT value AS x FROM range(100)").await;
    let join = |filter| format!("SELECT count(v) FROM t JOIN (SELECT x FROM u WHERE {filter}) ON k = x");
    assert_mentions(&t.scans(&join("x * x >= 0")).await.plan, &["IndexProbeExec"]);
    t.uses("i", &join("x * x = 49")).await;
}

#[tokio::test]
async fn a_join_probes_through_a_group_by_on_its_key() {
    let t = indexed(&["i ON t (k)"]).await;
    t.on_both("CREATE TABLE u AS SELECT value * 50 AS x FROM range(5)").await;
    t.uses("i", "SELECT x, (SELECT count(*) FROM t WHERE k = x) FROM u").await;
    t.uses("i", "SELECT x, status, n FROM (SELECT status, k, sum(id) AS n FROM t GROUP BY 1, 2) JOIN u ON k = x").await;
    t.scans("SELECT x, n FROM u JOIN (SELECT min(k) AS k, count(*) AS n FROM t GROUP BY status) ON k = x").await;
    t.scans("SELECT x, n FROM u JOIN (SELECT k, count(*) AS n FROM t GROUP BY ROLLUP (k)) ON k = x").await;
}

#[tokio::test]
async fn a_list_of_tuples_narrows_each_of_its_columns() {
    let t = indexed(&["i ON t (k, v)"]).await;
    assert_eq!(t.uses("i", "SELECT id FROM t WHERE (k, v) IN ((7, 'v107'), (8, 'v7'), (9, NULL))").await.rows, ["107"]);
    assert_eq!(t.uses("i", "SELECT id FROM t WHERE (status, k, id) = ('ok', 7, 107)").await.rows, ["107"]);
    t.scans("SELECT count(*) FROM t WHERE (k, v) NOT IN ((7, 'v107'), (8, 'v7'))").await;
}

#[tokio::test]
async fn a_scalar_subquery_gives_its_value_to_a_lookup() {
    let t = indexed(&["by_k ON t (k)", "by_id ON t (id)"]).await;
    t.write("late.parquet", &events(30_000, 30_500)).await;
    t.on_both("CREATE TABLE u AS SELECT CAST(value AS INT) AS x FROM range(8)").await;
    for sql in [
        "SELECT v FROM t WHERE k = (SELECT max(x) FROM u)",
        "SELECT count(*) FROM t WHERE (SELECT min(x) FROM u) + 3 = k AND status = 'ok'",
        "SELECT v FROM t WHERE k = (SELECT max(x) FROM u) ORDER BY v LIMIT 2",
    ] {
        assert!(!t.uses("by_k", sql).await.rows.is_empty());
    }
    t.uses("by_id, by_k", "SELECT v FROM t WHERE k = (SELECT k FROM t WHERE id = 7)").await;
    assert!(t.uses("by_k", "SELECT v FROM t WHERE k = (SELECT x FROM u WHERE x > 99)").await.rows.is_empty());
    t.scans("SELECT v FROM t WHERE k = (SELECT max(x) FROM u) OR v = 'v9'").await;
    t.scans("SELECT count(*) FROM t WHERE k = (SELECT max(x) FROM u) + id % 2").await;
    assert_mentions(&t.error("SELECT v FROM t WHERE k = (SELECT x FROM u)").await, &["more than one row"]);
}

#[tokio::test]
async fn views_ctes_aliases_and_self_joins_use_the_index() {
    let t = indexed(&["by_k ON t (k)", "by_id ON t (id)"]).await;
    t.on_both("CREATE VIEW errors AS SELECT k AS who, upper(v) AS what FROM t WHERE status = 'error'").await;
    t.uses("by_k", "SELECT what FROM errors WHERE who = 7").await;
    t.uses("by_k", "WITH some AS (SELECT * FROM t WHERE k < 3) SELECT s.v FROM some s WHERE s.k > 1").await;
    t.uses("by_k", "SELECT * FROM datafusion.public.t AS x (a, b, c, d) WHERE b = 7").await;
    t.uses("by_id, by_k", "SELECT v FROM t WHERE k = 7 UNION ALL SELECT v FROM t WHERE id = 7").await;
    t.uses("by_id, by_k", "SELECT a.v, b.v FROM t a JOIN t b ON a.k = b.k WHERE a.id = 7").await;
}

#[tokio::test]
async fn prepared_statements_and_data_frames_use_a_partial_index() {
    let t = indexed(&["errors ON t (k) WHERE status = 'error'"]).await;
    t.on_both("PREPARE find (BIGINT, VARCHAR) AS SELECT * FROM t WHERE k = $1 AND status = $2").await;
    let expected = t.uses("errors", "EXECUTE find(7, 'error')").await.rows;
    t.scans("EXECUTE find(7, 'ok')").await;
    assert_eq!(t.get("EXPLAIN INDEXES EXECUTE find(7, 'error')", "chosen").await, ["true"]);

    let frame = t.context.table("t").await.unwrap().filter(col("k").eq(lit(7))).unwrap();
    let outcome = Outcome::of(frame.filter(col("status").eq(lit("error"))).unwrap()).await.unwrap();
    assert_eq!((outcome.rows.into_iter().sorted().collect_vec(), outcome.indexes.len()), (expected, 1));
}

#[tokio::test]
async fn a_query_with_now_can_use_a_partial_index() {
    let t = Fixture::on_disk()
        .with(&["SELECT value AS k, to_timestamp_seconds(value * 1000000000) AS ts FROM range(9)"])
        .await;
    t.run("CREATE INDEX recent ON t (k) WHERE ts > '2020-01-01'").await;
    assert!(!t.uses("recent", "SELECT * FROM t WHERE ts > now() - INTERVAL '1 day'").await.rows.is_empty());
}

#[tokio::test]
async fn a_guard_still_runs_before_the_condition_that_it_protects() {
    let rows = "SELECT 1 AS k, value AS kind, CASE WHEN value = 0 THEN '5' ELSE 'five' END AS text FROM range(10)";
    let t = Fixture::on_disk().with(&[rows]).await;
    t.run("CREATE INDEX i ON t (k) INCLUDE (text)").await;
    assert_eq!(t.uses("i", "SELECT text FROM t WHERE k = 1 AND kind = 0 AND CAST(text AS INT) > 0").await.rows, ["5"]);
}

#[tokio::test]
async fn the_cost_model_leaves_to_the_scan_what_pruning_already_gives_it() {
    let t = indexed(&["i ON t (id) WITH (file_groups = 64)"]).await;
    t.run("SET index.mode = 'auto'").await;
    t.scans("SELECT * FROM t WHERE id BETWEEN 1000 AND 2500").await;
    t.uses("i", "SELECT * FROM t WHERE id = 1000").await;
}
