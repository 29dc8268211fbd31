//! Ballista's scheduler and executor, set up with our codecs.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::num::NonZeroUsize;
use std::sync::Arc;

use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::registry::BallistaFunctionRegistry;
use ballista_core::utils::default_session_builder;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use datafusion::execution::SessionStateBuilder;
use datafusion_index::bindings::functions;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use dfindex_cluster::{LARGEST_MESSAGE, LogicalCodec, PhysicalCodec};

use crate::stores::runtime;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:50050";
/// Under push scheduling, Ballista 55 never frees the core of a task that it cancels because another
/// executor was lost, and the job can then wait for ever.
const SCHEDULING: TaskSchedulingPolicy = TaskSchedulingPolicy::PullStaged;
const EXPIRY_CHECK_SECONDS: u64 = 2;
/// How long an executor waits for a scheduler that is still starting.
const CONNECT_SECONDS: u16 = 10;

#[derive(Debug, clap::Args)]
pub struct Scheduler {
    /// The address to listen on. Anyone who can reach it can run queries
    #[arg(long, value_name = "HOST:PORT", default_value = DEFAULT_ADDRESS)]
    bind: String,

    /// The name by which executors reach this machine [default: the bound address]
    #[arg(long, value_name = "HOST")]
    external_host: Option<String>,

    /// How long an executor may be silent before its work is given to others, or a job with no executor fails
    #[arg(long, value_name = "SECONDS", default_value_t = 20, value_parser = clap::value_parser!(u64).range(10..))]
    executor_timeout: u64,
}

impl Scheduler {
    pub async fn run(self) -> Result<(), String> {
        let cannot_listen = |error| format!("cannot listen on {} ({error}): give --bind a free HOST:PORT", self.bind);
        let listener = tokio::net::TcpListener::bind(&self.bind).await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let config = SchedulerConfig {
            bind_host: address.ip().to_string(),
            bind_port: address.port(),
            external_host: advertised_host(self.external_host, address.ip())?,
            executor_timeout_seconds: self.executor_timeout,
            no_executors_grace_period_seconds: self.executor_timeout,
            expire_dead_executor_interval_seconds: EXPIRY_CHECK_SECONDS,
            scheduling_policy: SCHEDULING,
            grpc_server_max_decoding_message_size: LARGEST_MESSAGE,
            grpc_server_max_encoding_message_size: LARGEST_MESSAGE,
            override_logical_codec: Some(Arc::new(LogicalCodec::default())),
            override_physical_codec: Some(Arc::new(PhysicalCodec::default())),
            override_session_builder: Some(Arc::new(|config| {
                let mut session = SessionStateBuilder::new_from_existing(default_session_builder(config)?);
                session.scalar_functions().get_or_insert_default().extend(functions());
                Ok(session.with_runtime_env(runtime()?).build())
            })),
            ..Default::default()
        };
        let serve = async {
            let cluster = BallistaCluster::new_from_config(&config).await?;
            let scheduler = create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, Arc::new(config)).await?;
            log::info!("the scheduler is listening on {address}");
            start_grpc_service_with_listener(listener, scheduler).await
        };
        serve.await.map_err(|error| error.to_string())
    }
}

#[derive(Debug, clap::Args)]
pub struct Executor {
    /// The scheduler's address
    #[arg(long, value_name = "HOST:PORT", default_value = DEFAULT_ADDRESS)]
    scheduler: String,

    /// The IP address to listen on, at two free ports
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    bind: IpAddr,

    /// The name by which the others reach this machine [default: the bound address]
    #[arg(long, value_name = "HOST")]
    external_host: Option<String>,

    /// How many tasks run at once [default: the number of cores]
    #[arg(long)]
    cores: Option<NonZeroUsize>,

    /// The folder for shuffle files [default: a temporary one]
    #[arg(long, value_name = "FOLDER")]
    work_dir: Option<String>,
}

impl Executor {
    pub async fn run(self) -> Result<(), String> {
        let scheduler = self.scheduler.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (host, port) =
            scheduler.ok_or_else(|| format!("--scheduler cannot be {}: use HOST:PORT", self.scheduler))?;
        let [data_port, control_port] =
            free_ports(self.bind).map_err(|error| format!("cannot listen on {}: {error}", self.bind))?;
        let defaults = ExecutorProcessConfig::default();
        let mut registry = BallistaFunctionRegistry::default();
        registry.scalar_functions.extend(functions().map(|function| (function.name().into(), function)));
        let config = ExecutorProcessConfig {
            bind_host: self.bind.to_string(),
            external_host: Some(advertised_host(self.external_host, self.bind)?),
            port: data_port,
            grpc_port: control_port,
            scheduler_host: host.into(),
            scheduler_port: port,
            scheduler_connect_timeout_seconds: CONNECT_SECONDS,
            task_scheduling_policy: SCHEDULING,
            grpc_max_decoding_message_size: LARGEST_MESSAGE,
            grpc_max_encoding_message_size: LARGEST_MESSAGE,
            vcores: self.cores.map_or(defaults.vcores, NonZeroUsize::get),
            work_dir: self.work_dir,
            override_logical_codec: Some(Arc::new(LogicalCodec::default())),
            override_physical_codec: Some(Arc::new(PhysicalCodec::default())),
            override_function_registry: Some(Arc::new(registry)),
            override_runtime_producer: Some(Arc::new(|_| runtime())),
            ..defaults
        };
        log::info!("the executor is starting on {}", SocketAddr::new(self.bind, data_port));
        let outcome = start_executor_process(Arc::new(config)).await;
        outcome.map_err(|error| format!("cannot work for the scheduler at {}: {error}. Is it running?", self.scheduler))
    }
}

fn advertised_host(external_host: Option<String>, bound: IpAddr) -> Result<String, String> {
    match external_host {
        None if bound.is_unspecified() => Err(format!("other machines cannot connect to {bound}: add --external-host")),
        host => Ok(host.unwrap_or_else(|| bound.to_string())),
    }
}

/// Finds two free ports. Ballista registers an executor's ports before it binds them, so it cannot be given port 0.
fn free_ports(host: IpAddr) -> std::io::Result<[u16; 2]> {
    let first = TcpListener::bind((host, 0))?;
    let second = TcpListener::bind((host, 0))?;
    Ok([first.local_addr()?.port(), second.local_addr()?.port()])
}
