//! Ordered reads that stop once they have enough rows.

use crate::support::{Sales, assert_mentions};

const BY_TIME: (&str, &str) = ("by_time", "USING BTREE (ts)");

#[tokio::test]
async fn min_and_max_read_the_ends_of_the_index() {
    let sales = Sales::with(&[("by_shop", "(shop, ts)"), ("by_price", "USING BTREE (price)")]).await;
    for aggregates in ["min(ts)", "max(ts)", "min(ts), max(ts)", "max(ts) - min(ts)", "max(CAST(ts AS DATE))"] {
        let outcome = sales.look_up("by_shop", &format!("SELECT {aggregates} FROM sales WHERE shop = 3")).await;
        assert_mentions(&outcome.plan, &["first=1 by ts"]);
    }
    let groups = "SELECT shop, ts, count(*) FROM sales WHERE shop = 3 GROUP BY 1, 2 ORDER BY 1, 2 LIMIT 3";
    assert_mentions(&sales.look_up("by_shop", groups).await.plan, &["first=3 distinct by ts"]);
    sales.look_up("by_price", "SELECT max(price) FROM sales WHERE price < 4000").await;
    sales.use_if_forced("by_price", "SELECT min(price), max(price) FROM sales WHERE kind = 3").await;
    sales.use_if_forced("by_shop", "SELECT min(ts), max(ts) FROM sales WHERE shop = 99").await;
    // These need the other rows too.
    for aggregates in ["min(ts), count(*)", "min(ts), max(id)", "min(ts) FILTER (WHERE kind = 3)"] {
        let outcome = sales.use_if_forced("by_shop", &format!("SELECT {aggregates} FROM sales WHERE shop = 3")).await;
        assert!(!outcome.plan.contains("first="), "{}", outcome.plan);
    }
}

#[tokio::test]
async fn a_top_n_tests_its_filter_until_enough_rows_pass() {
    let sales = Sales::with(&[BY_TIME]).await;
    for order in ["ts, id", "ts DESC, id", "ts DESC NULLS LAST, id", "ts NULLS FIRST, id"] {
        let sql = format!("SELECT * FROM sales WHERE kind < 4 AND note LIKE '%a%' ORDER BY {order} LIMIT 5");
        assert_mentions(&sales.use_if_forced("by_time", &sql).await.plan, &["first=5 passing by ts"]);
    }
    sales.look_up("by_time", "SELECT * FROM sales WHERE kind < 4 ORDER BY ts, id LIMIT 3").await;
    sales.use_if_forced("by_time", "SELECT id FROM sales WHERE note LIKE '%abcd%' ORDER BY ts, id LIMIT 500").await;
}

#[tokio::test]
async fn a_top_n_of_distinct_rows_or_groups_counts_keys() {
    let sales = Sales::with(&[BY_TIME]).await;
    for sql in [
        "SELECT DISTINCT ts FROM sales ORDER BY ts DESC LIMIT 4",
        "SELECT DISTINCT ts, kind FROM sales ORDER BY ts, kind LIMIT 4",
        "SELECT ts, count(*), max(note) FROM sales GROUP BY ts ORDER BY ts LIMIT 4",
        "SELECT DISTINCT ON (ts) ts, id FROM sales ORDER BY ts, id LIMIT 4",
    ] {
        assert_mentions(&sales.look_up("by_time", sql).await.plan, &["first=4 distinct by ts"]);
    }
    sales.use_if_forced("by_time", "SELECT DISTINCT ts FROM sales WHERE kind = 3 ORDER BY ts LIMIT 4").await;
    sales.check("SELECT ts FROM sales GROUP BY ts HAVING min(kind) = 6 ORDER BY ts LIMIT 4").await;
    sales.check("SELECT ts, count(*) FROM sales GROUP BY ROLLUP (ts) ORDER BY ts DESC, 2 LIMIT 4").await;
    sales.check("SELECT ts, sum(id) FROM sales GROUP BY ts ORDER BY 2, 1 LIMIT 4").await;
}

#[tokio::test]
async fn a_top_n_reaches_the_kept_side_of_an_outer_join() {
    let sales = Sales::with(&[BY_TIME]).await;
    for from in [
        "sales LEFT JOIN shops ON shop = shop_id",
        "shops RIGHT JOIN sales ON shop = shop_id",
        "sales LEFT JOIN kinds ON kind > kind_id LEFT JOIN shops ON shop = shop_id",
    ] {
        let sql = format!("SELECT id, shop_name FROM {from} ORDER BY ts DESC NULLS LAST, shop_name, id LIMIT 5");
        assert_mentions(&sales.look_up("by_time", &sql).await.plan, &["first=5 by ts"]);
    }
    // Each of these drops some of the first rows.
    for from in [
        "sales JOIN shops ON shop = shop_id AND shop_id < 2",
        "sales LEFT JOIN shops ON shop = shop_id WHERE shop_id IS NULL",
        "shops LEFT JOIN sales ON shop = shop_id AND shop_id < 2",
    ] {
        sales.check(&format!("SELECT id, shop_name FROM {from} ORDER BY ts, shop_name, id LIMIT 5")).await;
    }
}
