//! The prover, through SQL and through its own API.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::prelude::SessionContext;
use datafusion_index::{Implication, prove_implication};
use itertools::Itertools;

use crate::support::{Fixture, assert_mentions};

/// Generated pairs. Each verdict comes from evaluating both sides on a grid with a row in every
/// region that the constants cut out.
const CASES: &str = include_str!("../data/implication_cases.tsv");

/// Every combination of some values around the cases' constants, and NULLs.
const GRID: &str = "SELECT * FROM (SELECT unnest([NULL, 0, 3, 5, 7, 11]) AS a), (SELECT unnest([NULL, 1, 5, 7]) AS b), \
    (SELECT unnest([NULL, 'a', 'closed', 'open']) AS s), (SELECT CAST(unnest([NULL, '2026-01-02']) AS DATE) AS d), \
    (SELECT unnest([NULL, true, false]) AS f), (SELECT unnest([1, 2]) AS k)";

async fn check_family(family: &str) {
    let t = Fixture::remote().with(&[GRID]).await;
    let cases = CASES.lines().map(|line| line.split('\t').collect_vec()).filter(|case| case[0] == family).collect_vec();
    assert_eq!(cases.len(), 400);
    for case in cases {
        let (predicate, filter, implies) = (case[1], case[2], case[3] == "yes");
        t.run(&format!("CREATE INDEX i ON t (k) WHERE {predicate}")).await;
        let query = format!("SELECT * FROM t WHERE k = 1 AND ({filter})");
        let (verdict, outcome) =
            (t.get(&format!("EXPLAIN INDEXES {query}"), "usable, reason").await.remove(0), t.check(&query).await);
        assert!(verdict.starts_with(&implies.to_string()), "{filter} ⇒ {predicate}: {verdict}");
        // A filter that DataFusion sees to be a contradiction leaves no scan to replace.
        assert_eq!(
            outcome.indexes.len() == 1 || outcome.plan.starts_with("EmptyExec"),
            implies,
            "{filter} ⇒ {predicate}"
        );
        assert!(implies || verdict.contains("the query can return rows with"), "{verdict}");
        for name in t.list("_indexes").await {
            object_store::ObjectStoreExt::delete(&t.files, &t.path(&name)).await.unwrap();
        }
    }
}

#[tokio::test]
async fn conjunctions_are_decided() {
    check_family("conjunction").await;
}

#[tokio::test]
async fn trees_of_and_or_and_not_are_decided() {
    check_family("and_or_not").await;
}

#[tokio::test]
async fn the_full_grammar_is_decided() {
    check_family("full").await;
}

fn schema() -> SchemaRef {
    use DataType::*;
    let nullable = [
        ("a", Int64),
        ("b", Int64),
        ("tiny", Int8),
        ("x", Float64),
        ("s", Utf8),
        ("f", Boolean),
        ("d", Date32),
        ("price", Decimal128(5, 2)),
        ("ts", Timestamp(TimeUnit::Second, None)),
        ("tag", Struct(vec![Field::new("a", Int64, true)].into())),
    ];
    let fields = nullable.into_iter().map(|(name, data_type)| Field::new(name, data_type, true));
    let many = (0..132).map(|n| Field::new(format!("p{n}"), Boolean, false));
    Arc::new(Schema::new(fields.chain([Field::new("required", Int64, false)]).chain(many).collect_vec()))
}

fn prove(filter: &str, predicate: &str) -> Implication {
    let (context, schema) = (SessionContext::new(), schema());
    let parse = |sql| context.parse_sql_expr(sql, &DFSchema::try_from(schema.clone()).unwrap()).unwrap();
    prove_implication(&parse(filter), &parse(predicate), &schema).unwrap()
}

#[test]
fn it_knows_its_types_and_more_than_comparisons() {
    for (filter, predicate) in [
        ("a > 4", "a >= 5"),
        ("a > 1 AND a < 4", "a IN (2, 3)"),
        ("tiny > 126", "tiny = 127"),
        ("tiny IS NOT NULL", "tiny BETWEEN -128 AND 127"),
        ("d > DATE '2026-01-31'", "d >= DATE '2026-02-01'"),
        ("price > CAST(1.00 AS DECIMAL(5, 2))", "price >= CAST(1.01 AS DECIMAL(5, 2))"),
        ("ts > TIMESTAMP '2026-01-01 00:00:00'", "ts >= TIMESTAMP '2026-01-01 00:00:01'"),
        ("a = 1", "required > 0 OR required <= 0"),
        ("f IS NOT FALSE AND f IS NOT UNKNOWN", "f"),
        ("s LIKE 'ab%'", "s >= 'ab' AND s < 'ac' AND s NOT LIKE 'b%'"),
        ("lower(s) = 'a'", "lower(s) < 'b' AND s IS NOT NULL"),
        ("tag['a'] = 1", "tag['a'] > 0"),
        ("a + b > 0", "a IS NOT NULL AND b IS NOT NULL"),
        ("a < b", "a <= b AND b > a"),
        ("a = 4", "a % 2 = 0"),
        ("a + 1 BETWEEN 5 AND 6 AND a < 100", "a > 3"),
        ("CAST(ts AS DATE) = DATE '2026-03-01'", "ts > TIMESTAMP '2026-01-01 00:00:00'"),
        ("x = 0.0", "x >= 0.0 AND x <= -0.0"),
        ("a NOT IN (1, NULL)", "false"),
    ] {
        assert_eq!(prove(filter, predicate), Implication::Proved, "{filter} ⇒ {predicate}");
    }
}

#[test]
fn it_refuses_what_only_seems_to_follow() {
    for (filter, predicate) in [
        ("a = 1", "b > 0 OR b <= 0"),
        ("x > 4", "x >= 5"),
        ("x > 1", "x <= CAST('inf' AS DOUBLE)"),
        ("x = 0.0", "1 / x > 0"),
        ("CAST(s AS BIGINT) = 1", "s = '1'"),
        ("coalesce(a, 1) = 1", "a IS NOT NULL"),
        ("random() < 0.5", "random() < 0.5"),
        ("a <= b", "a < b"),
        ("a - 1 > 5", "a > 6"),
        ("s LIKE 'a_'", "s LIKE 'ab%'"),
    ] {
        assert_ne!(prove(filter, predicate), Implication::Proved, "{filter} ⇒ {predicate}");
    }
}

#[test]
fn lists_may_have_ten_thousand_items() {
    let list = |step: usize| format!("a IN ({})", (0..10_000).map(|n| n * step).join(", "));
    assert_eq!(prove(&format!("{} AND a < 10000", list(2)), &list(1)), Implication::Proved);
    let Implication::Refuted(row) = prove(&list(2), &list(1)) else { panic!("10000 is in one list only") };
    assert_eq!(row.to_string(), "a = 10000");
}

/// Twelve pigeons cannot each have one of eleven holes, and no splitting of cases shows that quickly.
#[test]
fn a_condition_built_to_explode_runs_out_of_budget() {
    let sits = |pigeon: usize, hole: usize| format!("p{}", pigeon * 11 + hole);
    let housed =
        (0..12).map(|pigeon| format!("({})", (0..11).map(|hole| sits(pigeon, hole)).join(" OR "))).join(" AND ");
    let shared = |hole| {
        (0..12).array_combinations().map(|[a, b]| format!("{} AND {}", sits(a, hole), sits(b, hole))).join(" OR ")
    };
    let crowded = (0..11).map(|hole| format!("({})", shared(hole))).join(" OR ");
    assert_eq!(prove(&housed, &crowded), Implication::TooComplex);
}

#[test]
fn an_expression_that_is_no_condition_is_an_error() {
    let (number, unknown) = (datafusion::prelude::col("a"), datafusion::prelude::col("nothing"));
    assert_mentions(&prove_implication(&number, &number, &schema()).unwrap_err().to_string(), &["not a condition"]);
    assert_mentions(&prove_implication(&unknown, &number, &schema()).unwrap_err().to_string(), &["nothing"]);
}
