//! Flags, scripts, streams and exit codes.

use std::io::Write;

use crate::harness::{LOOKUP, Shell, finished, go_through_the_lifecycle, succeeded};

pub fn shell() -> Shell {
    Shell::new(&[env!("CARGO_BIN_EXE_dfindex")])
}

pub fn with_table(rows: u64) -> Shell {
    let shell = shell();
    shell.write("a", 0, rows / 2);
    shell.write("b", rows / 2, rows);
    shell
}

#[test]
fn each_process_finds_what_the_last_one_left() {
    go_through_the_lifecycle(&shell());
}

#[test]
fn a_failed_statement_stops_a_command_or_file_and_not_a_pipe() {
    let (shell, script) = (with_table(100), "DROP INDEX nothing; SELECT 1 AS after;");
    std::fs::write(shell.path("script.sql"), script).unwrap();
    for arguments in [["-c", script], ["-f", "script.sql"]] {
        let (success, output, errors) = finished(shell.command().args(arguments).spawn().unwrap());
        assert!(!success && output.is_empty() && errors.contains("index named nothing"), "{errors}");
    }
    let (success, output, errors) = finished(shell.begin(script));
    assert!(success && output == "after\n1\n" && errors.contains("index named nothing"), "{errors}");
}

#[test]
fn a_script_runs_as_people_save_it() {
    let shell = with_table(1000);
    let script = format!(
        "\u{feff}-- Indexes; for t\r\n{}\r\n/* a; b */ create\r\n Index i on t (k) -- key\r\n;\r\n\\pset format json\r\nshow indexes",
        shell.register()
    );
    std::fs::write(shell.path("saved.sql"), script).unwrap();
    assert!(succeeded(shell.command().args(["-f", "saved.sql"]).spawn().unwrap()).contains(r#""index_name":"i""#));
    assert_eq!(shell.run(" -- note\rSELECT 1 AS n;\r"), "n\n1\n");
    shell.uses("i", LOOKUP);
}

#[test]
fn backslash_commands_work_in_a_pipe() {
    let mut child = with_table(10).command().current_dir("/").spawn().unwrap();
    write!(child.stdin.as_mut().unwrap(), "CREATE TABLE numbers AS VALUES (1);\n\\d\n\\q\nSELECT 'unreached';")
        .unwrap();
    let output = succeeded(child);
    assert!(output.contains("numbers") && !output.contains("unreached"), "{output}");
}

#[test]
fn a_warning_is_one_line_on_standard_error() {
    let shell = with_table(1000);
    shell.run("CREATE INDEX i ON t (k)");
    let expected = shell.run(LOOKUP);
    std::fs::remove_dir_all(shell.path("t/_indexes/segments")).unwrap();
    let (success, output, errors) = finished(shell.start(LOOKUP));
    assert!(success && output == expected && errors.lines().count() == 1 && errors.contains("WARN"), "{errors}");
}

pub fn create_six_indexes_at_once(shell: &Shell) {
    let builds: Vec<_> =
        (0..6).map(|number| shell.start(&format!("CREATE INDEX i{number} ON t (id + {})", number + 1))).collect();
    builds.into_iter().for_each(|build| drop(succeeded(build)));
    for number in 0..6 {
        assert!(shell.run(&format!("VERIFY INDEX i{number}")).contains(",ok,"));
    }
}

#[test]
fn six_processes_create_indexes_at_once() {
    create_six_indexes_at_once(&with_table(4000));
}

/// Each `sql` block of the manual, in order, as one script for each page.
#[test]
fn the_manuals_examples_run() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let pages = std::fs::read_dir(root.join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain([root.join("README.md")]);
    let events = "COPY (SELECT to_timestamp_seconds(1767225600 + value) AS ts, md5('' || value) AS trace_id, value % 2000 AS user_id, \
                  CASE WHEN value % 97 = 7 THEN 'error' ELSE 'ok' END AS status, '/p/' || value AS url, value * 0.5 AS amount \
                  FROM range(20000)) TO 'data/events/0.parquet'";
    let mut statements = 0;
    for page in pages.filter(|page| page.extension().is_some_and(|extension| extension == "md")) {
        let text = std::fs::read_to_string(&page).unwrap();
        let script: String = text.split("```sql\n").skip(1).map(|block| block.split("```").next().unwrap()).collect();
        let shell = shell();
        let register = "CREATE EXTERNAL TABLE IF NOT EXISTS events STORED AS PARQUET LOCATION 'data/events/'";
        let setup = if script.contains("CREATE EXTERNAL TABLE events") { vec![events] } else { vec![events, register] };
        if !script.is_empty() {
            println!("{}", page.display());
            succeeded(shell.command().arg("-c").args(setup).arg(format!(" {script}")).spawn().unwrap());
        }
        statements += script.matches(';').count();
    }
    assert!(statements > 20, "{statements}");
}
