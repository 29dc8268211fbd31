//! A connection's session: the shell's, with the defaults that a Python program expects.

use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};

pub async fn create(memory_limit: Option<u64>, threads: usize) -> Result<SessionContext> {
    // So that a table of CSV or JSON files sees new ones too.
    let mut runtime = RuntimeEnvBuilder::new().with_object_list_cache_limit(0);
    if let Some(bytes) = memory_limit {
        runtime = runtime.with_memory_limit(bytes as usize, 1.0);
    }
    let mut config = SessionConfig::new().with_information_schema(true).with_target_partitions(threads);
    // pyarrow cannot filter, sort or join string views, and DuckDB hands over no filter if a table has one.
    config.options_mut().execution.parquet.schema_force_view_types = false;
    config.options_mut().sql_parser.map_string_types_to_utf8view = false;

    let state =
        SessionStateBuilder::new_with_default_features().with_config(config).with_runtime_env(runtime.build_arc()?);
    let context = datafusion_index::standalone_context(state.build()).await?;
    #[cfg(feature = "shell")]
    dfindex::bindings::add_table_functions(&context);
    Ok(context)
}
