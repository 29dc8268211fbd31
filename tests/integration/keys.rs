//! Every type of key, in every layout.

use crate::support::Fixture;
use crate::support::random::{COLUMNS, Dice, events};

const LAYOUTS: [&str; 4] = [
    "INDEX i ON t (KEY) WITH (file_groups = 4)",
    "INDEX i ON t (KEY) WITH (version = 'V1', file_groups = 4)",
    "INDEX i ON t USING BTREE (KEY) WITH (file_groups = 4)",
    "LOCAL INDEX i ON t (KEY)",
];

#[tokio::test]
async fn each_ordered_type_is_a_key() {
    let mut dice = Dice::new(0);
    let t = Fixture::on_disk().with(&[&dice.rows(0, 60), &dice.rows(60, 60)]).await;
    for (column, layout) in COLUMNS.iter().zip(LAYOUTS.iter().cycle()) {
        let name = column.name;
        t.run(&format!("CREATE {}", layout.replace("KEY", name))).await;
        for value in column.values {
            let found =
                t.uses("i", &format!("SELECT id, {name} FROM t WHERE {name} = {}", column.literal(value))).await;
            assert!(!found.rows.is_empty(), "{name} = {value}");
        }
        t.uses("i", &format!("SELECT id FROM t WHERE {name} >= {}", column.literal(column.values[1]))).await;
        t.uses("i", &format!("SELECT id FROM t WHERE {name} IS NULL")).await;
        t.run("DROP INDEX i").await;
    }
}

#[tokio::test]
async fn the_rarer_encodings_are_keys_too() {
    for data_type in [
        "UInt16",
        "Float16",
        "LargeUtf8",
        "Dictionary(Int8, Utf8)",
        "Dictionary(Int32, Int64)",
        "Decimal32(7, 1)",
        "Decimal64(12, 1)",
        "Date64",
        "Timestamp(Second, None)",
        "Timestamp(Nanosecond, Some(\"Europe/Paris\"))",
        "Duration(Millisecond)",
    ] {
        let value = |number: &str| format!("arrow_cast(CAST({number} AS BIGINT), '{data_type}')");
        let t = Fixture::on_disk()
            .with(&[&format!("SELECT value AS id, {} AS k FROM range(50)", value("value % 10"))])
            .await;
        t.run("CREATE INDEX i ON t (k) WITH (file_groups = 4)").await;
        assert_eq!(
            t.uses("i", &format!("SELECT * FROM t WHERE k = {}", value("7"))).await.rows.len(),
            5,
            "{data_type}"
        );
    }
}

#[tokio::test]
async fn included_columns_may_be_nested() {
    let rows = "SELECT value % 10 AS k, [value, NULL] AS list, named_struct('a', 'x' || value, 'b', [value]) AS record, \
                map(['m'], [value]) AS dictionary, INTERVAL '1 day' IS NULL AS flag FROM range(50)";
    let t = Fixture::on_disk().with(&[rows]).await;
    t.run("CREATE INDEX i ON t (k) INCLUDE (list, record, dictionary, flag)").await;
    assert!(t.uses("i", "SELECT * FROM t WHERE k = 7").await.reads_no_data_file());
    assert!(t.uses("i", "SELECT record['a'] FROM t WHERE k = 7 AND list[1] > 20").await.reads_no_data_file());
    assert_eq!(t.get("VERIFY INDEX i", "status").await, ["ok"]);
}

#[tokio::test]
async fn each_layout_may_be_partial_and_covering() {
    let t = Fixture::on_disk().with(&[&events(0, 1000), &events(1000, 2000), &events(2000, 3000)]).await;
    for (layout, groups_for_equality) in LAYOUTS.iter().zip([1, 4, 1, 3]) {
        for (include, predicate) in
            [("", ""), ("INCLUDE (v)", ""), ("", "WHERE status = 'error'"), ("INCLUDE (v)", "WHERE status = 'error'")]
        {
            t.run(&format!("CREATE {} {predicate}", layout.replace("(KEY)", &format!("(k) {include}")))).await;
            let filter = predicate.replace("WHERE", "AND");
            let outcome = t.uses("i", &format!("SELECT k, v FROM t WHERE k = 57 {filter}")).await;
            assert_eq!(outcome.reads_no_data_file(), !include.is_empty());
            assert_eq!(outcome.metric("file_groups_read"), groups_for_equality, "{layout}");
            t.uses("i", &format!("SELECT * FROM t WHERE k BETWEEN 20 AND 60 {filter}")).await;
            t.run("DROP INDEX i").await;
        }
    }
}

#[tokio::test]
async fn all_layouts_live_side_by_side() {
    let t = Fixture::on_disk().with(&[&events(0, 1000), &events(1000, 2000)]).await;
    let keys = [("k", "7"), ("status", "'error'"), ("id", "1500"), ("v", "'v9'")];
    for (layout, (key, _)) in LAYOUTS.iter().zip(keys) {
        t.run(&format!("CREATE {}", layout.replace("KEY", key).replace(" i ", &format!(" by_{key} ")))).await;
    }
    for (key, value) in keys {
        t.uses(&format!("by_{key}"), &format!("SELECT * FROM t WHERE {key} = {value}")).await;
    }
}

#[tokio::test]
async fn a_composite_key_serves_a_prefix_and_then_a_range() {
    let t = Fixture::on_disk().with(&[&events(0, 20_000)]).await;
    t.run("CREATE INDEX i ON t (status, id DESC)").await;
    assert_eq!(
        t.uses("i", "SELECT * FROM t WHERE status = 'ok' AND id BETWEEN 5200 AND 5210").await.metric("blocks_read"),
        1
    );
    t.uses("i", "SELECT count(*) FROM t WHERE status IN ('ok', 'error') AND id > 19000").await;
    let newest = t.uses("i", "SELECT id FROM t WHERE status = 'ok' ORDER BY id DESC LIMIT 3").await;
    assert!(newest.metric("blocks_read") <= 2);
    t.scans("SELECT * FROM t WHERE id = 7").await;
}

#[tokio::test]
async fn expressions_and_struct_fields_are_keys() {
    let rows = "SELECT value AS id, 'User' || (value % 20) || '@X' AS email, to_timestamp_seconds(value * 20000) AS ts, \
                named_struct('name', 'n' || (value % 7), 'inner', named_struct('n', value % 5)) AS tag FROM range(200)";
    let t = Fixture::on_disk().with(&[rows]).await;
    for (key, filter) in [
        ("lower(email)", "lower(email) = 'user7@x'"),
        ("lower(email)", "lower(email) LIKE 'user1%' AND lower(email) <> 'user1@x'"),
        ("lower(email)", "email = 'User7@X'"),
        ("date_trunc('day', ts)", "date_trunc('day', ts) = '1970-01-03'"),
        ("CAST(ts AS DATE)", "CAST(ts AS DATE) = '1970-01-03'"),
        ("date_part('hour', ts)", "date_part('hour', ts) = 5"),
        ("tag['name']", "tag['name'] = 'n3'"),
        ("tag.name", "tag['name'] IN ('n3', 'n4')"),
        ("tag['inner']['n']", "tag['inner']['n'] > 3"),
        ("id % 7", "id % 7 = 2"),
    ] {
        t.run(&format!("CREATE INDEX i ON t ({key})")).await;
        assert!(!t.uses("i", &format!("SELECT * FROM t WHERE {filter}")).await.rows.is_empty(), "{filter}");
        t.run("DROP INDEX i").await;
    }
}
