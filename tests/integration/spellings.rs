//! Conditions that mean a lookup without saying so: ORs, comparisons of rows, and keys in wrappers.

use crate::support::{Fixture, Sales, assert_mentions};

#[tokio::test]
async fn every_way_of_writing_or_is_a_union_of_lookups() {
    let sales = Sales::with(&[("by_buyer", "(buyer)"), ("by_seller", "(seller)")]).await;
    sales.define("CREATE TABLE u (x BIGINT) AS VALUES (8), (NULL)").await;
    for condition in [
        "7 IN (buyer, seller)",
        "7 IN (buyer, seller, NULL, buyer + 1)",
        "7 = ANY([buyer, seller])",
        "array_has([buyer, seller], 7)",
        "NOT (buyer <> 7 AND seller <> 7)",
        "(buyer = 7 OR seller = 7) IS TRUE",
        "CASE WHEN kind < 3 THEN buyer ELSE seller END IN (7, -1, -2, -3)",
        "CASE WHEN kind < 3 THEN buyer ELSE seller END = 7",
        "CASE WHEN buyer = 7 THEN true WHEN seller = 7 THEN kind < 6 ELSE false END",
        "(buyer, kind) IN ((7, 1), (14, 2)) OR seller = 7",
        "buyer = 7 OR (kind < 6 AND (buyer = 8 OR seller = 9))",
        "buyer = 7 OR seller = (SELECT max(x) FROM u)",
        "buyer = 7 OR seller = (SELECT x FROM u WHERE x IS NULL)",
        "(SELECT max(x) FROM u) IN (buyer, seller)",
        "buyer = 7 OR seller IN (SELECT x FROM u)",
        "buyer IN (SELECT x FROM u) OR EXISTS (SELECT 1 FROM u WHERE x = seller)",
    ] {
        let outcome = sales.look_up("by_buyer, by_seller", &format!("SELECT id FROM sales WHERE {condition}")).await;
        assert_mentions(&outcome.plan, &["operation=union"]);
    }
    for on in ["x = buyer OR x = seller", "x IN (buyer, seller)"] {
        sales.look_up("by_buyer, by_seller", &format!("SELECT id, x FROM u JOIN sales ON {on}")).await;
    }
    for condition in [
        "7 IN (buyer, kind)",
        "7 NOT IN (buyer, seller)",
        "buyer = 7 OR kind = (SELECT min(x) - 7 FROM u)",
        "buyer = 7 OR seller NOT IN (SELECT x FROM u WHERE x > 0)",
        "buyer = 7 OR NOT EXISTS (SELECT 1 FROM u WHERE x = seller)",
        "buyer = 7 OR (SELECT max(x) FROM u) = 8",
    ] {
        sales.scan(&format!("SELECT count(note) FROM sales WHERE {condition}")).await;
    }
}

#[tokio::test]
async fn a_comparison_of_rows_is_a_range_of_keys() {
    // Each kind has several blocks, so a range of the first key alone would start too early.
    let sales = Sales::with(&[("by_time", "USING BTREE (ts, id)"), ("by_kind", "USING BTREE (kind, id)")]).await;
    let at = "'2030-01-01T00:00:00'";
    for (condition, order) in [
        (format!("(ts, id) > ({at}, 20000)"), "ts, id"),
        (format!("({at}, 20000) <= (ts, id)"), "ts, id"),
        (format!("(ts, id) < ({at}, 20000) AND ts IS NOT NULL"), "ts DESC, id DESC"),
        (format!("(ts, id) < ({at}, 20000)"), "ts DESC, id DESC"),
        (format!("ts > {at} OR (ts = {at} AND id > 20000)"), "ts, id"),
    ] {
        sales.look_up("by_time", &format!("SELECT * FROM sales WHERE {condition} ORDER BY {order} LIMIT 20")).await;
    }
    let page = "SELECT * FROM sales WHERE (ts, id) > ($1, $2) ORDER BY ts, id LIMIT 20";
    sales.define(&format!("PREPARE page (TIMESTAMP, BIGINT) AS {page}")).await;
    sales.look_up("by_time", &format!("EXECUTE page({at}, 20000)")).await;
    for condition in [
        "(kind, id) > (3, 35000) ORDER BY kind, id LIMIT 20",
        "(kind, id) <= (3, 50) ORDER BY kind DESC, id DESC LIMIT 20",
        "(kind, id) > (3, 39900) AND (kind, id) < (4, 50)",
    ] {
        let outcome = sales.look_up("by_kind", &format!("SELECT kind, id FROM sales WHERE {condition}")).await;
        assert!(outcome.metric("blocks_read") <= 3, "{condition}: {outcome:?}");
    }
}

#[tokio::test]
async fn a_key_in_wrappers_that_keep_its_order_is_a_range() {
    let indexes = [("by_time", "(ts)"), ("by_price", "(price)"), ("by_buyer", "(buyer)"), ("by_note", "(note)")];
    let sales = Sales::with(&indexes).await;
    sales.define("CREATE TABLE days AS SELECT DATE '2030-01-01' AS day").await;
    for (index, condition) in [
        ("by_time", "CAST(ts AS DATE) = '2030-01-01'"),
        ("by_time", "ts::date IN ('2030-01-01', '2031-01-01')"),
        ("by_time", "date_trunc('day', ts) = '2030-01-01'"),
        ("by_time", "date_bin(INTERVAL '1 hour', ts) = '2030-01-01'"),
        ("by_time", "ts - INTERVAL '1 day' < '2026-01-01'"),
        ("by_time", "CAST(ts + INTERVAL '3 hours' AS DATE) = '2030-01-01'"),
        ("by_time", "ts AT TIME ZONE '+08:00' = '2030-01-01T00:00:00Z'"),
        ("by_time", "to_unixtime(ts) = 1893456000"),
        ("by_time", "CAST(ts AS DATE) IN (SELECT day FROM days)"),
        ("by_price", "price = 1.5"),
        ("by_price", "price BETWEEN 1.4 AND 1.8"),
        ("by_price", "round(price) = 3"),
        ("by_price", "price * 100 = 150"),
        ("by_buyer", "buyer + 1 = 8"),
        ("by_buyer", "10 - buyer > 8"),
        ("by_buyer", "buyer = 7.0"),
        ("by_buyer", "coalesce(buyer, 0) = 7"),
        ("by_buyer", "coalesce(buyer, seller) = 7"),
        ("by_buyer", "nullif(buyer, 0) = 7"),
        ("by_time", "CAST(ts AS DATE) - DATE '2030-01-01' = 2"),
        ("by_note", "left(note, 4) = 'c4ca'"),
        ("by_note", "substr(note, 1, 4) = 'c4ca'"),
    ] {
        sales.look_up(index, &format!("SELECT id FROM sales WHERE {condition}")).await;
    }
    // These keep no order.
    for condition in ["buyer % 100 = 7", "abs(buyer) = 7", "substr(note, 2, 3) = '4ca'", "date_part('hour', ts) = 8"] {
        sales.check(&format!("SELECT count(*) FROM sales WHERE {condition}")).await;
    }
}

#[tokio::test]
async fn the_parts_of_a_range_of_rows_do_not_overlap_under_very_many_keys() {
    let t = Fixture::on_disk().with(&["SELECT 1 AS a, value / 100 AS b, value % 100 AS c FROM range(6000)"]).await;
    t.run("CREATE INDEX i ON t (a, b, c)").await;
    let keys = "SELECT value * 2 + 1 FROM range(140000)";
    t.uses("i", &format!("SELECT count(*) FROM t WHERE a = 1 AND (a, b, c) > (1, 15, 50) AND b IN ({keys})")).await;
}
