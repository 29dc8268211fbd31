//! `dfindex maintain`, and `index.auto_refresh` in the shell.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command};

use crate::harness::{LOOKUP, Shell, finished, succeeded};

fn stale() -> Shell {
    let shell = Shell::new(&[env!("CARGO_BIN_EXE_dfindex")]);
    shell.write("0", 0, 1_000);
    shell.run("CREATE INDEX i ON t (k)");
    shell.write("1", 1_000, 2_000);
    shell
}

fn maintain(shell: &Shell, arguments: &[&str]) -> Child {
    shell.command().arg("maintain").args(arguments).spawn().unwrap()
}

#[test]
fn a_job_prints_a_line_for_each_action_and_then_has_nothing_to_do() {
    let shell = stale();
    let output = succeeded(maintain(&shell, &["t"]));
    assert!(output.lines().count() == 1 && output.contains("Z t: refresh i: files_indexed=1 "), "{output}");
    assert!(!shell.uses("i", LOOKUP).contains("UnionExec"));
    assert_eq!(succeeded(maintain(&shell, &["t/", "--memory-limit", "64m"])), "");
}

#[test]
fn a_job_goes_on_past_a_failure_and_then_fails() {
    let shell = stale();
    let (success, output, errors) = finished(maintain(&shell, &["missing", "t"]));
    assert!(!success && output.contains("refresh i: ") && errors.contains("missing"), "{output}{errors}");

    std::fs::remove_dir_all(shell.path("t/_indexes/manifests")).unwrap();
    let (success, output, _) = finished(maintain(&shell, &["t"]));
    assert!(!success && output.contains("t: refresh i failed: ") && output.contains("FULL"), "{output}");
}

#[test]
fn mistakes_are_named_at_the_start() {
    let shell = stale();
    for (arguments, problem) in [
        (&["t", "missing", "--every", "1s"][..], "missing"),
        (&["t", "--every", "30"], "such as"),
        (&["t", "--every", "0s"], "above zero"),
        (&[], "LOCATION"),
    ] {
        let (success, output, errors) = finished(maintain(&shell, arguments));
        assert!(!success && output.is_empty() && errors.contains(problem), "{output}{errors}");
    }
    let (success, _, errors) = finished(maintain(&shell, &["t", "--root", "elsewhere"]));
    assert!(success && errors.contains("t has no indexes"), "{errors}");
}

#[cfg(unix)]
#[test]
fn a_service_follows_its_table_until_sigterm() {
    let shell = stale();
    let mut service = maintain(&shell, &["t", "--every", "20ms"]);
    let mut lines = BufReader::new(service.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("refresh i: files_indexed=1")));
    std::fs::remove_file(shell.path("t/0.parquet")).unwrap();
    assert!(lines.any(|line| line.contains("refresh i: files_indexed=0 files_removed=1")));
    assert!(lines.any(|line| line.contains("optimize i: ")));
    assert!(Command::new("kill").arg(service.id().to_string()).status().unwrap().success());
    succeeded(service);
    shell.uses("i", LOOKUP);
}

#[test]
fn a_shell_that_waits_for_input_keeps_its_table_current() {
    let shell = stale();
    let waiting = shell.begin("SET index.auto_refresh = '10ms'");
    assert!((0..2_000).any(|_| shell.run("SELECT coverage FROM index_status('t')") == "coverage\n1.0\n"));
    succeeded(waiting);
}
