//! The `dfindex` shell, for programs that run it on a session of their own.
#![warn(missing_docs)]

mod args;
mod editor;
mod maintain;
mod output;
mod progress;
mod script;
mod session;
mod shell;
mod stdin_table;
mod stores;

use std::io::{IsTerminal, stdin};
use std::process::ExitCode;

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion_cli::DATAFUSION_CLI_VERSION;
use datafusion_index::SessionContextIndexExt;
use datafusion_index::bindings::stop_auto_refresh;

pub use args::Args;
use args::Job;
use shell::{Flow, OnError, Shell, is_broken_pipe, report};

/// What this project's Python package shares with the shell. It is no public API, and can change in any release.
#[doc(hidden)]
pub mod bindings {
    pub use crate::session::add_table_functions;
}

/// The Delta kernel logs a dump of its state with each error that it also returns.
const LOG_FILTER: &str = "warn,delta_kernel=off";

/// What a shell reports for a program that SIGINT or SIGPIPE has ended.
const INTERRUPTED: u8 = 130;
const BROKEN_PIPE: u8 = 141;

/// Runs `main` on a new runtime whose threads have the stack for the longest chain of operators that a
/// statement may have. Only the part that is used takes memory.
pub fn block_on<F: Future<Output = ExitCode>>(main: impl FnOnce() -> F + Send) -> ExitCode {
    // A chain of 10,000 `UNION`s takes about 140 MiB when optimized.
    const PLANNING_STACK: usize = if cfg!(debug_assertions) { 1 << 30 } else { 256 << 20 };
    const WORKER_STACK: usize = 64 << 20;
    let run = || {
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(WORKER_STACK).build();
        runtime.map(|runtime| runtime.block_on(main()))
    };
    let outcome = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(PLANNING_STACK).spawn_scoped(scope, run)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    let advice =
        "cannot start the shell's threads: check the limits on processes and address space, as `ulimit -a` shows";
    outcome.unwrap_or_else(|error| report_failure(&DataFusionError::from(error).context(advice)))
}

/// Reports `error`, and returns the exit status for it.
fn report_failure(error: &DataFusionError) -> ExitCode {
    if is_broken_pipe(error) {
        return ExitCode::from(BROKEN_PIPE);
    }
    report(error);
    ExitCode::FAILURE
}

/// Runs the shell as `args` say, and sends warnings to standard error. `prepare` may change the
/// session before indexes are added to it.
pub async fn run(args: Args, prepare: impl AsyncFnOnce(SessionState) -> Result<SessionState>) -> ExitCode {
    // A logger that the caller has set stays.
    let _ = env_logger::Builder::from_env(env_logger::Env::default().default_filter_or(LOG_FILTER))
        .format_timestamp(None)
        .format_target(false)
        .try_init();
    if !args.quiet && args.job.is_none() {
        eprintln!("dfindex v{} (DataFusion CLI v{DATAFUSION_CLI_VERSION})", env!("CARGO_PKG_VERSION"));
    }
    let mut shell = match Shell::start(&args, prepare).await {
        Ok(shell) => shell,
        Err(error) => return report_failure(&error),
    };
    let status = match &args.job {
        Some(Job::Maintain(maintain)) => maintain::run(&shell.context, maintain).await,
        None => run_shell(&mut shell, &args).await,
    };
    let status = status.unwrap_or_else(|error| report_failure(&error));
    stop_auto_refresh(&shell.context).await;
    // A cancelled build is still deleting its files. A second Ctrl-C leaves them to the cleaner.
    tokio::select! {
        () = shell.context.index_writes_finished() => status,
        _ = tokio::signal::ctrl_c() => ExitCode::from(INTERRUPTED),
    }
}

async fn run_shell(shell: &mut Shell, args: &Args) -> Result<ExitCode> {
    let is_interactive = args.reads_statements_from_stdin() && stdin().is_terminal();
    tokio::select! {
        outcome = run_statements(shell, args, is_interactive) => outcome?,
        _ = tokio::signal::ctrl_c(), if !is_interactive => return Ok(ExitCode::from(INTERRUPTED)),
    }
    Ok(if shell.has_failed && !is_interactive { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

async fn run_statements(shell: &mut Shell, args: &Args, is_interactive: bool) -> Result<()> {
    let on_error = if args.reads_statements_from_stdin() { OnError::Continue } else { OnError::Stop };
    for file in args.startup_files() {
        shell.run_file(&file, on_error).await?;
    }
    if args.reads_statements_from_stdin() {
        return match is_interactive {
            true => editor::interact(shell).await,
            false => shell.run_lines(stdin(), OnError::Continue).await.map(drop),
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
