//! What only the library's users meet of Delta Lake tables. `tests/table_formats/` has the tests with real writers.

use std::sync::Arc;

use datafusion::datasource::listing_table_factory::ListingTableFactory;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion_index::{ErrorKind, IndexError, SessionContextIndexExt};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::memory_indexing::warm_up;
use crate::support::{Fixture, Kind, Outcome, rows_of};

const DELTA: &str = "STORED AS DELTA LOCATION '{}'";

/// Each column is its name and its physical name.
fn metadata(columns: &[(&str, &str)]) -> Value {
    let field = |(name, physical): &(&str, &str)| {
        let id = physical.bytes().map(u32::from).sum::<u32>();
        let mapping = json!({"delta.columnMapping.id": id, "delta.columnMapping.physicalName": physical});
        json!({"name": name, "type": "long", "nullable": true, "metadata": mapping})
    };
    let schema = json!({"type": "struct", "fields": columns.iter().map(field).collect_vec()});
    json!({"metaData": {
        "id": "table", "format": {"provider": "parquet", "options": {}}, "schemaString": schema.to_string(),
        "partitionColumns": [],
        "configuration": {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "1000"},
    }})
}

async fn commit(t: &Fixture, actions: &[Value]) {
    let version = t.list("_delta_log/").await.len();
    t.put(&format!("_delta_log/{version:020}.json"), actions.iter().join("\n")).await;
}

/// Commits a file of the thousand rows from `first`.
async fn append(t: &Fixture, first: u32) {
    let name = format!("{first}.parquet");
    t.write(&name, &format!("SELECT value AS id, value % 100 AS k FROM range({first}, {first} + 1000)")).await;
    let add = json!({"add": {
        "path": name, "size": t.bytes(&name).await.len(), "partitionValues": {}, "modificationTime": 0,
        "dataChange": true, "stats": json!({"numRecords": 1000}).to_string(),
    }});
    commit(t, &[add]).await;
}

async fn indexed(mut t: Fixture) -> Fixture {
    let protocol = json!({"protocol": {"minReaderVersion": 2, "minWriterVersion": 5}});
    commit(&t, &[protocol, metadata(&[("id", "id"), ("k", "k")])]).await;
    append(&t, 0).await;
    t.register(DELTA).await;
    t.run("CREATE INDEX by_k ON t (k)").await;
    t
}

fn names(frame: &DataFrame) -> String {
    frame.schema().fields().iter().map(|field| field.name()).join(", ")
}

#[tokio::test]
async fn a_warm_lookup_lists_each_log_once_and_reads_neither() {
    let t = indexed(Fixture::remote()).await;
    let query = "SELECT * FROM t WHERE k = 7";
    assert_eq!(t.uses("by_k", query).await.rows.len(), 10);
    t.store.take_requests();
    t.query(query).await;
    let requests = t.store.take_requests();
    let of_logs = requests.iter().filter(|own| own.path.contains("log")).map(|own| own.kind).collect_vec();
    assert_eq!(of_logs, [Kind::List, Kind::List], "{requests:?}");
}

#[tokio::test]
async fn a_refresh_reads_only_the_new_file_and_a_count_reads_none() {
    let t = indexed(Fixture::remote()).await;
    append(&t, 1000).await;
    t.store.take_requests();
    assert_eq!(t.run("SELECT count(*) FROM t").await, ["2000"]);
    assert!(!t.store.take_requests().iter().any(|request| request.is(Kind::Get, ".parquet")));
    assert_eq!(t.get("REFRESH INDEX by_k", "files_indexed").await, ["1"]);
    assert!(!t.store.take_requests().iter().any(|request| request.is(Kind::Get, "/0.parquet")));
    assert_eq!(t.uses("by_k", "SELECT * FROM t WHERE k = 7").await.rows.len(), 20);
}

#[tokio::test]
async fn a_new_commit_is_read_without_those_before_it() {
    let t = indexed(Fixture::remote()).await;
    let (query, count) = ("SELECT * FROM t WHERE k = 7", "SELECT count(*) FROM t");
    for version in 2..8 {
        match version {
            5 => commit(&t, &[json!({"remove": {"path": "2000.parquet", "dataChange": true}})]).await,
            _ => append(&t, version * 1000).await,
        }
        t.store.take_requests();
        let rows = t.run(count).await;
        let requests = t.store.take_requests();
        let read = requests.iter().filter(|own| own.is(Kind::Get, "_delta_log/0")).map(|own| &own.path).unique();
        assert_eq!(read.collect_vec(), [&format!("t/_delta_log/{version:020}.json")]);
        assert_eq!(rows, t.another_session().await.run(count).await);
    }
    assert_eq!(warm_up(&t, &t, query).await.rows.len(), 50);
}

#[tokio::test]
async fn a_table_that_is_made_again_with_more_commits_is_read_from_its_start() {
    let t = indexed(Fixture::remote()).await;
    assert_eq!(t.run("SELECT min(id) FROM t").await, ["0"]);
    let first = t.bytes("_delta_log/00000000000000000000.json").await;
    t.remove("_delta_log").await;
    t.put("_delta_log/00000000000000000000.json", first).await;
    append(&t, 5000).await;
    append(&t, 6000).await;
    assert_eq!(t.run("SELECT min(id), count(*) FROM t").await, ["5000|2000"]);
}

#[tokio::test]
async fn a_frame_that_is_run_again_sees_new_commits() {
    let t = indexed(Fixture::on_disk()).await;
    let frame = t.context.sql_with_indexes("SELECT count(*) FROM t WHERE k = 7").await.unwrap();
    for (first, count) in [(1000, "10"), (2000, "20"), (3000, "30")] {
        assert_eq!(rows_of(&frame.clone().collect().await.unwrap()), [count]);
        append(&t, first).await;
    }
}

#[tokio::test]
async fn plain_sql_gets_new_columns_one_query_later_and_never_the_wrong_one() {
    let t = indexed(Fixture::on_disk()).await;
    let expected = t.expected("SELECT * FROM t WHERE k = 7").await;

    commit(&t, &[metadata(&[("id", "id"), ("key", "k")])]).await;
    for key in ["k", "key"] {
        let frame = t.context.sql(&format!("SELECT * FROM t WHERE {key} = 7")).await.unwrap();
        assert_eq!(names(&frame), format!("id, {key}"));
        let outcome = Outcome::of(frame).await.unwrap();
        assert_eq!(outcome.rows.into_iter().sorted().collect_vec(), expected);
        assert!(outcome.indexes.contains("by_k"));
    }

    commit(&t, &[metadata(&[("id", "id"), ("key", "another")])]).await;
    let query = "SELECT * FROM t WHERE key = 7";
    let error = t.context.sql(query).await.unwrap().collect().await.unwrap_err();
    assert_eq!(IndexError::find(&error).unwrap().kind(), ErrorKind::Retry, "{error}");
    assert_eq!(t.scans(query).await.rows.len(), 0);
}

#[tokio::test]
async fn an_indexed_table_can_wrap_one() {
    let t = indexed(Fixture::remote()).await;
    let session = t.with_provider(SessionStateBuilder::new_with_default_features().with_indexes()).await;
    append(&t, 1000).await;
    let outcome = t.check_in(&session, "SELECT * FROM t WHERE k = 7").await;
    assert!(outcome.indexes.contains("by_k") && outcome.rows.len() == 20);
}

#[test]
fn a_session_keeps_its_own_reader_of_the_format() {
    let builder = SessionStateBuilder::new().with_table_factory("DELTA".into(), Arc::new(ListingTableFactory::new()));
    let context = SessionContext::from(builder.build()).with_indexes();
    assert_eq!(format!("{:?}", context.state().table_factories()["DELTA"]), "ListingTableFactory");
}
