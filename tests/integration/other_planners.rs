//! What a table declares, and what another planner does, after ours has had its say.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl};
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, Partitioning, col, lit};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_index::SessionContextIndexExt;

use crate::support::random::events;
use crate::support::{Fixture, Outcome};

/// Hides the rows whose `id` is below 500.
#[derive(Debug)]
struct RowSecurity {
    optimizes_again: bool,
}

#[async_trait]
impl QueryPlanner for RowSecurity {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        let secured = plan.clone().transform_up(|node| match &node {
            LogicalPlan::TableScan(scan) if scan.table_name.table() == "t" => {
                let columns = node.schema().columns().into_iter().map(col);
                let whole =
                    LogicalPlanBuilder::scan_with_filters("t", scan.source.clone(), None, scan.filters.clone())?;
                let input =
                    if node.schema().has_column_with_unqualified_name("id") { node.clone().into() } else { whole };
                input.filter(col("id").gt_eq(lit(500_i64)))?.project(columns)?.build().map(Transformed::yes)
            }
            _ => Ok(Transformed::no(node)),
        })?;
        let state = session.as_any().downcast_ref::<SessionState>().unwrap();
        let plan = if self.optimizes_again { state.optimize(&secured.data)? } else { secured.data };
        DefaultPhysicalPlanner::default().create_physical_plan(&plan, session).await
    }
}

#[tokio::test]
async fn a_filter_that_a_later_planner_adds_is_applied() {
    let t = Fixture::on_disk().with(&[&events(0, 1000)]).await;
    t.run("CREATE INDEX i ON t (k, id)").await;
    for optimizes_again in [true, false] {
        let planner = Arc::new(RowSecurity { optimizes_again });
        let state = SessionStateBuilder::new_with_default_features().with_query_planner(planner).with_indexes();
        let context = SessionContext::from(state.build());
        context.register_parquet("t", &t.url, Default::default()).await.unwrap();
        for (sql, secured) in [
            ("SELECT id FROM t WHERE k = 7 {}", 5),
            ("SELECT v FROM t WHERE k = 7 {}", 5),
            ("SELECT id FROM t WHERE k = 7 {} ORDER BY id LIMIT 2", 2),
            ("SELECT k FROM t WHERE k = 7 {} LIMIT 3", 3),
        ] {
            let outcome = Outcome::of(context.sql(&sql.replace("{}", "")).await.unwrap()).await.unwrap();
            t.check_outcome(&outcome, &sql.replace("{}", "AND id >= 500")).await;
            assert!(outcome.rows.len() == secured && outcome.indexes.contains("i"), "{outcome:?}");
        }
    }
}

#[tokio::test]
async fn files_keep_the_groups_of_a_declared_partitioning() {
    // The first group is the two files of `g` 0, and the second those of `g` 1.
    let mut t = Fixture::on_disk();
    for (folder, g) in [("a", 0), ("b", 0), ("c", 1), ("d", 1)] {
        t.write(&format!("p={folder}/0.parquet"), &format!("SELECT {g} AS g, value AS k FROM range(3)")).await;
    }
    t.register("STORED AS PARQUET LOCATION '{}'").await;
    t.run("CREATE INDEX i ON t (k)").await;
    let partition = t.context.table_provider("t").await.unwrap().schema().field_with_name("p").unwrap().clone();
    let options = ListingOptions::new(Arc::new(ParquetFormat::new()))
        .with_table_partition_cols(vec![("p".into(), partition.data_type().clone())])
        .with_output_partitioning(Some(Partitioning::Hash(vec![col("g")], 2)));
    let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2)).with_indexes();
    let config = ListingTableConfig::new(ListingTableUrl::parse(&t.url).unwrap()).with_listing_options(options);
    let table = ListingTable::try_new(config.infer_schema(&context.state()).await.unwrap()).unwrap();
    context.register_table("t", Arc::new(table)).unwrap();

    let sql = "SELECT g, count(*) AS n, (SELECT count(*) FROM t WHERE k = 1) FROM t WHERE p < 'c' GROUP BY g";
    let outcome = Outcome::of(context.sql(sql).await.unwrap()).await.unwrap();
    assert_eq!(outcome.rows, t.expected(sql).await);
    assert!(outcome.rows == ["0|6|4"] && outcome.indexes.contains("i"), "{outcome:?}");
}
