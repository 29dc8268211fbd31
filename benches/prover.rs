//! Times the prover on an ordinary proof, and on one that is built to explode.

use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::DFSchema;
use datafusion::prelude::SessionContext;
use datafusion_index::{Implication, prove_implication};
use itertools::Itertools;

const RUNS: usize = 101;

fn main() {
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
        let time = |_| {
            let started = Instant::now();
            assert_eq!(prove_implication(&filter, &predicate, schema).unwrap(), verdict);
            started.elapsed()
        };
        println!("{name}: a median of {:?}", (0..RUNS).map(time).sorted().collect_vec()[RUNS / 2]);
    }
}
