//! Creating, showing and dropping indexes, and refusing bad ones.

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext, col, lit};
use datafusion_index::{ErrorKind, IndexError, IndexLayout, IndexOptions, IndexSpec, SessionContextIndexExt, Stage};
use parking_lot::Mutex;

use crate::support::random::events;
use crate::support::{Fault, Fixture, Kind, Outcome, assert_mentions, take_warnings};

async fn table() -> Fixture {
    Fixture::on_disk().with(&[&events(0, 1000), &events(1000, 2000)]).await
}

#[tokio::test]
async fn another_session_finds_an_index_and_the_data_files_are_untouched() {
    let t = table().await;
    let before = t.bytes("0.parquet").await;
    let created = t.get("CREATE INDEX i ON t (k) WITH (file_groups = 8)", "status, files_indexed, entries_added").await;
    assert_eq!(created, ["created|2|2000"]);

    let other = t.another_session().await;
    let outcome = t.check_in(&other, "SELECT * FROM t WHERE k = 7").await;
    insta::assert_snapshot!(outcome.plan, @r"
    LineageJoinExec: fetch=[id, v, status]
      IndexLookupExec: index=i, version=V2, file_groups=1/8
    ");
    assert_mentions(&other.run("EXPLAIN ANALYZE SELECT * FROM t WHERE k = 7").await[0], &["file_groups_read=1"]);
    assert_eq!(t.bytes("0.parquet").await, before);
    assert!(t.list("_indexes").await.iter().all(|name| !name.ends_with(".parquet") && !name.contains('=')));
}

#[tokio::test]
async fn indexes_belong_to_the_location_and_not_the_name() {
    let t = table().await;
    t.run("CREATE INDEX i ON t (k)").await;
    t.context.register_parquet("other", &t.url, Default::default()).await.unwrap();
    let outcome = t.query("SELECT id FROM other WHERE k = 7 ORDER BY v").await;
    assert_eq!(outcome.rows.len(), t.expected("SELECT id FROM t WHERE k = 7").await.len());
    assert!(outcome.indexes.contains("i"));
    assert_eq!(t.get("DROP INDEX i", "status").await, ["dropped"]);
    t.scans("SELECT id FROM t WHERE k = 7").await;
}

#[tokio::test]
async fn show_indexes_prints_a_statement_that_makes_the_index_again() {
    let t = table().await;
    let statement = "CREATE INDEX \"My.i\" ON t USING BTREE (k DESC, lower(v)) INCLUDE (id) WITH (file_groups = 2) WHERE status = 'error'";
    t.run(statement).await;
    let columns = "table_name, index_name, definition, version, file_groups, entries, coverage";
    assert_eq!(t.get("SHOW INDEXES", columns).await, [format!("t|My.i|{statement}|V2|2|200|1.0")]);
    let stored = t.list("_indexes/segments").await;
    let bytes = futures::future::join_all(stored.iter().map(|name| t.bytes(name))).await;
    assert_eq!(
        t.get("SHOW INDEXES FROM t", "bytes").await,
        [bytes.iter().map(|file| file.len()).sum::<usize>().to_string()]
    );
}

#[tokio::test]
async fn a_bad_definition_names_its_cause_and_leaves_nothing_behind() {
    let t = Fixture::on_disk().with(&["SELECT 1 AS k, 'a' AS v, [1] AS list"]).await;
    t.run("CREATE TABLE in_memory AS VALUES (1)").await;
    let many_keys = (0..33).map(|n| format!("k + {n}")).collect::<Vec<_>>().join(", ");
    for (statement, cause) in [
        ("CREATE INDEX i ON nowhere (k)", "no table named nowhere"),
        ("CREATE INDEX i ON t (nothing)", "nothing"),
        ("CREATE INDEX i ON t (k) INCLUDE (nothing)", "no column nothing"),
        ("CREATE INDEX i ON t (k) WHERE nothing = 1", "nothing"),
        ("CREATE INDEX i ON t (k) WITH (speed = 1)", "unknown index option speed"),
        ("CREATE INDEX i ON t (k) WITH (version = 'V3')", "'V1' or 'V2'"),
        ("CREATE INDEX i ON t (k) WITH (file_groups = 0)", "1 to 65536"),
        ("CREATE INDEX i ON t (k) WITH (file_groups = 65537)", "1 to 65536"),
        (&format!("CREATE INDEX i ON t ({many_keys})"), "1 to 32 keys"),
        ("CREATE INDEX i ON in_memory (column1)", "not a table of Parquet files"),
        ("CREATE INDEX i ON t (list)", "has no order"),
        ("CREATE INDEX i ON t USING GIN (k)", "HASH or BTREE"),
        ("CREATE INDEX ON t (list)", "has no order"),
        ("CREATE UNIQUE INDEX i ON t (k)", "UNIQUE cannot be enforced"),
        ("CREATE INDEX i ON t (k) WHERE k IN (SELECT 1)", "a subquery"),
        ("CREATE INDEX i ON t (k) WHERE k = $1", "the parameter $1"),
        ("CREATE INDEX i ON t (max(k))", "aggregate function max"),
        ("CREATE INDEX i ON t (k) WHERE random() < 0.5", "random(), which is not immutable"),
        ("CREATE INDEX i ON t (k) WHERE now() > '2020-01-01'", "now(), which is not immutable"),
        ("CREATE INDEX i ON t (to_timestamp(v))", "depends on the session's settings"),
        ("CREATE INDEX i ON t (to_unixtime(v))", "depends on the session's settings"),
        ("EXPLAIN CREATE INDEX i ON t (k)", "leave out EXPLAIN"),
        ("CREATE INDEX i ON t (k) WHERE k + 1", "must be a condition"),
        ("CREATE INDEX i ON t (k); SELECT 1", "more than one statement"),
        ("DROP INDEX i", "no registered table has an index named i"),
        ("REFRESH INDEX i ON t", "no index named i"),
    ] {
        assert_mentions(&t.error(statement).await, &[cause]);
        assert_eq!(t.list("").await, ["0.parquet"], "{statement}");
    }
}

#[tokio::test]
async fn a_taken_name_is_refused_unless_the_statement_allows_it() {
    let t = table().await;
    t.run("CREATE INDEX i ON t (k)").await;
    let files = t.list("").await;
    let error = t.try_run("CREATE INDEX I ON t (v)").await.unwrap_err();
    assert_eq!(IndexError::find(&error).unwrap().kind(), ErrorKind::AlreadyExists);
    assert_eq!(t.get("CREATE INDEX IF NOT EXISTS i ON t (v)", "status").await, ["skipped"]);
    assert_eq!(t.get("DROP INDEX IF EXISTS j", "status").await, ["skipped"]);
    assert_eq!(t.list("").await, files);
}

#[tokio::test]
async fn a_name_that_two_tables_share_needs_its_table() {
    let (t, u) = (table().await, table().await);
    t.context.register_parquet("u", &u.url, Default::default()).await.unwrap();
    t.run("CREATE INDEX i ON t (k)").await;
    t.run("CREATE INDEX i ON u (k)").await;
    assert_mentions(&t.error("DROP INDEX i").await, &["ambiguous", "t and u"]);
    t.run("DROP INDEX i ON u").await;
    assert_eq!(t.get("SHOW INDEXES", "table_name").await, ["t"]);
}

#[tokio::test]
async fn an_unwritable_location_points_to_the_root_setting() {
    let t = Fixture::remote().with(&[&events(0, 100)]).await;
    t.store.break_when(Fault::Fail, |request| matches!(request.kind, Kind::Put | Kind::Create));
    assert_mentions(&t.error("CREATE INDEX i ON t (k)").await, &["cannot write to", "index.root"]);

    t.run(&format!("SET index.root = '{}'", t.scratch.path().display())).await;
    t.run("CREATE INDEX i ON t (k)").await;
    t.uses("i", "SELECT * FROM t WHERE k = 7").await;
    assert_eq!(t.list("").await, ["0.parquet"]);
}

#[tokio::test]
async fn a_root_that_is_no_folder_is_named_and_can_be_reset() {
    let t = table().await;
    for root in [&format!("{}0.parquet", t.url), "nowhere://bucket"] {
        t.run(&format!("SET index.root = '{root}'")).await;
        assert_mentions(&t.error("CREATE INDEX i ON t (k)").await, &["index.root"]);
    }
    t.run("RESET index.root").await;
    t.run("CREATE INDEX i ON t (k)").await;
    t.uses("i", "SELECT * FROM t WHERE k = 7").await;
    t.run("RESET index.mode").await;
    assert_eq!(t.run("SHOW index.mode").await, ["index.mode|auto"]);
    assert_mentions(&t.error("RESET index.speed").await, &["no setting index.speed"]);
}

#[tokio::test]
async fn a_refresh_that_fails_after_an_insert_names_its_index() {
    let t = Fixture::on_disk().with(&["SELECT '1' AS s"]).await;
    t.run("CREATE INDEX as_number ON t (CAST(s AS INT))").await;
    assert_eq!(t.run("INSERT INTO t VALUES ('one')").await, ["1"]);
    assert_mentions(&take_warnings(), &["cannot refresh index as_number on t", "'one'"]);
}

#[tokio::test]
async fn a_store_with_no_conditional_put_is_refused() {
    let t = Fixture::remote().with(&[&events(0, 100)]).await;
    t.store.break_when(Fault::Unsupported, |request| request.kind == Kind::Create);
    assert_mentions(&t.error("CREATE INDEX i ON t (k)").await, &["no conditional put"]);
    assert_eq!(t.list("").await, ["0.parquet"]);
}

#[tokio::test]
async fn a_build_that_fails_on_a_row_leaves_no_index_file() {
    let t = table().await;
    assert_mentions(&t.error("CREATE INDEX i ON t (100 / (id - 1999))").await, &["Divide by zero"]);
    assert!(t.run("SHOW INDEXES").await.is_empty());
    assert!(t.list("_indexes/segments").await.is_empty());
}

#[tokio::test]
async fn plain_sql_points_to_sql_with_indexes() {
    let t = table().await;
    let outcome = async { t.context.sql("CREATE INDEX i ON t (k) WHERE k > 1").await?.collect().await };
    assert_mentions(&outcome.await.unwrap_err().to_string(), &["sql_with_indexes"]);
}

#[tokio::test]
async fn index_statements_notice_a_session_that_would_not_use_them() {
    let (t, stock) = (table().await, SessionContext::new());
    let planner = stock.state().query_planner().clone();
    let displaced = SessionStateBuilder::new_with_default_features().with_indexes().with_query_planner(planner).build();
    for context in [stock, displaced.into()] {
        context.register_parquet("t", &t.url, Default::default()).await.unwrap();
        let error = context.sql_with_indexes("CREATE INDEX i ON t (k)").await.unwrap_err();
        assert_mentions(&error.to_string(), &["with_indexes()"]);
    }
}

#[tokio::test]
async fn the_typed_api_builds_an_index_and_reports_progress() {
    let (t, reports) = (table().await, Arc::new(Mutex::new(Vec::new())));
    let heard = reports.clone();
    let indexes = t.context.table_indexes("t").await.unwrap().with_progress(move |report| heard.lock().push(report));
    let spec = IndexSpec::new("errors")
        .with_key(col("k"))
        .with_include(["id"])
        .with_layout(IndexLayout::BTree)
        .with_options(IndexOptions::new().with_file_groups(2))
        .with_predicate(col("status").eq(lit("error")));
    assert_eq!(indexes.create(spec).await.unwrap().entries_added, 200);
    let last = |stage| {
        reports.lock().iter().filter(|report| report.stage == stage).map(|report| (report.done, report.total)).max()
    };
    assert_eq!((last(Stage::Reading), last(Stage::Writing)), (Some((2000, 2000)), Some((200, 200))));
    assert!(t.uses("errors", "SELECT id FROM t WHERE k = 7 AND status = 'error'").await.reads_no_data_file());
    assert_eq!(indexes.list().await.unwrap()[0].file_groups, 2);
    indexes.drop("errors").await.unwrap();
    assert!(indexes.list().await.unwrap().is_empty());
}

#[tokio::test]
async fn the_mode_decides_whether_an_index_is_taken() {
    let t = Fixture::on_disk().with(&[&events(0, 60_000)]).await;
    t.run("CREATE INDEX i ON t (k)").await;
    t.run("CREATE INDEX by_v ON t (v)").await;
    t.uses("i", "SELECT * FROM t WHERE k >= 1").await;
    t.run("SET index.mode = 'auto'").await;
    t.scans("SELECT * FROM t WHERE k >= 1").await;
    t.uses("by_v", "SELECT * FROM t WHERE v = 'v7'").await;
    t.run("SET index.mode = 'off'").await;
    t.scans("SELECT * FROM t WHERE v = 'v7'").await;
    assert_eq!(t.run("SHOW index.mode").await, ["index.mode|off"]);
}

#[tokio::test]
async fn a_table_with_no_index_plans_as_in_stock_datafusion() {
    let t = table().await;
    let stock = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2));
    stock.register_table("t", t.context.table_provider("t").await.unwrap()).unwrap();
    let sql = "SELECT status, count(*) FROM t WHERE k = 7 GROUP BY status";
    assert_eq!(t.scans(sql).await.plan, Outcome::of(stock.sql(sql).await.unwrap()).await.unwrap().plan);
}

#[tokio::test]
async fn a_skewed_key_builds_and_is_read_within_a_small_memory_pool() {
    let rows = "SELECT value AS id, CASE WHEN value % 2 = 0 THEN 'hot' WHEN value % 16 = 1 THEN md5('' || value) END AS k, \
                md5('' || value) AS v FROM range(150000)";
    let t = Fixture::on_disk().with(&[rows]).await;
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(8 << 20, 1.0).build_arc().unwrap();
    let config = SessionConfig::new().with_target_partitions(2).with_batch_size(1024);
    let mut small = t.another_session().await;
    small.context = SessionContext::new_with_config_rt(config, runtime).with_indexes();
    small.context.register_parquet("t", &t.url, Default::default()).await.unwrap();
    small.run("SET index.mode = 'force'").await;
    assert_eq!(small.get("CREATE INDEX i ON t (k) INCLUDE (v)", "entries_added").await, ["150000"]);
    for filter in ["k = 'hot'", "k IS NULL"] {
        let outcome = t.check_in(&small, &format!("SELECT count(*), sum(id), max(v) FROM t WHERE {filter}")).await;
        assert!(outcome.indexes.contains("i"));
    }
}

#[tokio::test]
async fn include_star_stores_every_column_that_the_table_has() {
    let mut t = Fixture::on_disk();
    t.write("day=1/0.parquet", &events(0, 1000)).await;
    t.register("STORED AS PARQUET LOCATION '{}' PARTITIONED BY (day)").await;
    t.run("CREATE INDEX i ON t (k) INCLUDE (*)").await;
    assert!(t.uses("i", "SELECT * FROM t WHERE k = 7").await.reads_no_data_file());
    t.run("CREATE INDEX j ON t (upper(v)) INCLUDE (status, *)").await;
    let typed = IndexSpec::new("typed").with_key(col("id")).with_include_all();
    t.context.table_indexes("t").await.unwrap().create(typed).await.unwrap();
    let lists = ["INCLUDE (id, v, status, day)", "INCLUDE (status, id, k, v, day)", "INCLUDE (k, v, status, day)"];
    assert_mentions(&t.get("SHOW INDEXES", "definition").await.join("\n"), &lists);
}
