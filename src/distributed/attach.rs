//! Connecting a cluster to a session's read path and write path.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::prelude::SessionConfig;

use super::cluster::{Attached, Cluster};
use super::scan::can_send;
use super::small_sides::SmallSides;
use crate::maintain::RemoteProducer;
use crate::planner::{Distribution, Distributor};
use crate::runtime::NoMemoryIndexing;

/// Makes a session with `config` build and read its indexes on `cluster`.
pub fn attach(config: SessionConfig, cluster: Arc<dyn Cluster>) -> SessionConfig {
    let attached = Arc::new(Attached(cluster));
    config
        .with_extension(Arc::new(Distribution(attached.clone())))
        .with_extension(Arc::new(RemoteProducer(attached)))
        .with_extension(Arc::new(NoMemoryIndexing))
}

#[async_trait]
impl Distributor for Attached {
    fn can_send(&self, condition: &Expr) -> bool {
        can_send(condition)
    }

    async fn read_small_sides(
        &self,
        plan: LogicalPlan,
        planner: &(dyn QueryPlanner + Send + Sync),
        session: &dyn Session,
    ) -> Result<LogicalPlan> {
        SmallSides::new(planner, self, session).inline_small_sides(plan).await
    }

    fn distribute(&self, plan: LogicalPlan, session: &dyn Session) -> Result<LogicalPlan> {
        self.replace_scans(plan, session)
    }
}
