//! Statements as people type them: times, file names, and what they are told.

use datafusion_index::SessionContextIndexExt;

use crate::support::{Fixture, assert_mentions, rows_of, take_warnings_and_notices};

async fn table() -> Fixture {
    let rows = |first: i64| {
        format!(
            "SELECT value AS id, value % 500 AS k, md5('' || value) AS v, named_struct('a', value, 'b', 'x') AS s,
                arrow_cast(seconds * 1000000000, 'Timestamp(ns)') AS ns,
                arrow_cast(CASE WHEN value % 100 = 0 THEN 253402214400 ELSE seconds END * 1000000, 'Timestamp(µs)') AS us,
                arrow_cast(seconds * 1000, 'Timestamp(ms, \"+01:00\")') AS ms
             FROM (SELECT value, 1767225600 + value * 7919 % 2000 * 60 AS seconds FROM range({first}, {first} + 1000))"
        )
    };
    let t = Fixture::on_disk().with(&[&rows(0), &rows(1000)]).await;
    t.run("CREATE INDEX by_k ON t (k)").await;
    t
}

#[tokio::test]
async fn a_time_needs_no_seconds_and_may_lie_past_what_nanoseconds_hold() {
    let t = table().await;
    for column in ["ns", "us", "ms"] {
        t.run(&format!("CREATE INDEX {column} ON t USING BTREE ({column})")).await;
    }
    t.run("CREATE INDEX early ON t (id) WHERE ns < '2026-01-01 00:30' AND us < DATE '9999-12-31'").await;
    for (index, typed, meaning) in [
        ("ns", "ns = '2026-01-01 00:10'", "ns = '2026-01-01 00:10:00'"),
        ("ns", "ns < TIMESTAMP '2026-01-01T00:10'", "ns < '2026-01-01 00:10:00'"),
        (
            "ns",
            "ns IN ('2026-01-01 00:10', '2026-01-01 00:11:00')",
            "ns IN ('2026-01-01 00:10:00', '2026-01-01 00:11:00')",
        ),
        (
            "ms",
            "ms BETWEEN '2026-01-01 00:10Z' AND '2026-01-01 02:15+02:00'",
            "ms BETWEEN '2026-01-01 00:10:00Z' AND '2026-01-01 00:15:00Z'",
        ),
        ("us", "us = DATE '9999-12-31'", "id % 100 = 0"),
        ("us", "'9999-01-01 00:00' < us", "id % 100 = 0"),
        ("us", "us IN (TIMESTAMP '9999-12-31 00:00:00', TIMESTAMP '1000-01-01 00:00:00')", "id % 100 = 0"),
        ("us", "us BETWEEN DATE '2027-01-01' AND DATE '9999-12-31'", "id % 100 = 0"),
        ("by_k", "k = 0 AND ns < DATE '9999-12-31' AND ms > DATE '0001-01-01'", "k = 0"),
        ("by_k", "k = 100 AND ns NOT BETWEEN DATE '3000-01-01' AND DATE '9999-12-31'", "k = 100"),
        (
            "early",
            "id > 0 AND ns < '2026-01-01 00:30' AND us < DATE '9999-12-31'",
            "id % 100 > 0 AND ns < '2026-01-01 00:30:00'",
        ),
    ] {
        let expected = t.expected(&format!("SELECT id FROM t WHERE {meaning}")).await;
        let sql = format!("SELECT id FROM t WHERE {typed}");
        let outcome = t.query(&sql).await;
        assert!(!expected.is_empty() && outcome.indexes.contains(index), "{typed}\n{}", outcome.plan);
        // The later runs come from the plan cache.
        for _ in 0..3 {
            let mut rows = rows_of(&t.context.collect_with_indexes(&sql).await.unwrap());
            rows.sort();
            assert_eq!(rows, expected, "{typed}");
        }
    }
    let hits = t.shortcuts_taken();
    for typed in ["ns = '2026-01-01 00:11'", "us = DATE '9999-12-31'"] {
        t.context.collect_with_indexes(&format!("SELECT id FROM t WHERE {typed}")).await.unwrap();
    }
    assert_eq!(t.shortcuts_taken(), hits + 2);
    assert_mentions(&t.error("SELECT id FROM t WHERE ns = '2026-01-01 24:61'").await, &["24:61"]);
}

#[tokio::test]
async fn a_rows_file_name_is_the_same_through_an_index_as_in_a_scan() {
    let t = table().await;
    t.write("late.parquet", "SELECT 5000 AS id, 7 AS k, 'late' AS v").await;
    let stock = t.stock().await;
    for sql in [
        "SELECT input_file_name() FROM t WHERE k = 7",
        "SELECT id, upper(input_file_name()) AS f, v, s['a'] FROM t WHERE k IN (7, 8) AND v <> 'x'",
        "SELECT f, count(*) FROM (SELECT input_file_name() AS f, k FROM t) WHERE k < 3 GROUP BY f",
        "SELECT id FROM t WHERE k = 7 AND input_file_name() LIKE '%1.parquet'",
        "SELECT f, id FROM (SELECT input_file_name() AS f, * FROM t) JOIN (VALUES (7), (9)) AS w (k) USING (k)",
        "SELECT input_file_name(), k FROM t WHERE k = 9 ORDER BY id LIMIT 3",
    ] {
        let mut expected = rows_of(&stock.sql(sql).await.unwrap().collect().await.unwrap());
        let mut outcome = t.query(sql).await;
        expected.sort();
        outcome.rows.sort();
        assert_eq!(outcome.rows, expected, "{sql}");
        assert!(!expected.is_empty() && outcome.indexes.contains("by_k"), "{sql}\n{}", outcome.plan);
    }
}

#[tokio::test]
async fn notices_tell_of_the_new_folder_a_kept_definition_and_the_index_that_a_search_needs() {
    let t =
        Fixture::on_disk().with(&["SELECT value AS k, 'text ' || value AS v, [value] AS tags FROM range(100)"]).await;
    take_warnings_and_notices();
    t.run("EXPLAIN INDEXES SELECT * FROM t WHERE v LIKE '%ext 7%'").await;
    assert_mentions(&take_warnings_and_notices(), &["t has no index", "USING NGRAM (v)"]);
    t.run("CREATE INDEX i ON t (k)").await;
    assert_mentions(
        &take_warnings_and_notices(),
        &["made the folder", "_indexes", "Polars", "*.parquet", "index.root"],
    );
    t.run("CREATE INDEX IF NOT EXISTS i ON t (K)").await;
    t.run("CREATE INDEX j ON t USING BTREE (k)").await;
    assert_eq!(take_warnings_and_notices(), "");
    assert_eq!(t.get("CREATE INDEX IF NOT EXISTS i ON t (v)", "status").await, ["skipped"]);
    assert_mentions(&take_warnings_and_notices(), &["another definition", "ON t (k)", "OR REPLACE"]);
    let reasons =
        t.get("EXPLAIN INDEXES SELECT * FROM t WHERE v ILIKE '%EXT 7%' AND array_has(tags, 7)", "reason").await;
    assert_mentions(&reasons[0], &["an index USING NGRAM (v) or USING INVERTED (tags) could serve"]);
}
