//! A session that writes no file.

use datafusion::catalog::{MemTable, Session};
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;

use crate::error::bail;

/// The config extension of such a session. Unlike `SQLOptions`, it allows tables, views and settings, and it holds for
/// whatever a statement runs indirectly, as `EXECUTE` does.
pub(crate) struct ReadOnly;

impl ReadOnly {
    pub fn holds_for(session: &dyn Session) -> bool {
        session.config().get_extension::<Self>().is_some()
    }

    pub fn check_write(session: &dyn Session) -> Result<()> {
        if Self::holds_for(session) {
            bail!(Unwritable, "the connection is read-only, and this would write files: connect without read_only");
        }
        Ok(())
    }

    pub(super) fn check_plan(plan: &LogicalPlan, session: &dyn Session) -> Result<()> {
        let writes_files = |node: &LogicalPlan| match node {
            LogicalPlan::Dml(write) => Ok(!source_as_provider(&write.target)?.is::<MemTable>()),
            _ => Ok(matches!(node, LogicalPlan::Copy(_))),
        };
        match Self::holds_for(session) && !matches!(plan, LogicalPlan::Explain(_)) && plan.exists(writes_files)? {
            true => Self::check_write(session),
            false => Ok(()),
        }
    }
}
