//! What users of PostgreSQL type, and the statements on all of a table's indexes.

use datafusion::prelude::col;
use datafusion_index::{IndexSpec, SessionContextIndexExt};

use crate::support::{Fixture, assert_mentions, take_warnings};

fn rows(ids: &str) -> String {
    format!(r#"SELECT value AS id, value % 50 AS user_id, 'v' || value AS "Été 2" FROM range({ids})"#)
}

async fn table() -> Fixture {
    Fixture::on_disk().with(&[&rows("500")]).await
}

async fn names(t: &Fixture) -> Vec<String> {
    t.get("SHOW INDEXES", "index_name").await
}

#[tokio::test]
async fn an_index_with_no_name_gets_one_and_is_not_made_twice() {
    let t = table().await;
    for (statement, outcome) in [
        ("CREATE INDEX ON t (user_id)", "t_user_id_idx|created"),
        ("CREATE INDEX CONCURRENTLY ON t (t.USER_ID)", "t_user_id_idx|skipped"),
        ("CREATE INDEX ON t (user_id) WHERE id < 9", "t_user_id_idx1|created"),
        ("CREATE INDEX IF NOT EXISTS ON t USING BTREE (user_id)", "t_user_id_idx2|created"),
        ("CREATE INDEX ON t (user_id) WHERE 9 > id", "t_user_id_idx1|skipped"),
        ("CREATE LOCAL INDEX ON public.t (id, id + user_id)", "t_id_user_id_idx|created"),
        (r#"CREATE INDEX ON t USING NGRAM ("Été 2")"#, "t__t__2_idx|created"),
        ("CREATE INDEX CONCURRENTLY IF NOT EXISTS named ON t (id)", "named|created"),
    ] {
        assert_eq!(t.get(statement, "index_name, status").await, [outcome], "{statement}");
    }
    t.uses("t__t__2_idx", r#"SELECT id FROM t WHERE "Été 2" LIKE '%v77%'"#).await;
    let typed = t.context.table_indexes("t").await.unwrap().create(IndexSpec::unnamed().with_key(col("id"))).await;
    assert_eq!(typed.unwrap().index, "named");
}

#[tokio::test]
async fn writers_that_race_for_a_name_each_get_their_index() {
    let t = table().await;
    let other = t.another_session().await;
    tokio::join!(t.run("CREATE INDEX ON t (id) WHERE id > 1"), other.run("CREATE INDEX ON t (id) WHERE id > 2"));
    assert_eq!(names(&t).await, ["t_id_idx", "t_id_idx1"]);
}

#[tokio::test]
async fn several_indexes_are_dropped_together_or_not_at_all() {
    let t = table().await;
    for name in ["a", "b", "c", "d", r#""concurrently""#] {
        t.run(&format!("CREATE INDEX {name} ON t (id)")).await;
    }
    for statement in ["DROP INDEX a, nothing", "DROP INDEX a, nothing ON t"] {
        assert_mentions(&t.error(statement).await, &["index named nothing"]);
    }
    assert_eq!(t.run("DROP INDEX CONCURRENTLY a, b, a CASCADE").await, ["a|dropped|7", "b|dropped|7"]);
    assert_eq!(t.run("DROP INDEX IF EXISTS a, c ON t").await, ["a|skipped|NULL", "c|dropped|8"]);
    assert_eq!(t.get("DROP INDEX IF EXISTS b, concurrently", "status").await, ["skipped", "dropped"]);
    assert_eq!(t.get("DROP INDEX IF EXISTS concurrently", "status").await, ["skipped"]);
    assert_mentions(&t.error("DROP INDEX concurrently").await, &["index named concurrently"]);
    assert_eq!(names(&t).await, ["d"]);
}

#[tokio::test]
async fn one_statement_keeps_up_every_index_of_a_table() {
    let t = table().await;
    assert!(t.run("REFRESH INDEXES ON t").await.is_empty());
    t.run("CREATE INDEX a ON t (id)").await;
    t.run("CREATE INDEX b ON t (user_id)").await;
    t.write("1.parquet", &rows("500, 600")).await;
    let outcome = async |statement| t.get(statement, "index_name, status, files_indexed").await;
    assert_eq!(outcome("REFRESH INDEXES ON t").await, ["a|refreshed|1", "b|refreshed|1"]);
    assert_eq!(outcome("OPTIMIZE INDEXES ON t").await, ["a|optimized|0", "b|optimized|0"]);
    assert_eq!(outcome("REINDEX INDEX CONCURRENTLY b").await, ["b|refreshed|2"]);
    assert_eq!(t.get("VERIFY INDEXES ON t STRICT", "index_name, entries_checked").await, ["a|600", "b|600"]);

    t.remove("_indexes/segments").await;
    assert_eq!(t.get("VERIFY INDEXES ON t", "status").await, ["damaged", "damaged"]);
    assert_mentions(&t.error("VERIFY INDEXES ON t STRICT").await, &["index a on t is damaged"]);
    assert_mentions(&take_warnings(), &["index b on t is damaged"]);
    assert_eq!(outcome("REINDEX TABLE t").await, ["a|refreshed|2", "b|refreshed|2"]);
    t.uses("b", "SELECT * FROM t WHERE user_id = 7").await;
    assert_eq!(take_warnings(), "");
}

#[tokio::test]
async fn a_misspelt_name_gets_the_nearest_if_one_is_near() {
    let t = table().await;
    t.run("CREATE INDEX by_user ON t (user_id)").await;
    for (statement, meant) in [
        ("REFRESH INDEX by_usr", "by_user"),
        ("DROP INDEX by_uesr ON t", "by_user"),
        ("CREATE INDEX ON t (userid)", "user_id"),
        ("CREATE INDEX ON t (id) INCLUDE (usr_id)", "user_id"),
        ("CREATE INDEX ON t (id) WITH (filegroups = 2)", "file_groups"),
        ("SET index.max_stalenes = '1s'", "max_staleness"),
        ("CALL claen('t')", "clean"),
        ("CALL clean('t', dryrun => true)", "dry_run"),
    ] {
        let error = t.error(statement).await;
        assert_mentions(error.split_once("id you mean").map_or("", |(_, hint)| hint), &[meant]);
    }
    assert!(!t.error("REFRESH INDEX other").await.contains("did you mean"));
}
