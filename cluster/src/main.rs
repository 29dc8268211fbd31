//! `dfindex-cluster`: a Ballista scheduler, executor and shell, with indexes.

mod servers;
mod stores;

use std::process::ExitCode;

use clap::Parser;

/// Apache Ballista, with indexes on Parquet files
#[derive(Debug, Parser)]
#[command(version)]
enum Command {
    /// Run the cluster's scheduler
    Scheduler(servers::Scheduler),
    /// Run an executor. It reads and writes object stores with the AWS_* or GOOGLE_* variables of its environment
    Executor(servers::Executor),
    /// Run SQL on a cluster, with the flags of dfindex
    Shell {
        /// The scheduler's address
        #[arg(long, value_name = "HOST:PORT", default_value = servers::DEFAULT_ADDRESS)]
        scheduler: String,

        #[command(flatten)]
        args: Box<dfindex::Args>,
    },
}

fn main() -> ExitCode {
    dfindex::block_on(run)
}

async fn run() -> ExitCode {
    let serve = |outcome: Result<(), String>| {
        outcome.inspect_err(|error| eprintln!("Error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
    };
    let command = Command::parse();
    if !matches!(command, Command::Shell { .. }) {
        env_logger::init_from_env(env_logger::Env::default().default_filter_or("warn,dfindex_cluster=info"));
    }
    match command {
        Command::Scheduler(scheduler) => serve(scheduler.run().await),
        Command::Executor(executor) => serve(executor.run().await),
        Command::Shell { scheduler, args } => {
            dfindex::run(*args, async |state| dfindex_cluster::connect(&scheduler, state).await).await
        }
    }
}
