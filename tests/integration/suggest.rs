//! `SUGGEST INDEXES`, with default settings. `benches/suggestions.py` checks its speed-ups.

use bytes::Bytes;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::prelude::SQLOptions;
use datafusion_index::SessionContextIndexExt;
use itertools::Itertools;
use tokio::sync::OnceCell;

use crate::support::{Fixture, assert_mentions, parquet_bytes, select, take_warnings};

const FILE_ROWS: u32 = 75_000;

/// `id` and `ts` ascend, and `usr` has five rows for each value.
async fn table() -> Fixture {
    static FILES: OnceCell<Vec<Bytes>> = OnceCell::const_new();
    let write = async || {
        let mut files = Vec::new();
        for first in [0, FILE_ROWS] {
            let rows = format!(
                "SELECT value AS id, to_timestamp_seconds(value) AS ts, value * 7919 % 30000 AS usr, md5('' || value) AS \"Trace id\", \
                 CASE WHEN value * 31 % 97 = 0 THEN 'it''s bad' ELSE 'ok' END AS status, value * 13 % 61 AS a, value * 17 % 67 AS b, \
                 value * 104729 % 149993 * 0.5 AS amount, 'order ' || (value * 7) || ' for User' || (value * 6007 % 50000) || ' was sent' AS message, \
                 ['host' || (value * 11 % 5003), 'all'] AS tags FROM range({first}, {first} + {FILE_ROWS})"
            );
            let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
            files.push(parquet_bytes(&select(&rows).await, properties).into());
        }
        files
    };
    let mut t = Fixture::on_disk();
    for (number, file) in FILES.get_or_init(write).await.iter().enumerate() {
        t.put(&format!("{number}.parquet"), file.clone()).await;
    }
    t.register("STORED AS PARQUET LOCATION '{}'").await;
    t.run("RESET index.mode").await;
    t
}

async fn suggested_for(t: &Fixture, query: &str) -> Vec<String> {
    t.get(&format!("SUGGEST INDEXES FOR {query}"), "definition").await
}

#[tokio::test]
async fn each_kind_of_suggestion_runs_as_printed_is_used_and_has_about_its_size() {
    let t = table().await;
    for (query, index) in [
        ("SELECT * FROM t WHERE usr = 7", "t_usr_idx ON t (usr)"),
        ("SELECT * FROM t WHERE \"Trace id\" = md5('5')", "t_trace_id_idx ON t (\"Trace id\")"),
        ("SELECT * FROM t WHERE a = 5 AND b = 6", "t_b_a_idx ON t (b, a)"),
        ("SELECT message FROM t WHERE usr IN (7, 8)", "t_usr_idx ON t (usr) INCLUDE (message)"),
        (
            "SELECT * FROM t WHERE usr = 0 AND status = 'it''s bad'",
            "t_usr_idx ON t (usr) WHERE \"status\" = 'it''s bad'",
        ),
        ("SELECT * FROM t WHERE amount BETWEEN 10 AND 15", "t_amount_idx ON t USING BTREE (amount)"),
        ("SELECT * FROM t ORDER BY amount DESC LIMIT 3", "t_amount_idx ON t USING BTREE (amount)"),
        ("SELECT * FROM t WHERE upper(\"Trace id\") = upper(md5('5'))", "t_trace_id_idx ON t (upper(\"Trace id\"))"),
        ("SELECT * FROM t WHERE message LIKE '%order 86415 %'", "t_message_idx ON t USING NGRAM (\"message\")"),
        (
            "SELECT id, \"Trace id\", message FROM t WHERE array_has(tags, 'host7')",
            "t_tags_idx ON t USING INVERTED (tags)",
        ),
    ] {
        let suggestions = t.context.suggest_indexes_for(t.context.sql(query).await.unwrap()).await.unwrap();
        let definitions = suggestions.iter().map(|own| own.definition.as_str()).collect_vec();
        assert_eq!(definitions, [format!("CREATE INDEX {index}")], "{query}");
        let name = t.get(definitions[0], "index_name").await.remove(0);
        assert!(!t.uses(&name, query).await.rows.is_empty(), "{query}");
        let bytes: f64 = t.get("SHOW INDEXES", "bytes").await[0].parse().unwrap();
        let estimate = suggestions[0].estimated_bytes as f64;
        assert!((bytes / 3.0..bytes * 3.0).contains(&estimate), "{index}: {estimate} for {bytes}");
        assert_eq!(suggested_for(&t, query).await, [""; 0], "{query}");
        t.run(&format!("DROP INDEX {name}")).await;
    }
}

#[tokio::test]
async fn nothing_is_suggested_where_an_index_would_not_help_or_is_there() {
    let t = table().await;
    t.run("CREATE INDEX i ON t (usr)").await;
    t.put("late.parquet", t.bytes("0.parquet").await).await;
    for query in [
        "SELECT * FROM t",
        "SELECT count(*) FROM t WHERE status = 'ok'",
        "SELECT amount FROM t WHERE amount > 20000",
        "SELECT * FROM t WHERE message LIKE '%was sent'",
        "SELECT * FROM t WHERE array_has(tags, 'all')",
        "SELECT * FROM t WHERE id = 7",
        "SELECT * FROM t WHERE ts BETWEEN '1970-01-01T01:00:00' AND '1970-01-01T01:00:09'",
        "SELECT * FROM t ORDER BY ts DESC LIMIT 3",
        "SELECT message FROM t WHERE usr = 7",
        "SELECT * FROM t WHERE amount = -1",
        "SELECT * FROM t WHERE CAST(status AS INT) = 7",
        "SELECT * FROM t WHERE a <> 0 AND id / a = 500",
        "SELECT * FROM t WHERE \"Trace id\" ILIKE 'abc%'",
        "SELECT 1",
    ] {
        assert_eq!(suggested_for(&t, query).await, [""; 0], "{query}");
    }
    assert_eq!(take_warnings(), "");
}

#[tokio::test]
async fn the_queries_of_a_runtime_are_counted_and_their_indexes_merged() {
    let t = table().await;
    let mut queries = (1..=9).map(|usr| format!("SELECT message FROM t WHERE usr = {usr}")).collect_vec();
    queries.extend((1..=3).map(|usr| format!("SELECT \"Trace id\" FROM t WHERE usr = {usr}")));
    queries.push("SELECT * FROM t WHERE \"Trace id\" = md5('5')".into());
    for query in queries
        .iter()
        .map(String::as_str)
        .chain(["SELECT count(*) FROM t WHERE a > 1", "EXPLAIN SELECT * FROM t WHERE amount = 1"])
    {
        t.run(query).await;
    }
    let suggested = t.get("SUGGEST INDEXES", "table_name, definition, queries").await;
    assert_eq!(
        suggested,
        [
            "t|CREATE INDEX t_usr_idx ON t (usr) INCLUDE (\"Trace id\", message)|12",
            "t|CREATE INDEX t_trace_id_idx ON t (\"Trace id\")|1"
        ]
    );
    assert_eq!(t.list("_indexes").await, [""; 0]);
    assert_eq!(t.another_session().await.run("SUGGEST INDEXES").await, [""; 0]);

    let indexes = t.context.table_indexes("t").await.unwrap();
    for suggestion in t.context.suggest_indexes().await.unwrap() {
        assert!(suggestion.estimated_speedup >= 2.0 && suggestion.reason.contains("of 150000 rows"), "{suggestion:?}");
        indexes.create(suggestion.spec).await.unwrap();
    }
    assert!(t.uses("t_usr_idx", &queries[10]).await.reads_no_data_file());
    t.uses("t_trace_id_idx", &queries[12]).await;
    assert_eq!(t.run("SUGGEST INDEXES").await, [""; 0]);
}

#[tokio::test]
async fn a_value_that_varies_makes_no_predicate() {
    let t = table().await;
    for a in 0..4 {
        t.run(&format!("SELECT * FROM t WHERE b = 6 AND a = {a}")).await;
    }
    assert_eq!(t.get("SUGGEST INDEXES", "definition").await, ["CREATE INDEX t_a_idx ON t (a) WHERE b = 6"]);
}

#[tokio::test]
async fn what_it_cannot_take_is_named_and_it_needs_no_right_to_write() {
    let t = Fixture::remote().with(&["SELECT 1 AS k WHERE false"]).await;
    for (statement, words) in [
        ("SUGGEST INDEXES FOR SELECT $1 FROM t", "the type of $1"),
        ("SUGGEST INDEXES FOR DROP TABLE t", "takes a query"),
        ("SUGGEST INDEXES FOR SELECT * FROM nowhere", "nowhere"),
        ("SUGGEST INDEXES ON t", "the end of the statement"),
        ("SUGGEST INDICES", "INDEXES"),
    ] {
        assert_mentions(&t.error(statement).await, &[words]);
    }
    t.run("CREATE TABLE m AS SELECT 1 AS k").await;
    assert_eq!(suggested_for(&t, "SELECT * FROM t JOIN m USING (k) WHERE t.k = 1").await, [""; 0]);
    assert_mentions(&take_warnings(), &["m can have no index"]);
    let read_only = SQLOptions::new().with_allow_dml(false).with_allow_ddl(false);
    t.context.sql_with_indexes_and_options("SUGGEST INDEXES", read_only).await.unwrap();
}

#[tokio::test]
async fn parameters_ors_and_join_keys_get_the_indexes_that_their_queries_then_use() {
    let t = table().await;
    let leading_keys = async |query: &str| {
        let key = |definition: &String| definition.split(['(', ')', ',']).nth(1).unwrap().to_owned();
        suggested_for(&t, query).await.iter().map(key).sorted().join(" ")
    };
    const JOIN: &str = "SELECT b.amount FROM t a JOIN t b ON b.usr = a.id WHERE a.\"Trace id\" =";
    for (query, keys) in [
        ("SELECT * FROM t WHERE usr = $1 AND status = $2".into(), "usr"),
        ("SELECT * FROM t WHERE amount BETWEEN $1 AND $2".into(), "amount"),
        ("SELECT * FROM t WHERE usr = 7 OR \"Trace id\" = $1".into(), "\"Trace id\" usr"),
        ("SELECT * FROM t WHERE usr = 7 OR status = 'ok'".into(), ""),
        ("SELECT t.* FROM (VALUES (1), (2)) v (usr) JOIN t USING (usr)".into(), "usr"),
        ("SELECT b.amount FROM t a JOIN t b ON b.usr = a.id WHERE a.status = 'ok'".into(), ""),
        (format!("{JOIN} $1"), "\"Trace id\" usr"),
    ] {
        assert_eq!(leading_keys(&query).await, keys, "{query}");
    }
    assert!(!suggested_for(&t, "SELECT * FROM t WHERE usr = $1 AND status = $2").await[0].contains("WHERE"));

    let query = format!("{JOIN} md5('5')");
    t.scans(&query).await;
    for definition in t.get("SUGGEST INDEXES", "definition").await {
        t.run(&definition).await;
    }
    t.uses("t_trace_id_idx, t_usr_idx", &query).await;
}

#[tokio::test]
async fn a_narrow_table_in_time_order_gets_covering_indexes_for_its_latest_rows_and_its_joins() {
    let usr = "value * value * value % 999983 / 5";
    let rows = format!("SELECT value AS ts, {usr} AS usr, value * 104729 % 149993 AS amount FROM range(600000)");
    // A fetch from zstd pages is slow enough for included columns to pay.
    let properties = WriterProperties::builder().set_compression(Compression::ZSTD(Default::default()));
    let properties = properties.set_max_row_group_row_count(Some(100_000)).build();
    let mut t = Fixture::on_disk();
    t.put("0.parquet", parquet_bytes(&select(&rows).await, properties)).await;
    t.register("STORED AS PARQUET LOCATION '{}'").await;
    t.run("RESET index.mode").await;
    for (query, index, rows) in [
        ("SELECT amount FROM t WHERE usr = 7 ORDER BY ts DESC LIMIT 5", "(usr, ts) INCLUDE (amount)", 1..=5),
        // `VALUES` is taken to have ten keys, and each has about three rows.
        ("SELECT t.* FROM (VALUES (1), (2)) v (usr) JOIN t USING (usr)", "(usr) INCLUDE (ts, amount)", 15..=60),
    ] {
        let suggest = format!("SUGGEST INDEXES FOR {query}");
        let (definition, reason) =
            (suggested_for(&t, query).await.join(";"), t.get(&suggest, "reason").await.join(";"));
        assert!(definition.ends_with(index), "{query}: {definition}");
        assert!(rows.into_iter().any(|rows| reason.contains(&format!("about {rows} of"))), "{query}: {reason}");
        let name = t.get(&definition, "index_name").await.remove(0);
        assert!(!t.uses(&name, query).await.plan.contains("LineageJoinExec"), "{query}");
        t.run(&format!("DROP INDEX {name}")).await;
    }
}
