//! Runs statements in a shell process, for the conformance tests of the shell and the cluster.

use std::fs::File;

use crate::harness::Shell;
use crate::suite::{Answer, Table};

/// Runs `statements` on the table in one new process, and returns the CSV rows or the error of each.
pub fn run_script(shell: &Shell, table: &Table, statements: &[String]) -> Vec<Result<Answer, String>> {
    // `\quiet` prints this line, which divides the results without running a query.
    const DIVIDER: &str = "Quiet mode is true\n";
    let mut script =
        format!("{}; SET index.mode = 'force'; SET datafusion.explain.format = 'indent';\n", table.registration());
    statements.iter().for_each(|sql| script += &format!("\\quiet\n{sql};\n"));
    std::fs::write(shell.path("script"), script).unwrap();

    // One file for both streams keeps each error in its place. A piped shell goes on after one.
    let (input, output) = (File::open(shell.path("script")).unwrap(), File::create(shell.path("output")).unwrap());
    let status = shell.command().stdin(input).stdout(output.try_clone().unwrap()).stderr(output).status().unwrap();
    let output = std::fs::read_to_string(shell.path("output")).unwrap();
    let results: Vec<_> = output.split(DIVIDER).skip(1).map(parse_result).collect();
    assert!(output.starts_with(DIVIDER) && results.len() == statements.len(), "{output}");
    assert_eq!(status.success(), results.iter().all(Result::is_ok), "{output}");
    results
}

fn parse_result(text: &str) -> Result<Answer, String> {
    if text.lines().any(|line| line.starts_with("Error: ")) {
        return Err(text.into());
    }
    let mut lines = text.lines().map(|line| {
        line.split(',').map(|cell| if cell.is_empty() { "NULL" } else { cell }).collect::<Vec<_>>().join("|")
    });
    Ok(Answer { header: Some(lines.next().unwrap_or_default()), rows: lines.collect() })
}
