//! The catalog, spans, printed values and errors, as a person at the shell meets them.

use std::fs;

use crate::basics::shell;
use crate::harness::{Shell, finished, succeeded};

const ODD_VALUES: &str = r#"SELECT [1, NULL] AS l, {a: 'x"y', b: NULL} AS s, map([7], ['v']) AS m, j->'user' AS user,
    j->'n' AS n, j->'none' AS none, '8f14e45fceea167a5a36dedd4bea2543'::uuid AS u
    FROM (VALUES ('{"user": {"id":' || chr(10) || '7}, "n": "s"}')) AS v (j)"#;
const UUID: &str = "8f14e45f-ceea-167a-5a36-dedd4bea2543";

fn run(shell: &Shell, arguments: &[&str]) -> (bool, String, String) {
    finished(shell.command().args(arguments).spawn().unwrap())
}

fn output_of(shell: &Shell, sql: &str) -> String {
    succeeded(shell.command().args(["-c", sql]).spawn().unwrap())
}

#[test]
fn a_later_shell_finds_the_tables_and_the_index_root_and_a_job_adds_nothing() {
    let mut shell = shell();
    shell.write("0", 0, 3_000);
    let first = "SET index.root = 'roots'; SET index.mode = 'force'; \
                 CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 't/'; CREATE INDEX i ON t (k)";
    assert!(run(&shell, &["--catalog", "shop.sql", "-c", first]).0);
    let remembered = fs::read_to_string(shell.path("shop.sql")).unwrap();

    shell.write("1", 3_000, 4_000);
    shell.environment.push(("DFINDEX_CATALOG", "shop.sql".into()));
    let (success, output, errors) = run(&shell, &["maintain", "t/"]);
    assert!(success && output.contains("refresh"), "{output}{errors}");
    let later = "SELECT count(v) AS n FROM t WHERE k = 7; SELECT indexes, files_scanned FROM index_queries()";
    assert_eq!(run(&shell, &["-p", "/", "-c", later]).1, "n\n40\nindexes,files_scanned\ni,0\n");
    assert_eq!(fs::read_to_string(shell.path("shop.sql")).unwrap(), remembered);
}

#[test]
fn spans_reach_the_log_on_request() {
    let mut shell = shell();
    shell.write("0", 0, 3_000);
    shell.run("CREATE INDEX i ON t (k)");
    shell.environment.push(("RUST_LOG", "datafusion_index=debug".into()));
    let (success, _, log) = finished(shell.start("SELECT v FROM t WHERE k = 7"));
    for part in ["planning took ", "listing took ", "index=\"i\"", "lookup took ", "fetch took "] {
        assert!(success && log.contains(part), "{part}: {log}");
    }
}

#[test]
fn nested_values_json_and_uuids_print_in_every_format_and_copy_writes_the_same() {
    let shell = shell();
    let csv = format!(
        "l,s,m,user,n,none,u\n{},{UUID}\n",
        r#""[1,null]","{""a"":""x\""y"",""b"":null}","{""7"":""v""}","{""id"":7}","""s""","#
    );
    let json =
        format!("{}\"u\":\"{UUID}\"}}\n", r#"{"l":[1,null],"s":{"a":"x\"y"},"m":{"7":"v"},"user":{"id":7},"n":"s","#);
    let in_format = |format: &str| output_of(&shell, &format!("\\pset format {format}\n{ODD_VALUES}"));
    assert_eq!(in_format("csv"), csv);
    assert_eq!(in_format("nd-json"), json);
    assert_eq!(in_format("json"), format!("[{}]\n", json.trim()));
    assert!(in_format("tsv").contains("\n[1,null]\t"));
    let table = in_format("table");
    assert!(table.contains(r#"| {"id":7} | "s" | NULL |"#) && table.contains(UUID), "{table}");

    for (name, expected) in [("odd.csv", csv), ("odd.jsonl", json), ("odd.tsv", in_format("tsv"))] {
        output_of(&shell, &format!("COPY ({ODD_VALUES}) TO '{name}'"));
        assert_eq!(fs::read_to_string(shell.path(name)).unwrap(), expected);
    }
    let (success, _, errors) = run(&shell, &["-c", &format!("COPY ({ODD_VALUES}) TO 'odd.parquet'")]);
    assert!(!success && errors.contains("no type for the JSON value user"), "{errors}");
}

#[test]
fn copy_takes_its_format_and_compression_from_the_name() {
    let shell = shell();
    for (name, start) in
        [("a.csv.gz", &b"\x1f\x8b"[..]), ("b.JSONL.zst", b"\x28\xb5"), ("c.ndjson", b"{"), ("d.tsv", b"k\tv")]
    {
        let sql =
            format!("COPY (SELECT value AS k, 'x' AS v FROM range(5)) TO '{name}'; SELECT sum(k) AS n FROM '{name}'");
        assert_eq!(output_of(&shell, &sql), "count\n5\nn\n10\n", "{name}");
        assert!(fs::read(shell.path(name)).unwrap().starts_with(start), "{name}");
    }
}

#[test]
fn a_declared_table_takes_its_compression_from_the_name() {
    let sql = "COPY (SELECT 7 AS k) TO 'a.csv.gz'; CREATE EXTERNAL TABLE a STORED AS CSV LOCATION 'a.csv.gz'; FROM a";
    assert_eq!(output_of(&shell(), sql), "count\n1\nk\n7\n");
}

#[test]
fn the_target_of_a_copy_is_never_a_glob_or_a_url() {
    let shell = shell();
    for name in ["r[1].csv", "d [2]/x.csv", "what?.csv", "*.csv", "log-12:00.csv", "t/../50%25 #[.csv"] {
        output_of(&shell, &format!("COPY (SELECT 7 AS k) TO '{name}'"));
        assert_eq!(fs::read_to_string(shell.path(name.trim_start_matches("t/../"))).unwrap(), "k\n7\n", "{name}");
    }
    output_of(&shell, "COPY (SELECT 7 AS k) TO 'parts[1]/' STORED AS CSV");
    assert_eq!(fs::read_dir(shell.path("parts[1]")).unwrap().count(), 1);
}

#[test]
fn json_keeps_each_of_two_columns_of_one_name() {
    let (shell, query) = (shell(), "SELECT a.value, b.value, 9 AS value_1 FROM range(1) a, range(5, 6) b");
    let json = "{\"value\":0,\"value_2\":5,\"value_1\":9}\n";
    assert_eq!(output_of(&shell, &format!("\\pset format nd-json\n{query}")), json);
    output_of(&shell, &format!("COPY ({query}) TO 'both.jsonl'"));
    assert_eq!(fs::read_to_string(shell.path("both.jsonl")).unwrap(), json);
}

#[test]
fn a_copy_or_insert_that_fails_leaves_no_file_and_keeps_the_old_one() {
    fn files_in(folder: &std::path::Path) -> Vec<String> {
        let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        entries
            .flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path.display().to_string()] })
            .collect()
    }
    let shell = shell();
    shell.write("0", 0, 10);
    fs::write(shell.path("old.csv"), "kept").unwrap();
    let before = files_in(shell.scratch.path());
    // The wide rows are more than is sent in one request.
    let failing = |width| {
        format!(
            "SELECT value AS id, value % 2 AS k, repeat('x', {width}) || (1 / (value - 59999)) AS v FROM range(60000)"
        )
    };
    for sql in [
        format!("COPY ({}) TO 'new.parquet'", failing(1)),
        format!("COPY ({}) TO 'old.csv'", failing(1)),
        format!("COPY ({}) TO 'old.csv'", failing(400)),
        format!("COPY ({}) TO 'parts/' STORED AS JSON PARTITIONED BY (k)", failing(1)),
        format!("INSERT INTO t {}", failing(1)),
    ] {
        let (success, _, errors) = finished(shell.start(&sql));
        assert!(!success && errors.contains("Divide by zero"), "{sql}: {errors}");
        assert_eq!(files_in(shell.scratch.path()), before, "{sql}");
    }
    assert_eq!(fs::read_to_string(shell.path("old.csv")).unwrap(), "kept");
}

#[test]
fn errors_read_as_sentences_and_have_hints() {
    let shell = shell();
    shell.write("0", 0, 10);
    fs::write(shell.path("notes.txt"), "text").unwrap();
    for (sql, expected) in [
        ("SELEC 1", "Error: syntax error: Expected: an SQL statement, found: SELEC at Line: 1, Column: 1\n"),
        ("SELECT 'a'::int", "Error: Cannot cast string 'a' to value of Int32 type\n"),
        ("SELECT * FROM t WHERE k = %s", "write ? in place of %s"),
        ("SELECT * FROM t WHERE k IN (%(key)s)", "write $name in place of %(name)s"),
        ("SELECT * FROM t WHERE k = :key", "write $key in place of :key"),
        ("FROM 't/O.parquet'", "there is no such file or folder as 't/O.parquet': relative paths start from /"),
        ("FROM 'missing.csv.gz'", "there is no such file"),
        ("FROM 'tt/*.parquet'", "there is no such file"),
        ("FROM read_parquet('t/0.parquet')", "write the path alone"),
        ("FROM index_queries", "write index_queries(…)"),
        ("FROM 'notes.txt'", "give its format"),
        ("CREATE VIEW events AS FROM t; FROM evnts", "not found (did you mean events?)"),
    ] {
        let (success, _, errors) = finished(shell.start(sql));
        assert!(!success && errors.contains(expected), "{sql}: {errors}");
    }
}
