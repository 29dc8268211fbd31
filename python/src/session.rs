//! A connection's session: the shell's, with the defaults that a Python program expects.

use std::path::PathBuf;

use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_index::bindings::{CatalogAccess, attach_catalog, make_read_only};

pub struct Options {
    pub memory_limit: Option<u64>,
    pub threads: usize,
    pub catalog: Option<PathBuf>,
    pub is_read_only: bool,
}

pub async fn create(Options { memory_limit, threads, catalog, is_read_only }: Options) -> Result<SessionContext> {
    // So that a table of CSV or JSON files sees new ones too.
    let mut runtime = RuntimeEnvBuilder::new().with_object_list_cache_limit(0);
    if let Some(bytes) = memory_limit {
        runtime = runtime.with_memory_limit(bytes as usize, 1.0);
    }
    let mut config = SessionConfig::new().with_information_schema(true).with_target_partitions(threads);
    // pyarrow cannot filter, sort or join string views, and DuckDB hands over no filter if a table has one.
    config.options_mut().execution.parquet.schema_force_view_types = false;
    config.options_mut().sql_parser.map_string_types_to_utf8view = false;
    if is_read_only {
        make_read_only(&mut config);
    }

    let state =
        SessionStateBuilder::new_with_default_features().with_config(config).with_runtime_env(runtime.build_arc()?);
    let context = datafusion_index::standalone_context(state.build()).await?;
    #[cfg(feature = "shell")]
    dfindex::bindings::add_table_functions(&context);
    if let Some(catalog) = catalog {
        attach_catalog(&context, &catalog, if is_read_only { CatalogAccess::Read } else { CatalogAccess::ReadWrite })?;
    }
    Ok(context)
}
