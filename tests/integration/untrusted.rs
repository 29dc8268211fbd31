//! Hostile names, oversized statements, and seeded mutations of statements and stored files.

use datafusion::config::ConfigOptions;
use datafusion_index::IndexStatement;
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::support::random::events;
use crate::support::{Fixture, Kind, Session, assert_mentions, seeds};

fn assert_stays_in_the_table(session: &Session) {
    for request in session.store.take_requests() {
        let folder = if matches!(request.kind, Kind::Get | Kind::List) { "t" } else { "t/_indexes/" };
        assert!(request.path.starts_with(folder) && !request.path.contains(".."), "{request:?}");
    }
}

#[tokio::test]
async fn names_and_predicates_stay_data() {
    let t = Fixture::remote().with(&[&events(0, 100)]).await;
    for name in ["../../x", "/etc/x", "a'; DROP TABLE t; --", "a\\b\n%2F", &"long".repeat(500)] {
        let text = name.replace('\'', "''");
        t.run(&format!("CREATE INDEX \"{name}\" ON t (k) WHERE v <> '{text}'")).await;
        t.run(&format!("CALL create_savepoint('t', '{text}')")).await;
        t.run(&format!("CALL restore_savepoint('t', '{text}')")).await;
        let other = t.another_session().await;
        assert_eq!(t.check_in(&other, "SELECT * FROM t WHERE k = 7 AND v = 'v7'").await.indexes.len(), 1);
        t.run(&format!("DROP INDEX \"{name}\"")).await;
        assert_stays_in_the_table(&t);
    }
}

#[tokio::test]
async fn a_log_entry_cannot_lead_outside_the_folder_or_run_a_statement() {
    let t = Fixture::remote().with(&[&events(0, 100)]).await;
    t.run("CREATE INDEX i ON t (k) WHERE k > 0").await;
    t.edit_head(|commit| {
        commit["indexDefinitions"]["secondary_index_i"]["predicate"]["sql"] = "true; DROP TABLE t".into()
    })
    .await;
    t.run("REFRESH INDEX i FULL").await;
    t.uses("i", "SELECT * FROM t WHERE k = 7").await;

    t.edit_head(|commit| {
        commit["indexDefinitions"]["secondary_index_i"]["manifest"]["name"] = "../../0.parquet".into()
    })
    .await;
    t.scans("SELECT * FROM t WHERE k = 7").await;
    for statement in ["DROP INDEX i", "CREATE INDEX j ON t (k)", "CALL clean('t', retain => 1)"] {
        t.run(statement).await;
    }
    assert_stays_in_the_table(&t);
    t.uses("j", "SELECT * FROM t WHERE k = 7").await;
}

#[tokio::test]
async fn an_oversized_expression_is_refused_before_it_is_parsed() {
    let t = Fixture::remote().with(&[&events(0, 100)]).await;
    let nested = |open: &str, close: &str| format!("{}k = 1{}", open.repeat(100_000), close.repeat(100_000));
    for (predicate, limit) in [
        ((0..10_001).map(|n| format!("k = {n}")).join(" OR "), "10000 terms"),
        ((0..200_000).map(|n| format!("k <> {n}")).join(" AND "), "10000 terms"),
        (format!("k IN ({})", (0..10_001).join(", ")), "10000 terms"),
        (nested("(", ")"), "nested deeper"),
        (nested("CASE WHEN ", " THEN true END"), "nested deeper"),
        (nested("NOT ", ""), "nested or chained"),
        (nested("", " + 1"), "nested or chained"),
        (nested("", " + power(k, 2)"), "nested or chained"),
        (nested("", " IS TRUE"), "nested or chained"),
    ] {
        assert_mentions(&t.error(&format!("CREATE INDEX i ON t (k) WHERE {predicate}")).await, &[limit]);
        assert_mentions(&t.error(&format!("CREATE INDEX i ON t ({predicate})")).await, &[limit]);
    }
    assert!(t.list("_indexes").await.is_empty());
}

#[tokio::test]
async fn a_predicate_at_the_limit_works() {
    let t = Fixture::remote().with(&[&events(0, 100)]).await;
    let chain = (0..10_000).map(|n| format!("id BETWEEN {} AND {}", 3 * n, 3 * n + 1)).join(" OR ");
    assert_mentions(&t.error(&format!("CREATE INDEX i ON t (k) WHERE {chain} +")).await, &["Expected"]);
    for predicate in [chain, format!("id IN ({})", (0..10_000).map(|n| 3 * n).join(", "))] {
        t.run(&format!("CREATE INDEX i ON t (k) WHERE {predicate}")).await;
        t.uses("i", "SELECT * FROM t WHERE id IN (3, 9)").await;
        t.scans("SELECT * FROM t WHERE id IN (3, 8)").await;
        t.run("DROP INDEX i").await;
    }
}

const STATEMENTS: [&str; 8] = [
    "CREATE LOCAL INDEX IF NOT EXISTS j ON t ( k DESC , lower ( v ) ) INCLUDE ( id ) WITH ( seek_map = false ) WHERE k IN ( 1 , 2 )",
    "CREATE INDEX j ON t USING BTREE ( k ) WHERE CASE WHEN k BETWEEN 1 AND 2 THEN v LIKE 'é%' END",
    "ALTER INDEX i ON t SET ( version = 'V1' , file_groups = 2 )",
    "REFRESH INDEX i ON t FULL ;",
    "DROP INDEX IF EXISTS j",
    "SHOW INDEXES FROM public . t",
    "EXPLAIN INDEXES SELECT * FROM t WHERE k = 1",
    "CALL clean ( 't' , policy => 'KEEP_LATEST_BY_HOURS' , retain => 4294967295 , dry_run => true )",
];

#[tokio::test]
async fn a_mutated_statement_runs_or_fails_and_never_panics() {
    let t = Fixture::remote().with(&[&events(0, 100)]).await;
    t.run("CREATE INDEX i ON t (k)").await;
    let odd =
        ["'", "\"", "\0", "-", "$1", "1e999", "99999999999999999999", "/*", "[", "NULL", "''", "\"\"", "*", "\u{feff}"];
    let words = STATEMENTS.iter().flat_map(|statement| statement.split(' ')).chain(odd).collect_vec();
    let (mut parsed, mut refused) = (0, 0);
    for seed in seeds("FUZZ_SEEDS", 4000) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let mut statement = STATEMENTS.choose(rng).unwrap().split(' ').collect_vec();
        for _ in 0..rng.random_range(1..3) {
            let at = rng.random_range(0..statement.len());
            statement
                .splice(at..at + rng.random_range(0..2), words.choose(rng).copied().filter(|_| rng.random_bool(0.8)));
        }
        match IndexStatement::parse(&statement.join(" "), &ConfigOptions::new()) {
            Ok(Some(statement)) => parsed += usize::from(statement.execute(&t.context).await.is_ok()),
            Ok(None) => {}
            Err(_) => refused += 1,
        }
    }
    assert!(parsed > 50 && refused > 50, "{parsed} ran, {refused} were refused");
    assert_stays_in_the_table(&t);
}

fn mutate_json(value: &mut Value, rng: &mut StdRng) {
    let mut inside = match value {
        Value::Array(items) => items.iter_mut().collect_vec(),
        Value::Object(members) => members.values_mut().collect(),
        _ => Vec::new(),
    };
    if !inside.is_empty() && rng.random_bool(0.93) {
        let at = rng.random_range(0..inside.len());
        return mutate_json(inside[at], rng);
    }
    let odd = match value {
        Value::Number(_) => [json!(0), json!(1), json!(70_000), json!(u32::MAX), json!(u64::MAX)],
        Value::String(_) => [json!(""), json!("../../0.parquet"), json!("Int8"), json!("s:x"), json!("-1")],
        _ => [json!(null), json!([]), json!({}), json!(true), json!({"keyRange": ["9", null]})],
    };
    *value = odd.choose(rng).unwrap().clone();
}

fn mutate_bytes(bytes: &mut [u8], rng: &mut StdRng) {
    for _ in 0..rng.random_range(1..4) {
        bytes[rng.random_range(0..bytes.len())] = *[0, 1, 0x7f, 0xff, rng.random()].choose(rng).unwrap();
    }
}

/// Mutates what the head leads to, and mends each checksum on the way, so that the decoders see it.
async fn mutate_stored(t: &Fixture, rng: &mut StdRng) {
    let only = async |folder: &str| t.list(&format!("_indexes/{folder}/")).await.remove(0);
    let rewrite = async |name: String, edit: &mut dyn FnMut(&mut Value)| {
        let mut document = serde_json::from_slice(&t.bytes(&name).await).unwrap();
        edit(&mut document);
        t.put(&name, document.to_string()).await;
        json!(crc32fast::hash(document.to_string().as_bytes()))
    };
    let manifest_checksum = match rng.random_range(0..6) {
        0 => return t.edit_head(|commit| mutate_json(commit, rng)).await,
        1 => return t.edit_head(|commit| mutate_json(&mut commit["indexDefinitions"], rng)).await,
        2 => {
            let checksum = rewrite(only("lineage").await, &mut |lineage| mutate_json(lineage, rng)).await;
            return t.edit_head(|commit| commit["lineage"]["checksum"] = checksum).await;
        }
        3 => {
            let name = only("seek").await;
            let mut map = t.bytes(&name).await.to_vec();
            mutate_bytes(&mut map[8..], rng);
            let stem = &name.as_bytes()["_indexes/seek/".len()..][..32];
            let checksum = crc32fast::hash(&[stem, &map[8..]].concat());
            map[4..8].copy_from_slice(&checksum.to_le_bytes());
            return t.put(&name, map).await;
        }
        4 => rewrite(only("manifests").await, &mut |manifest| mutate_json(manifest, rng)).await,
        _ => {
            let (name, manifest) = (only("segments").await, only("manifests").await);
            let stored: Value = serde_json::from_slice(&t.bytes(&manifest).await).unwrap();
            let number = |field: &str| stored["segments"][0]["directory"][field].as_u64().unwrap() as usize;
            let mut segment = t.bytes(&name).await[..number("offset") + number("length")].to_vec();
            let schema_length = u32::from_le_bytes(segment[number("offset")..][..4].try_into().unwrap()) as usize;
            let mut blocks: Value =
                serde_json::from_slice(&segment.split_off(number("offset") + 4 + schema_length)).unwrap();
            mutate_json(&mut blocks, rng);
            segment.extend(blocks.to_string().bytes());
            let directory = &segment[number("offset")..];
            let extent =
                json!({"offset": number("offset"), "length": directory.len(), "checksum": crc32fast::hash(directory)});
            t.put(&name, segment).await;
            rewrite(manifest, &mut |manifest| manifest["segments"][0]["directory"] = extent.clone()).await
        }
    };
    t.edit_head(|commit| commit["indexDefinitions"]["secondary_index_i"]["manifest"]["checksum"] = manifest_checksum)
        .await;
}

/// A forged file can make an answer wrong. It must not make us panic, or touch anything else.
#[tokio::test]
async fn a_forged_stored_file_is_used_or_refused_and_never_panics() {
    use datafusion::parquet::basic::Compression;
    use datafusion::parquet::file::properties::WriterProperties;
    let mut t = Fixture::remote();
    let rows = crate::support::select(
        "SELECT value % 500 AS k, nullif(value % 3, 0) AS n, md5('' || value) AS v FROM range(2500)",
    )
    .await;
    t.put(
        "0.parquet",
        crate::support::parquet_bytes(&rows, WriterProperties::builder().set_compression(Compression::SNAPPY).build()),
    )
    .await;
    t.register("STORED AS PARQUET LOCATION '{}'").await;
    t.run("CREATE INDEX i ON t (k) WHERE k IN (7, 8) OR lower(v) LIKE '%'").await;
    let mut pristine = Vec::new();
    for name in t.list("_indexes").await {
        pristine.push((t.bytes(&name).await, name));
    }
    let mut answered = 0;
    for seed in seeds("FUZZ_SEEDS", 300) {
        println!("seed {seed}");
        let rng = &mut StdRng::seed_from_u64(seed);
        mutate_stored(&t, rng).await;
        let session = t.another_session().await;
        answered += usize::from(session.try_run("SELECT * FROM t WHERE k IN (7, 8)").await.is_ok());
        let statements = [
            "SHOW INDEXES",
            "VERIFY INDEX i",
            "ALTER INDEX i SET (file_groups = 2)",
            "REFRESH INDEX i",
            "CALL clean('t', retain => 1)",
            "SELECT * FROM table_snapshot('t') WHERE _row_id = 7",
        ];
        let _may_fail = session.try_run(statements.choose(rng).unwrap()).await;
        assert_stays_in_the_table(&session);
        t.remove("_indexes").await;
        for (bytes, name) in &pristine {
            t.put(name, bytes.clone()).await;
        }
    }
    assert!(answered > 200, "{answered}");
}

#[tokio::test]
async fn a_query_that_chains_too_many_operators_is_refused() {
    let t = Fixture::remote().with(&[&events(0, 100)]).await;
    t.run("CREATE INDEX i ON t (k)").await;
    let chain = |term: &str, operator: &str| vec![term; 20_000].join(operator);
    for query in [
        format!("SELECT id FROM t WHERE {}", chain("k = 1", " OR ")),
        format!("SELECT id FROM t WHERE ({})", chain("(k > 1 OR id > 1)", " AND ")),
        format!("SELECT {} FROM t", chain("k", " + ")),
        format!("SELECT k{} FROM t", "::INT".repeat(20_000)),
        chain("SELECT k, id FROM t", " UNION ALL "),
    ] {
        for statement in [format!("EXPLAIN INDEXES {query}"), query] {
            assert_mentions(&t.error(&statement).await, &["limit of 10000 operators", "IN list"]);
        }
    }

    // Lists are not chains, and a long chain within the limit is made shallow.
    let list = (0..20_000).map(|n| -n).join(", ");
    assert_eq!(t.run(&format!("SELECT count(*) FROM t WHERE id IN ({list})")).await, ["1"]);
    let ors = (0..3_000).map(|n| format!("id = {}", 50 * n)).join(" OR ");
    assert_eq!(t.run(&format!("SELECT count(*) FROM t WHERE {ors}")).await, ["2"]);
}
