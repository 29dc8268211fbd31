//! `dfindex`: datafusion-cli with indexes.

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ExitCode {
    dfindex::run(dfindex::Args::parse(), async |state| Ok(state)).await
}
