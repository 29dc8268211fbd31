//! The ranges that are derived from wrapped keys, held against DataFusion's own evaluation at the values where
//! order breaks: clock changes, the ends of a type, zeros and NaN.

use datafusion::prelude::SessionContext;
use datafusion::scalar::ScalarValue;
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::support::{Fixture, Outcome, seeds};

/// Indexes the column `x` of `rows`. Each wrapper is compared with results that it really gives, since
/// those are where a range that is too tight shows.
async fn check(rows: &str, wrappers: &[&str], rng: &mut StdRng) {
    let t = Fixture::remote().with(&[&format!("SELECT row_number() OVER () AS id, x FROM ({rows})")]).await;
    t.run("CREATE INDEX i ON t USING BTREE (x) INCLUDE (id)").await;
    t.load_twin().await;
    for wrapper in wrappers {
        let table = t.twin.sql(&format!("SELECT {wrapper} FROM t WHERE {wrapper} IS NOT NULL")).await.unwrap();
        // DataFusion itself refuses some, such as a day that starts at a time that the clock skips.
        let Ok(results) = table.collect().await else {
            continue;
        };
        let mut used = 0;
        for _ in 0..4 {
            let batch = results.choose(rng).unwrap();
            let value = ScalarValue::try_from_array(batch.column(0), rng.random_range(0..batch.num_rows()));
            let (value, operator) = (value.unwrap(), ["=", "=", "<", "<=", ">", ">="].choose(rng).unwrap());
            let sql = format!("SELECT id FROM t WHERE {wrapper} {operator} $1");
            let run = async |context: &SessionContext| {
                let frame = context.sql(&sql).await.unwrap().with_param_values(vec![value.clone()]).unwrap();
                Outcome::of(frame).await.unwrap_or_else(|error| panic!("{sql}, {value:?}: {error}"))
            };
            let (indexed, twin) = (run(&t.context).await, run(&t.twin).await);
            if !indexed.indexes.is_empty() {
                let [found, expected] = [indexed.rows, twin.rows].map(|rows| rows.into_iter().sorted().collect_vec());
                assert!(found == expected, "{rows}\n{sql}, {value:?}: {} rows for {}", found.len(), expected.len());
                used += 1;
            }
        }
        assert!(used > 0, "{rows}\n{wrapper} gave no lookup");
    }
}

/// Each zone with an instant at which its clocks changed.
const CLOCK_CHANGES: [(&str, &str); 7] = [
    ("America/New_York", "2026-03-08T07:00:00Z"),
    ("Europe/London", "2026-10-25T01:00:00Z"),
    // By half an hour.
    ("Australia/Lord_Howe", "2026-04-04T15:00:00Z"),
    // Back across midnight.
    ("America/St_Johns", "2006-10-29T02:31:00Z"),
    // It skipped a day.
    ("Pacific/Apia", "2011-12-30T10:00:00Z"),
    ("+05:45", "1970-01-01T00:00:00Z"),
    ("-11:00", "2024-02-29T00:00:00Z"),
];

#[tokio::test]
async fn no_time_is_lost_across_a_clock_change() {
    let wrappers = [
        "CAST(x AS DATE)",
        "date_trunc('hour', x)",
        "date_trunc('day', x)",
        "date_trunc('week', x)",
        "date_trunc('month', x)",
        "date_bin(INTERVAL '90 minutes', x)",
        "x + INTERVAL '1 day'",
        "x - INTERVAL '1 month'",
        "x - INTERVAL '25 hours'",
        "to_local_time(x)",
        "to_unixtime(x)",
        "CAST(x AS BIGINT)",
        "arrow_cast(x, 'Timestamp(Second, None)')",
        "CAST(date_trunc('hour', x) + INTERVAL '30 minutes' AS DATE)",
    ];
    for seed in seeds("PROPERTY_SEEDS", 1) {
        let mut rng = StdRng::seed_from_u64(seed);
        for (zone, change) in CLOCK_CHANGES {
            let (unit, per_second) =
                *[("Millisecond", 1e3), ("Microsecond", 1e6), ("Nanosecond", 1e9)].choose(&mut rng).unwrap();
            // Closer together near the change, and a tick to either side of each.
            let ticks =
                format!("(to_unixtime('{change}') + (value / 3) * abs(value / 3) * 60) * {per_second} + value % 3 - 1");
            let of_type = |zone: &str| {
                format!("SELECT arrow_cast({ticks}, 'Timestamp({unit}, {zone})') AS x FROM range(-150, 150)")
            };
            check(&of_type(&format!("Some(\"{zone}\")")), &wrappers, &mut rng).await;
            let in_zone = format!("TRY_CAST(x AS TIMESTAMPTZ) AT TIME ZONE '{zone}'");
            check(&of_type("None"), &[&in_zone, wrappers.choose(&mut rng).unwrap()], &mut rng).await;
        }
    }
}

#[tokio::test]
async fn no_number_is_lost_to_overflow_or_rounding() {
    let listed = |values: &str, data_type: &str| {
        let texts = values.split(' ').map(|value| format!("'{value}'")).join(", ");
        format!("SELECT arrow_cast(unnest([{texts}, NULL]), '{data_type}') AS x")
    };
    let floats =
        "NaN -inf -3e38 -16777217 -2.5 -1.5 -0.4 -1e-45 -0.0 0.0 1e-45 0.1 0.5 1.5 1.5000001 2.5 16777216 3e38 inf";
    let longs = "-9223372036854775808 -9223372036854775807 -4611686018427387905 -7 -1 0 1 6 7 8 9007199254740992 \
                 9007199254740993 4611686018427387904 9223372036854775806 9223372036854775807";
    let on_longs =
        ["x + 2", "x - 2", "5 - x", "x * 2", "x * -3", "x / 7", "x / -2", "CAST(x AS DOUBLE)", "CAST(x AS REAL)"];
    let on_floats = [
        "CAST(x AS DOUBLE)",
        "x + 0.1",
        "0.1 - x",
        "x * -1e30",
        "x / 3",
        "-x",
        "floor(x)",
        "ceil(x)",
        "round(x)",
        "trunc(x)",
        "TRY_CAST(x AS INT)",
    ];
    for seed in seeds("PROPERTY_SEEDS", 2) {
        let mut rng = StdRng::seed_from_u64(seed);
        check(&listed(longs, "Int64"), &on_longs, &mut rng).await;
        check(&listed("-128 -127 -1 0 1 100 126 127", "Int8"), &["x + CAST(100 AS TINYINT)", "x * 1.5"], &mut rng)
            .await;
        check(&listed("0 1 2 254 255", "UInt8"), &["x - arrow_cast(2, 'UInt8')", "TRY_CAST(x AS TINYINT)"], &mut rng)
            .await;
        check(&listed(floats, "Float32"), &on_floats, &mut rng).await;
        check(&listed(floats, "Float64"), &[&on_floats[1..], &["CAST(x AS REAL)"]].concat(), &mut rng).await;
        check(
            &listed("-999.99 -0.1 0 0.1 0.3 1.15 999.99", "Decimal128(5, 2)"),
            &[
                "CAST(x AS DOUBLE)",
                "x * 100",
                "x + 1",
                "7 - x",
                "x / 7",
                "x * CAST(-1.5 AS DECIMAL(2, 1))",
                "coalesce(x, 0)",
            ],
            &mut rng,
        )
        .await;
        check(&listed(" a ab abc abd aé aéb é \u{10ffff}a", "Utf8"), &["left(x, 2)", "substr(x, 1, 1)"], &mut rng)
            .await;
    }
}
