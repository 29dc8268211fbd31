//! With default settings, an index does not make a query read much more than it would without one.

use std::sync::Arc;

use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::prelude::{SessionConfig, SessionContext};
use itertools::Itertools;

use crate::support::random::events;
use crate::support::{Fixture, Kind, Outcome, Request, Session, TestStore, assert_mentions, parquet_bytes, select};

const FILE_ROWS: u64 = 20_000;

/// `ts` ascends, and the other columns are scattered. There are five rows for each `user_id`.
async fn table(mut t: Fixture, compression: Compression) -> Fixture {
    for first in (0..6).map(|file| file * FILE_ROWS) {
        let rows = format!(
            "SELECT value AS ts, value * 7919 % 24001 AS user_id, value * 31 % 499 AS latency, value * 17 % 1000 AS amount, \
             md5('' || value) AS url FROM range({first}, {})",
            first + FILE_ROWS
        );
        let properties = WriterProperties::builder().set_compression(compression).build();
        t.put(&format!("{first}.parquet"), parquet_bytes(&select(&rows).await, properties)).await;
    }
    t.register("STORED AS PARQUET LOCATION '{}'").await;
    t.run("CREATE INDEX by_user ON t (user_id)").await;
    t.run("CREATE INDEX by_latency ON t USING BTREE (latency)").await;
    t.run("SET index.mode = 'auto'").await;
    t
}

/// DataFusion alone, with no listing cache, so that its answers are fresh too.
async fn plain(t: &Fixture) -> Session {
    let runtime = RuntimeEnvBuilder::new().with_object_list_cache_limit(0).build_arc().unwrap();
    let context = SessionContext::new_with_config_rt(SessionConfig::new().with_target_partitions(2), runtime);
    let store = TestStore::new(t.files.clone());
    context.register_object_store(&t.url.parse().unwrap(), Arc::new(store.clone()));
    context.register_table("t", t.context.table_provider("t").await.unwrap()).unwrap();
    Session { context, store }
}

#[derive(Debug)]
struct Reading {
    outcome: Outcome,
    requests: Vec<Request>,
    bytes: u64,
}

/// What the second run of `sql` reads.
async fn reading(session: &Session, sql: &str) -> Reading {
    session.query(sql).await;
    session.store.take_requests();
    session.store.take_traffic();
    let outcome = session.query(sql).await;
    Reading { outcome, requests: session.store.take_requests(), bytes: session.store.take_traffic().bytes_read }
}

/// Checks that the indexed table takes at most a fifth more bytes, and few more requests, than the plain one.
async fn no_dearer(t: &Fixture, sql: &str) -> Reading {
    /// The log's listing, and an index block.
    const REQUESTS: usize = 2;
    const BYTES: u64 = 16 << 10;
    let (ours, plain) = (reading(t, sql).await, reading(&plain(t).await, sql).await);
    assert_eq!(ours.outcome.rows.len(), plain.outcome.rows.len(), "{sql}");
    assert!(
        ours.bytes <= plain.bytes * 6 / 5 + BYTES
            && (ours.requests.len() <= plain.requests.len() + REQUESTS || ours.bytes < plain.bytes / 2),
        "{sql}\n{}\n{} requests and {} bytes, against {} and {}",
        ours.outcome.plan,
        ours.requests.len(),
        ours.bytes,
        plain.requests.len(),
        plain.bytes
    );
    ours
}

#[tokio::test]
async fn what_another_column_prunes_is_not_fetched() {
    let t = table(Fixture::remote(), Compression::SNAPPY).await;
    let in_one_file = "SELECT * FROM t WHERE user_id < 100 AND ts BETWEEN 30000 AND 30240";
    t.check(in_one_file).await;
    no_dearer(&t, in_one_file).await;

    let in_none = "SELECT * FROM t WHERE latency = 77 AND amount > 5000";
    assert!(no_dearer(&t, in_none).await.requests.iter().all(|request| request.kind == Kind::List));

    t.run("SET index.mode = 'force'").await;
    assert_eq!(t.uses("by_user", in_one_file).await.metric("row_groups_read"), 1);
    assert_eq!(t.uses("by_latency", in_none).await.metric("row_groups_read"), 0);
}

#[tokio::test]
async fn files_that_statistics_rule_out_leave_the_scan() {
    let t = table(Fixture::remote(), Compression::SNAPPY).await;
    for (condition, files) in [("amount > 5000", 0), ("ts BETWEEN 30000 AND 50000", 2), ("ts < 9 OR amount = 3", 6)] {
        for query in ["SELECT ts FROM t WHERE {} ORDER BY ts LIMIT 3", "SELECT count(*), max(url) FROM t WHERE {}"] {
            let plan = t.scans(&query.replace("{}", condition)).await.plan;
            let scanned = (0..6).filter(|file| plan.contains(&format!("t/{}.parquet", file * FILE_ROWS)));
            assert_eq!(scanned.count(), files, "{plan}");
        }
    }
}

#[tokio::test]
async fn a_join_whose_keys_would_not_pay_reads_no_index_block() {
    let t = table(Fixture::remote(), Compression::SNAPPY).await;
    let join = |keys: u64| format!("t JOIN (SELECT value + 1 AS x FROM range({keys})) ON user_id = x");
    let too_many = format!("SELECT max(url) FROM {}", join(20_000));
    t.scans(&too_many).await;
    assert_eq!(no_dearer(&t, &too_many).await.outcome.metric("blocks_read"), 0);
    no_dearer(&t, &format!("SELECT url FROM {} LIMIT 5", join(2_000))).await;
    t.uses("by_user", &format!("SELECT max(url) FROM {}", join(1))).await;
}

#[tokio::test]
async fn no_range_of_keys_reads_much_more_than_the_scan() {
    for compression in [Compression::SNAPPY, Compression::ZSTD(Default::default())] {
        let t = table(Fixture::remote(), compression).await;
        let mut used = Vec::new();
        for (columns, end) in
            ["sum(amount)", "max(url), max(ts)"].into_iter().cartesian_product([1, 8, 60, 500, 4_000, 30_000])
        {
            let sql = format!("SELECT {columns} FROM t WHERE user_id < {end}");
            let outcome = no_dearer(&t, &sql).await.outcome;
            assert_eq!(outcome.rows, t.expected(&sql).await);
            used.push(!outcome.indexes.is_empty());
        }
        assert!(used[6] && !used[5] && !used[11], "{used:?}");
    }
}

#[tokio::test]
async fn a_lookup_that_proves_large_gives_way_to_the_scan() {
    let t = table(Fixture::on_disk(), Compression::SNAPPY).await;
    let first_where = |condition: &str| format!("SELECT * FROM t WHERE {condition} ORDER BY user_id, ts LIMIT 3");
    let common = t.uses("by_user", &first_where("amount % 2 = 0")).await;
    assert_mentions(&common.plan, &["IndexTrialExec"]);
    assert_eq!((common.metric("fell_back"), common.metric("bytes_scanned")), (0, 0));

    // Each state of the files must lose no row, and repeat none.
    for _ in 0..2 {
        let rare = t.uses("by_user", &first_where("amount * latency % 9973 = 1234")).await;
        assert!(rare.metric("fell_back") == 1 && rare.metric("blocks_read") <= 8, "{rare:?}");
        let newer = "SELECT 0 AS ts, 9000 AS user_id, 2 AS latency, 617 AS amount, 'new' AS url";
        t.write("new.parquet", newer).await;
    }
}

/// 80 files in folders `month=…/`, with an index on `k`.
async fn many_files(month_type: &str) -> Fixture {
    let mut t = Fixture::remote();
    let file = parquet_bytes(&select(&events(0, 10)).await, WriterProperties::default());
    for number in 0..80 {
        t.put(&format!("month={}/{number}.parquet", number % 8), file.clone()).await;
    }
    let columns = format!("(id BIGINT, k BIGINT, v VARCHAR, status VARCHAR, month {month_type})");
    t.register(&format!("{columns} STORED AS PARQUET PARTITIONED BY (month) LOCATION '{{}}'")).await;
    t.run("CREATE INDEX i ON t (k)").await;
    t.run("SET index.mode = 'auto'").await;
    t
}

fn folders_listed(reading: &Reading) -> Vec<&str> {
    let listed = reading.requests.iter().filter(|request| request.kind == Kind::List);
    listed.map(|request| request.path.as_str()).sorted().collect()
}

#[tokio::test]
async fn a_query_that_no_index_serves_lists_only_its_partition() {
    let t = many_files("VARCHAR").await;
    let one_month = "SELECT v FROM t WHERE month = '3' AND id > 4";
    assert_eq!(folders_listed(&no_dearer(&t, one_month).await), ["t/_indexes/log", "t/month=3"]);
    no_dearer(&t, "SELECT count(*) FROM t").await;

    // The answer is as fresh as ever, and an index that another process makes is noticed.
    t.write("month=3/new.parquet", &events(0, 20)).await;
    t.write("month=9/new.parquet", &events(0, 20)).await;
    assert_eq!(t.scans(one_month).await.rows.len(), 65);
    assert_eq!(t.scans("SELECT v FROM t WHERE month = '9'").await.rows.len(), 20);
    t.another_session().await.run("CREATE INDEX by_id ON t (id)").await;
    t.run("SET index.mode = 'force'").await;
    t.uses("by_id", one_month).await;
}

#[tokio::test]
async fn a_partition_is_found_under_any_spelling() {
    let t = many_files("INT").await;
    let one_month = "SELECT v FROM t WHERE month = 3";
    t.scans(one_month).await;
    t.write("month=03/new.parquet", &events(0, 20)).await;
    assert_eq!(t.scans(one_month).await.rows.len(), 120);
    assert_eq!(folders_listed(&reading(&t, one_month).await), ["t", "t/_indexes/log", "t/month=03", "t/month=3"]);
    t.put("month=3.tmp/_SUCCESS", "").await;
    assert_eq!(t.query(one_month).await.rows.len(), 120);
}

#[tokio::test]
async fn a_limit_takes_the_first_files_that_are_listed_if_they_have_enough_rows() {
    let t = many_files("VARCHAR").await;
    assert_eq!(folders_listed(&no_dearer(&t, "SELECT * FROM t LIMIT 5").await), ["t", "t/_indexes/log"]);
    for limit in [320, 321, 799, 900] {
        assert_eq!(t.query(&format!("SELECT * FROM t LIMIT {limit}")).await.rows.len(), limit.min(800));
    }
}

#[tokio::test]
async fn a_flat_table_is_listed_without_the_index_folder() {
    let t = table(Fixture::remote(), Compression::SNAPPY).await;
    let lookup = "SELECT ts FROM t WHERE user_id = 7";
    t.uses("by_user", lookup).await;
    t.store.take_traffic();
    t.query(lookup).await;
    assert_eq!(t.store.take_traffic().objects_listed, 6 + t.list("_indexes/log").await.len());

    // A folder of no data costs one more request, once.
    t.put("logs/today.txt", "nothing").await;
    assert_eq!(folders_listed(&reading(&t, lookup).await), ["t", "t/_indexes/log"]);

    let reader = t.another_session().await;
    let before = reader.query(lookup).await.rows.len();
    t.write("day=2/new.parquet", "SELECT 0 AS ts, 7 AS user_id, 2 AS latency, 6 AS amount, 'new' AS url").await;
    assert_eq!(reader.query(lookup).await.rows.len(), before + 1);
}

#[tokio::test]
async fn an_ordered_listing_passes_over_the_index_folder() {
    let mut t = Fixture::remote();
    let file = parquet_bytes(&select(&events(0, 1)).await, WriterProperties::default());
    for number in 0..250 {
        // One sorts before the index folder, and one after.
        t.put(&format!("{number}.parquet"), file.clone()).await;
        t.put(&format!("part-{number}.parquet"), file.clone()).await;
    }
    t.put("logs/today.txt", "so that the table is not flat").await;
    t.register("STORED AS PARQUET LOCATION '{}'").await;
    t.run("CREATE INDEX i ON t (k)").await;
    for number in 0..500 {
        t.put(&format!("_indexes/seek/{number}.map"), "as large data files have").await;
    }
    t.context.register_object_store(&"s3://bucket".parse().unwrap(), Arc::new(t.store.clone()));
    t.run("CREATE EXTERNAL TABLE on_s3 STORED AS PARQUET LOCATION 's3://bucket/t/'").await;
    let objects_listed = async || {
        t.store.take_traffic();
        let outcome = t.query("SELECT count(*) FROM on_s3 WHERE k = 0").await;
        assert_eq!((outcome.rows.join(""), outcome.indexes.len()), ("500".into(), 1));
        t.store.take_traffic().objects_listed
    };
    objects_listed().await;
    assert!(objects_listed().await > 1_000);
    t.store.list_in_order();
    assert!(objects_listed().await < 600);
}

#[tokio::test]
async fn the_choice_counts_ties_and_the_size_of_the_filter() {
    let rows = "SELECT value * 7919 % 200003 AS id, value % 2 * value AS key, md5('' || value) AS s FROM range(200000)";
    let t = Fixture::on_disk().with(&[rows]).await;
    t.run("CREATE INDEX by_key ON t USING BTREE (key)").await;
    t.run("CREATE INDEX by_id ON t USING BTREE (id)").await;
    t.run("SET index.mode = 'auto'").await;
    t.scans("SELECT * FROM t ORDER BY key, id LIMIT 10").await;
    t.uses("by_key", "SELECT * FROM t ORDER BY key DESC, id LIMIT 10").await;
    let ranges = (0..190).map(|n| format!("id BETWEEN {n}000 AND {n}001")).join(" OR ");
    t.uses("by_id", &format!("SELECT id FROM t WHERE {ranges}")).await;
}

#[tokio::test]
async fn a_join_on_a_range_looks_up_one_range_for_each_row() {
    let t = table(Fixture::on_disk(), Compression::SNAPPY).await;
    t.run("CREATE INDEX by_ts ON t USING BTREE (ts)").await;
    let hits = "(VALUES (100), (119000), (NULL)) hits (at)";
    let sql = format!("SELECT ts, url FROM {hits} JOIN t ON ts BETWEEN at - 5 AND at + 5");
    let outcome = t.uses("by_ts", &sql).await;
    assert_eq!((outcome.rows.len(), outcome.metric("blocks_read")), (22, 2));
}
