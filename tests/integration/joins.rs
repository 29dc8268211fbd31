//! Keys that reach an index at run time, from a join or a subquery.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{StreamExt, stream};
use itertools::Itertools;

use crate::support::random::events;
use crate::support::{Fixture, Sales, assert_mentions, select};

const BY_BUYER: (&str, &str) = ("by_buyer", "(buyer)");
const ONE_PERSON: &str = "mail = '7@example.com'";

#[tokio::test]
async fn keys_pass_other_joins_in_any_order() {
    let sales = Sales::with(&[BY_BUYER]).await;
    let dimensions = [("kinds", "kind = kind_id"), ("shops", "shop = shop_id"), ("people", "buyer = person")];
    let select = "SELECT id, kind_name, shop_name FROM";
    for order in dimensions.iter().permutations(3) {
        let joins = order.iter().map(|(table, on)| format!("JOIN {table} ON {on}")).join(" ");
        sales.look_up("by_buyer", &format!("{select} sales {joins} WHERE {ONE_PERSON}")).await;
    }
    let all = dimensions.iter().map(|(_, on)| on).join(" AND ");
    for tables in ["sales, kinds, shops, people", "people, kinds, sales, shops", "kinds, shops, people, sales"] {
        sales.look_up("by_buyer", &format!("{select} {tables} WHERE {all} AND {ONE_PERSON}")).await;
    }
}

#[tokio::test]
async fn keys_pass_views_projections_unions_and_windows() {
    let sales = Sales::with(&[BY_BUYER, ("by_seller", "(seller)")]).await;
    for view in [
        "report AS SELECT id, mail, upper(shop_name) AS place FROM sales JOIN shops ON shop = shop_id JOIN people ON buyer = person",
        "renamed AS SELECT id, buyer AS who, kind_name FROM sales LEFT JOIN kinds ON kind = kind_id",
        "parties AS SELECT id, buyer AS who FROM sales UNION ALL SELECT id, seller FROM sales",
        "numbered AS SELECT buyer AS who, row_number() OVER (PARTITION BY buyer ORDER BY id) AS id FROM sales",
        "shifted AS SELECT id, buyer + 1 AS who FROM sales",
        "latest AS SELECT DISTINCT ON (buyer) buyer AS who, id FROM sales ORDER BY buyer, id DESC",
        "doubled AS SELECT unnest([id, -id]) AS id, buyer AS who FROM sales",
        "by_shop AS SELECT buyer AS who, row_number() OVER (PARTITION BY shop ORDER BY id) AS id FROM sales",
        "newest AS SELECT id, buyer AS who FROM sales ORDER BY id DESC LIMIT 20000",
    ] {
        sales.define(&format!("CREATE VIEW {view}")).await;
    }
    let of = |view: &str| format!("SELECT id FROM {view} JOIN people ON who = person WHERE {ONE_PERSON}");
    sales.look_up("by_buyer", &format!("SELECT * FROM report WHERE {ONE_PERSON}")).await;
    for view in ["renamed", "numbered", "shifted", "latest", "doubled"] {
        sales.look_up("by_buyer", &of(view)).await;
    }
    sales.look_up("by_buyer, by_seller", &of("parties")).await;
    // A row's number, and whether it is within a limit, depend on rows of other buyers.
    sales.scan(&of("by_shop")).await;
    sales.scan(&of("newest")).await;
}

#[tokio::test]
async fn the_rows_that_one_lookup_finds_drive_the_next() {
    let sales = Sales::with(&[BY_BUYER, ("by_id", "(id)")]).await;
    let chain = "SELECT c.note FROM sales c JOIN sales b ON c.buyer = b.seller JOIN sales a ON b.buyer = a.seller";
    sales.use_if_forced("by_buyer, by_id", &format!("{chain} WHERE a.id = 7")).await;
    let two = "SELECT b.note FROM sales b JOIN kinds ON b.kind = kind_id JOIN sales a ON b.buyer = a.seller";
    sales.look_up("by_buyer, by_id", &format!("{two} WHERE a.id = 7")).await;
}

#[tokio::test]
async fn a_side_of_unknown_size_is_measured() {
    let sales = Sales::with(&[BY_BUYER]).await;
    sales.define_csv("few", "x,label", ["7,a", "8,b", ",none", "7,c"]).await;
    sales.define_csv("many", "x,label", (0..9000).map(|x| format!("{x},a"))).await;
    for query in [
        "SELECT note FROM sales WHERE buyer IN (SELECT x FROM {})",
        "SELECT note FROM sales WHERE EXISTS (SELECT 1 FROM {} WHERE x = buyer)",
        "SELECT note, label FROM sales JOIN {} ON x = buyer",
        "SELECT note, label FROM {} JOIN sales ON x = buyer",
        "SELECT note, label FROM sales RIGHT JOIN {} ON x = buyer",
        "SELECT note, label FROM sales JOIN kinds ON kind = kind_id JOIN {} ON x = buyer",
    ] {
        sales.look_up("by_buyer", &query.replace("{}", "few")).await;
        let large = sales.by_default(&query.replace("{}", "many")).await;
        assert_eq!((large.indexes.len(), large.metric("fell_back")), (0, 1), "{query}\n{}", large.plan);
    }
}

#[tokio::test]
async fn rows_that_match_nothing_are_kept_where_the_join_wants_them() {
    let sales = Sales::with(&[BY_BUYER]).await;
    sales.define("CREATE TABLE u (x BIGINT) AS VALUES (7), (8), (NULL), (-1)").await;
    for sql in [
        "SELECT count(*), count(x) FROM sales LEFT JOIN u ON x = buyer",
        "SELECT count(*), count(x), count(id) FROM sales FULL JOIN u ON x = buyer",
        "SELECT count(*) FROM sales WHERE NOT EXISTS (SELECT 1 FROM u WHERE x = buyer)",
        "SELECT count(*) FROM sales WHERE buyer NOT IN (SELECT x FROM u WHERE x > 0)",
        "SELECT count(*) FROM sales WHERE buyer NOT IN (SELECT x FROM u)",
        // The NULL among the buyers makes this empty, and a lookup of the keys would miss it.
        "SELECT x FROM u WHERE x NOT IN (SELECT buyer FROM sales)",
        // Without a shop's other sales, it would come out beside NULLs, which match.
        "SELECT count(*) FROM (SELECT buyer FROM shops LEFT JOIN sales ON shop = shop_id) JOIN u ON coalesce(buyer, 7) = x",
        "SELECT count(*) FROM (SELECT buyer FROM shops LEFT JOIN sales ON shop = shop_id) JOIN u ON buyer IS NOT DISTINCT FROM x",
    ] {
        sales.scan(sql).await;
    }
    for sql in [
        "SELECT x, id FROM u LEFT JOIN sales ON x = buyer",
        "SELECT id FROM sales WHERE buyer = ANY (SELECT x FROM u)",
        "SELECT x FROM u WHERE NOT EXISTS (SELECT 1 FROM sales WHERE x = buyer)",
        "SELECT x, id FROM u JOIN sales ON x IS NOT DISTINCT FROM buyer",
        "SELECT x, id, shop_name FROM sales LEFT JOIN shops ON shop = shop_id JOIN u ON x = buyer",
        "SELECT x, id, shop_name FROM u LEFT JOIN (SELECT * FROM shops LEFT JOIN sales ON shop = shop_id) ON x = buyer",
        "SELECT x, id, shop_name FROM u LEFT JOIN (SELECT * FROM shops FULL JOIN sales ON shop = shop_id) ON x = buyer",
    ] {
        sales.look_up("by_buyer", sql).await;
    }
}

#[tokio::test]
async fn every_join_operator_gives_its_keys() {
    let sales = Sales::with(&[BY_BUYER]).await;
    sales.define("CREATE TABLE spans (low BIGINT, high BIGINT) AS VALUES (7, 8), (NULL, 9), (8, 9)").await;
    sales.look_up("by_buyer", "SELECT id, low FROM sales JOIN spans ON buyer BETWEEN low AND high").await;
    sales.look_up("by_buyer", "SELECT id FROM sales WHERE buyer > (SELECT max(low) + 9962 FROM spans)").await;

    let join =
        format!("SELECT id FROM t JOIN kinds ON kind = kind_id JOIN people ON buyer = person WHERE {ONE_PERSON}");
    for (setting, operator) in [
        ("optimizer.hash_join_single_partition_threshold = 0", "mode=Partitioned"),
        ("optimizer.prefer_hash_join = false", "SortMergeJoin"),
    ] {
        sales.fresh.run(&format!("SET datafusion.{setting}")).await;
        assert_mentions(&sales.fresh.uses("by_buyer", &join).await.plan, &[operator]);
    }
}

#[tokio::test]
async fn a_recursive_query_gives_the_right_rows_at_each_step() {
    let sales = Sales::with(&[BY_BUYER]).await;
    let walk = "WITH RECURSIVE walk AS (SELECT CAST(7 AS BIGINT) AS who, 0 AS steps UNION ALL \
                SELECT seller, steps + 1 FROM walk JOIN sales ON buyer = who WHERE steps < 3)";
    sales.check(&format!("{walk} SELECT * FROM walk")).await;
    sales.check(&format!("{walk} SELECT note FROM walk JOIN sales ON buyer = who")).await;
}

#[tokio::test]
async fn a_side_that_fails_fails_the_query_with_its_own_error() {
    let sales = Sales::with(&[BY_BUYER]).await;
    sales.define_csv("words", "x", ["7", "seven"]).await;
    let error = sales.fresh.error("SELECT id FROM t JOIN words ON buyer = CAST(x AS BIGINT)").await;
    assert_mentions(&error, &["Cannot cast string 'seven'"]);
}

#[tokio::test]
async fn a_file_that_only_one_index_of_a_union_covers_gives_its_rows_once() {
    let t = Fixture::on_disk().with(&[&events(0, 1000)]).await;
    t.run("CREATE INDEX by_id ON t (id)").await;
    t.write("1.parquet", &events(1000, 2000)).await;
    t.run("CREATE INDEX by_k ON t (k)").await;
    t.on_both("CREATE TABLE u (x BIGINT) AS VALUES (7), (1008)").await;
    for from in ["u JOIN t ON id = x OR k = x", "t WHERE k = (SELECT min(x) FROM u) OR id = 3"] {
        t.uses("by_id, by_k", &format!("SELECT v FROM {from}")).await;
    }
}

#[tokio::test]
async fn no_row_is_made_up_for_an_expression_to_fail_on() {
    let sales = Sales::with(&[BY_BUYER]).await;
    sales.define("CREATE TABLE u (x BIGINT) AS VALUES (7), (8)").await;
    // Everyone has bought something, so nothing is divided by zero unless their purchases are dropped.
    let buyers = "(SELECT person FROM people WHERE person BETWEEN 6 AND 40)";
    let counts = "(SELECT buyer, count(*) AS n FROM sales GROUP BY buyer)";
    for rows in [
        format!("SELECT person, 100 / coalesce(n, 0) AS share FROM {buyers} LEFT JOIN {counts} ON buyer = person"),
        format!(
            "SELECT person, 100 / (person - 20) AS share FROM {buyers} WHERE NOT EXISTS (SELECT 1 FROM sales WHERE buyer = person)"
        ),
    ] {
        sales
            .fresh
            .uses("by_buyer", &format!("SELECT share FROM ({rows}) JOIN u ON person = x").replace("sales", "t"))
            .await;
    }
}

#[tokio::test]
async fn a_dynamic_filter_is_not_moved_to_another_column_of_the_same_name() {
    let t = Fixture::on_disk().with(&[&events(0, 50)]).await;
    let other = Fixture::on_disk().with(&[&events(1000, 2000)]).await;
    t.run("CREATE INDEX i ON t (k)").await;
    t.on_both(&format!("CREATE EXTERNAL TABLE other STORED AS PARQUET LOCATION '{}'", other.url)).await;
    t.on_both("CREATE TABLE u AS SELECT value AS id, value % 7 AS k FROM range(600)").await;
    let sql = "SELECT count(*), sum(other.id), sum(u.id) FROM other JOIN u ON other.k = u.k JOIN t ON t.k = u.id";
    let plan = t.uses("i", sql).await.plan;
    let scan = plan.lines().find(|line| line.contains(other.url.trim_start_matches('/'))).unwrap();
    assert!(!scan.contains("id@0 >="), "{plan}");
}

/// One batch, and then neither more nor an end.
#[derive(Debug)]
struct OpenStream(RecordBatch);

impl PartitionStream for OpenStream {
    fn schema(&self) -> &SchemaRef {
        self.0.schema_ref()
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(
            self.0.schema(),
            stream::iter([Ok(self.0.clone())]).chain(stream::pending()),
        ))
    }
}

#[tokio::test]
async fn a_stream_is_not_read_ahead() {
    let t = Fixture::on_disk().with(&[&events(0, 1000)]).await;
    t.run("CREATE INDEX i ON t (k)").await;
    let batch = select("SELECT value AS x FROM range(100)").await;
    let table = StreamingTable::try_new(batch.schema(), vec![Arc::new(OpenStream(batch))]).unwrap();
    t.context.register_table("feed", Arc::new(table.with_infinite_table(true))).unwrap();
    let plan = t.run("EXPLAIN SELECT id FROM feed JOIN t ON k = x LIMIT 2").await.concat();
    assert!(plan.contains("HashJoinExec") && !plan.contains("JoinKeysExec"), "{plan}");
}
