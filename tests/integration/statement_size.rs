//! Planning takes steps in proportion to a statement's size, and a statement past a limit is refused.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use itertools::Itertools;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::support::random::events;
use crate::support::{Fixture, Session, assert_mentions, seeds};

/// `counted(x)` is `x`. At the bottom of an expression, it counts each walk that asks for its type or its hash.
#[derive(Debug)]
struct Counted(Signature, Arc<AtomicUsize>);

impl PartialEq for Counted {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Counted {}

impl Hash for Counted {
    fn hash<H: Hasher>(&self, _: &mut H) {
        self.1.fetch_add(1, Ordering::Relaxed);
    }
}

impl ScalarUDFImpl for Counted {
    fn name(&self) -> &str {
        "counted"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        self.1.fetch_add(1, Ordering::Relaxed);
        Ok(DataType::Int64)
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(call.args.remove(0))
    }
}

/// The steps that planning `query` takes with indexes, beyond those that it takes without.
async fn own_steps(session: &Session, query: &str) -> usize {
    let steps = Arc::new(AtomicUsize::new(0));
    let signature = Signature::exact(vec![DataType::Int64], Volatility::Immutable);
    session.context.register_udf(ScalarUDF::from(Counted(signature, steps.clone())));
    let mut counts = Vec::new();
    for mode in ["auto", "off"] {
        session.run(&format!("SET index.mode = '{mode}'")).await;
        session.context.sql(query).await.unwrap().create_physical_plan().await.unwrap();
        counts.push(steps.swap(0, Ordering::Relaxed));
    }
    counts[0].saturating_sub(counts[1])
}

fn nested(wrappers: &[&str], innermost: &str) -> String {
    wrappers.iter().fold(innermost.into(), |inner, wrapper| wrapper.replace('_', &inner))
}

fn chained_ctes(wrappers: &[&str], first: &str) -> String {
    let cte = |(at, wrapper): (usize, &&str)| {
        format!(", c{} AS (SELECT {} AS x FROM c{at})", at + 1, wrapper.replace('_', "x"))
    };
    let rest = wrappers.iter().enumerate().map(cte).join("");
    format!("WITH c0 AS (SELECT {first} AS x FROM t){rest} SELECT * FROM c{} WHERE x = 50", wrappers.len())
}

async fn indexed() -> Fixture {
    let t = Fixture::remote().with(&[&events(0, 100)]).await;
    t.run("CREATE INDEX i ON t (k)").await;
    t.run("CREATE INDEX partial ON t USING BTREE (id) WHERE k > 3").await;
    t
}

#[tokio::test]
async fn our_planning_steps_grow_in_line_with_the_statement() {
    const WRAPPERS: [&str; 6] = ["_ + 1", "_ - 3", "(_) * 2", "(_) / 2", "-(_)", "CAST(CAST(_ AS INT) AS BIGINT)"];
    let t = indexed().await;
    for seed in seeds("PROPERTY_SEEDS", 6) {
        let mut rng = StdRng::seed_from_u64(seed);
        let wrappers = (0..5).map(|_| *WRAPPERS.choose(&mut rng).unwrap()).collect_vec();
        let shapes: [fn(&[&str]) -> String; 3] = [
            |wrappers| format!("SELECT id FROM t WHERE {} = 50", nested(wrappers, "counted(k)")),
            |wrappers| chained_ctes(wrappers, "counted(k)"),
            |wrappers| {
                let term = |(at, wrapper): (usize, &&str)| format!("{} > {at}", wrapper.replace('_', "counted(k)"));
                format!("SELECT id FROM t WHERE k = 7 AND ({})", wrappers.iter().enumerate().map(term).join(" OR "))
            },
        ];
        for shape in shapes {
            let (short, long) = (shape(&wrappers), shape(&wrappers.repeat(3)));
            let (few, many) = (own_steps(&t, &short).await, own_steps(&t, &long).await);
            // Three times the size. A quadratic walk would take nine times the steps.
            assert!(few > 0 && many <= 4 * few, "seed {seed}: {few} steps, then {many} for {long}");
        }
    }
}

#[tokio::test]
async fn long_chains_within_the_limits_are_answered() {
    let t = indexed().await;
    t.uses("i", &format!("SELECT id FROM t WHERE k = 7 AND {} = 47", nested(&["_ + 1"; 40], "k"))).await;
    assert!(!t.check(&chained_ctes(&["_ + 1"; 30], "k")).await.rows.is_empty());
    t.check(&format!("SELECT {} FROM t", nested(&["coalesce(_, 1)"; 6], "k"))).await;
}

#[tokio::test]
async fn a_statement_past_a_limit_is_refused_with_that_limit() {
    let t = indexed().await;
    let filter = |wrapper| format!("SELECT id FROM t WHERE {}", nested(&[wrapper; 30], "(k > 1)"));
    for (statement, limit) in [
        (format!("SELECT {}'1 day'", "INTERVAL ".repeat(9_000)), "100 levels"),
        (format!("{}SELECT 1", "EXPLAIN ".repeat(100_000)), "100 levels"),
        (format!("SELECT null::int{}", "[]".repeat(9_000)), "100 levels"),
        (format!("SELECT CAST(null AS {}INT{})", "ARRAY<".repeat(9_000), "> ".repeat(9_000)), "100 levels"),
        (format!("SELECT arrow_cast(null, '{}Int32{}')", "List(".repeat(9_000), ")".repeat(9_000)), "100 levels"),
        (chained_ctes(&["_"; 2_000], "k"), "500 CTEs"),
        (chained_ctes(&["_ + 1"; 200], "k"), "128 CTEs"),
        (format!("SELECT k{} FROM t", " + 1".repeat(9_000)), "1000 levels"),
        (format!("SELECT k{} FROM t", " + CASE WHEN k > 0 THEN 1 END".repeat(50_000)), "10000 operators"),
        (["SELECT 1"; 9_000].join(" UNION ALL "), "2000 queries"),
        (format!("SELECT 1 FROM {}", (0..300).map(|n| format!("t AS t{n}")).join(", ")), "256 tables"),
        (chained_ctes(&["_ + _"; 30], "k"), "10000 nodes"),
        (filter("(_ BETWEEN false AND true)"), "10000 nodes"),
        (filter("coalesce(_, false)"), "10000 nodes"),
    ] {
        assert_mentions(&t.error(&statement).await, &[limit]);
    }
    // DataFusion's own entry point is guarded too, once it has parsed the statement.
    let frame = t.context.sql(&filter("coalesce(_, false)")).await.unwrap();
    assert_mentions(&frame.collect().await.unwrap_err().to_string(), &["10000 nodes"]);
}
