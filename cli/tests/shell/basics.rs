//! Flags, scripts, streams and exit codes.

use std::io::Write;
use std::process::{Command, ExitCode};

use clap::Parser;
use datafusion::execution::SessionState;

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

#[test]
fn a_failed_statement_stops_a_command_or_file_and_fails_a_pipe_at_its_end() {
    let (shell, script) = (with_table(100), "DROP INDEX nothing; SELECT 1 AS after;");
    std::fs::write(shell.path("script.sql"), script).unwrap();
    for arguments in [["-c", script], ["-f", "script.sql"]] {
        let (success, output, errors) = finished(shell.command().args(arguments).spawn().unwrap());
        assert!(!success && output.is_empty() && errors.contains("index named nothing"), "{errors}");
    }
    let (success, output, errors) = finished(shell.begin(script));
    assert!(!success && output == "after\n1\n" && errors.contains("index named nothing"), "{errors}");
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
fn backslash_commands_list_indexes() {
    let shell = with_table(10);
    assert!(!shell.run("\\d t").contains("index_name"));
    shell.run("CREATE INDEX ON t (k)");
    for command in ["\\di", "\\di t", "\\d t"] {
        let output = shell.run(command);
        assert!(output.contains("t_k_idx,CREATE INDEX t_k_idx ON t (k),"), "{output}");
        assert_eq!(output.contains("column_name"), command == "\\d t");
    }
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

#[test]
fn startup_files_run_before_commands_and_files() {
    let shell = shell();
    std::fs::write(shell.path("rc.sql"), "CREATE TABLE n AS VALUES (7);").unwrap();
    std::fs::write(shell.path("query.sql"), "SELECT * FROM n").unwrap();
    for arguments in [["-c", "SELECT * FROM n"], ["-f", "query.sql"]] {
        assert_eq!(succeeded(shell.command().args(["-r", "rc.sql"]).args(arguments).spawn().unwrap()), "column1\n7\n");
    }
    // As in datafusion-cli, the default one is for a shell that reads its standard input.
    std::fs::write(shell.path(".datafusionrc"), "SELECT 1 AS rc;").unwrap();
    assert_eq!(succeeded(shell.command().args(["-c", "SELECT 2 AS n"]).spawn().unwrap()), "n\n2\n");
    assert_eq!(succeeded(shell.command().spawn().unwrap()), "rc\n1\n");
}

#[test]
fn a_strict_verify_that_finds_damage_fails_even_a_piped_shell() {
    let shell = with_table(1000);
    assert!(shell.run("CREATE INDEX i ON t (k); VERIFY INDEX i STRICT").contains("i,ok,"));
    std::fs::remove_dir_all(shell.path("t/_indexes/segments")).unwrap();
    assert!(shell.run("VERIFY INDEX i").contains("i,damaged,"));
    for child in [shell.start("VERIFY INDEX i STRICT"), shell.begin("VERIFY INDEX i STRICT; SELECT 1")] {
        let (success, _, errors) = finished(child);
        assert!(!success && errors.contains("index i on t is damaged"), "{errors}");
    }
}

#[test]
fn a_chain_past_the_limit_is_refused_and_a_long_one_runs() {
    let shell = shell();
    let run = |term: &str, operator: &str, count: usize| {
        let chain = vec![term; count].join(operator);
        std::fs::write(shell.path("long.sql"), format!("SELECT {chain} AS n FROM range(1)")).unwrap();
        finished(shell.command().args(["-f", "long.sql"]).spawn().unwrap())
    };
    let (success, _, errors) = run("value = 1", " OR ", 20_000);
    assert!(!success && errors.contains("limit of 10000 operators"), "{errors}");
    assert_eq!(run("value = 0", " OR ", 9_000).1, "n\ntrue\n");
}

/// Without profiling a lookup reads the disk itself, so this is the one way to see its reads.
#[test]
fn store_profiling_sees_every_read_once_from_when_it_is_turned_on() {
    let shell = with_table(1000);
    shell.run("CREATE INDEX i ON t (k)");
    // This caches the index's directory, and of its block only the keys.
    let keys = "SELECT k FROM t WHERE k = 7";
    let script = format!(
        "{0} DROP TABLE t; {0} {keys};\n\\quiet false\n\\object_store_profiling trace\n{LOOKUP};",
        shell.register()
    );
    let (success, output, errors) = finished(shell.command().args(["-c", &script]).spawn().unwrap());
    assert!(success && output == shell.run(keys) + &shell.run(LOOKUP), "{output}{errors}");
    let gets = |file: &str| errors.lines().filter(|line| line.contains("operation=Get") && line.contains(file)).count();
    assert!(gets(".dfi") == 1 && gets("a.parquet") > 0 && gets("b.parquet") > 0, "{errors}");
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
        assert!(!script.contains("://"), "{} would have a test reach another machine", page.display());
        let shell = shell();
        if script.contains("'data/orders'") {
            write_delta_orders(&shell);
        }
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

fn write_delta_orders(shell: &Shell) {
    let rows = "COPY (SELECT value AS customer_id FROM range(100)) TO 'data/orders/0.parquet'";
    succeeded(shell.command().args(["-c", rows]).spawn().unwrap());
    let size = shell.path("data/orders/0.parquet").metadata().unwrap().len();
    let schema = r#"{"type":"struct","fields":[{"name":"customer_id","type":"long","nullable":true,"metadata":{}}]}"#;
    let commit = format!(
        r#"{{"protocol":{{"minReaderVersion":1,"minWriterVersion":2}}}}
{{"metaData":{{"id":"1","format":{{"provider":"parquet","options":{{}}}},"schemaString":{schema:?},"partitionColumns":[],"configuration":{{}}}}}}
{{"add":{{"path":"0.parquet","partitionValues":{{}},"size":{size},"modificationTime":0,"dataChange":true}}}}"#
    );
    std::fs::create_dir(shell.path("data/orders/_delta_log")).unwrap();
    std::fs::write(shell.path("data/orders/_delta_log/00000000000000000000.json"), commit).unwrap();
}
