//! A session whose queries and index builds run on a Ballista cluster.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ballista_core::execution_plans::execute_physical_plan;
use ballista_core::extension::{SessionConfigExt, SessionStateExt};
use ballista_core::planner::BallistaQueryPlanner;
use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::exec_datafusion_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::Partitioning;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion_index::SessionContextIndexExt;
use datafusion_index::distributed::{Cluster, Tasks, attach};
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use futures::TryStreamExt;
use tokio::net::TcpStream;

use crate::codec::{LogicalCodec, PhysicalCodec};
use crate::exec::{IndexTaskExec, Plan};
use crate::table::TaskTable;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The bytes that a gRPC message may have. A plan lists each file that no index has adopted, and Ballista's own limit
/// has room for about 50,000.
#[doc(hidden)]
pub const LARGEST_MESSAGE: u32 = 1 << 30;

/// Gives `state` indexes, and makes it run on the cluster whose scheduler is at `scheduler`, a `HOST:PORT`.
///
/// ```no_run
/// use datafusion::prelude::SessionContext;
/// use datafusion_index::SessionContextIndexExt;
///
/// # async fn example() -> datafusion::error::Result<()> {
/// let ctx = SessionContext::from(dfindex_cluster::connect("127.0.0.1:50050", SessionContext::new().state()).await?);
/// ctx.register_parquet("events", "/shared/events/", Default::default()).await?;
/// ctx.sql_with_indexes("CREATE INDEX by_user ON events (user_id)").await?;
/// # Ok(())
/// # }
/// ```
///
/// # Errors
///
/// If nothing listens at that address.
pub async fn connect(scheduler: &str, state: SessionState) -> Result<SessionState> {
    let ballista = Arc::new(Ballista { address: scheduler.into() });
    ballista.check_address().await?;
    // Ballista builds anew from the state's config, which may still ask for an empty default catalog.
    let state = SessionStateBuilder::new_from_existing(state).build();
    let state = state.upgrade_for_ballista(ballista.url())?;
    let config = state.config().clone().with_ballista_grpc_client_max_message_size(LARGEST_MESSAGE as usize);
    let config = attach(config, ballista.clone());
    Ok(SessionStateBuilder::new_from_existing(state)
        .with_config(config)
        .with_query_planner(ballista)
        .with_indexes()
        .build())
}

#[derive(Debug)]
struct Ballista {
    address: String,
}

impl Ballista {
    fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Checks that the scheduler can be reached. Ballista's own error does not name the address.
    async fn check_address(&self) -> Result<()> {
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(&self.address)).await;
        connected.unwrap_or_else(|elapsed| Err(elapsed.into())).map(drop).map_err(|error| {
            exec_datafusion_err!(
                "there is no scheduler at {} ({error}): start one with dfindex-cluster scheduler --bind HOST:PORT",
                self.address
            )
        })
    }
}

#[async_trait]
impl Cluster for Ballista {
    fn table(&self, tasks: Tasks) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(TaskTable { schema: tasks.schema, summary: tasks.summary, tasks: tasks.encoded }))
    }

    async fn run(&self, sources: Tasks, sink: Option<Tasks>, session: &SessionState) -> Result<Vec<RecordBatch>> {
        self.check_address().await?;
        let config = session.config().clone();
        let mut plan = IndexTaskExec::from_tasks(&sources.encoded, sources.schema.clone(), sources.summary)?;
        if let Some(mut sink) = sink {
            let last = sources.schema.fields().len() - 1;
            let by_last = Partitioning::Hash(
                vec![Arc::new(Column::new(sources.schema.field(last).name(), last))],
                config.target_partitions(),
            );
            let shuffled = Arc::new(RepartitionExec::try_new(plan, by_last)?);
            plan = Arc::new(IndexTaskExec::new(shuffled, sink.schema, sink.summary, sink.encoded.pop()));
        }
        let settings = config.ballista_config();
        let codec = PhysicalCodec::default();
        let id = session.session_id().into();
        execute_physical_plan::<PhysicalPlanNode>(self.url(), &settings, plan, &codec, id, config)
            .await?
            .try_collect()
            .await
    }
}

#[async_trait]
impl QueryPlanner for Ballista {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        if !can_run_remotely(plan)? {
            return DefaultPhysicalPlanner::default().create_physical_plan(plan, session).await;
        }
        self.check_address().await?;
        let planner = BallistaQueryPlanner::<LogicalPlanNode>::with_extension(
            self.url(),
            session.config().ballista_config(),
            Arc::new(LogicalCodec::default()),
        );
        planner.create_physical_plan(plan, session).await
    }
}

/// Whether the cluster can run `plan`: it reads files, and no table that exists only in this process.
fn can_run_remotely(plan: &LogicalPlan) -> Result<bool> {
    let mut reads_files = false;
    let mut needs_this_process = false;
    plan.apply_with_subqueries(|node| {
        let source = match node {
            LogicalPlan::TableScan(scan) => &scan.source,
            LogicalPlan::Dml(write) => &write.target,
            _ => return Ok(TreeNodeRecursion::Continue),
        };
        let is_files =
            source_as_provider(source).is_ok_and(|table| table.is::<ListingTable>() || table.is::<TaskTable>());
        reads_files |= is_files && matches!(node, LogicalPlan::TableScan(_));
        needs_this_process |= !is_files;
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(reads_files && !needs_this_process)
}
