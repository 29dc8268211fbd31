//! Running a shell on a scratch table. The cluster's tests use this file too.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

pub struct Shell {
    pub scratch: TempDir,
    /// The program and its first arguments.
    pub program: Vec<String>,
    /// The folder of the table `t`.
    pub location: String,
    pub environment: Vec<(&'static str, String)>,
}

impl Shell {
    pub fn new(program: &[&str]) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let location = format!("{}/t/", scratch.path().display());
        Self { scratch, program: program.iter().map(ToString::to_string).collect(), location, environment: Vec::new() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// With none of the caller's credentials, and no search for a metadata service.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program[0]);
        command.args(&self.program[1..]).args(["--quiet", "--format", "csv"]).current_dir(self.scratch.path());
        command
            .env_clear()
            .env("HOME", self.scratch.path())
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .envs(self.environment.clone());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn register(&self) -> String {
        format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{}'; SET index.mode = 'force';", self.location)
    }

    /// Starts a process that runs `sql` on the table.
    pub fn start(&self, sql: &str) -> Child {
        self.command().args(["-c", &self.register(), sql]).spawn().unwrap()
    }

    /// The output of `sql`, which must succeed with no warning.
    pub fn run(&self, sql: &str) -> String {
        succeeded(self.start(sql))
    }

    /// Writes the rows `first..end` as a file of the table.
    pub fn write(&self, name: &str, first: u64, end: u64) {
        let rows = format!("SELECT value AS id, value % 100 AS k, md5('' || value) AS v FROM range({first}, {end})");
        succeeded(
            self.command()
                .args(["-c", &format!("COPY ({rows}) TO '{}{name}.parquet'", self.location)])
                .spawn()
                .unwrap(),
        );
    }

    /// Checks a query on `t` against an in-memory table. Returns its plan, with metrics.
    pub fn check(&self, query: &str) -> String {
        let in_memory = query.replace(" t ", " twin ");
        let output = self.run(&format!(
            "CREATE TABLE twin AS SELECT * FROM t; {query}; SELECT 1 AS cut; {in_memory}; SELECT 1 AS cut; \
             SET datafusion.explain.format = 'indent'; EXPLAIN ANALYZE {query}"
        ));
        let [rows, expected, plan] = output.split("cut\n1\n").collect::<Vec<_>>()[..] else { panic!("{output}") };
        assert!(rows == expected && rows.lines().count() > 1, "{query}\n{rows}\n{expected}");
        plan.into()
    }

    /// Checks the rows, and that `index` was used.
    pub fn uses(&self, index: &str, query: &str) -> String {
        let plan = self.check(query);
        assert!(plan.contains(&format!("index={index},")) && plan.contains("file_groups_read="), "{plan}");
        plan
    }

    /// A piped shell that has registered the table, and has just been given `sql`.
    pub fn begin(&self, sql: &str) -> Child {
        let mut child = self.command().spawn().unwrap();
        let input = child.stdin.as_mut().unwrap();
        writeln!(input, "{} SELECT 1 AS ready;", self.register()).unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).lines().take(2).for_each(|line| drop(line.unwrap()));
        writeln!(input, "{sql};").unwrap();
        child
    }
}

/// Whether the process succeeded, its output, and its errors.
pub fn finished(child: Child) -> (bool, String, String) {
    let output = child.wait_with_output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[track_caller]
pub fn succeeded(child: Child) -> String {
    let (success, output, errors) = finished(child);
    // A table's first index has this notice.
    assert!(success && errors.lines().all(|line| line.contains("made the folder")), "{output}{errors}");
    output
}

pub const LOOKUP: &str = "SELECT * FROM t WHERE k = 7 ORDER BY id";

/// The main job and the lifecycle, with a new process for each step.
pub fn go_through_the_lifecycle(shell: &Shell) {
    for number in 0..4 {
        shell.write(&number.to_string(), number * 6_000, (number + 1) * 6_000);
    }
    assert!(shell.run("CREATE INDEX i ON t (k) WITH (file_groups = 8)").contains("i,created,4,0,24000,"));
    assert!(shell.uses("i", LOOKUP).contains("file_groups_read=1"));

    shell.write("4", 24_000, 25_000);
    shell.write("0", 30_007, 31_000);
    shell.uses("i", LOOKUP);
    assert!(shell.run("REFRESH INDEX i").contains("i,refreshed,2,1,1993,6000,"));
    shell.run("INSERT INTO t SELECT id + 100000, k, v FROM t WHERE id = 6007");
    assert!(shell.run("SHOW INDEXES").contains(",V2,8,19994,"));

    shell.run("CALL create_savepoint('t', 's'); OPTIMIZE INDEX i; ALTER INDEX i SET (version = 'V1')");
    assert!(shell.uses("i", LOOKUP).contains("file_groups_read=8"));
    shell.run("DROP INDEX i; CALL clean('t', retain => 1); CALL restore_savepoint('t', 's')");
    assert!(shell.uses("i", LOOKUP).contains("file_groups_read=1"));
    assert!(shell.run("VERIFY INDEX i").contains("i,ok,6,19994,0,0,0,0,"));
    assert_eq!(shell.run("SELECT count(*) AS n FROM table_snapshot('t')"), "n\n19994\n");
}

/// Indexes of tokens and on a field of JSON, with a new process for each step.
pub fn search_text_lists_and_json(shell: &Shell) {
    const JSON: &str = r#"('{"k": ' || k || '}')"#;
    shell.write("0", 0, 3_000);
    shell.write("1", 3_000, 6_000);
    shell.run(&format!(
        "CREATE INDEX text ON t USING NGRAM (v) WITH (file_groups = 4); \
         CREATE INDEX list ON t USING INVERTED ([k, -id]); CREATE INDEX json ON t ({JSON} ->> 'k')"
    ));
    shell.write("2", 6_000, 6_500);
    shell.run("REFRESH INDEX text; OPTIMIZE INDEX text; VERIFY INDEX text STRICT; VERIFY INDEX list STRICT");
    shell.uses(
        "text",
        "SELECT id FROM t WHERE v ILIKE '%ABC%' AND to_uuid(v) > '80000000-0000-0000-0000-000000000000' ORDER BY id",
    );
    shell.uses("list", "SELECT id FROM t WHERE array_has_any([k, -id], [7, -8]) ORDER BY id");
    shell.uses("json", &format!("SELECT id, {JSON} ->> 'k' AS k FROM t WHERE {JSON} ->> 'k' = '7' ORDER BY id"));
}
