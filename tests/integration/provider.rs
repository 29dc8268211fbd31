//! `IndexedTable`, in sessions that have none of our rules and no planner of ours.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{
    CatalogProvider, MemoryCatalogProvider, MemorySchemaProvider, SchemaProvider, TableProvider,
};
use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType, col, lit};
use datafusion::optimizer::Optimizer;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::{SessionConfig, SessionContext, coalesce, random};
use datafusion_index::distributed::{Cluster, Tasks, attach};
use datafusion_index::rules::{GuardFilters, IndexScans, KeepEveryRow, ProbeJoins, SmallLookups};
use datafusion_index::{ErrorKind, IndexError, IndexSpec, IndexedTable, SessionContextIndexExt};

use crate::support::random::events;
use crate::support::{Fixture, Outcome, Session, assert_mentions};

async fn table() -> Fixture {
    let t = Fixture::on_disk().with(&[&events(0, 5000), &events(5000, 9000)]).await;
    t.run("CREATE INDEX i ON t (k, id)").await;
    t.run("CREATE INDEX errors ON t (id) INCLUDE (v) WHERE status = 'error'").await;
    t
}

/// Checks the rows, and that exactly `index` was used.
async fn uses(t: &Fixture, session: &Session, index: &str, sql: &str) -> Outcome {
    let outcome = t.check_in(session, sql).await;
    assert_eq!(outcome.indexes.iter().cloned().collect::<String>(), index, "{sql}\n{}", outcome.plan);
    outcome
}

#[tokio::test]
async fn filters_projections_and_limits_use_indexes() {
    let t = table().await;
    let plain = t.with_provider(SessionStateBuilder::new_with_default_features()).await;
    uses(&t, &plain, "i", "SELECT * FROM t WHERE k = 7").await;
    uses(&t, &plain, "i", "SELECT v FROM t WHERE k = 7 AND upper(v) LIKE 'V1%'").await;
    uses(&t, &plain, "", "SELECT id FROM t WHERE v = 'v7' OR length(v) = 2").await;
    let covered = uses(&t, &plain, "errors", "SELECT v FROM t WHERE id < 50 AND status = 'error'").await;
    assert!(covered.reads_no_data_file(), "{}", covered.plan);
    let limited = uses(&t, &plain, "i", "SELECT k FROM t WHERE k = 7 LIMIT 3").await;
    assert_mentions(&limited.plan, &["first=3"]);
    // The lookup cannot count rows that a condition on another column will drop.
    uses(&t, &plain, "i", "SELECT k FROM t WHERE k = 7 AND length(v) = 5 LIMIT 3").await;
}

#[tokio::test]
async fn each_scan_sees_the_files_and_indexes_as_they_are() {
    let t = Fixture::remote().with(&[&events(0, 1000)]).await;
    let plain = t.with_provider(SessionStateBuilder::new_with_default_features()).await;
    let sql = "SELECT id FROM t WHERE k = 7";
    uses(&t, &plain, "", sql).await;
    t.write("new.parquet", &events(1000, 2000)).await;
    assert_eq!(uses(&t, &plain, "", sql).await.rows.len(), 20);

    plain.run("CREATE INDEX i ON t (k)").await;
    plain.run("INSERT INTO t VALUES (5000, 7, 'new', 'ok')").await;
    t.remove("0.parquet").await;
    assert_eq!(uses(&t, &plain, "i", sql).await.rows.len(), 11);
    assert_eq!(plain.get("REFRESH INDEX i", "files_indexed, files_removed").await, ["1|1"]);
    t.run("DROP INDEX i").await;
    uses(&t, &plain, "", sql).await;
}

#[tokio::test]
async fn a_guard_still_shields_its_condition() {
    let rows = |ids| {
        format!(
            "SELECT value AS id, value % 100 AS k, value / 100 % 2 AS kind, ['5', 'five'][value / 100 % 2 + 1] AS text \
             FROM range({ids})"
        )
    };
    let t = Fixture::on_disk().with(&[&rows("1000")]).await;
    t.run("CREATE INDEX i ON t (k)").await;
    let plain = t.with_provider(SessionStateBuilder::new_with_default_features()).await;
    let installed = || SessionStateBuilder::new_with_default_features().with_indexes();
    let with_rules =
        t.with_provider(installed().with_query_planner(plain.context.state().query_planner().clone())).await;
    let whole = t.with_provider(installed()).await;
    for new_rows in ["1000, 1000", "1000, 2000"] {
        t.write("new.parquet", &rows(new_rows)).await;
        for (session, guard) in [
            (&plain, "kind = 0"),
            (&plain, "length(text) = 1"),
            (&with_rules, "kind = (SELECT 0)"),
            (&whole, "kind = (SELECT 0)"),
            (&whole, "kind * 1.0 IN (0, 2, 3, 4)"),
        ] {
            let sql = format!("SELECT id FROM t WHERE k = 7 AND {guard}");
            let mut outcome = session.query(&format!("{sql} AND CAST(text AS INT) > 0")).await;
            outcome.rows.sort();
            assert!(outcome.rows == t.expected(&sql).await && outcome.indexes.contains("i"), "{outcome:?}");
        }
    }
    let unguarded = plain.error("SELECT id FROM t WHERE k = 7 AND kind = 1 AND CAST(text AS INT) > 0").await;
    assert_mentions(&unguarded, &["five"]);
}

#[tokio::test]
async fn zeros_compare_and_sort_as_they_do_in_memory() {
    let rows = "SELECT value AS id, value % 10 AS k, [0.0, -0.0, 1.0][value % 3 + 1] AS x, \
        named_struct('x', [0.0, -0.0, 1.0][value % 3 + 1]) AS s FROM range(100)";
    let t = Fixture::on_disk().with(&[rows]).await;
    t.run("CREATE INDEX i ON t (k)").await;
    let plain = t.with_provider(SessionStateBuilder::new_with_default_features()).await;
    uses(&t, &plain, "i", "SELECT id FROM t WHERE k = 7 AND s['x'] IN (0.0, 2.0)").await;
    uses(&t, &plain, "i", "SELECT id FROM t WHERE k = 7 AND x = 0.0 ORDER BY x, id LIMIT 2").await;

    // These lists get their zero only after the scan has taken them on.
    uses(&t, &plain, "", "SELECT id FROM (SELECT id, x, 0 AS z FROM t) WHERE abs(x) IN (z, 2.0)").await;
    let sql = "SELECT id FROM t WHERE abs(x) IN (0, 2) AND id < 5";
    plain.run(&format!("PREPARE q AS {sql}")).await;
    assert_eq!(plain.run("EXECUTE q").await, t.expected(sql).await);
}

/// Shows only the rows whose `id` is at least 500.
#[derive(Debug)]
struct Tenant(IndexedTable);

#[async_trait]
impl TableProvider for Tenant {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        self.0.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        session: &dyn datafusion::catalog::Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        // Neither type-coerced nor simplified.
        let own = coalesce(vec![col("id"), lit(0)]).gt_eq(lit(500));
        let volatile = self.0.scan(session, projection, &[random().gt(lit(0.5))], limit).await;
        assert_mentions(&volatile.unwrap_err().to_string(), &["cannot apply the filter random()"]);
        assert_eq!(self.supports_filters_pushdown(&[&own])?, [TableProviderFilterPushDown::Exact]);
        self.0.scan(session, projection, &[filters, &[own]].concat(), limit).await
    }
}

#[tokio::test]
async fn an_app_wraps_it_and_keeps_it_in_a_catalog_of_its_own() {
    let t = Fixture::on_disk().with(&[&events(0, 1000)]).await;
    for context in [SessionContext::new(), t.context.clone()] {
        let table = IndexedTable::try_new(t.context.table_provider("t").await.unwrap()).unwrap();
        let indexes = table.indexes("events", context.state());
        indexes.create(IndexSpec::new("i").with_key(col("k")).with_if_not_exists(true)).await.unwrap();
        assert_eq!(indexes.list().await.unwrap()[0].definition.as_deref(), Some("CREATE INDEX i ON events (k)"));

        let schema = MemorySchemaProvider::new();
        schema.register_table("events".into(), Arc::new(Tenant(table))).unwrap();
        let catalog = MemoryCatalogProvider::new();
        catalog.register_schema("app", Arc::new(schema)).unwrap();
        context.register_catalog("own", Arc::new(catalog));
        for sql in ["SELECT v FROM {t} WHERE k = 7", "SELECT k FROM {t} WHERE k = 7 LIMIT 4"] {
            let frame = context.sql(&sql.replace("{t}", "own.app.events")).await.unwrap();
            let outcome = Outcome::of(frame).await.unwrap();
            assert_eq!(outcome.rows, t.expected(&sql.replace("{t}", "(SELECT * FROM t WHERE id >= 500)")).await);
            assert!(outcome.indexes.contains("i"), "{outcome:?}");
        }
    }
}

#[tokio::test]
async fn the_rules_alone_add_orders_and_joins() {
    let t = table().await;
    let mut physical = PhysicalOptimizer::new().rules;
    let after = |rules: &[Arc<dyn datafusion::physical_optimizer::PhysicalOptimizerRule + Send + Sync>], name| {
        rules.iter().position(|rule| rule.name() == name).unwrap() + 1
    };
    physical.insert(after(&physical, "join_selection"), Arc::new(ProbeJoins::default()));
    physical.insert(physical.len() - 1, Arc::new(SmallLookups::default()));
    physical.insert(0, Arc::new(KeepEveryRow::default()));
    physical.push(Arc::new(GuardFilters::default()));
    let mut logical = Optimizer::new().rules;
    logical.insert(0, Arc::new(IndexScans::default()));
    let builder = SessionStateBuilder::new_with_default_features()
        .with_optimizer_rules(logical)
        .with_physical_optimizer_rules(physical);
    let with_rules = t.with_provider(builder).await;

    let top = uses(&t, &with_rules, "i", "SELECT v FROM t WHERE k = 7 ORDER BY id DESC LIMIT 2").await;
    assert_mentions(&top.plan, &["first=2 by id DESC"]);
    uses(&t, &with_rules, "i", "SELECT v FROM (VALUES (7), (8)) AS w (n) JOIN t ON k = n").await;
    uses(&t, &with_rules, "i", "SELECT v FROM t WHERE k = (SELECT 7)").await;
    assert_eq!(with_rules.run("SELECT file_row_index() FROM t WHERE k = 7 AND id > 8900").await, ["3907"]);
    with_rules.run("PREPARE top (BIGINT, BIGINT) AS SELECT id FROM t WHERE k = $1 ORDER BY id LIMIT $2").await;
    let outcome = with_rules.query("EXECUTE top(7, 2)").await;
    assert!(outcome.rows == ["7", "107"] && outcome.indexes.contains("i"), "{outcome:?}");
}

#[tokio::test]
async fn with_our_planner_it_is_like_any_indexed_table() {
    let t = table().await;
    let whole = t.with_provider(SessionStateBuilder::new_with_default_features().with_indexes()).await;
    let covered =
        uses(&t, &whole, "errors", "SELECT id FROM t WHERE id < 50 AND status = 'error' AND length(v) = 2").await;
    assert!(covered.reads_no_data_file(), "{}", covered.plan);
    uses(&t, &whole, "", "SELECT id FROM t WHERE v = 'v7' AND length(v) = 2").await;
    let verdicts =
        whole.get("EXPLAIN INDEXES SELECT v FROM (VALUES (7)) AS w (n) JOIN t ON k = n", "index_name, chosen").await;
    assert_eq!(verdicts, ["errors|false", "i|true"]);

    let in_file = "SELECT id, file_row_index() FROM t WHERE k = 7 AND id > 8800 ORDER BY id";
    assert_eq!(whole.run(in_file).await, ["8807|3807", "8907|3907"]);
    whole.run("INSERT INTO t VALUES (9500, 7, 'new', 'ok')").await;
    assert_eq!(whole.get("SHOW INDEXES", "coverage").await, ["1.0", "1.0"]);
}

#[derive(Debug)]
struct Unreachable;

#[async_trait]
impl Cluster for Unreachable {
    fn table(&self, _: Tasks) -> Result<Arc<dyn TableProvider>> {
        exec_err!("the cluster was asked")
    }

    async fn run(&self, _: Tasks, _: Option<Tasks>, _: &SessionState) -> Result<Vec<RecordBatch>> {
        exec_err!("the cluster was asked")
    }
}

#[tokio::test]
async fn on_a_cluster_a_filter_that_cannot_travel_is_applied_here() {
    let t = table().await;
    let config = attach(SessionConfig::new(), Arc::new(Unreachable));
    let session =
        t.with_provider(SessionStateBuilder::new_with_default_features().with_config(config).with_indexes()).await;
    assert_mentions(&session.error("SELECT v FROM t WHERE k = 7").await, &["the cluster was asked"]);
    uses(&t, &session, "i", &format!("SELECT v FROM t WHERE k = 7 AND {} > 9000", ["id"; 40].join(" + "))).await;
}

#[tokio::test]
async fn a_table_that_is_not_parquet_is_refused() {
    let t = table().await;
    t.load_twin().await;
    let error = IndexedTable::try_new(t.twin.table_provider("t").await.unwrap()).unwrap_err();
    assert_eq!(IndexError::find(&error).unwrap().kind(), ErrorKind::Invalid);
    assert_mentions(&error.to_string(), &["not a table of Parquet files", "COPY"]);
}
