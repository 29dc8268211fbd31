//! A table of sales with its dimensions, under fresh, stale and partial indexes.

use itertools::Itertools;

use super::{Fixture, Outcome};

/// No column but `id` follows the order of the rows, so statistics prune nothing. Most have some NULLs.
fn sales(first: u64, end: u64) -> String {
    format!(
        "SELECT value AS id, nullif(value * 7 % 9973, 5) AS buyer, nullif(value * 11 % 9967, 5) AS seller, \
         value % 7 AS kind, nullif(value % 13, 12) AS shop, \
         arrow_cast(1767225600000000 + nullif(value * 37 % 20011, 5) * 28800000000, 'Timestamp(Microsecond, None)') AS ts, \
         CAST(nullif(value * 41 % 20011, 5) / 4.0 AS REAL) AS price, md5('' || value) AS note, \
         CASE WHEN value % 5 = 0 THEN 'void' ELSE 'paid' END AS status FROM range({first}, {end})"
    )
}

const DIMENSIONS: [&str; 3] = [
    "kinds AS SELECT value AS kind_id, 'kind ' || value AS kind_name FROM range(6)",
    "shops AS SELECT value AS shop_id, 'shop ' || value AS shop_name FROM range(11)",
    "people AS SELECT nullif(value, 9) AS person, value || '@example.com' AS mail FROM range(3000)",
];

/// In a query, `sales` stands for the rows that the indexes are meant for.
pub struct Sales {
    pub fresh: Fixture,
    /// Since its indexes were built, one file has been added, one rewritten and one removed.
    stale: Fixture,
    partial: Fixture,
}

impl Sales {
    /// Each of `indexes` is a name and what follows `ON t`.
    pub async fn with(indexes: &[(&str, &str)]) -> Self {
        let table = async |predicate: &str| {
            let t = Fixture::on_disk().with(&[&sales(0, 36_000), &sales(36_000, 38_000), &sales(38_000, 40_000)]).await;
            for (name, definition) in indexes {
                t.run(&format!("CREATE INDEX {name} ON t {definition} {predicate}")).await;
            }
            t
        };
        let all =
            Self { fresh: table("").await, stale: table("").await, partial: table("WHERE status = 'paid'").await };
        all.stale.remove("1.parquet").await;
        all.stale.write("2.parquet", &sales(50_000, 52_000)).await;
        all.stale.write("3.parquet", &sales(60_000, 62_000)).await;
        all.partial.on_both("CREATE VIEW paid AS SELECT * FROM t WHERE status = 'paid'").await;
        for dimension in DIMENSIONS {
            all.define(&format!("CREATE TABLE {dimension}")).await;
        }
        all
    }

    fn each(&self, sql: &str) -> [(&Fixture, String); 3] {
        [(&self.fresh, "t"), (&self.stale, "t"), (&self.partial, "paid")]
            .map(|(t, name)| (t, sql.replace("sales", name)))
    }

    pub async fn define(&self, statement: &str) {
        for (t, statement) in self.each(statement) {
            t.on_both(&statement).await;
        }
    }

    /// A table that has no statistics.
    pub async fn define_csv(&self, name: &str, header: &str, lines: impl IntoIterator<Item = impl ToString>) {
        let path = self.fresh.scratch.path().join(format!("{name}.csv"));
        std::fs::write(&path, format!("{header}\n{}\n", lines.into_iter().map(|line| line.to_string()).join("\n")))
            .unwrap();
        self.define(&format!("CREATE EXTERNAL TABLE {name} STORED AS CSV LOCATION '{}'", path.display())).await;
    }

    /// Checks the rows in each state of the indexes, and that exactly `indexes` were used.
    pub async fn use_if_forced(&self, indexes: &str, sql: &str) -> Outcome {
        let mut outcomes = Vec::new();
        for (t, sql) in self.each(sql) {
            outcomes.push(t.uses(indexes, &sql).await);
        }
        outcomes.swap_remove(0)
    }

    /// The same, and that by default too the query finds rows in a few blocks, with no scan.
    pub async fn look_up(&self, indexes: &str, sql: &str) -> Outcome {
        self.use_if_forced(indexes, sql).await;
        let outcome = self.by_default(sql).await;
        assert_eq!(outcome.indexes.iter().join(", "), indexes, "{sql}\n{}", outcome.plan);
        let (blocks, scanned) = (outcome.metric("blocks_read"), outcome.metric("bytes_scanned"));
        assert!(blocks <= 6 && scanned == 0, "{sql}\n{}\nread {blocks} blocks, scanned {scanned} bytes", outcome.plan);
        assert!(!outcome.rows.is_empty(), "{sql}");
        outcome
    }

    /// Checks the rows on fresh indexes, with default settings.
    pub async fn by_default(&self, sql: &str) -> Outcome {
        self.fresh.run("SET index.mode = 'auto'").await;
        let outcome = self.fresh.check(&sql.replace("sales", "t")).await;
        self.fresh.run("SET index.mode = 'force'").await;
        outcome
    }

    /// Checks the rows in each state of the indexes, and that the whole ones cannot serve the query.
    pub async fn scan(&self, sql: &str) {
        let [fresh, stale, partial] = self.each(sql);
        for (t, sql) in [fresh, stale] {
            t.scans(&sql).await;
        }
        partial.0.check(&partial.1).await;
    }

    /// Checks the rows in each state of the indexes, whatever the plan.
    pub async fn check(&self, sql: &str) {
        for (t, sql) in self.each(sql) {
            t.check(&sql).await;
        }
    }
}
