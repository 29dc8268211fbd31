//! A statement that has been parsed and bound, and has yet to be optimized and run.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::DataFrame;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::rows::Rows;
use crate::batch::Plan;
use crate::planner::{Monitor, StatementText, can_rerun, execute_with_reruns, plan_interruptibly};
use crate::trace::{in_span, timed_span};

/// A logical plan, and the session that it was made in.
#[derive(Debug, Clone)]
pub(super) struct BoundQuery {
    pub session: SessionState,
    pub plan: LogicalPlan,
    pub is_report: bool,
    /// The statement's text without its values. `None` if it has run already, and `plan` only holds its outcome.
    pub text: Option<Arc<str>>,
}

impl BoundQuery {
    pub fn new(frame: DataFrame, is_report: bool, text: Option<Arc<str>>) -> Arc<Self> {
        let (session, plan) = frame.into_parts();
        Arc::new(Self { session, plan, is_report, text })
    }

    pub fn into_frame(self: Arc<Self>) -> DataFrame {
        let Self { mut session, plan, is_report, text } = Arc::unwrap_or_clone(self);
        if let Some(text) = text.filter(|_| !is_report) {
            session.config_mut().set_extension(Arc::new(StatementText(text)));
        }
        DataFrame::new(session, plan)
    }

    fn physical_plan(self: Arc<Self>) -> BoxFuture<'static, Result<Plan>> {
        let planning = async move { self.session.create_physical_plan(&self.plan).await };
        Box::pin(in_span(timed_span!("planning", step = "optimizer"), plan_interruptibly(planning).boxed()))
    }

    pub fn start(self: Arc<Self>) -> BoxFuture<'static, Result<Rows>> {
        Box::pin(async move {
            let plan = match self.text {
                Some(_) => self.clone().physical_plan().await?,
                // What has taken effect must not be reported as timed out.
                None => Monitor::unobserved(&self.session).run(self.clone().physical_plan()).await?,
            };
            let (properties, context, this) = (plan.properties().clone(), self.session.task_ctx(), self.clone());
            let rest = Some(match can_rerun(&self.plan) {
                true => execute_with_reruns(plan, Arc::new(move || this.clone().physical_plan()), context),
                false => execute_stream(plan, context)?,
            });
            Ok(Rows { ready: Vec::new(), rest, properties, is_report: self.is_report })
        })
    }
}
