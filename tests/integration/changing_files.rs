//! A folder whose files gain columns, are still being written, or change under a query.

use std::fs::File;
use std::time::{Duration, SystemTime};

use datafusion::parquet::file::properties::WriterProperties;
use datafusion_index::{ErrorKind, IndexError, SessionContextIndexExt};
use itertools::Itertools;
use object_store::ObjectStoreExt;

use crate::memory_indexing::warm_up;
use crate::support::random::events;
use crate::support::{Fault, Fixture, Kind, assert_mentions, parquet_bytes, rows_of, select, take_warnings};

fn typed(first: i64, key: &str, price: &str) -> String {
    format!("SELECT value::{key} AS k, (value % 90)::{price} AS price FROM range({first}, {first} + 100)")
}

async fn types_of(t: &Fixture) -> Vec<String> {
    t.get("DESCRIBE t", "column_name, data_type").await
}

#[tokio::test]
async fn a_new_column_appears_in_the_next_statement_and_the_index_goes_on() {
    for t in [Fixture::on_disk(), Fixture::remote()] {
        let t = t.with(&[&events(0, 1000)]).await;
        t.run("CREATE INDEX i ON t (k)").await;
        for (number, query) in ["SELECT * FROM t WHERE k = 7", "SELECT * FROM t WHERE id >= 0"].into_iter().enumerate()
        {
            for _ in 0..4 {
                t.uses_cached_plan(query).await;
            }
            t.write(
                &format!("new{number}.parquet"),
                &format!("SELECT *, id AS extra{number} FROM ({})", events(1000, 2000)),
            )
            .await;
            let batches = t.context.collect_with_indexes(query).await.unwrap();
            assert_eq!(batches[0].num_columns(), 5 + number);
            t.compare(&rows_of(&batches), query).await.unwrap();
        }
        t.write("last.parquet", &format!("SELECT *, 'x' AS named FROM ({})", events(2000, 2100))).await;
        assert_eq!(t.run("SELECT count(named) FROM t").await, ["100"]);
        t.write("later.parquet", &format!("SELECT *, id AS key FROM ({})", events(3000, 3100))).await;
        t.run("CREATE INDEX j ON t (key)").await;
        t.uses("j", "SELECT * FROM t WHERE key = 3007").await;
        t.uses("i", "SELECT * FROM t WHERE k = 7").await;
        assert_eq!(take_warnings(), "");
    }
}

#[tokio::test]
async fn numbers_widen_and_keep_their_entries() {
    for t in [Fixture::on_disk(), Fixture::remote()] {
        let mut t = t.with(&[&typed(0, "INT", "DECIMAL(4, 1)")]).await;
        t.run("CREATE INDEX i ON t (k) INCLUDE (price) WHERE price > 5").await;
        t.write("wide.parquet", &typed(5_000_000_000, "BIGINT", "DECIMAL(12, 3)")).await;
        assert_eq!(t.get("REFRESH INDEX i", "files_indexed").await, ["1"]);
        for _ in 0..2 {
            assert_eq!(types_of(&t).await, ["k|Int64", "price|Decimal128(12, 3)"]);
            let found = t.uses("i", "SELECT * FROM t WHERE k IN (7, 5000000000) AND price > 5").await;
            assert!(found.reads_no_data_file());
            assert_eq!(found.rows, ["5000000000|50.000", "7|7.000"]);
            t.run("VERIFY INDEX i STRICT").await;
            t.run("OPTIMIZE INDEX i").await;
            t.register("STORED AS PARQUET LOCATION '{}'").await;
        }
        t.write("later.parquet", &typed(200, "SMALLINT", "INT")).await;
        types_of(&t).await;
        warm_up(&t, &t, "SELECT * FROM t WHERE k = 207 AND price > 5").await;
        assert_eq!(take_warnings(), "");
    }
}

#[tokio::test]
async fn an_index_whose_entries_depend_on_the_old_type_is_set_aside() {
    for (key, query) in [("price", "price = 7"), ("price::TEXT", "price::TEXT = '7.000'")] {
        let t = Fixture::on_disk().with(&[&typed(0, "INT", "DECIMAL(4, 1)")]).await;
        t.run(&format!("CREATE INDEX i ON t (({key}))")).await;
        t.write("wide.parquet", &typed(100, "INT", "DECIMAL(12, 3)")).await;
        types_of(&t).await;
        assert_eq!(t.scans(&format!("SELECT * FROM t WHERE {query}")).await.rows.len(), 3);
        assert_mentions(&take_warnings(), &["the type of column price changed"]);
        t.run(&format!("CREATE OR REPLACE INDEX i ON t (({key}))")).await;
        t.uses("i", &format!("SELECT * FROM t WHERE {query}")).await;
    }
}

#[tokio::test]
async fn declared_columns_stay_and_a_type_that_fits_no_other_names_its_file() {
    let mut t = Fixture::on_disk().with(&["SELECT 1::BIGINT AS k"]).await;
    t.write("odd.parquet", "SELECT 0.5::DOUBLE AS k, 2 AS more").await;
    assert_eq!(types_of(&t).await, ["k|Int64", "more|Int64"]);
    assert_mentions(&t.error("SELECT * FROM t").await, &["odd.parquet", "k"]);
    t.register("(k DOUBLE) STORED AS PARQUET LOCATION '{}'").await;
    t.write("wider.parquet", "SELECT 3.0::DOUBLE AS k, 2 AS other").await;
    assert_eq!(t.run("SELECT * FROM t ORDER BY k").await, ["0.5", "1.0", "3.0"]);
}

async fn file_of(first: u64) -> Vec<u8> {
    parquet_bytes(&select(&events(first, first + 1000)).await, WriterProperties::default())
}

const COUNT: &str = "SELECT count(id) FROM t WHERE k = 7";

#[tokio::test]
async fn a_new_file_joins_the_table_once_it_has_its_footer() {
    let t = Fixture::on_disk().with(&[&events(0, 1000)]).await;
    t.run("CREATE INDEX i ON t (k)").await;
    let (path, bytes) = (format!("{}new.parquet", t.url), file_of(1000).await);
    for length in [0, 2, 4, 100, bytes.len() - 1] {
        std::fs::write(&path, &bytes[..length]).unwrap();
        assert_eq!(t.run(COUNT).await, ["10"], "{length}");
    }
    assert_eq!(take_warnings(), "");
    assert_eq!(t.another_session().await.run(COUNT).await, ["10"]);
    assert_mentions(&take_warnings(), &["new.parquet has no footer yet"]);

    File::options()
        .write(true)
        .open(&path)
        .unwrap()
        .set_modified(SystemTime::now() - Duration::from_secs(601))
        .unwrap();
    assert_mentions(&t.error(COUNT).await, &["new.parquet"]);
    t.put("new.parquet", bytes).await;
    assert_eq!(t.uses("i", COUNT).await.rows, ["20"]);
}

#[tokio::test]
async fn a_file_that_was_whole_is_never_skipped_in_silence() {
    for length in [0, 100] {
        let t = Fixture::on_disk().with(&[&events(0, 1000), &events(1000, 2000)]).await;
        t.run("CREATE INDEX i ON t (k)").await;
        t.write("2.parquet", &events(2000, 3000)).await;
        t.uses("i", COUNT).await;
        // The indexes know of the first file, and only this session of the second.
        for name in ["1.parquet", "2.parquet"] {
            let (path, bytes) = (format!("{}{name}", t.url), t.bytes(name).await);
            std::fs::write(&path, &bytes[..length]).unwrap();
            let mut sessions = vec![(*t).clone()];
            if name == "1.parquet" {
                t.run("REFRESH INDEX i").await;
                sessions.push(t.another_session().await);
                t.write("2.parquet", &events(2000, 3000)).await;
            }
            for session in sessions {
                let error = session.try_run(COUNT).await.unwrap_err();
                assert_eq!(IndexError::find(&error).unwrap().kind(), ErrorKind::Damaged);
                assert_mentions(&error.to_string(), &[name, "it was whole"]);
            }
            t.put(name, bytes).await;
            assert_eq!(t.check(COUNT).await.rows, ["30"]);
        }
    }
}

#[tokio::test]
async fn a_query_runs_again_if_a_file_changes_before_its_first_row() {
    for query in
        ["SELECT * FROM t WHERE k = 7", "SELECT max(v) FROM t WHERE id % 3 = 1", "SELECT v FROM t WHERE id % 700 = 1"]
    {
        let t = Fixture::remote().with(&[&events(0, 1000), &events(1000, 2000)]).await;
        t.run("CREATE INDEX i ON t (k)").await;
        // The later rounds have a cached plan.
        for round in 1..5 {
            let rows = t.context.collect_with_indexes(query);
            let replace = async { t.write("1.parquet", &events(round * 1001, round * 1001 + 1000)).await };
            let rows = rows_of(&t.store.interleave(rows, (Kind::Get, "1.parquet"), replace).await.unwrap());
            assert_eq!(rows.into_iter().sorted().collect_vec(), t.expected(query).await);
            t.run("REFRESH INDEX i").await;
        }
    }
}

#[tokio::test]
async fn a_query_gives_up_on_a_file_that_keeps_changing() {
    let t = Fixture::remote().with(&[&events(0, 1000)]).await;
    t.run("CREATE INDEX i ON t (k)").await;
    let (files, path, bytes) = (t.files.clone(), t.path("0.parquet"), t.bytes("0.parquet").await);
    t.store.intercept(move |request| {
        let (files, path, bytes, is_read) =
            (files.clone(), path.clone(), bytes.clone(), request.is(Kind::Get, ".parquet"));
        Box::pin(async move {
            if is_read {
                files.put(&path, bytes.into()).await.unwrap();
            }
            Fault::None
        })
    });
    let error = t.context.collect_with_indexes("SELECT * FROM t WHERE k = 7").await.unwrap_err();
    assert_eq!(IndexError::find(&error).unwrap().kind(), ErrorKind::Retry, "{error}");
}
