//! Lookups beside DataFusion's own scan, and the prover.
//!
//! The lookups need `EVENTS_DIR`, a folder from `make_events.py`. Their indexes go to a scratch folder.

use std::sync::Arc;

use criterion::{Criterion, SamplingMode, criterion_group, criterion_main};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::DFSchema;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_index::{Implication, SessionContextIndexExt, prove_implication};
use itertools::Itertools;

/// Each workload's name, index, key column, and query up to the key.
const WORKLOADS: [(&str, &str, &str, &str); 4] = [
    ("needle", "(trace_id)", "trace_id", "SELECT * FROM events WHERE trace_id ="),
    ("ten rows", "(user_id)", "user_id", "SELECT * FROM events WHERE user_id ="),
    ("covered", "(user_id) INCLUDE (ts, amount)", "user_id", "SELECT ts, amount FROM events WHERE user_id ="),
    (
        "partial",
        "(user_id) INCLUDE (ts, url) WHERE status = 'error'",
        "user_id",
        "SELECT ts, url FROM events WHERE status = 'error' AND user_id =",
    ),
];

fn lookups(criterion: &mut Criterion) {
    let Ok(folder) = std::env::var("EVENTS_DIR") else {
        return eprintln!("EVENTS_DIR is not set, so lookups are not measured");
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let root = tempfile::tempdir().unwrap();
    let run = |context: &SessionContext, sql: &str| -> Vec<RecordBatch> {
        runtime.block_on(async { context.sql_with_indexes(sql).await?.collect().await }).unwrap()
    };
    let config = SessionConfig::new().set_bool("datafusion.execution.parquet.pushdown_filters", true);
    let stock = SessionContext::new_with_config(config);
    let indexed = SessionContext::new().with_indexes();
    run(&indexed, &format!("SET index.root = '{}'", root.path().display()));
    for context in [&stock, &indexed] {
        run(context, &format!("CREATE EXTERNAL TABLE events STORED AS PARQUET LOCATION '{folder}/'"));
    }
    for (name, definition, column, query) in WORKLOADS {
        run(&indexed, &format!("CREATE INDEX i ON events {definition}"));
        let found = run(&stock, &format!("SELECT {column} FROM events WHERE status = 'error' ORDER BY md5(trace_id)"));
        let keys = found
            .iter()
            .flat_map(|batch| (0..batch.num_rows()).map(|row| array_value_to_string(batch.column(0), row).unwrap()));
        let quote = if column == "trace_id" { "'" } else { "" };
        let queries = keys.unique().map(|key| format!("{query} {quote}{key}{quote}")).collect_vec();
        let count = |context| run(context, &queries[0]).iter().map(RecordBatch::num_rows).sum::<usize>();
        assert_eq!(count(&indexed), count(&stock));

        let mut group = criterion.benchmark_group(name);
        for (system, context, samples) in [("scan", &stock, 10), ("index", &indexed, 100)] {
            let mut queries = queries.iter().cycle();
            group.sampling_mode(SamplingMode::Flat).sample_size(samples);
            group.bench_function(system, |bencher| bencher.iter(|| run(context, queries.next().unwrap())));
        }
        group.finish();
        run(&indexed, "DROP INDEX i");
    }
}

fn prover(criterion: &mut Criterion) {
    const HOLES: usize = 11;
    let named = [("user_id", DataType::Int64), ("status", DataType::Utf8), ("code", DataType::Int64)];
    let sits = |pigeon: usize, hole: usize| format!("p{pigeon}_{hole}");
    let flags = itertools::iproduct!(0..=HOLES, 0..HOLES)
        .map(|(pigeon, hole)| Field::new(sits(pigeon, hole), DataType::Boolean, false));
    let schema = Arc::new(Schema::new(
        named.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).chain(flags).collect_vec(),
    ));
    let housed =
        (0..=HOLES).map(|pigeon| format!("({})", (0..HOLES).map(|hole| sits(pigeon, hole)).join(" OR "))).join(" AND ");
    let shared = |hole| {
        (0..=HOLES).array_combinations().map(|[a, b]| format!("{} AND {}", sits(a, hole), sits(b, hole))).join(" OR ")
    };
    let crowded = (0..HOLES).map(|hole| format!("({})", shared(hole))).join(" OR ");
    let narrow = Arc::new(schema.project(&[0, 1, 2]).unwrap());

    let mut group = criterion.benchmark_group("prover");
    for (name, schema, filter, predicate, verdict) in [
        (
            "ordinary",
            &narrow,
            "user_id = 7 AND status IN ('error', 'timeout') AND code > 499",
            "status <> 'ok' AND (code >= 500 OR user_id < 0)",
            Implication::Proved,
        ),
        ("pigeonhole", &schema, &housed, &crowded, Implication::TooComplex),
    ] {
        let parse =
            |sql| SessionContext::new().parse_sql_expr(sql, &DFSchema::try_from(schema.clone()).unwrap()).unwrap();
        let filter = parse(filter);
        let predicate = parse(predicate);
        group.bench_function(name, |bencher| {
            bencher.iter(|| assert_eq!(prove_implication(&filter, &predicate, schema).unwrap(), verdict))
        });
    }
}

criterion_group!(benches, lookups, prover);
criterion_main!(benches);
