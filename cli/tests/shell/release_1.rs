//! Release 1's command line and library items. Never edit this: if it fails, a promise to users is broken.

use std::process::{Command, ExitCode};

use clap::Parser;
use datafusion::execution::SessionState;

#[test]
fn each_flag_is_taken_in_its_long_and_short_form() {
    let scratch = tempfile::tempdir().unwrap();
    std::fs::write(scratch.path().join("query.sql"), "SELECT 7 AS n;").unwrap();
    let run = |flags: &str, last: &[&str]| {
        let mut shell = Command::new(env!("CARGO_BIN_EXE_dfindex"));
        shell.env_clear().env("AWS_EC2_METADATA_DISABLED", "true").current_dir(scratch.path());
        let output = shell.args(flags.split(' ')).args(last).output().unwrap();
        assert!(output.status.success(), "{flags}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let long = "--quiet --format csv --data-path . --batch-size 100 --memory-limit 1g --mem-pool-type fair \
        --top-memory-consumers 2 --maxrows inf --color --disk-limit 1g --object-store-profiling disabled";
    let short = "-q --format csv -p . -b 100 -m 1g -d 1g";
    assert_eq!(run(long, &["--command", "SELECT 7 AS n"]), "n\n7\n");
    assert_eq!(run(short, &["-c", "SELECT 7 AS n"]), "n\n7\n");
    for flag in ["--rc", "-r", "--file", "-f"] {
        assert_eq!(run(short, &[flag, "query.sql"]), "n\n7\n");
    }
    for format in ["csv", "tsv", "table", "json", "nd-json", "automatic"] {
        assert!(run("-q --format", &[format, "-c", "SELECT 7 AS n"]).contains('7'));
    }
    for flag in ["-h", "--help", "-V", "--version"] {
        assert!(run(flag, &[]).contains("dfindex"));
    }
}

#[tokio::test]
async fn a_program_runs_the_shell_on_a_session_of_its_own() {
    let args = dfindex::Args::parse_from(["app", "-q", "-c", "SET index.mode = 'off'"]);
    let mut was_prepared = false;
    let prepare = async |state: SessionState| {
        was_prepared = true;
        Ok(state)
    };
    assert_eq!(dfindex::run(args, prepare).await, ExitCode::SUCCESS);
    assert!(was_prepared);
}
