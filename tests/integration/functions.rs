//! Functions that an index knows by name, and table functions that DataFusion does.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Int64Array};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};

use crate::support::random::events;
use crate::support::{Fixture, Session, assert_mentions, take_warnings};

fn function(each: fn(Option<i64>) -> Option<i64>) -> ScalarUDF {
    let all = move |arguments: &[ColumnarValue]| {
        let values = ColumnarValue::values_to_arrays(arguments)?;
        Ok(ColumnarValue::Array(Arc::new(
            values[0].as_primitive::<Int64Type>().iter().map(each).collect::<Int64Array>(),
        )))
    };
    create_udf("f", vec![DataType::Int64], DataType::Int64, Volatility::Immutable, Arc::new(all))
}

fn register(t: &Fixture, session: &Session, each: fn(Option<i64>) -> Option<i64>) {
    session.context.register_udf(function(each));
    t.twin.register_udf(function(each));
}

const ORIGINAL: fn(Option<i64>) -> Option<i64> = |k| Some(k? + 1);

async fn indexed(definition: &str) -> Fixture {
    let t = Fixture::on_disk().with(&["SELECT nullif(value, 9) AS k FROM range(10)"]).await;
    register(&t, &t, ORIGINAL);
    t.run(&format!("CREATE INDEX i ON t {definition}")).await;
    t
}

#[tokio::test]
async fn an_index_is_unusable_where_its_function_gives_other_results() {
    let changes: [fn(Option<i64>) -> Option<i64>; 2] = [|k| Some(k? + 2), |k| Some(k.unwrap_or(6) + 1)];
    for definition in ["(f(k))", "(k) WHERE f(k) = 7"] {
        for changed in changes {
            let t = indexed(definition).await;
            let query = "SELECT k FROM t WHERE f(k) = 7";
            let other = t.another_session().await;
            register(&t, &other, ORIGINAL);
            assert_eq!(t.check_in(&other, query).await.indexes.len(), 1);

            // Even in a session that has the index open.
            t.run("SET index.max_staleness = '1h'").await;
            t.uses("i", query).await;
            register(&t, &t, changed);
            t.scans(query).await;
            let reason = ["function f gives other results", "REFRESH INDEX … FULL"];
            assert_mentions(&take_warnings(), &reason);
            assert_mentions(&t.run(&format!("EXPLAIN INDEXES {query}")).await[0], &reason);
            assert_mentions(&t.error("REFRESH INDEX i").await, &reason);
            t.run("REFRESH INDEX i FULL").await;
            t.uses("i", query).await;
        }
    }
}

#[tokio::test]
async fn a_function_with_no_fingerprint_is_trusted() {
    let t = indexed("(f(k))").await;
    t.edit_head(|commit| {
        commit["indexDefinitions"]["secondary_index_i"]
            .as_object_mut()
            .unwrap()
            .remove("functionFingerprints")
            .unwrap();
    })
    .await;
    t.uses("i", "SELECT k FROM t WHERE f(k) = 7").await;
}

#[tokio::test]
async fn a_function_may_panic_on_a_sample() {
    let t = Fixture::on_disk().with(&["SELECT value AS k FROM range(10)"]).await;
    register(&t, &t, |k| Some(k.unwrap() + 1));
    t.run("CREATE INDEX i ON t (f(k))").await;
    t.uses("i", "SELECT k FROM t WHERE f(k) = 7").await;
}

/// Stored fingerprints must go on matching, in every later release.
#[tokio::test]
async fn the_fingerprints_of_builtin_functions_stay_as_they_are() {
    let rows = "SELECT 'A' AS s, 1.5 AS x, TIMESTAMP '2026-01-01' AS ts, [1] AS l";
    let t = Fixture::on_disk().with(&[rows]).await;
    t.run("CREATE INDEX i ON t (lower(s), round(x), date_trunc('week', ts), cardinality(l))").await;
    t.edit_head(|commit| {
        insta::assert_snapshot!(commit["indexDefinitions"]["secondary_index_i"]["functionFingerprints"], @r#"{"cardinality":"06ce912c31efe988","date_trunc":"641dfa28e755d8c0","lower":"0cc13af6b70f6331","round":"8c4c47b858c6f0ec"}"#);
    })
    .await;
}

#[tokio::test]
async fn two_calls_of_a_table_function_stay_apart() {
    let t = Fixture::on_disk().with(&[&events(0, 3)]).await;
    t.run("CALL adopt('t')").await;
    t.write("1.parquet", &events(3, 5)).await;
    t.run("CALL adopt('t')").await;
    t.run(&format!("CREATE EXTERNAL TABLE u STORED AS PARQUET LOCATION '{}1.parquet'", t.url)).await;
    t.run("CALL adopt('u')").await;
    for (first, second, counts) in [
        ("table_snapshot('t', 1)", "table_snapshot('t', 2)", "3|5"),
        ("table_snapshot('t')", "table_snapshot('u')", "5|2"),
        ("index_commits('t')", "index_commits('u')", "2|1"),
        ("index_lineage('t')", "index_lineage('u')", "2|1"),
    ] {
        let sql = format!("SELECT (SELECT count(*) FROM {first}) AS a, (SELECT count(*) FROM {second}) AS b");
        assert_eq!(t.run(&sql).await, [counts]);
    }
}
