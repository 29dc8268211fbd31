//! Scan plans as values, with no logical or physical plan.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, col};
use datafusion::prelude::{SessionConfig, SessionContext};
use itertools::Itertools;
use tempfile::TempDir;

use super::access::{Access, RowSource};
use super::{FileSplit, ParameterizedRequest, ReadBuilder, ReadOptions, ScanHints, ScanPlan, ScanRequest};
use crate::lookup::Bindings;
use crate::parameter::placeholder;
use crate::runtime::Snapshot;
use crate::table::{Table, open_table};
use crate::{IndexRuntime, SessionContextIndexExt};

const COLUMNS: [&str; 4] = ["id", "k", "status", "v"];

/// A table of 40,000 rows, with four for each `k`. One row in ten is an error.
struct Fixture {
    context: SessionContext,
    folder: TempDir,
}

impl Fixture {
    async fn with_indexes(definitions: &[&str]) -> Self {
        let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2)).with_indexes();
        let fixture = Self { context, folder: tempfile::tempdir().unwrap() };
        fixture.write(0).await;
        fixture.write(1).await;
        fixture
            .run(&format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{}/'", fixture.folder.path().display()))
            .await;
        for definition in definitions {
            fixture.run(&format!("CREATE INDEX {definition}")).await;
        }
        fixture
    }

    async fn run(&self, sql: &str) {
        self.context.collect_with_indexes(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    }

    async fn write(&self, file: usize) {
        let columns = "value AS id, value * 7 % 10000 AS k, CASE WHEN value % 10 = 0 THEN 'error' ELSE 'ok' END AS status, \
                       md5(CAST(value AS TEXT)) AS v";
        let (first, folder) = (file * 20_000, self.folder.path().display());
        self.run(&format!(
            "COPY (SELECT {columns} FROM range({first}, {})) TO '{folder}/{file}.parquet'",
            first + 20_000
        ))
        .await;
    }

    async fn snapshot(&self) -> (Arc<dyn Table>, Arc<Snapshot>) {
        let table = open_table(&self.context.table_provider("t").await.unwrap()).unwrap();
        let runtime = self.context.copied_config().get_extension::<IndexRuntime>().unwrap();
        (table.clone(), runtime.snapshot_for_query(&table, &self.context.state()).await.unwrap())
    }

    async fn request(&self, columns: &[&str], filter: &str) -> ScanRequest {
        let schema = Arc::new(DFSchema::try_from(self.snapshot().await.0.columns().schema).unwrap());
        let filter = self.context.parse_sql_expr(filter, &schema).unwrap();
        ScanRequest {
            filters: vec![super::simplify_filter(&filter, &schema, &self.context.state()).unwrap()],
            projection: columns.iter().map(|name| COLUMNS.iter().position(|column| column == name).unwrap()).collect(),
            ..ScanRequest::default()
        }
    }

    async fn choose(&self, request: ScanRequest) -> ScanPlan {
        let (table, snapshot) = self.snapshot().await;
        ScanPlan::choose(request, &table, &snapshot, &self.context.state()).await.unwrap()
    }

    /// The plan in a few words.
    async fn plan(&self, columns: &[&str], filter: &str) -> String {
        describe(&self.choose(self.request(columns, filter).await).await)
    }
}

fn describe(plan: &ScanPlan) -> String {
    let Some(Access { source, fetched, residual, .. }) = &plan.choice.access else {
        return "scan".into();
    };
    let separator = if matches!(source, RowSource::Union(_)) { " or " } else { " and " };
    let mut words = vec![source.lookups().iter().map(|sized| sized.index_name()).join(separator)];
    words.extend(source.lookups()[0].lookup.first.map(|first| format!("first {}", first.count)));
    words.extend((!fetched.is_empty()).then(|| format!("fetch {}", fetched.iter().map(|&at| COLUMNS[at]).join(" "))));
    words.extend((!residual.is_empty()).then(|| "filter".into()));
    words.join(", ")
}

#[tokio::test]
async fn a_plan_fetches_and_filters_only_what_its_entries_lack() {
    let t = Fixture::with_indexes(&["by_k ON t (k) INCLUDE (id)", "by_v ON t (v)"]).await;
    for (columns, filter, expected) in [
        (&["id", "k"][..], "k = 7", "by_k"),
        (&["id"], "k = 7 AND id > 100", "by_k"),
        (&["v", "id"], "k = 7", "by_k, fetch v"),
        (&["id"], "k = 7 AND status = 'ok'", "by_k, fetch status, filter"),
        (&["id"], "k = 7 OR v = 'x'", "by_k or by_v, fetch id k v, filter"),
        (&["id"], "k = 7 OR id = 8", "scan"),
        (&["status"], "k > 100", "scan"),
    ] {
        assert_eq!(t.plan(columns, filter).await, expected, "{filter}");
    }
    t.run("SET index.mode = 'off'").await;
    assert_eq!(t.plan(&["id"], "k = 7").await, "scan");
}

#[tokio::test]
async fn a_partial_index_needs_a_filter_that_implies_its_predicate() {
    let t = Fixture::with_indexes(&["errors ON t (k) WHERE status = 'error' AND k < 5000"]).await;
    assert_eq!(t.plan(&["k", "status"], "k = 70 AND status = 'error'").await, "errors");
    assert_eq!(t.plan(&["k"], "k = 7000 AND status = 'error'").await, "scan");
    assert_eq!(t.plan(&["k"], "k = 70").await, "scan");
}

#[tokio::test]
async fn a_limit_in_key_order_ends_the_lookup() {
    let t = Fixture::with_indexes(&["by_k ON t USING BTREE (k) INCLUDE (id)"]).await;
    let hints = ScanHints { order: vec![col("k").sort(false, true)], limit: Some(3), ..ScanHints::default() };
    let request = ScanRequest { hints, ..t.request(&["id", "k"], "k > 100").await };
    assert_eq!(describe(&t.choose(request).await), "by_k, first 3");
}

#[tokio::test]
async fn a_new_file_is_left_to_the_scan_and_file_order_adds_each_rows_address() {
    let t = Fixture::with_indexes(&["by_k ON t (k)"]).await;
    t.write(2).await;
    let plan = t.choose(ScanRequest { in_file_order: true, ..t.request(&["v"], "k = 7").await }).await;
    let access = plan.choice.access.as_ref().unwrap();
    let FileSplit { indexed, unindexed } = plan.split_files(Some(access), &plan.request.files.positions);
    assert_eq!((indexed.len(), unindexed.len()), (2, 1));
    assert!(plan.snapshot.file(unindexed[0]).name().ends_with("2.parquet"));

    let session = t.context.state();
    let read = ReadBuilder::try_new(&plan, &session).await.unwrap().build(access, &ReadOptions::default()).unwrap();
    let returned = read.fetch.unwrap().fetcher.schema.clone();
    assert_eq!((returned.field(0).name().as_str(), returned.fields().len()), ("v", 3));
}

#[tokio::test]
async fn a_generic_plan_fixes_only_the_parameters_that_its_proof_needs() {
    let t = Fixture::with_indexes(&["by_k ON t (k) WHERE id > 5"]).await;
    let ((table, snapshot), session) = (t.snapshot().await, t.context.state());
    let parameter = |at: usize| placeholder(at, DataType::Int64);
    let filters: Vec<Expr> = vec![col("k").eq(parameter(0)), col("id").gt(parameter(1))];
    let request = ScanRequest { filters, projection: vec![3], ..<_>::default() };
    let request = ParameterizedRequest::try_new(table, request).unwrap();
    let values = |key: i64, least_id: i64| [key.into(), least_id.into()];

    let bindings = Bindings { values: &values(7, 5), ..<_>::default() };
    let custom = Arc::new(request.custom_plan(bindings, &snapshot, &session).await.unwrap());
    let generic = request.generic_plan(&custom, bindings, &session).await.unwrap().unwrap();
    assert!(generic.holds_for(&values(8, 5)) && !generic.holds_for(&values(7, 4)));

    let lookup = &generic.plan.choice.access.as_ref().unwrap().source.lookups()[0].lookup;
    let other = lookup.bind(Bindings { values: &values(8, 5), ..bindings }).unwrap();
    assert_eq!(other.key_sets[0].single(), Some(crate::key::Value::int(8)));
}
