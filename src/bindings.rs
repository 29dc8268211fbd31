//! What this project's shell and Python package need of the crate's insides. It is no public API, and can change in any release.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::stream::BoxStream;

pub use crate::api::Maintenance;
use crate::api::provider_of;
#[cfg(feature = "cloud")]
pub use crate::cloud::from_environment;
pub use crate::cloud::takes_option;
pub use crate::config::{parse_duration, parse_size};
pub use crate::dialect::{TextFormat, functions, is_uuid, json_writer, with_distinct_names};
pub use crate::error::error_message;
pub use crate::maintain::MaintenanceAction;
use crate::planner::{InFileOrder, ReadOnly, read_in_order, refresh_schema, split_into_chunks};
use crate::runtime::ListFolder;
pub use crate::session::{
    CatalogAccess, QueryResult, Rows, RunOptions, Statement, attach_catalog, register_rows, register_table,
    set_setting, stop_auto_refresh,
};
pub use crate::sql::{Offsets, Parameters, dialect_of, without_bom};
use crate::table::open_table;
pub use crate::trace::{NOTICE_LOG, SLOW_LOG};

/// The provider of the table `name`, with the columns that the table has now.
pub async fn current_provider(context: &SessionContext, name: &TableReference) -> Result<Arc<dyn TableProvider>> {
    if let Ok(table) = open_table(&provider_of(&context.state(), name).await?) {
        refresh_schema(name, &table, ListFolder::Always, &context.state()).await;
    }
    context.table_provider(name.clone()).await
}

/// Has the sessions of `config` refuse whatever would write a file.
pub fn make_read_only(config: &mut SessionConfig) {
    config.set_extension(Arc::new(ReadOnly));
}

/// Has `config` plan for [`execute_in_table_order`].
pub fn keep_table_order(config: &mut SessionConfig) {
    config.set_extension(Arc::new(InFileOrder));
    config.options_mut().optimizer.enable_round_robin_repartition = false;
    config.options_mut().execution.enable_file_stream_work_stealing = false;
}

/// Runs `plan`. If that only filters and projects a table, its rows come in the order of the files' paths, and of the
/// rows in each, whether or not an index finds them.
pub fn execute_in_table_order(
    plan: &Arc<dyn ExecutionPlan>,
    context: &Arc<TaskContext>,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    read_in_order(split_into_chunks(plan, context)?, context)
}
