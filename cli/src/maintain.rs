//! `dfindex maintain`: the library's maintenance loop, as a job or a service.

use std::io::{Write, stdout};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use clap::builder::NonEmptyStringValueParser;
use datafusion::common::{DFSchema, TableReference};
use datafusion::error::Result;
use datafusion::logical_expr::CreateExternalTable;
use datafusion::prelude::SessionContext;
use datafusion_index::bindings::{Maintenance, parse_duration, register_table};
use datafusion_index::{SessionContextIndexExt, TableIndexes};

use crate::INTERRUPTED;
use crate::shell::report;

/// What a shell reports for a program that SIGTERM has ended.
#[cfg(unix)]
const TERMINATED: u8 = 143;

#[derive(Debug, clap::Args)]
pub struct MaintainArgs {
    /// The path or URL of each Parquet, Delta or Iceberg table
    #[arg(required = true, value_name = "LOCATION", value_parser = NonEmptyStringValueParser::new())]
    locations: Vec<String>,

    /// Keep going until stopped, with this pause between rounds, such as 30s [default: run once]
    #[arg(long, value_name = "PAUSE", value_parser = parse_pause)]
    every: Option<Duration>,

    /// The tables' index.root, if their indexes are not kept in their own folders
    #[arg(long)]
    root: Option<String>,
}

fn parse_pause(text: &str) -> Result<Duration, &'static str> {
    Some(parse_duration(text)?).filter(|pause| !pause.is_zero()).ok_or("use a pause above zero, such as 30s")
}

/// Maintains the tables, and prints a line for each action.
pub async fn run(context: &SessionContext, args: &MaintainArgs) -> Result<ExitCode> {
    let stopped = stop_signal()?;
    if let Some(root) = &args.root {
        context.state_ref().write().config_mut().options_mut().set("index.root", root)?;
    }
    let mut maintenance = Maintenance::new(|action| {
        // A reader that has gone is no reason to let the indexes fall behind.
        let _ = writeln!(stdout(), "{} {action}", humantime::format_rfc3339_seconds(SystemTime::now()));
    });
    let mut has_opened_all = true;
    let work = async {
        let mut tables = Vec::new();
        for location in &args.locations {
            match open(context, location).await {
                Ok(table) => tables.push(table),
                Err(error) => {
                    report(&error);
                    has_opened_all = false;
                }
            }
        }
        // A service with a mistyped location would look healthy for ever.
        if has_opened_all || args.every.is_none() {
            maintenance.run_on(&tables, args.every).await;
        }
    };
    let signal = tokio::select! {
        () = work => None,
        status = stopped => Some(status),
    };
    Ok(match signal {
        Some(status) if args.every.is_none() => ExitCode::from(status),
        _ if maintenance.is_failing() || !has_opened_all => ExitCode::FAILURE,
        _ => ExitCode::SUCCESS,
    })
}

async fn open(context: &SessionContext, location: &str) -> Result<TableIndexes> {
    let name = TableReference::bare(location);
    let table = CreateExternalTable::builder(name.clone(), location, "", Arc::new(DFSchema::empty()));
    register_table(context, &table.build()).await?;
    let table = context.table_indexes(name).await?;
    if table.list().await?.is_empty() {
        log::warn!("{location} has no indexes: create one, or give --root if they are kept elsewhere");
    }
    Ok(table)
}

/// Waits for SIGTERM or Ctrl-C, and gives the exit status that stands for it. Both are caught from the call on.
#[cfg(unix)]
fn stop_signal() -> Result<impl Future<Output = u8>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => TERMINATED,
            _ = interrupt.recv() => INTERRUPTED,
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> Result<impl Future<Output = u8>> {
    Ok(async {
        let _ = tokio::signal::ctrl_c().await;
        INTERRUPTED
    })
}
