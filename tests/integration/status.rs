//! `index_status`: usage counts, the last refresh, and advice.

use datafusion_index::{AdviceKind, IndexStatus, SessionContextIndexExt};

use crate::support::{Fixture, assert_mentions};

fn rows(ids: &str) -> String {
    format!("SELECT value AS id, value % 500 AS k, 'v' || value AS v FROM range({ids})")
}

async fn table() -> Fixture {
    let t = Fixture::on_disk().with(&[&rows("1000"), &rows("1000, 2000")]).await;
    t.run("CREATE INDEX i ON t (k)").await;
    t
}

async fn status(t: &Fixture) -> IndexStatus {
    t.context.table_indexes("t").await.unwrap().status().await.unwrap().remove(0)
}

async fn advice(t: &Fixture) -> String {
    t.run("SELECT coalesce(advice, 'none') FROM index_status('t')").await.concat()
}

#[tokio::test]
async fn it_has_the_columns_of_show_indexes_and_some_more() {
    let t = table().await;
    let shown = t.try_run("SHOW INDEXES").await.unwrap().remove(0);
    for call in ["index_status('t')", "index_status('T')", "index_status()"] {
        let status = t.try_run(&format!("SELECT * FROM {call}")).await.unwrap().remove(0);
        let (first, more) = status.schema_ref().fields().split_at(shown.num_columns());
        assert_eq!((first, &status.columns()[..first.len()]), (&shown.schema().fields()[..], shown.columns()));
        assert!(more.iter().map(|field| field.name()).eq([
            "lookups",
            "last_used",
            "last_refreshed",
            "advice",
            "files_in_memory",
            "maintenance_error",
            "retained_bytes"
        ]));
    }
    assert_mentions(&t.error("SELECT * FROM index_status('u')").await, &["no table named u"]);
    assert_mentions(&t.error("SELECT * FROM index_status(7)").await, &["index_status('table')"]);
}

#[tokio::test]
async fn each_lookup_counts_once_planned_or_not_and_writes_nothing() {
    let t = table().await;
    let stored = t.list("_indexes").await;
    t.run("EXPLAIN SELECT v FROM t WHERE k = 7").await;
    t.run("EXPLAIN INDEXES SELECT v FROM t WHERE k = 7").await;
    t.run("VERIFY INDEX i").await;
    t.run("SELECT v FROM t WHERE id = 7").await;
    assert_eq!(t.run("SELECT lookups, last_used IS NULL FROM index_status()").await, ["0|true"]);
    assert_eq!(advice(&t).await, "unused: no query of this runtime has read it");

    let before = chrono::Utc::now();
    for k in 0..5 {
        t.uses_cached_plan(&format!("SELECT v FROM t WHERE k = {k}")).await;
    }
    let used = status(&t).await;
    assert!((1..5).contains(&t.shortcuts_taken()));
    assert!(used.lookups == 5 && used.last_used >= Some(before) && used.advice.is_empty(), "{used:?}");
    assert_eq!(t.list("_indexes").await, stored);
    assert_eq!(t.another_session().await.run("SELECT lookups FROM index_status()").await, ["0"]);

    t.run("REFRESH INDEX i FULL").await;
    assert_eq!(status(&t).await.lookups, 5);
    t.run("DROP INDEX i").await;
    t.run("CREATE INDEX i ON t (id)").await;
    assert_eq!(status(&t).await.lookups, 0);
}

#[tokio::test]
async fn following_the_advice_ends_it() {
    let t = table().await;
    t.uses("i", "SELECT v FROM t WHERE k = 7").await;
    let created = status(&t).await.last_refreshed.unwrap();
    t.write("late.parquet", &rows("2000, 3000")).await;
    assert_eq!(advice(&t).await, "refresh: it lacks 1 of 3 files");
    t.run("REFRESH INDEX i").await;
    assert_eq!(advice(&t).await, "none");

    t.write("later.parquet", &rows("3000, 4000")).await;
    t.run("REFRESH INDEX i").await;
    let refreshed = status(&t).await.last_refreshed.unwrap();
    assert_eq!(advice(&t).await, "optimize: a file group has 3 files");
    t.run("OPTIMIZE INDEX i").await;
    t.remove("late.parquet").await;
    assert_eq!(advice(&t).await, "optimize: 25% of its entries are of files that are gone");
    t.run("OPTIMIZE INDEX i").await;
    assert_eq!(advice(&t).await, "none");
    assert!(created < refreshed && status(&t).await.last_refreshed == Some(refreshed));
}

#[tokio::test]
async fn an_index_is_redundant_only_if_another_serves_all_its_queries() {
    let t = table().await;
    t.run("DROP INDEX i").await;
    for (a, b, redundant) in [
        ("(k)", "(k)", "b"),
        ("(k)", "(k, id)", "a"),
        ("(k) INCLUDE (id)", "(k)", "b"),
        ("(k) INCLUDE (id)", "(k, id)", "a"),
        ("(k)", "USING BTREE (k DESC)", "a"),
        ("USING NGRAM (v)", "USING NGRAM (v)", "b"),
        ("(k) INCLUDE (v)", "(k, id)", ""),
        ("(k)", "(id, k)", ""),
        ("USING BTREE (k)", "(k, id)", ""),
        ("(k) WHERE id < 9", "(k)", ""),
        ("(v)", "USING NGRAM (v)", ""),
        ("(k)", "(k, id) WITH (version = 'V1')", ""),
    ] {
        t.run(&format!("CREATE INDEX a ON t {a}")).await;
        t.run(&format!("CREATE INDEX b ON t {b}")).await;
        let mut statuses = t.context.table_indexes("t").await.unwrap().status().await.unwrap();
        statuses.retain(|own| own.advice.iter().any(|advice| advice.kind == AdviceKind::Redundant));
        assert_eq!(statuses.into_iter().map(|own| own.info.name).collect::<String>(), redundant, "{a} and {b}");
        t.run("DROP INDEX a, b").await;
    }
}
