//! What reaches standard output in each format.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use crate::basics::shell;
use crate::harness::{finished, succeeded};

/// With none of the harness's flags.
fn start(arguments: &[&str]) -> Child {
    let mut command = Command::new(&shell().program[0]);
    command.args(arguments).env_clear().env("AWS_EC2_METADATA_DISABLED", "true");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn expected(format: &str, rows: u64) -> String {
    let each = |row: &dyn Fn(u64) -> String| (0..rows).map(row).collect::<Vec<_>>();
    match format {
        "csv" | "tsv" => format!("value\n{}", each(&|n| format!("{n}\n")).concat()),
        "json" => format!("[{}]\n", each(&|n| format!(r#"{{"value":{n}}}"#)).join(",")),
        _ => each(&|n| format!("{{\"value\":{n}}}\n")).concat(),
    }
}

const EXPORTS: [&str; 4] = ["csv", "tsv", "json", "nd-json"];

#[test]
fn an_export_has_every_row_and_nothing_else() {
    for format in EXPORTS {
        for rows in [0, 100_000] {
            // The rows would not fit in that much memory.
            let script = format!("CREATE VIEW v AS SELECT * FROM range({rows}); SELECT * FROM v");
            let (success, output, errors) = finished(start(&["--format", format, "-m", "100k", "-c", &script]));
            assert!(success && output == expected(format, rows), "{format}: {output:.100}{errors}");
            assert!(errors.contains("dfindex v") && errors.contains(&format!("{rows} row(s) fetched")), "{errors}");
        }
    }
}

#[test]
fn a_format_that_a_script_chooses_is_an_export_too() {
    let (_, output, errors) = finished(start(&["-c", "\\pset format csv\n\\quiet true\nSELECT * FROM range(20000)"]));
    assert!(output == expected("csv", 20_000) && errors.contains("Output format is Csv"), "{errors}");
}

#[test]
fn a_cap_holds_for_a_table_and_for_an_export_only_if_it_is_given() {
    let query = "SELECT * FROM range(20000)";
    for format in EXPORTS {
        assert_eq!(succeeded(start(&["-q", "--format", format, "--maxrows", "3", "-c", query])), expected(format, 3));
    }
    let (_, table, _) = finished(start(&["-c", query]));
    assert!(table.contains("| 39 ") && !table.contains("| 40 "), "{table}");
    assert!(table.contains("20000 row(s) fetched. (First 40 displayed"), "{table}");
    assert_eq!(succeeded(start(&["-q", "--maxrows", "inf", "-c", query])).lines().count(), 20_004);
}

#[test]
fn a_header_is_printed_for_no_rows_of_a_nested_type() {
    assert_eq!(succeeded(start(&["-q", "--format", "tsv", "-c", "SELECT [1] AS l, 2 AS n LIMIT 0"])), "l\tn\n");
}

#[test]
fn rows_are_streamed_and_a_reader_that_leaves_ends_the_shell_quietly() {
    let mut child = start(&["-q", "--format", "csv", "-c", "SELECT * FROM range(1000000000000)"]);
    let lines = BufReader::new(child.stdout.take().unwrap()).lines().take(3);
    assert_eq!(lines.map(Result::unwrap).collect::<Vec<_>>(), ["value", "0", "1"]);
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(141), Vec::new()));
}

#[test]
fn an_export_that_fails_midway_fails_the_shell() {
    let query = "SELECT 1 / (50000 - value) FROM range(100000)";
    let (success, output, errors) = finished(start(&["-q", "--format", "json", "-c", query]));
    assert!(!success && !output.ends_with("]\n") && errors.contains("Divide by zero"), "{errors}");
}

#[test]
fn a_table_can_be_piped_in_unless_the_statements_are() {
    let create = |name: &str| format!("CREATE EXTERNAL TABLE {name} STORED AS CSV LOCATION '/dev/stdin';");
    let shell = shell();
    let mut child = shell
        .command()
        .args(["-c", &create("a"), &create("b"), "SELECT sum(a.n * b.n) AS s FROM a, b"])
        .spawn()
        .unwrap();
    child.stdin.as_mut().unwrap().write_all(b"n\n1\n2\n").unwrap();
    assert_eq!(succeeded(child), "s\n9\n");

    let mut child = shell.command().spawn().unwrap();
    writeln!(child.stdin.as_mut().unwrap(), "{}", create("a")).unwrap();
    let (success, _, errors) = finished(child);
    assert!(!success && errors.contains("pass them with -c or -f"), "{errors}");
}
