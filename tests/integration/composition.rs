//! Sharing a session with another extension's planner and rules, whichever is installed first.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScanBuilder, col, lit};
use datafusion::optimizer::{AnalyzerRule, OptimizerConfig, OptimizerRule};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::{SessionContext, abs, random};
use datafusion_index::SessionContextIndexExt;

use crate::support::random::events;
use crate::support::{Fixture, assert_mentions, rows_of, take_warnings};

const LOOKUP: &str = "SELECT v FROM t WHERE k = 7";
const JOIN: &str = "SELECT v FROM (VALUES (7), (8)) AS w (n) JOIN t ON k = n";

async fn table() -> Fixture {
    let t = Fixture::on_disk().with(&[&events(0, 1000)]).await;
    t.run("CREATE INDEX i ON t (k, id)").await;
    t
}

fn builder() -> SessionStateBuilder {
    SessionStateBuilder::new_with_default_features()
}

/// Another extension's planner. It counts its plans, and leaves them to the planner that it wraps.
#[derive(Debug, Default)]
struct Counting {
    inner: Option<Arc<dyn QueryPlanner + Send + Sync>>,
    plans: AtomicUsize,
}

#[async_trait]
impl QueryPlanner for Counting {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn datafusion::catalog::Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.plans.fetch_add(1, Ordering::Relaxed);
        match &self.inner {
            Some(inner) => inner.create_physical_plan(plan, session).await,
            None => DefaultPhysicalPlanner::default().create_physical_plan(plan, session).await,
        }
    }
}

#[tokio::test]
async fn a_planner_that_ours_wraps_or_that_wraps_ours_loses_nothing() {
    for (ours_first, ours_last) in [(false, true), (true, false), (true, true)] {
        let t = table().await;
        let mut builder = if ours_first { builder().with_indexes() } else { builder() };
        let theirs = Arc::new(Counting { inner: builder.query_planner().take(), ..Counting::default() });
        let builder = builder.with_query_planner(theirs.clone());
        let session = t.session_of(if ours_last { builder.with_indexes() } else { builder }).await;
        for sql in [LOOKUP, JOIN, "SELECT id FROM t WHERE k = 7 ORDER BY id LIMIT 2"] {
            let before = theirs.plans.load(Ordering::Relaxed);
            assert!(t.check_in(&session, sql).await.indexes.contains("i"), "{sql}");
            assert_eq!(theirs.plans.load(Ordering::Relaxed), before + 1);
        }
        assert_eq!(session.get(&format!("EXPLAIN INDEXES {JOIN}"), "chosen").await, ["true"]);
        session.run("INSERT INTO t VALUES (5000, 7, 'new', 'ok')").await;
        t.note_change();
        assert_eq!(session.get("SHOW INDEXES", "coverage").await, ["1.0"]);
    }
}

#[tokio::test]
async fn a_planner_that_displaces_ours_gets_right_answers() {
    let t = table().await;
    let displaced = || builder().with_indexes().with_query_planner(Arc::new(Counting::default()));
    let session = t.session_of(displaced()).await;
    assert!(t.check_in(&session, LOOKUP).await.indexes.is_empty());
    assert_mentions(&session.error("REFRESH INDEX i").await, &["with_indexes()"]);

    // Ours lives on in the session that this one was made from.
    let derived =
        SessionStateBuilder::new_from_existing(t.context.state()).with_query_planner(Arc::new(Counting::default()));
    let refusal = SessionContext::from(derived.build()).sql_with_indexes("SHOW INDEXES").await.unwrap_err();
    assert_mentions(&refusal.to_string(), &["with_indexes()"]);

    let with_provider = t.with_provider(displaced()).await;
    for sql in [LOOKUP, JOIN] {
        assert!(t.check_in(&with_provider, sql).await.indexes.contains("i"), "{sql}");
    }

    let mended = session.context.clone().with_indexes();
    assert!(t.check_in(&session, JOIN).await.indexes.contains("i"));
    assert_eq!(mended.state().optimizers().iter().filter(|rule| rule.name() == "index_scans").count(), 1);
}

/// Shows only the rows of `t` that pass a condition. It renames the scan, so as to secure it only once.
#[derive(Debug)]
struct RowSecurity(Expr);

impl RowSecurity {
    fn secure(&self, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        plan.transform_up_with_subqueries(|node| match &node {
            LogicalPlan::TableScan(scan) if scan.table_name.to_string() == "t" => {
                let scan = TableScanBuilder::new("secured", scan.source.clone())
                    .with_filters(datafusion::logical_expr::expr_rewriter::unnormalize_cols(scan.filters.clone()))
                    .with_fetch(scan.fetch)
                    .build()?;
                let secured =
                    LogicalPlanBuilder::from(LogicalPlan::TableScan(scan)).filter(self.0.clone())?.alias("t")?;
                secured.project(node.schema().columns().into_iter().map(col))?.build().map(Transformed::yes)
            }
            _ => Ok(Transformed::no(node)),
        })
    }
}

impl AnalyzerRule for RowSecurity {
    fn name(&self) -> &str {
        "row_security"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        self.secure(plan).data()
    }
}

impl OptimizerRule for RowSecurity {
    fn name(&self) -> &str {
        "row_security"
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        self.secure(plan)
    }
}

#[tokio::test]
async fn a_row_security_rule_applies_to_indexed_plans() {
    type Install = fn(SessionStateBuilder, Arc<RowSecurity>) -> SessionStateBuilder;
    let installs: [Install; 5] = [
        |builder, rule| builder.with_analyzer_rule(rule).with_indexes(),
        |builder, rule| builder.with_indexes().with_analyzer_rule(rule),
        |builder, rule| builder.with_optimizer_rule(rule).with_indexes(),
        |builder, rule| builder.with_indexes().with_optimizer_rule(rule),
        |builder, rule| {
            builder.with_indexes().with_optimizer_rule(rule).with_query_planner(Arc::new(Counting::default()))
        },
    ];
    let t = table().await;
    let least = || lit(500_i64);
    // A plain one, one that might fail, and one that a scan is never shown.
    let never = random().gt(lit(2.0));
    for condition in [col("id").gt_eq(least()), abs(col("id")).gt_eq(least()), col("id").gt_eq(least()).or(never)] {
        for (number, install) in installs.iter().enumerate() {
            let builder = || install(builder(), Arc::new(RowSecurity(condition.clone())));
            let mut sessions = vec![t.with_provider(builder()).await];
            sessions.extend((number < 4).then_some(t.session_of(builder()).await));
            for session in sessions {
                for sql in [
                    LOOKUP,
                    JOIN,
                    "SELECT count(*) FROM t WHERE k = 7",
                    "SELECT id FROM t WHERE k = 7 AND 700 / id = 1",
                    "SELECT id FROM t WHERE k = 7 ORDER BY id LIMIT 2",
                    "SELECT k FROM t WHERE k = 7 LIMIT 3",
                ] {
                    let outcome = session.query(sql).await;
                    t.check_outcome(&outcome, &sql.replace(" t ", " (SELECT * FROM t WHERE id >= 500) ")).await;
                    assert!(outcome.indexes.contains("i"), "{number} {condition}: {outcome:?}");
                }
            }
        }
    }
}

#[tokio::test]
async fn other_rules_find_the_tables_own_provider() {
    let t = table().await;
    let optimized = t.context.sql(LOOKUP).await.unwrap().into_optimized_plan().unwrap();
    let is_listing = |node: &LogicalPlan| {
        Ok(matches!(node, LogicalPlan::TableScan(scan) if source_as_provider(&scan.source)?.is::<ListingTable>()))
    };
    assert!(optimized.exists(is_listing).unwrap());
}

#[tokio::test]
async fn explain_verbose_shows_the_rules() {
    let t = table().await;
    let steps = t.run(&format!("EXPLAIN VERBOSE {LOOKUP}")).await;
    let after = |rule: &str| steps.iter().rfind(|step| step.contains(&format!(" after {rule}|"))).unwrap().clone();
    assert!(
        after("index_scans").ends_with("TableScan: t projection=[v], full_filters=[k = Int64(7)]"),
        "{}",
        after("index_scans")
    );
    for rule in ["index_keep_every_row", "index_probe_joins", "index_small_lookups", "index_guard_filters"] {
        assert!(after(rule).starts_with("physical_plan"));
    }
}

#[tokio::test]
async fn prepared_statements_outlast_with_indexes() {
    let t = table().await;
    let session = t.session_of(builder()).await;
    session.run("CREATE TABLE log (n BIGINT, note VARCHAR)").await;
    let statements = [
        ("typed (BIGINT, VARCHAR)", "SELECT v, $2 AS note FROM t WHERE k = $1 ORDER BY id", "typed('7', 8)"),
        ("inferred", "SELECT v FROM t WHERE k IN ($2, $1) ORDER BY id LIMIT 4", "inferred(7, 8)"),
        ("untyped", "SELECT $1, $2 FROM t WHERE k = 7", "untyped('a', 2)"),
        ("none", "SELECT '\"x\": PreparedPlan {', v FROM t WHERE k = 7 ORDER BY id", "none"),
        ("paged (BIGINT, BIGINT)", "SELECT id FROM t WHERE k = $1 ORDER BY id LIMIT $2", "paged(7, 3)"),
        ("folded (BIGINT, INT)", "SELECT id FROM t WHERE k = $1 AND (true OR id = $2) ORDER BY id", "folded('7', 1)"),
        ("nested (BIGINT)", "SELECT v FROM t WHERE k = (SELECT $1 + 1) ORDER BY id", "nested(6)"),
        ("joined (BIGINT)", "SELECT v FROM (SELECT $1 AS n UNION SELECT 8) JOIN t ON k = n ORDER BY id", "joined(7)"),
    ];
    let result = async |call: &str| {
        let frame =
            session.context.sql(&format!("EXECUTE {call}")).await.unwrap_or_else(|error| panic!("{call}: {error}"));
        let batches = frame.collect().await.unwrap_or_else(|error| panic!("{call}: {error}"));
        let columns = batches[0].schema_ref().fields().iter().map(|own| (own.name().clone(), own.data_type().clone()));
        (columns.collect::<Vec<_>>(), rows_of(&batches))
    };
    let mut before = Vec::new();
    for (name, query, call) in statements {
        session.run(&format!("PREPARE {name} AS {query}")).await;
        before.push(result(call).await);
    }
    session.run("PREPARE add (BIGINT, VARCHAR) AS INSERT INTO log VALUES ($1, $2)").await;
    session.run("PREPARE \"it's \"\"é\"\" \" AS SELECT 1").await;

    let _: SessionContext = session.context.clone().with_indexes();
    assert_eq!(take_warnings(), "");
    for ((.., call), before) in statements.into_iter().zip(before) {
        assert_eq!(result(call).await, before, "{call}");
        assert!(session.query(&format!("EXECUTE {call}")).await.indexes.contains("i"), "{call}");
    }
    session.run("EXECUTE add(1, 'one')").await;
    assert_eq!(session.run("SELECT * FROM log").await, ["1|one"]);
    assert_eq!(session.run("EXECUTE \"it's \"\"é\"\" \"").await, ["1"]);
    assert_mentions(&session.error("EXECUTE typed(7)").await, &["expects 2 parameters"]);
    session.run("DEALLOCATE typed").await;
    assert_mentions(&session.error("EXECUTE typed(7, 8)").await, &["does not exist"]);
}
