//! What this project's shell and Python package need of the crate's insides. It is no public API, and can change in any release.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use futures::future::BoxFuture;
use futures::stream::BoxStream;

pub use crate::dialect::functions;
pub use crate::plan::replace_table;
use crate::plan::{InTableOrder, in_turn, parts_of};
pub use crate::session::{PathCatalog, Shortcut, open_path};
pub use crate::sql::{Shape, Split};
pub use crate::table::format_at;

/// Plans a statement that `IndexStatement::parse` has passed over, and runs nothing.
pub fn plan<'a>(sql: &'a str, session: &'a SessionState) -> BoxFuture<'a, Result<LogicalPlan>> {
    Box::pin(crate::sql::plan_with_current_columns(sql, session))
}

/// Has `config` plan for [`execute_in_table_order`].
pub fn keep_table_order(config: &mut SessionConfig) {
    config.set_extension(Arc::new(InTableOrder));
    config.options_mut().optimizer.enable_round_robin_repartition = false;
    config.options_mut().execution.enable_file_stream_work_stealing = false;
}

/// Runs `plan`. If that only filters and projects a table, its rows come in the order of the files' paths, and of the
/// rows in each, whether or not an index finds them.
pub fn execute_in_table_order(
    plan: &Arc<dyn ExecutionPlan>,
    context: &Arc<TaskContext>,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    in_turn(parts_of(plan, context)?, context)
}
