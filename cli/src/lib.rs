//! The `dfindex` shell, for programs that run it on a session of their own.
#![warn(missing_docs)]

mod args;
mod editor;
mod progress;
mod script;
mod session;
mod shell;

use std::io::{IsTerminal, stdin};
use std::process::ExitCode;
use std::time::Duration;

use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion_cli::DATAFUSION_CLI_VERSION;

pub use args::Args;
use shell::{Flow, OnError, Shell, report};

/// Time for a cancelled build to delete the files that it had begun.
const CLEAN_UP: Duration = Duration::from_millis(300);
const INTERRUPTED: u8 = 130;

/// Runs the shell as `args` say, and sends warnings to standard error. `prepare` may change the
/// session before indexes are added to it.
pub async fn run(args: Args, prepare: impl AsyncFnOnce(SessionState) -> Result<SessionState>) -> ExitCode {
    // A logger that the caller has set stays.
    let _ = env_logger::Builder::from_env(env_logger::Env::default().default_filter_or("warn"))
        .format_timestamp(None)
        .format_target(false)
        .try_init();
    let is_interactive = args.reads_statements_from_stdin() && stdin().is_terminal();
    tokio::select! {
        outcome = run_statements(args, is_interactive, prepare) => match outcome {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                report(&error);
                ExitCode::FAILURE
            }
        },
        _ = tokio::signal::ctrl_c(), if !is_interactive => {
            tokio::time::sleep(CLEAN_UP).await;
            ExitCode::from(INTERRUPTED)
        }
    }
}

async fn run_statements(
    args: Args,
    is_interactive: bool,
    prepare: impl AsyncFnOnce(SessionState) -> Result<SessionState>,
) -> Result<()> {
    if !args.quiet {
        println!("dfindex v{} (DataFusion CLI v{DATAFUSION_CLI_VERSION})", env!("CARGO_PKG_VERSION"));
    }
    if let Some(folder) = &args.data_path {
        std::env::set_current_dir(folder)?;
    }
    let mut shell = Shell::start(&args, prepare).await?;
    if args.reads_statements_from_stdin() {
        for file in args.startup_files() {
            shell.run_file(&file, OnError::GoOn).await?;
        }
        return match is_interactive {
            true => editor::interact(&mut shell).await,
            false => shell.run_lines(stdin(), OnError::GoOn).await.map(drop),
        };
    }
    for file in &args.file {
        if shell.run_file(file, OnError::Stop).await? == Flow::Quit {
            return Ok(());
        }
    }
    for command in &args.command {
        if shell.run_text(command, OnError::Stop).await? == Flow::Quit {
            break;
        }
    }
    Ok(())
}
