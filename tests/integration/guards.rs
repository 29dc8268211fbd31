//! Conditions that can fail, and the conditions that shield them.

use datafusion::arrow::array::RecordBatch;

use crate::support::{Fixture, assert_mentions};

/// Ten rows have each `k`. Half of those have `kind` 1, and values that nothing can be done with.
fn rows(ids: &str) -> String {
    format!(
        "SELECT value AS id, value % 100 AS k, value / 100 % 2 AS kind, ['5', 'five'][value / 100 % 2 + 1] AS text, \
         ['a', '('][value / 100 % 2 + 1] AS pattern, [1, 0][value / 100 % 2 + 1] AS divisor, \
         CAST(['1', repeat('9', 38)][value / 100 % 2 + 1] AS DECIMAL(38, 0)) AS big, \
         named_struct('kind', value / 100 % 2) AS st FROM range({ids})"
    )
}

/// Each is TRUE for `kind` 0.
const RISKY: [&str; 4] = ["CAST(text AS INT) > 0", "'a' ~ pattern", "10 / divisor > 0", "big * big > 0"];

#[tokio::test]
async fn a_guard_shields_its_condition_wherever_each_is_evaluated() {
    for include in ["", "INCLUDE (text, pattern, divisor, big)", "INCLUDE (kind, text, pattern, divisor, big)"] {
        let t = Fixture::on_disk().with(&[&rows("1000")]).await;
        t.run(&format!("CREATE INDEX i ON t (k) {include}")).await;
        t.write("new.parquet", &rows("1000, 2000")).await;
        for risky in RISKY {
            for guarded in ["kind = 0 AND {}", "kind = (SELECT 0) AND {}", "id >= 0 AND kind = 0 AND {} AND id < 5000"]
            {
                let sql = |condition: &str| {
                    format!("SELECT count(*) FROM t WHERE k = 7 AND {}", guarded.replace("{}", condition))
                };
                let in_memory = t.expected(&sql("true")).await;
                let outcome = t.query(&sql(risky)).await;
                assert!(
                    outcome.rows == in_memory && in_memory == ["10"] && outcome.indexes.contains("i"),
                    "{outcome:?}"
                );
            }
        }
    }
}

/// DataFusion's scan gets through these only by the luck of its batches or its pruning.
#[tokio::test]
async fn a_row_fails_only_if_no_condition_settles_it() {
    let t = Fixture::on_disk().with(&[&rows("1000")]).await;
    t.run("CREATE INDEX i ON t (k) INCLUDE (text, pattern)").await;
    t.run("CREATE INDEX ids ON t (id) INCLUDE (text)").await;
    for (filter, count) in [
        ("k = 7 AND (kind = 1 OR CAST(text AS INT) > 0)", "10"),
        ("k = 7 AND CAST(text AS INT) > 0 AND kind = 0", "5"),
        ("k = 7 AND 'a' ~ pattern AND abs(kind) = 0", "5"),
        ("k = 7 AND NOT (kind = 0 AND CAST(text AS INT) > 9)", "10"),
        ("k = 7 AND st['kind'] = (SELECT 0) AND CAST(text AS INT) > 0", "5"),
        ("k = 7 OR (id = 107 AND CAST(text AS INT) > 0)", "10"),
    ] {
        let outcome = t.query(&format!("SELECT count(*) FROM t WHERE {filter}")).await;
        assert!(outcome.rows == [count] && outcome.indexes.contains("i"), "{filter}: {outcome:?}");
    }
    assert_mentions(&t.error("SELECT id FROM t WHERE k = 7 AND kind = 1 AND CAST(text AS INT) > 0").await, &["five"]);
}

#[tokio::test]
async fn a_guard_shields_an_indexs_own_predicate_and_key() {
    let t = Fixture::on_disk().with(&[&rows("1000")]).await;
    t.run("CREATE INDEX i ON t (k) WHERE kind = 0 AND CAST(text AS INT) > 0").await;
    assert_eq!(t.uses("i", "SELECT id FROM t WHERE k = 7 AND kind = 0 AND CAST(text AS INT) > 0").await.rows.len(), 5);
    assert_eq!(t.get("CREATE INDEX j ON t (CAST(text AS INT)) WHERE kind = 0", "entries_added").await, ["500"]);
}

#[tokio::test]
async fn a_guard_shields_a_condition_on_partition_folders() {
    let mut t = Fixture::remote();
    for folder in ["1", "2", "unknown"] {
        t.write(&format!("p={folder}/0.parquet"), "SELECT 7 AS k").await;
    }
    t.register("STORED AS PARQUET LOCATION '{}'").await;
    t.run("CREATE INDEX i ON t (k)").await;
    let sql = "SELECT p FROM t WHERE k = 7 AND p <> 'unknown' AND CAST(p AS INT) > 1";
    let stock: Vec<RecordBatch> = t.stock().await.sql(sql).await.unwrap().collect().await.unwrap();
    let outcome = t.query(sql).await;
    assert_eq!((&outcome.rows, outcome.indexes.len()), (&crate::support::rows_of(&stock), 1));
    assert_eq!(outcome.rows, ["2"]);
}

#[tokio::test]
async fn a_null_that_is_cast_to_a_list_is_not_null() {
    let t = Fixture::on_disk().with(&["SELECT unnest([5, NULL]) AS k"]).await;
    t.run("CREATE INDEX i ON t (k)").await;
    t.run("CREATE INDEX present ON t (k) WHERE k IS NOT NULL").await;
    for cast in ["CAST(k AS BIGINT[])", "TRY_CAST(k AS BIGINT[])", "arrow_cast(k, 'LargeList(Int64)')"] {
        assert_eq!(t.scans(&format!("SELECT k FROM t WHERE {cast} IS NOT NULL")).await.rows, ["5", "NULL"]);
    }
}

#[tokio::test]
async fn a_lambdas_parameter_may_be_named_like_a_column() {
    for include in ["", "INCLUDE (l)"] {
        let t = Fixture::on_disk().with(&["SELECT value AS k, [value - 2, value] AS l FROM range(5)"]).await;
        t.run(&format!("CREATE INDEX i ON t (k) {include}")).await;
        t.write("new.parquet", "SELECT 3 AS k, [0, 1] AS l").await;
        t.on_both("SET datafusion.sql_parser.dialect = 'duckdb'").await;
        for lambda in ["k -> k > 1", "l -> l > 1", "key_0 -> key_0 > 1", "k -> CAST(t.k AS INT) = k"] {
            let sql = format!("SELECT l FROM t WHERE k = 3 AND array_any_match(l, {lambda})");
            assert_eq!(t.uses("i", &sql).await.rows, ["[1, 3]"]);
        }
    }
}
