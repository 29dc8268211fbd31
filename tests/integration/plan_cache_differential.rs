//! Random statements and values through the plan cache, against an in-memory table.

use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::common::ScalarValue;
use datafusion_index::SessionContextIndexExt;
use itertools::Itertools;
use rand::prelude::*;

use crate::support::{Fixture, Outcome, Session, rows_of, seeds};

const INDEXES: [&str; 10] = [
    "(k)",
    "(k, ts) INCLUDE (id, v, f)",
    "USING BTREE (k, id) INCLUDE (status)",
    "(k) INCLUDE (id) WHERE status = 'error'",
    "(k) WHERE k < 20 AND f IS NOT NULL",
    "(id) INCLUDE (k)",
    "(lower(v)) INCLUDE (v)",
    "((CAST(k AS VARCHAR))) INCLUDE (k)",
    "USING BTREE (f)",
    "LOCAL (ts)",
];

/// A letter in braces is a parameter of that kind, and `{K}` is a list of keys.
const KEY_FILTERS: [&str; 13] = [
    "k = {k}",
    "{k} = k",
    "k IN ({K})",
    "k BETWEEN {k} AND {k}",
    "k = {k} + 1",
    "id = {i}",
    "id IN ({K})",
    "(k = {k} OR id = {i})",
    "lower(v) = {v}",
    "CAST(k AS VARCHAR) = {c}",
    "f = {f}",
    "ts = {t}",
    "k = (SELECT max(k) FROM t WHERE id = {i})",
];
const OTHER_FILTERS: [&str; 14] = [
    "true",
    "true",
    "status = {s}",
    "status <> {s}",
    "part = {p}",
    "part > {p}",
    "ts >= {t}",
    "ts < {t}",
    "ts < now()",
    "f > {f}",
    "k NOT IN ({K})",
    "v LIKE {l}",
    "id % 7 < {p}",
    "(k, id) > ({n}, {n})",
];
/// `@` is the filter.
const QUERIES: [&str; 20] = [
    "SELECT * FROM t WHERE @",
    "SELECT v AS name, id, id AS again FROM t WHERE @",
    "SELECT count(*), sum(id), min(v) FROM t WHERE @",
    "SELECT min(id), max(id) FROM t WHERE @",
    "SELECT status, count(DISTINCT part) FROM t WHERE @ GROUP BY status HAVING count(*) > {p}",
    "SELECT id * {k} AS x, upper(v), coalesce(f, {f}) AS y FROM t WHERE @ ORDER BY id DESC LIMIT 4",
    "SELECT id, ts FROM t WHERE @ ORDER BY ts DESC, id LIMIT {n} OFFSET {n}",
    "SELECT id FROM t WHERE @ ORDER BY id LIMIT {n}",
    "SELECT sum(id) FROM (SELECT id FROM t WHERE @ ORDER BY id LIMIT {n})",
    "SELECT id, lag(id, {n}) OVER (ORDER BY id) AS x, rank() OVER (PARTITION BY status ORDER BY id) FROM t WHERE @",
    "SELECT id FROM t WHERE @ UNION ALL SELECT id FROM t WHERE k = {k}",
    "SELECT v FROM t WHERE @ EXCEPT SELECT v FROM t WHERE k = {k}",
    "SELECT id FROM visible WHERE @",
    "SELECT a.id, b.v FROM (SELECT * FROM t WHERE @) a JOIN t b ON b.id = a.k",
    "SELECT a.id, b.id FROM (SELECT * FROM t WHERE @) a LEFT JOIN t b ON b.k = a.id AND b.status = {s}",
    "SELECT a.id, b.id FROM (SELECT * FROM t WHERE @) a JOIN t b ON b.f BETWEEN a.f AND a.f + 0.25",
    "SELECT count(*), sum(id) FROM t WHERE id IN (SELECT k FROM t WHERE @)",
    "SELECT id FROM t WHERE @ AND id NOT IN (SELECT k FROM t WHERE id = {i})",
    "SELECT id, (SELECT count(*) FROM t WHERE k = {k}) AS x FROM t WHERE @",
    "SELECT name, count(*) FROM t JOIN names ON code = part WHERE @ GROUP BY name",
];

/// The rows of one file. Every table of these tests has the same columns.
fn rows(file: u64) -> String {
    format!(
        "SELECT value AS id, CAST(nullif(value * 7 % 41, 40) AS INT) AS k, 'V' || (value % 53) AS v, \
         CASE WHEN value % 5 = 0 THEN 'error' ELSE 'ok' END AS status, nullif(value % 23, 3) * 0.25 AS f, \
         arrow_cast(value % 60 * 1000, 'Timestamp(Millisecond, None)') AS ts FROM range({file}00, {file}99)"
    )
}

async fn table(indexes: &[&str], is_remote: bool) -> Fixture {
    let mut t = if is_remote { Fixture::remote() } else { Fixture::on_disk() };
    for file in 0..4 {
        t.write(&format!("part={}/{file}.parquet", file % 3), &rows(file)).await;
    }
    let columns = "id BIGINT, k INT, v VARCHAR, status VARCHAR, f DOUBLE, ts TIMESTAMP(3), part INT";
    t.register(&format!("({columns}) STORED AS PARQUET LOCATION '{{}}' PARTITIONED BY (part)")).await;
    for (number, index) in indexes.iter().enumerate() {
        let (local, index) = index.strip_prefix("LOCAL").map_or(("", *index), |rest| ("LOCAL", rest));
        t.run(&format!("CREATE {local} INDEX i{number} ON t {index}")).await;
    }
    t.on_both("CREATE TABLE names AS SELECT * FROM (VALUES (0, 'a'), (1, 'b')) v (code, name)").await;
    t.on_both(VIEW).await;
    t
}

const VIEW: &str = "CREATE OR REPLACE VIEW visible AS SELECT * FROM t WHERE id % 11 > 0";

/// One statement, with placeholders and with its values in its text.
struct Instance {
    prepared: String,
    values: Vec<ScalarValue>,
    written: String,
}

fn random_template(rng: &mut StdRng) -> String {
    let filter = format!("{} AND {}", KEY_FILTERS.choose(rng).unwrap(), OTHER_FILTERS.choose(rng).unwrap());
    QUERIES.choose(rng).unwrap().replace('@', &filter)
}

fn random_value(kind: &str, rng: &mut StdRng) -> ScalarValue {
    let number = |rng: &mut StdRng, end: i64| rng.random_range(0..end);
    match kind {
        "k" | "i" if rng.random_bool(0.05) => {
            [ScalarValue::Null, (1_i64 << 40).into(), 2.5.into()].choose(rng).unwrap().clone()
        }
        "k" | "K" => (number(rng, 44) - 1).into(),
        "i" => number(rng, 500).into(),
        "p" => number(rng, 4).into(),
        "n" => number(rng, 4).into(),
        "f" => (number(rng, 24) as f64 * 0.25).into(),
        "v" => format!("v{}", number(rng, 55)).into(),
        "c" => format!("{}{}", if rng.random_bool(0.1) { "0" } else { "" }, number(rng, 41)).into(),
        "l" => format!("V{}%", number(rng, 6)).into(),
        "s" => if rng.random_bool(0.7) { "error" } else { "ok" }.into(),
        _ => format!("1970-01-01 00:00:{:02}{}", number(rng, 60), ["", "", ".5"].choose(rng).unwrap()).into(),
    }
}

fn instance(template: &str, rng: &mut StdRng) -> Instance {
    let mut instance = Instance { prepared: String::new(), values: Vec::new(), written: String::new() };
    for (at, part) in template.split(['{', '}']).enumerate() {
        if at % 2 == 0 {
            instance.prepared += part;
            instance.written += part;
            continue;
        }
        let count = if part == "K" { *[1, 2, 2, 2, 9].choose(rng).unwrap() } else { 1 };
        let values = (0..count).map(|_| random_value(part, rng)).collect_vec();
        let write = |value: &ScalarValue| match value {
            ScalarValue::Utf8(Some(text)) => format!("'{text}'"),
            ScalarValue::Float64(Some(number)) => format!("{number:?}"),
            other => other.to_string(),
        };
        instance.prepared += &(1..=count).map(|number| format!("${}", instance.values.len() + number)).join(", ");
        instance.written += &values.iter().map(write).join(", ");
        instance.values.extend(values);
    }
    instance
}

/// The rows, through each entry point that has a cache.
async fn run_each_way(session: &Session, Instance { prepared, values, written }: &Instance) -> [Vec<String>; 3] {
    let context = &session.context;
    let all = async {
        let with_parameters = context.prepare_query(prepared).await?.collect(values.clone()).await?;
        let with_literals = context.collect_with_indexes(written).await?;
        let frame = Outcome::of(context.sql(written).await?).await?;
        datafusion::error::Result::<_>::Ok([rows_of(&with_parameters), rows_of(&with_literals), frame.rows])
    };
    all.await.unwrap_or_else(|error| panic!("{written}: {error}"))
}

#[tokio::test]
async fn a_cached_plan_gives_the_tables_rows_while_files_and_indexes_change() {
    let (mut runs, mut hits) = (0, 0);
    for seed in seeds("PROPERTY_SEEDS", 3) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let t = table(&INDEXES.choose_multiple(rng, 6).copied().collect_vec(), seed % 3 == 2).await;
        let other = t.another_session().await;
        t.run(["SET index.mode = 'force'", "SET index.mode = 'auto'"][seed as usize % 2]).await;
        let templates = (0..10).map(|_| random_template(rng)).collect_vec();
        for round in 0..9 {
            match round {
                4 => t.write(&format!("part={}/4.parquet", rng.random_range(0..4)), &rows(4)).await,
                5 => drop(other.run("REFRESH INDEXES ON t").await),
                6 => t.remove("part=1/1.parquet").await,
                8 => drop(other.run(&format!("DROP INDEX i{}", rng.random_range(0..6))).await),
                _ => {}
            }
            // The twin's view holds the rows that it was made on.
            t.load_twin().await;
            t.twin.sql(VIEW).await.unwrap();
            for template in &templates {
                let instance = instance(template, rng);
                for (way, rows) in run_each_way(&t, &instance).await.iter().enumerate() {
                    let compared = t.compare(rows, &instance.written).await;
                    compared.unwrap_or_else(|difference| {
                        panic!("seed {seed}, way {way}: {}\n{difference}", instance.written)
                    });
                    runs += 1;
                }
            }
        }
        hits += t.shortcuts_taken();
    }
    assert!(hits > runs / 3, "only {hits} of {runs} runs used a cached plan");
}

/// Only one file comes and goes, so each answer must be that of the table with it, or without it.
#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn threads_share_cached_plans_while_another_session_changes_the_table() {
    const EXTRA: &str = "part=1/9.parquet";
    let rng = &mut StdRng::seed_from_u64(0);
    let t = table(&INDEXES, false).await;
    let templates = QUERIES.iter().map(|query| query.replace('@', "k = {k} AND status = {s}"));
    let instances = templates.flat_map(|template| [(); 4].map(|()| instance(&template, rng))).collect_vec();
    let mut answers = vec![Vec::new(); instances.len()];
    for has_the_file in [false, true] {
        if has_the_file {
            t.write(EXTRA, &rows(9)).await;
        }
        t.load_twin().await;
        t.twin.sql(VIEW).await.unwrap();
        for (instance, answers) in instances.iter().zip(&mut answers) {
            answers.push(t.expected(&instance.written).await);
        }
    }

    let cases = std::sync::Arc::new(instances.into_iter().zip(answers).collect_vec());
    let reader = |thread: u64| {
        let (context, cases) = (t.context.clone(), cases.clone());
        tokio::spawn(async move {
            let mut rng = StdRng::seed_from_u64(thread);
            // The threads stay on one shape for a while, so that its runs overlap.
            for shape in cases.chunks(4) {
                for _ in 0..8 {
                    let (instance, answers) = shape.choose(&mut rng).unwrap();
                    let result = match rng.random_bool(0.7) {
                        true => {
                            async {
                                context.prepare_query(&instance.prepared).await?.collect(instance.values.clone()).await
                            }
                            .await
                        }
                        false => async { context.sql(&instance.written).await?.collect().await }.await,
                    };
                    match result {
                        Ok(rows) => assert!(
                            answers.contains(&rows_of(&rows).into_iter().sorted().collect()),
                            "{}",
                            instance.written
                        ),
                        Err(error) => assert!(error.to_string().contains("9.parquet"), "{}: {error}", instance.written),
                    }
                }
            }
        })
    };
    let (is_done, other, bytes) = (AtomicBool::new(false), t.another_session().await, t.bytes(EXTRA).await);
    let readers = async {
        futures::future::try_join_all((0..3).map(reader)).await.unwrap();
        is_done.store(true, Ordering::Relaxed);
    };
    let writer = async {
        for step in (0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
            match step % 3 {
                0 => drop(other.run("REFRESH INDEXES ON t").await),
                1 => t.remove(EXTRA).await,
                _ => t.put(EXTRA, bytes.clone()).await,
            }
            tokio::time::sleep(std::time::Duration::from_millis(150)).await;
        }
    };
    futures::join!(readers, writer);
    assert!(t.shortcuts_taken() > 100, "only {} runs used a cached plan", t.shortcuts_taken());
}
