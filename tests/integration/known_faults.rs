//! Faults that other systems' indexes have had.

use crate::support::Fixture;

/// A table with these values of `k`, and an index `i` with the given definition.
async fn indexed(data_type: &str, values: &str, definition: &str) -> Fixture {
    let t = Fixture::on_disk().with(&[&rows(data_type, values)]).await;
    t.run(&format!("CREATE INDEX i ON t {definition}")).await;
    t
}

fn rows(data_type: &str, values: &str) -> String {
    format!("SELECT CAST(k AS {data_type}) AS k, 1 AS id FROM (SELECT unnest([{values}]) AS k)")
}

async fn keys(t: &Fixture, indexes: &str, filter: &str) -> Vec<String> {
    t.uses(indexes, &format!("SELECT k FROM t WHERE {filter}")).await.rows
}

#[tokio::test]
async fn an_outer_joins_condition_is_no_proof() {
    let t = indexed("INT", "4, 50", "(k) WHERE k = 50").await;
    t.on_both("CREATE TABLE u AS VALUES (1)").await;
    assert_eq!(t.scans("SELECT k, column1 FROM t LEFT JOIN u ON t.k = 50").await.rows, ["4|NULL", "50|1"]);
    assert_eq!(t.uses("i", "SELECT k FROM u LEFT JOIN t ON t.k = 50").await.rows, ["50"]);
}

#[tokio::test]
async fn a_filter_that_accepts_null_does_not_imply_not_null() {
    let t = indexed("INT", "NULL, 5, 6", "(k) WHERE k IS NOT NULL").await;
    assert_eq!(keys(&t, "", "k IS DISTINCT FROM 5").await, ["6", "NULL"]);
    assert_eq!(keys(&t, "", "(k = 5) IS NOT TRUE").await, ["6", "NULL"]);
    assert_eq!(keys(&t, "i", "k <> 5").await, ["6"]);
}

#[tokio::test]
async fn an_always_empty_index_is_not_chosen() {
    let t = indexed("INT", "3, NULL", "(id) WHERE k > NULL").await;
    assert_eq!(keys(&t, "", "k IS NOT NULL").await, ["3"]);
}

#[tokio::test]
async fn two_indexes_keep_their_own_state() {
    let t = Fixture::on_disk().with(&["SELECT 5 AS a, 1 AS b", "SELECT 7 AS a, 2 AS b"]).await;
    t.run("CREATE INDEX on_a ON t (a) WHERE b > 0").await;
    t.run("CREATE INDEX on_b ON t (b) WHERE b > 0").await;
    t.write("0.parquet", "SELECT 6 AS a, 1 AS b").await;
    t.run("REFRESH INDEX on_b").await;
    let outcome = t.check("SELECT * FROM t WHERE a = 6 AND b > 0").await;
    assert_eq!((outcome.rows, outcome.indexes.len()), (vec!["6|1".into()], 1));
    t.run("DROP INDEX on_b").await;
    assert_eq!(t.uses("on_a", "SELECT * FROM t WHERE a = 6 AND b > 0").await.rows, ["6|1"]);
}

#[tokio::test]
async fn not_is_no_set_complement() {
    let t = indexed("INT", "2, 8, NULL", "(k)").await;
    assert_eq!(keys(&t, "i", "NOT (k = 2)").await, ["8"]);
    assert_eq!(keys(&t, "i", "k IN (2, NULL)").await, ["2"]);
    assert!(t.check("SELECT k FROM t WHERE k NOT IN (2, NULL)").await.rows.is_empty());
    assert!(keys(&t, "i", "k NOT IN (2, 3, 4, 5, NULL)").await.is_empty());
}

#[tokio::test]
async fn a_merge_keeps_nulls() {
    let t = Fixture::on_disk().with(&[&format!("{} LIMIT 0", rows("INT", "1")), &rows("INT", "NULL")]).await;
    t.run("CREATE INDEX i ON t (k)").await;
    t.write("2.parquet", &rows("INT", "4")).await;
    t.run("REFRESH INDEX i").await;
    assert_eq!(t.get("OPTIMIZE INDEX i", "status").await, ["optimized"]);
    assert_eq!(keys(&t, "i", "k IS NULL").await, ["NULL"]);
}

#[tokio::test]
async fn open_and_closed_bounds_stay_as_they_are() {
    let t = indexed("INT", "3, 6, 9", "USING BTREE (k)").await;
    assert_eq!(keys(&t, "i", "k <= 6 AND k > 3").await, ["6"]);
}

#[tokio::test]
async fn equal_keys_may_span_blocks() {
    let t = Fixture::on_disk()
        .with(&["SELECT CASE WHEN value < 9 THEN 'a' WHEN value < 5009 THEN 'm' ELSE 'z' END AS k FROM range(5100)"])
        .await;
    t.run("CREATE INDEX i ON t USING BTREE (k) WITH (file_groups = 4)").await;
    assert_eq!(keys(&t, "i", "k <= 'm'").await.len(), 5009);
    assert_eq!(keys(&t, "i", "k = 'm'").await.len(), 5000);
}

#[tokio::test]
async fn a_prefix_is_not_pruned_by_boundary_keys() {
    let t = indexed("VARCHAR", "'ab1', 'ab9', 'ac'", "(k)").await;
    assert_eq!(keys(&t, "i", "k LIKE 'ab%'").await, ["ab1", "ab9"]);
    assert_eq!(keys(&t, "i", "k LIKE 'a_'").await, ["ac"]);
}

#[tokio::test]
async fn signed_zeros_are_one_key() {
    let t = indexed("DOUBLE", "'-0.0', '0.0', '-1.0'", "(k) WITH (file_groups = 64)").await;
    assert_eq!(keys(&t, "i", "k = 0.0").await, ["-0.0", "0.0"]);
    assert_eq!(keys(&t, "i", "k < 0.0").await, ["-1.0"]);
    keys(&t, "i", "k IN (0.0, 1.0, 2.0, 3.0)").await;
}

#[tokio::test]
async fn nan_is_indexed_though_statistics_leave_it_out() {
    let t = indexed("DOUBLE", "'1.0', 'NaN'", "(k)").await;
    assert_eq!(keys(&t, "i", "k > 5").await, ["NaN"]);
    assert_eq!(keys(&t, "i", "k = 1").await, ["1.0"]);
    t.write("1.parquet", &rows("DOUBLE", "'2.0', 'NaN'")).await;
    assert_eq!(keys(&t, "i", "k > 5").await, ["NaN", "NaN"]);
}

#[tokio::test]
async fn a_probe_of_another_width_finds_its_key() {
    let t = indexed("DECIMAL(19, 2)", "4, 7.5", "(k) WITH (file_groups = 64)").await;
    assert_eq!(keys(&t, "i", "k = 4").await, ["4.00"]);
    let t = indexed("TINYINT", "-3, 3", "(k) WITH (file_groups = 64)").await;
    assert_eq!(keys(&t, "i", "k = -3").await, ["-3"]);
    assert!(keys(&t, "i", "k = 259").await.is_empty());
}

#[tokio::test]
async fn a_cast_that_merges_values_is_not_seen_through() {
    let t = indexed("VARCHAR", "'1', '01', '2'", "(k)").await;
    assert_eq!(t.check("SELECT k FROM t WHERE CAST(k AS BIGINT) = 1").await.rows, ["01", "1"]);
    assert_eq!(keys(&t, "i", "k = '1'").await, ["1"]);
}

#[tokio::test]
async fn a_leftover_filter_is_applied() {
    let t = indexed("INT", "2, 4, 6", "(k)").await;
    assert_eq!(keys(&t, "i", "k IN (2, 4) AND k IS NOT DISTINCT FROM 2").await, ["2"]);
}

#[tokio::test]
async fn a_stale_index_does_not_look_current() {
    let files = ["7, 1", "7, 2", "3, 4", "7, 5"].map(|values| rows("INT", values));
    let t = Fixture::on_disk().with(&files.each_ref().map(String::as_str)).await;
    t.run("CREATE INDEX i ON t (k)").await;
    let size = t.bytes("1.parquet").await.len();
    t.remove("0.parquet").await;
    t.write("4.parquet", &rows("INT", "7, 9")).await;
    t.write("1.parquet", &rows("INT", "8, 2")).await;
    assert_eq!(t.bytes("1.parquet").await.len(), size);
    assert_eq!(keys(&t, "i", "k = 7").await, ["7", "7"]);
}

#[tokio::test]
async fn aggregates_are_not_answered_from_file_statistics() {
    let t = indexed("INT", "1, 5, 9", "(k)").await;
    assert_eq!(t.uses("i", "SELECT count(*), min(k), max(k), max(id) FROM t WHERE k = 5").await.rows, ["1|5|5|1"]);
}

#[tokio::test]
async fn a_stored_predicate_keeps_its_instant_under_another_time_zone() {
    let hours =
        "SELECT value AS k, arrow_cast(value * 3600000, 'Timestamp(Millisecond, Some(\"UTC\"))') AS ts FROM range(24)";
    let t = Fixture::on_disk().with(&[hours]).await;
    t.run("SET datafusion.execution.time_zone = '+00:00'").await;
    t.run("CREATE INDEX i ON t (k) WHERE ts >= TIMESTAMPTZ '1970-01-01 12:00:00'").await;
    t.on_both("SET datafusion.execution.time_zone = '+05:00'").await;
    assert_eq!(t.scans("SELECT k FROM t WHERE ts >= TIMESTAMPTZ '1970-01-01 12:00:00'").await.rows.len(), 17);
    assert_eq!(t.uses("i", "SELECT k FROM t WHERE ts >= TIMESTAMPTZ '1970-01-01 17:00:00'").await.rows.len(), 12);
}
