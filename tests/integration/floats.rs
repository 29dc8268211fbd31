//! NaN, which Parquet statistics leave out, and the two zeros.

use datafusion::parquet::file::properties::WriterProperties;

use crate::support::{Fixture, parquet_bytes, select};

/// `x` from 0 to 99 is indexed. A new file has four row groups of small values, and ends in NaN.
async fn with_a_new_nan(data_type: &str) -> Fixture {
    let rows =
        |x: &str, ids: &str| format!("SELECT value AS id, arrow_cast({x}, '{data_type}') AS x FROM range({ids})");
    let t = Fixture::on_disk().with(&[&rows("value", "100")]).await;
    t.run("CREATE INDEX i ON t USING BTREE (x)").await;
    t.run("CREATE INDEX ids ON t (id)").await;
    let new = select(&rows("CASE WHEN value = 139 THEN 'NaN'::DOUBLE ELSE 5 END", "100, 140")).await;
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(10));
    t.put("new.parquet", parquet_bytes(&new, properties.build())).await;
    t
}

#[tokio::test]
async fn no_scan_beside_a_lookup_prunes_nan() {
    for (data_type, pushdown) in [("Float64", false), ("Float64", true), ("Float32", false)] {
        let t = with_a_new_nan(data_type).await;
        t.run(&format!("SET datafusion.execution.parquet.pushdown_filters = {pushdown}")).await;
        for (index, sql) in [
            ("i", "SELECT x FROM t ORDER BY x DESC LIMIT 1"),
            ("i", "SELECT x FROM t WHERE x > 200"),
            ("i", "SELECT max(x) FROM t WHERE x >= 0"),
            ("i", "SELECT x FROM t WHERE x > (SELECT max(x) FROM t WHERE x < 200)"),
            ("i, ids", "SELECT (SELECT max(x) FROM t) FROM t WHERE id = 7"),
            ("ids", "SELECT (SELECT max(x) + count(id) FROM t) FROM t WHERE id = 7"),
            ("ids", "SELECT x FROM t WHERE id = 139"),
            ("i", "SELECT x FROM (VALUES (arrow_cast('NaN', '{}'))) AS v JOIN t ON x = column1"),
        ] {
            assert_eq!(t.uses(index, &sql.replace("{}", data_type)).await.rows, ["NaN"], "{sql}");
        }
    }
}

#[tokio::test]
async fn a_table_with_no_index_keeps_its_nan_in_a_plan_that_has_one() {
    let t = with_a_new_nan("Float64").await;
    t.run(&format!("CREATE EXTERNAL TABLE other STORED AS PARQUET LOCATION '{}new.parquet'", t.url)).await;
    let outcome = t.query("SELECT other.x FROM t, other WHERE t.id = 7 AND other.x > 200").await;
    assert_eq!((outcome.rows, outcome.indexes.len()), (vec!["NaN".into()], 1));
}

#[tokio::test]
async fn a_range_that_excludes_nan_still_prunes_a_new_file() {
    let t = with_a_new_nan("Float64").await;
    t.store.take_requests();
    let analyzed = t.run("EXPLAIN ANALYZE SELECT id FROM t WHERE x BETWEEN 20 AND 21").await.concat();
    assert!(analyzed.contains("row_groups_pruned_statistics=4 total → 0 matched"), "{analyzed}");
    assert_eq!(t.uses("i", "SELECT id FROM t WHERE x BETWEEN 20 AND 21").await.rows, ["20", "21"]);
}

#[tokio::test]
async fn zeros_that_a_filter_equates_tie_in_a_sort() {
    let rows = "SELECT column1 AS id, column2::DOUBLE AS x, column2::DOUBLE AS y FROM (VALUES (1, '0.0'), (2, '-0.0'))";
    for definition in ["(x)", "USING BTREE (x, id)", "(x) INCLUDE (id)", "(id) WHERE x = 0"] {
        let t = Fixture::on_disk().with(&[rows]).await;
        t.run(&format!("CREATE INDEX i ON t {definition}")).await;
        assert_eq!(t.uses("i", "SELECT id FROM t WHERE x = 0 ORDER BY x, id LIMIT 1").await.rows, ["1"]);
        assert_eq!(t.uses("i", "SELECT id FROM t WHERE x = 0 ORDER BY x DESC, id DESC LIMIT 1").await.rows, ["2"]);
        t.uses("i", "SELECT id FROM t WHERE x = 0 AND x = y AND sqrt(id) > 0 ORDER BY y, id LIMIT 1").await;
    }
}

#[tokio::test]
async fn a_bloom_filter_does_not_hide_the_other_zero() {
    let t = Fixture::on_disk().with(&["SELECT 1 AS id, 1.5 AS x"]).await;
    t.run("CREATE INDEX i ON t (x)").await;
    let new = select("SELECT column1 AS id, column2::DOUBLE AS x FROM (VALUES (2, '-0.0'), (3, '-1'), (4, '1'))").await;
    t.put("new.parquet", parquet_bytes(&new, WriterProperties::builder().set_bloom_filter_enabled(true).build())).await;
    assert_eq!(t.uses("i", "SELECT id FROM t WHERE x = 0").await.rows, ["2"]);
}
