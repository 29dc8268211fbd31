//! `dfindex`: datafusion-cli with indexes.

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    dfindex::block_on(|| dfindex::run(dfindex::Args::parse(), async |state| Ok(state)))
}
