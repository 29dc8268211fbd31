//! Statements that come again, and prepared ones, which run a cached plan.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{ColumnarValue, Filter, LogicalPlan, Volatility, col, create_udf, lit};
use datafusion::optimizer::{AnalyzerRule, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion_index::{IndexRuntime, SessionContextIndexExt};
use futures::TryStreamExt;
use itertools::Itertools;

use crate::support::random::events;
use crate::support::{Fixture, Session, assert_mentions, rows_of, take_warnings};

const BY_KEY: &str = "SELECT id, v FROM t WHERE k = {}";

async fn indexed(t: Fixture, definition: &str) -> Fixture {
    let t = t.with(&[&events(0, 600), &events(600, 1200)]).await;
    t.run(&format!("CREATE INDEX i ON t {definition}")).await;
    t
}

/// Runs `template` until it is cached, and checks that it then needs no planning.
async fn warm(t: &Fixture, template: &str) {
    for key in 1..3 {
        t.uses_cached_plan(&template.replace("{}", &key.to_string())).await;
    }
    assert!(t.uses_cached_plan(&template.replace("{}", "3")).await, "{template}");
}

async fn count(session: &Session, sql: &str) -> usize {
    rows_of(&session.context.collect_with_indexes(sql).await.unwrap()).len()
}

#[tokio::test]
async fn a_key_that_no_row_can_have_proves_nothing_for_the_next() {
    const KEY: &str = "CASE WHEN small = 7 THEN 1 ELSE narrow END";
    let rows = "SELECT CAST(value AS INT) AS narrow, value % 2 AS small, value % 3 AS flag FROM range(300)";
    let t = Fixture::on_disk().with(&[rows]).await;
    t.run(&format!("CREATE INDEX i ON t (({KEY})) WHERE flag > 0")).await;
    for filter in ["", "AND flag = 1"] {
        let mut is_cached = false;
        for key in [1_i64 << 40, 1 << 40, 1 << 40, 21, 22] {
            is_cached = t.uses_cached_plan(&format!("SELECT narrow FROM t WHERE {KEY} = {key} {filter}")).await;
        }
        assert_eq!(is_cached, !filter.is_empty());
    }
}

#[tokio::test]
async fn a_key_that_reads_a_partition_column_keeps_the_files_of_each_new_value() {
    const KEY: &str = "CASE WHEN part = 'a' THEN 1 WHEN part = 'b' THEN 2 ELSE id END";
    let mut t = Fixture::on_disk();
    for (part, first) in [("a", 0), ("b", 10), ("c", 20)] {
        t.write(&format!("part={part}/0.parquet"), &events(first, first + 10)).await;
    }
    t.register("STORED AS PARQUET LOCATION '{}' PARTITIONED BY (part)").await;
    t.scans(&format!("SELECT id FROM t WHERE {KEY} = 21 AND id > 15")).await;
    t.run(&format!("CREATE INDEX i ON t (({KEY}))")).await;
    let mut hits = 0;
    for key in [1, 2, 1, 21, 22, 2, 23, 1] {
        hits += usize::from(t.uses_cached_plan(&format!("SELECT id FROM t WHERE {KEY} = {key}")).await);
    }
    assert!(hits > 0);
}

#[tokio::test]
async fn a_key_whose_filter_is_simplified_to_another_column_takes_each_new_value() {
    for (key, value) in [
        ("CAST(k AS VARCHAR)", "'{}'"),
        ("CAST(k AS DECIMAL(30, 0))", "{}"),
        ("TRY_CAST(k AS VARCHAR)", "'{}'"),
        ("CAST(id AS VARCHAR)", "'{}'"),
        ("k + 1", "{}"),
        ("coalesce(k, 4)", "{}"),
        ("CASE WHEN status = 'error' THEN k END", "{}"),
    ] {
        for include in ["", "INCLUDE (k, id, status)"] {
            let t = indexed(Fixture::on_disk(), &format!("(({key})) {include}")).await;
            for number in 1..7 {
                let sql = format!("SELECT id, v FROM t WHERE {key} = {}", value.replace("{}", &number.to_string()));
                let is_cached = t.uses_cached_plan(&sql).await;
                assert!(is_cached || number < 3 || include.is_empty() || !key.ends_with("VARCHAR)"), "{sql}");
            }
        }
    }
}

#[tokio::test]
async fn a_statement_that_comes_again_runs_its_cached_plan() {
    for fixture in [Fixture::on_disk, Fixture::remote] {
        let t = indexed(fixture(), "(k) INCLUDE (id)").await;
        t.run("CREATE INDEX by_text ON t (upper(v))").await;
        for template in [
            "SELECT id FROM t WHERE k = {}",
            "select * from t where k = {};",
            "SELECT e.v AS name, k, k AS again FROM t AS e WHERE e.k = {} AND id > 200",
            "SELECT v FROM t WHERE k = {} AND status <> 'error' ORDER BY id DESC LIMIT 3 OFFSET 1",
            "SELECT id FROM t WHERE k = -{}",
            "SELECT id, k FROM t WHERE upper(v) = 'V{}'",
            "SELECT id FROM t WHERE k = 5 AND id BETWEEN {}00 AND 900",
        ] {
            warm(&t, template).await;
            let sql = template.replace("{}", "4");
            let planned = t.context.sql(&sql).await.unwrap().collect().await.unwrap();
            let cached = t.context.collect_with_indexes(&sql).await.unwrap();
            assert!(cached.iter().zip(&planned).all(|(own, other)| own.schema() == other.schema()), "{sql}");
            assert!(!sql.contains("ORDER") || rows_of(&cached) == rows_of(&planned), "{sql}");
        }
        let taken = t.shortcuts_taken();
        for _ in 0..3 {
            assert_eq!(count(&t, "SELECT v FROM t WHERE k = 7 LIMIT 5").await, 5);
        }
        assert_eq!(t.shortcuts_taken(), taken + 2);
    }
}

/// A top-N remembers the worst row that it has kept, and a later run must not start from that.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn runs_of_one_cached_plan_share_no_state() {
    for definition in ["(k)", "(k, id)", "USING BTREE (k, id) INCLUDE (v)"] {
        let t = indexed(Fixture::on_disk(), definition).await;
        let template = "SELECT v, id FROM t WHERE k = {} ORDER BY id DESC LIMIT 2";
        warm(&t, template).await;
        let taken = t.shortcuts_taken();
        let run = |key: usize| {
            let (context, sql) = (t.context.clone(), template.replace("{}", &key.to_string()));
            tokio::spawn(async move { (key, rows_of(&context.collect_with_indexes(&sql).await.unwrap())) })
        };
        for (key, rows) in futures::future::try_join_all((0..100).rev().map(run)).await.unwrap() {
            assert_eq!(rows, [1100 + key, 1000 + key].map(|id| format!("v{id}|{id}")), "{definition}");
        }
        assert_eq!(t.shortcuts_taken(), taken + 100, "{definition}");
    }
}

#[tokio::test]
async fn a_cached_plan_streams_a_result_that_is_too_large_to_read_ahead() {
    let rows = "SELECT value AS id, value % 10 AS k, repeat(md5('' || value), 8000) AS v FROM range(240)";
    let t = Fixture::on_disk().with(&[rows]).await;
    t.run("CREATE INDEX i ON t (k)").await;
    warm(&t, BY_KEY).await;
}

#[tokio::test]
async fn a_parameter_keeps_its_own_type_and_may_be_written_in_any_way() {
    let t = indexed(Fixture::on_disk(), "(k)").await;
    let rows = async |sql: &str, values: Vec<ScalarValue>| {
        rows_of(&t.context.prepare_query(sql).await.unwrap().collect(values).await.unwrap())
    };
    assert_eq!(rows("VALUES ($1), (2)", vec![1.5.into()]).await, ["1.5", "2.0"]);
    let texts = ScalarValue::List(ScalarValue::new_list_nullable(&["v7".into(), "v8".into()], &DataType::Utf8));
    assert_eq!(rows("SELECT id FROM t WHERE k = 7 AND [v] <@ $1", vec![texts]).await, ["7"]);
    for (key, limit) in [("?", "?"), ("$1", "$2"), ("$key", "$most")] {
        let sql = format!("SELECT id FROM t WHERE k = {key} ORDER BY id LIMIT {limit}");
        assert_eq!(rows(&sql, vec![7.into(), 2.into()]).await, ["7", "107"]);
    }
    let grouped = "SELECT k, sum(id + $1), $1 FROM t WHERE k = $1 GROUP BY k";
    assert_eq!(rows(grouped, vec![7.into()]).await, ["7|6768|7"]);
}

#[tokio::test]
async fn every_kind_of_query_runs_a_cached_plan_as_text_and_as_a_frame() {
    let t = indexed(Fixture::on_disk(), "(k)").await;
    t.run("CREATE INDEX by_id ON t (id) INCLUDE (v)").await;
    t.on_both("CREATE VIEW errors AS SELECT * FROM t WHERE status = 'error'").await;
    t.on_both("CREATE TABLE names AS SELECT * FROM (VALUES ('ok', 1), ('error', 2)) v (status, code)").await;
    t.on_both("PREPARE total(BIGINT) AS SELECT sum(id) FROM t WHERE k = $1").await;
    for template in [
        "SELECT id + 1 FROM t WHERE k = {}",
        "SELECT count(*), min(id) FROM t WHERE k = {}",
        "SELECT status, count(*) FROM t WHERE k = {} GROUP BY status HAVING count(*) > {}",
        "SELECT DISTINCT status FROM t WHERE k IN ({}, 50, 51)",
        "SELECT id, row_number() OVER (ORDER BY id) FROM t WHERE k = {}",
        "SELECT id FROM t WHERE k = {} UNION SELECT id FROM t WHERE id = {}",
        "WITH own AS (SELECT * FROM errors WHERE k = {}) SELECT id FROM own",
        "SELECT a.id, b.v FROM t a JOIN t b ON b.id = a.id + 1 WHERE a.k = {}",
        "SELECT id FROM t WHERE k IN (SELECT k FROM t WHERE id = {})",
        "SELECT id FROM t WHERE k = (SELECT max(k) FROM t WHERE id = {})",
        "SELECT id, code FROM t JOIN names USING (status) WHERE k = {}",
        "SELECT id FROM t WHERE k = {} ORDER BY id LIMIT 3 OFFSET {}",
        "SELECT id FROM t WHERE k = {} AND id < date_part('year', now()) AND random() < 2",
        "EXECUTE total({})",
    ] {
        warm(&t, template).await;
        for key in 4..8 {
            let before = t.shortcuts_taken();
            let outcome = t.check(&template.replace("{}", &key.to_string())).await;
            assert!(!outcome.indexes.is_empty() && (key < 6 || t.shortcuts_taken() > before), "{template}");
            assert!(
                key < 6 || !outcome.plan.contains("Repartition") && !outcome.plan.contains("Coalesce"),
                "{template}"
            );
        }
    }
}

#[tokio::test]
async fn lists_of_any_length_and_limits_of_any_size_share_one_plan() {
    let t = indexed(Fixture::on_disk(), "(k, id)").await;
    warm(&t, "SELECT id FROM t WHERE k IN ({})").await;
    for length in [2, 50, 5_000] {
        assert!(t.uses_cached_plan(&format!("SELECT id FROM t WHERE k IN ({})", (7..7 + length).join(", "))).await);
    }
    let page = t.context.prepare_query("SELECT id FROM t WHERE k = 7 ORDER BY id LIMIT $1 OFFSET $2").await.unwrap();
    let before = t.shortcuts_taken();
    for size in 1..7_i64 {
        let expected = (size..2 * size).map(|row| (100 * row + 7).to_string()).collect_vec();
        assert_eq!(rows_of(&page.collect([size, size]).await.unwrap()), expected);
    }
    assert_eq!(t.shortcuts_taken(), before + 5);
}

#[tokio::test]
async fn a_value_that_the_optimizer_would_look_at_gives_the_planned_rows_and_columns() {
    const COUNT: &str = "(SELECT count(*) FROM t u WHERE u.k = t.id HAVING count(*) < $2)";
    let t = indexed(Fixture::on_disk(), "(k)").await;
    let cases: [(String, ScalarValue, &str); 6] = [
        (format!("SELECT id, {COUNT} AS n FROM t WHERE k = $1"), 5_i64.into(), "5"),
        (format!("SELECT id FROM t WHERE k = $1 AND {COUNT} = 0"), 5_i64.into(), "5"),
        ("SELECT id FROM t WHERE k = $1 AND NOT (nullif(status, 'ok') ~ $2)".into(), ".*".into(), "'.*'"),
        ("SELECT regexp_like(nullif(status, 'ok'), $2) AS x FROM t WHERE k = $1".into(), ".*".into(), "'.*'"),
        ("SELECT $2 AS x, coalesce(id, $2) AS y FROM t WHERE k = $1".into(), 5_i64.into(), "5"),
        ("SELECT round(CAST(id AS DECIMAL(9, 3)), $2) AS x FROM t WHERE k = $1".into(), 1_i64.into(), "1"),
    ];
    for (sql, value, written) in cases {
        let (prepared, before) = (t.context.prepare_query(&sql).await.unwrap(), t.shortcuts_taken());
        let mut schemas = Vec::new();
        for key in 1..5_i64 {
            let written = sql.replace("$1", &key.to_string()).replace("$2", written);
            let batches = prepared.collect([key.into(), value.clone()]).await.unwrap();
            t.compare(&rows_of(&batches), &written)
                .await
                .unwrap_or_else(|difference| panic!("{written}\n{difference}"));
            schemas.extend(batches.iter().map(|batch| batch.schema()));
            t.uses_cached_plan(&written).await;
            t.check(&written).await;
        }
        assert!(schemas.iter().all_equal() && t.shortcuts_taken() > before, "{sql}: {schemas:?}");
    }
}

#[tokio::test]
async fn a_cached_plan_freezes_no_time_and_no_row() {
    let t = indexed(Fixture::on_disk(), "(k)").await;
    t.run("CREATE TABLE wanted AS SELECT 7 AS k").await;
    let sql = "SELECT now(), random(), count(*) FROM wanted JOIN t USING (k)";
    let mut rows = Vec::new();
    for key in 10..16 {
        rows.extend(rows_of(&t.context.collect_with_indexes(sql).await.unwrap()));
        rows.extend(t.query(sql).await.rows);
        t.run(&format!("INSERT INTO wanted VALUES ({key})")).await;
    }
    let column = |at: usize| rows.iter().map(move |row| row.split('|').nth(at).unwrap());
    assert!(column(0).all_unique() && column(1).all_unique() && t.shortcuts_taken() >= 8, "{rows:?}");
    assert_eq!(column(2).dedup().join(" "), "12 24 36 48 60 72");

    let wanted = Arc::downgrade(&t.context.deregister_table("wanted").unwrap().unwrap());
    assert_eq!(wanted.strong_count(), 0);
}

#[tokio::test]
async fn a_cached_frame_still_explains_and_optimizes_as_any_other() {
    let t = indexed(Fixture::on_disk(), "(k)").await;
    let sql = |key: i32| format!("SELECT DISTINCT status FROM t WHERE k = {key} AND k + 1 > 3");
    let explained = t.run(&format!("EXPLAIN {}", sql(7))).await;
    for key in 4..8 {
        t.uses("i", &sql(key)).await;
    }
    assert_eq!(t.shortcuts_taken(), 2);
    assert_eq!(t.run(&format!("EXPLAIN {}", sql(7))).await, explained);
    let optimized = t.context.sql(&sql(8)).await.unwrap().into_optimized_plan().unwrap();
    let rows = t.stock().await.execute_logical_plan(optimized).await.unwrap().collect().await.unwrap();
    t.compare(&rows_of(&rows), &sql(8)).await.unwrap();

    // Each physical plan keeps its own values, however long it waits.
    let mut plans = Vec::new();
    for least in 0..12 {
        let sql = format!("SELECT count(*) FROM t WHERE k = 7 HAVING max(id) > {least}00 + 150");
        plans.push((t.context.sql(&sql).await.unwrap().create_physical_plan().await.unwrap(), sql));
    }
    for (plan, sql) in plans {
        t.compare(&rows_of(&collect(plan, t.context.task_ctx()).await.unwrap()), &sql).await.unwrap();
    }
}

#[tokio::test]
async fn a_join_with_too_many_keys_gives_up_its_cached_plan() {
    let rows =
        "SELECT value AS id, CASE WHEN value < 20 THEN value ELSE 5000 END AS k, value % 1000 AS g FROM range(60000)";
    let t = Fixture::on_disk().with(&[rows]).await;
    t.run("CREATE INDEX by_id ON t (id) INCLUDE (k)").await;
    t.run("CREATE INDEX by_k ON t (k) INCLUDE (g)").await;
    let template = "SELECT count(*), sum(b.g) FROM t a JOIN t b ON b.k = a.k WHERE a.id = {}";
    warm(&t, template).await;
    for (id, is_cached) in [("50", false), ("5", true)] {
        assert_eq!(t.uses_cached_plan(&template.replace("{}", id)).await, is_cached);
    }
    for id in ["5", "6", "7", "50", "8"] {
        t.check(&template.replace("{}", id)).await;
    }
}

#[tokio::test]
async fn the_cache_stays_within_its_size_however_many_statements_come() {
    let t = indexed(Fixture::on_disk(), "(k)").await;
    t.run("SET index.cache_size = '1M'").await;
    let runtime = t.context.copied_config().get_extension::<IndexRuntime>().unwrap();
    for number in 0..40 {
        warm(&t, &format!("SELECT id AS c{number} FROM t WHERE k = {{}}")).await;
        assert!(runtime.cached_bytes() <= 1 << 20);
    }
}

#[tokio::test]
async fn a_scan_is_planned_and_an_error_is_reported_however_often_they_come() {
    let t = indexed(Fixture::on_disk(), "(k)").await;
    for _ in 0..4 {
        assert!(!t.uses_cached_plan("SELECT id FROM t WHERE id = 7").await);
    }
    warm(&t, "SELECT id FROM t WHERE k = 500 AND id > CAST('{}' AS BIGINT)").await;
    let error = t.context.collect_with_indexes("SELECT id FROM t WHERE k = 500 AND id > CAST('x' AS BIGINT)").await;
    assert_mentions(&error.unwrap_err().to_string(), &["Cannot cast string"]);
    for _ in 0..4 {
        let error = t.context.collect_with_indexes("SELECT id FROM t WHERE k = 7 AND CAST(v AS INT) > 0").await;
        assert_mentions(&error.unwrap_err().to_string(), &["Cannot cast string"]);
    }
}

#[tokio::test]
async fn a_prepared_query_takes_values_of_any_type_that_its_statement_would() {
    let t = indexed(Fixture::on_disk(), "(k)").await;
    let query = t.context.prepare_query("SELECT id FROM t WHERE k = $1 AND v <> $2").await.unwrap();
    let keys: [(ScalarValue, &str); 7] = [
        (1_i64.into(), "1"),
        (2_i64.into(), "2"),
        (3_u8.into(), "3"),
        (4.0.into(), "4.0"),
        (4.5.into(), "4.5"),
        (ScalarValue::Int64(None), "NULL"),
        (5_i64.into(), "5"),
    ];
    for (key, written) in keys {
        let rows = rows_of(&query.collect([key, "v5".into()]).await.unwrap()).into_iter().sorted().collect_vec();
        assert_eq!(rows, t.expected(&format!("SELECT id FROM t WHERE k = {written} AND v <> 'v5'")).await);
    }
    let taken = t.shortcuts_taken();
    let stream = query.execute_stream([ScalarValue::from(6_i64), "".into()]).await.unwrap();
    assert_eq!(rows_of(&stream.try_collect::<Vec<_>>().await.unwrap()).len(), 12);
    assert_eq!(t.shortcuts_taken(), taken + 1);

    let listed = t.context.prepare_query("SELECT id FROM t WHERE k = 7 AND [v] <@ CAST($1 AS TEXT[])").await.unwrap();
    for _ in 0..3 {
        let texts = ScalarValue::List(ScalarValue::new_list_nullable(&["v7".into(), "v8".into()], &DataType::Utf8));
        assert_eq!(rows_of(&listed.collect([texts]).await.unwrap()), ["7"]);
    }

    assert_mentions(&query.collect([1_i64]).await.unwrap_err().to_string(), &["$2"]);
    for (sql, cause) in [
        ("SELECT nothing FROM t WHERE k = $1", "nothing"),
        ("DROP INDEX i", "sql_with_indexes"),
        ("DROP TABLE t", "sql_with_indexes"),
    ] {
        assert_mentions(&t.context.prepare_query(sql).await.unwrap_err().to_string(), &[cause]);
    }
}

#[tokio::test]
async fn it_sees_new_files_other_sessions_commits_and_settings() {
    for fixture in [Fixture::on_disk, Fixture::remote] {
        let t = indexed(fixture(), "(k) INCLUDE (id, v)").await;
        let (other, sql) = (t.another_session().await, BY_KEY.replace("{}", "7"));
        warm(&t, BY_KEY).await;
        t.write("2.parquet", &events(1200, 1500)).await;
        assert!(t.uses_cached_plan(&sql).await);
        other.run("REFRESH INDEX i").await;
        warm(&t, BY_KEY).await;
        t.remove("0.parquet").await;
        assert!(t.uses_cached_plan(&sql).await);
        t.write("1.parquet", &events(5000, 5100)).await;
        assert!(t.uses_cached_plan(&sql).await);
        other.run("REFRESH INDEX i").await;
        warm(&t, BY_KEY).await;

        t.run("SET index.mode = 'off'").await;
        for _ in 0..3 {
            assert!(!t.uses_cached_plan(&sql).await);
        }
        t.run("SET index.mode = 'auto'").await;
        warm(&t, BY_KEY).await;
        other.run("DROP INDEX i").await;
        assert!(!t.uses_cached_plan(&sql).await);
    }
}

#[tokio::test]
async fn a_partial_index_is_proved_for_each_value() {
    let t = indexed(Fixture::on_disk(), "(k) WHERE k < 50 AND status = 'error'").await;
    let sql = |key: i32, status: &str| format!("SELECT id FROM t WHERE k = {key} AND status = '{status}'");
    warm(&t, "SELECT id FROM t WHERE k = {} AND status = 'error'").await;
    for (key, status, is_proved) in [(49, "error", true), (50, "error", false), (7, "ok", false), (7, "error", true)] {
        assert_eq!(t.uses_cached_plan(&sql(key, status)).await, is_proved, "{key} {status}");
    }
}

#[tokio::test]
async fn a_key_with_most_of_the_rows_is_left_to_the_scan() {
    let rows = "SELECT value AS id, CASE WHEN value < 1000 THEN value ELSE 5000 END AS k, 'v' AS v FROM range(30000)";
    let t = Fixture::on_disk().with(&[rows]).await;
    t.run("CREATE INDEX i ON t (k)").await;
    t.run("SET index.mode = 'auto'").await;
    warm(&t, BY_KEY).await;
    assert!(!t.uses_cached_plan(&BY_KEY.replace("{}", "5000")).await);
    assert!(t.uses_cached_plan(&BY_KEY.replace("{}", "9")).await);
}

#[tokio::test]
async fn a_cached_fetch_skips_the_row_groups_that_each_runs_values_rule_out() {
    let file = |at: usize| format!("SELECT value AS id, value % 10 AS k FROM range({at}00, {at}00 + 100)");
    let t = Fixture::on_disk().with(&[&file(1), &file(2), &file(3), &file(4)]).await;
    t.run("CREATE INDEX i ON t (k)").await;
    t.on_both("CREATE TABLE wanted AS VALUES (3), (7)").await;
    for template in [
        "SELECT id FROM t WHERE k = 7 AND id BETWEEN {low} AND {high}",
        "SELECT id FROM t WHERE k = 7 AND (id = {low} + 7 OR id = {high} - 3)",
        "SELECT id FROM wanted JOIN t ON k = column1 WHERE id BETWEEN {low} AND {high}",
    ] {
        let sql =
            |low: i32, high: i32| template.replace("{low}", &low.to_string()).replace("{high}", &high.to_string());
        for _ in 0..3 {
            t.uses("i", &sql(110, 150)).await;
        }
        for (sql, row_groups) in [(sql(110, 250), 2), (sql(310, 350), 1), (sql(310, 450), 2), (sql(600, 700), 0)] {
            let before = t.shortcuts_taken();
            assert_eq!(t.uses("i", &sql).await.metric("row_groups_read"), row_groups, "{sql}");
            assert!(t.shortcuts_taken() > before, "{sql}");
        }
    }
}

#[tokio::test]
async fn a_lookup_stays_cached_while_refreshes_pile_up_deltas() {
    let t = indexed(Fixture::on_disk(), "(k) INCLUDE (id, v)").await;
    t.run("SET index.mode = 'auto'").await;
    for file in 2..8 {
        t.write(&format!("{file}.parquet"), &events(file * 600, file * 600 + 100)).await;
        t.run("REFRESH INDEX i").await;
    }
    warm(&t, BY_KEY).await;
}

#[tokio::test]
async fn damage_is_left_to_the_plan_which_recovers() {
    let t = indexed(Fixture::on_disk(), "(k) WITH (file_groups = 16)").await;
    warm(&t, BY_KEY).await;
    t.remove("_indexes/segments").await;
    for key in 10..20 {
        t.uses_cached_plan(&BY_KEY.replace("{}", &key.to_string())).await;
    }
    assert_mentions(&take_warnings(), &["index i", "is missing", "FULL"]);
}

/// Row security, under the name of a built-in rule.
#[derive(Debug)]
struct FirstRowOnly;

impl FirstRowOnly {
    fn apply(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        plan.transform_up(|node| match node {
            LogicalPlan::Filter(own) if !own.predicate.to_string().contains("< Int64(100)") => {
                let predicate = own.predicate.and(col("t.id").lt(lit(100_i64)));
                Ok(Transformed::yes(LogicalPlan::Filter(Filter::try_new(predicate, own.input)?)))
            }
            other => Ok(Transformed::no(other)),
        })
    }
}

impl AnalyzerRule for FirstRowOnly {
    fn name(&self) -> &str {
        "type_coercion"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        Self::apply(plan).data()
    }
}

impl OptimizerRule for FirstRowOnly {
    fn name(&self) -> &str {
        "push_down_filter"
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        Self::apply(plan)
    }
}

impl PhysicalOptimizerRule for FirstRowOnly {
    fn name(&self) -> &str {
        "LimitPushdown"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(GlobalLimitExec::new(plan, 0, Some(1))))
    }
}

#[tokio::test]
async fn a_sessions_own_rules_are_obeyed_even_if_they_come_later() {
    let t = indexed(Fixture::on_disk(), "(k)").await;
    let sql = BY_KEY.replace("{}", "7");
    let additions: [fn(&Session); 4] = [
        |session| session.context.add_analyzer_rule(Arc::new(FirstRowOnly)),
        |session| session.context.add_optimizer_rule(Arc::new(FirstRowOnly)),
        |session| {
            assert!(session.context.remove_optimizer_rule("push_down_filter"));
            session.context.add_optimizer_rule(Arc::new(FirstRowOnly));
        },
        |session| {
            let builder = SessionStateBuilder::new_from_existing(session.context.state());
            *session.context.state_ref().write() = builder.with_physical_optimizer_rule(Arc::new(FirstRowOnly)).build();
        },
    ];
    for add in additions {
        let session = t.another_session().await;
        let prepared = session.context.prepare_query(&BY_KEY.replace("{}", "$1")).await.unwrap();
        for _ in 0..3 {
            assert_eq!((count(&session, &sql).await, session.query(&sql).await.rows.len()), (12, 12));
        }
        assert!(session.shortcuts_taken() > 0);
        add(&session);
        for _ in 0..3 {
            assert_eq!((session.query(&sql).await.rows.len(), count(&session, &sql).await), (1, 1));
            assert_eq!(rows_of(&prepared.collect([7_i64]).await.unwrap()).len(), 1);
        }
    }
}

#[tokio::test]
async fn a_name_that_is_given_to_another_table_or_function_means_that() {
    let t = indexed(Fixture::on_disk(), "(k)").await;
    const WITH_A_CALL: &str = "SELECT id FROM t WHERE k = {} AND length(v) > 0";
    warm(&t, WITH_A_CALL).await;
    let zero = Arc::new(|_: &[ColumnarValue]| Ok(ColumnarValue::Scalar(0_i64.into())));
    t.context.register_udf(create_udf("length", vec![DataType::Utf8], DataType::Int64, Volatility::Immutable, zero));
    assert_eq!(count(&t, &WITH_A_CALL.replace("{}", "7")).await, 0);

    warm(&t, BY_KEY).await;
    let sql = BY_KEY.replace("{}", "7");
    let view = t.context.table("t").await.unwrap().filter(col("id").lt(lit(200))).unwrap().into_view();
    t.context.deregister_table("t").unwrap();
    assert_mentions(&t.context.collect_with_indexes(&sql).await.unwrap_err().to_string(), &["not found"]);
    t.context.register_table("t", view).unwrap();
    for _ in 0..3 {
        assert_eq!(count(&t, &sql).await, 2);
    }

    let other = Fixture::on_disk().with(&[&events(0, 300)]).await;
    other.run("CREATE INDEX i ON t (k)").await;
    t.context.deregister_table("t").unwrap();
    t.run(&format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{}'", other.url)).await;
    let taken = t.shortcuts_taken();
    for _ in 0..3 {
        assert_eq!(count(&t, &sql).await, 3);
    }
    assert!(t.shortcuts_taken() > taken);
}
