//! The session, set up as datafusion-cli sets up its own.

use std::num::NonZeroUsize;
use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::memory_pool::{FairSpillPool, GreedyMemoryPool, MemoryPool, TrackConsumersPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_cli::functions::{ListFilesCacheFunc, MetadataCacheFunc, ParquetMetadataFunc, StatisticsCacheFunc};
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreRegistry;
use datafusion_cli::object_storage::is_stdin_location;
use datafusion_cli::pool_type::PoolType;
use datafusion_index::standalone_context;

use crate::args::Args;
use crate::stdin_table;
use crate::stores::Stores;

pub async fn create(
    args: &Args,
    profiled: Arc<InstrumentedObjectStoreRegistry>,
    prepare: impl AsyncFnOnce(SessionState) -> Result<SessionState>,
) -> Result<SessionContext> {
    let stores = Arc::new(Stores::try_new(profiled)?);
    let mut runtime = RuntimeEnvBuilder::new().with_object_store_registry(stores.clone());
    if let Some(limit) = args.memory_limit.map(|bytes| bytes as usize) {
        runtime = runtime.with_memory_pool(match args.mem_pool_type {
            PoolType::Fair => tracked(FairSpillPool::new(limit), args),
            PoolType::Greedy => tracked(GreedyMemoryPool::new(limit), args),
        });
    }
    if let Some(limit) = args.disk_limit {
        runtime = runtime.with_disk_manager_builder(DiskManagerBuilder::default().with_max_temp_directory_size(limit));
    }

    let state = SessionStateBuilder::new_with_default_features()
        .with_config(config(args)?)
        .with_runtime_env(runtime.build_arc()?)
        .build();
    let context = standalone_context(prepare(state).await?).await?;
    add_table_functions(&context);
    let stdin_has_statements =
        args.reads_statements_from_stdin() || args.file.iter().any(|file| is_stdin_location(&file.to_string_lossy()));
    stdin_table::install(&context, stdin_has_statements);
    if let Some(indexes) = context.copied_config().get_extension() {
        stores.share_cache_of(indexes);
    }
    Ok(context)
}

/// Adds datafusion-cli's table functions.
pub fn add_table_functions(context: &SessionContext) {
    let caches = || context.runtime_env().cache_manager.clone();
    context.register_udtf("parquet_metadata", Arc::new(ParquetMetadataFunc {}));
    context.register_udtf("metadata_cache", Arc::new(MetadataCacheFunc::new(caches())));
    context.register_udtf("statistics_cache", Arc::new(StatisticsCacheFunc::new(caches())));
    context.register_udtf("list_files_cache", Arc::new(ListFilesCacheFunc::new(caches())));
}

fn tracked(pool: impl MemoryPool, args: &Args) -> Arc<dyn MemoryPool> {
    match NonZeroUsize::new(args.top_memory_consumers) {
        Some(top) => Arc::new(TrackConsumersPool::new(pool, top)),
        None => Arc::new(pool),
    }
}

fn config(args: &Args) -> Result<SessionConfig> {
    let mut options = ConfigOptions::from_env()?;
    for (variable, key, default) in [
        ("DATAFUSION_EXPLAIN_FORMAT", "datafusion.explain.format", "tree"),
        ("DATAFUSION_FORMAT_NULL", "datafusion.format.null", "NULL"),
    ] {
        if std::env::var_os(variable).is_none() {
            options.set(key, default)?;
        }
    }
    let mut config = SessionConfig::from(options).with_information_schema(true);
    if let Some(rows) = args.batch_size {
        config = config.with_batch_size(rows.get());
    }
    Ok(config)
}
