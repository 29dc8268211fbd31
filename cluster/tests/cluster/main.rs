//! A real scheduler, executors and shells, as processes on 127.0.0.1.

#[path = "../../../cli/tests/shell/harness.rs"]
mod harness;
#[path = "../../../tests/conformance/script.rs"]
mod script;
#[path = "../../../tests/conformance/suite.rs"]
#[expect(dead_code, reason = "lookup counts leave out what executors read")]
mod suite;

mod conformance;

use std::fs::File;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use harness::{LOOKUP, Shell, finished, go_through_the_lifecycle, search_text_lists_and_json};

const PROGRAM: &str = env!("CARGO_BIN_EXE_dfindex-cluster");

struct Server {
    process: Child,
    log: PathBuf,
}

impl Server {
    fn start(shell: &Shell, name: &str, arguments: &[&str]) -> Self {
        let (log, mut command) = (shell.path(name), Command::new(PROGRAM));
        command
            .args(arguments)
            .env_clear()
            .env("TMPDIR", shell.scratch.path())
            .env("AWS_EC2_METADATA_DISABLED", "true");
        command.env("RUST_LOG", "warn,dfindex_cluster=info,ballista_executor=info").stderr(File::create(&log).unwrap());
        Self { process: command.spawn().unwrap(), log }
    }

    fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    /// The rest of the first line that has `text`.
    fn wait_for(&self, text: &str) -> String {
        let started = Instant::now();
        loop {
            if let Some((_, rest)) = self.log().split_once(text).filter(|(_, rest)| rest.contains('\n')) {
                return rest.lines().next().unwrap().into();
            }
            assert!(started.elapsed() < Duration::from_secs(120), "no {text:?} in:\n{}", self.log());
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// A shell on a new cluster, its scheduler, and its two executors.
fn cluster() -> (Shell, Server, [Server; 2]) {
    let mut shell = Shell::new(&[PROGRAM, "shell", "--scheduler"]);
    let scheduler =
        Server::start(&shell, "scheduler", &["scheduler", "--bind", "127.0.0.1:0", "--executor-timeout", "10"]);
    let address = scheduler.wait_for("listening on ");
    let executors =
        ["one", "two"].map(|name| Server::start(&shell, name, &["executor", "--scheduler", &address, "--cores", "1"]));
    executors.iter().for_each(|executor| drop(executor.wait_for("Starting poll work loop")));
    shell.program.push(address);
    shell.environment.push(("DATAFUSION_EXECUTION_TARGET_PARTITIONS", "4".into()));
    (shell, scheduler, executors)
}

#[test]
fn both_executors_build_and_the_lifecycle_runs_on_the_cluster() {
    let (shell, _scheduler, executors) = cluster();
    go_through_the_lifecycle(&shell);
    for executor in &executors {
        assert!(
            ["read the entries of i", "write the file groups of i"].iter().all(|task| executor.log().contains(task)),
            "{}",
            executor.log()
        );
    }
}

#[test]
fn text_lists_and_json_are_indexed_and_searched_on_the_cluster() {
    let (shell, _scheduler, executors) = cluster();
    search_text_lists_and_json(&shell);
    assert!(executors.iter().any(|executor| executor.log().contains("read the entries of text")));
}

#[test]
fn a_delta_table_is_read_by_the_client_and_a_build_on_it_is_refused_by_name() {
    let (shell, _scheduler, _executors) = cluster();
    let golden = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/data/golden/format-1-delta");
    let run = |sql: &str| {
        let open = format!("CREATE EXTERNAL TABLE d STORED AS DELTA LOCATION '{golden}'");
        finished(shell.command().args(["-c", &shell.register(), &open, sql]).spawn().unwrap())
    };
    shell.write("a", 0, 200);
    let joined = "SELECT d.id FROM d JOIN t ON d.id = t.id WHERE key = 7 ORDER BY 1";
    assert_eq!(run(joined), (true, "id\n57\n107\n157\n".into(), String::new()));
    assert!(run("EXPLAIN ANALYZE SELECT * FROM d WHERE key = 7").1.contains("IndexLookupExec: index=by_k"));
    let (succeeded, _, errors) =
        run(&format!("SET index.root = '{}'; CREATE INDEX i ON d (id)", shell.path("root").display()));
    assert!(!succeeded && errors.contains("a Delta table") && errors.contains("local session"), "{errors}");
}

#[test]
fn every_layout_and_setting_works_and_a_local_process_reads_the_result() {
    let (shell, _scheduler, _executors) = cluster();
    for number in 0..4 {
        shell.write(&number.to_string(), number * 6_000, (number + 1) * 6_000);
    }
    shell.run(
        "CREATE INDEX ranges ON t USING BTREE (id) WITH (file_groups = 4); CREATE LOCAL INDEX local ON t (v); \
         CREATE INDEX partial ON t (k) INCLUDE (v) WHERE id % 2 = 1",
    );
    assert_eq!(std::fs::read_dir(shell.path("t/_indexes/seek")).unwrap().count(), 4);
    shell.write("new", 24_000, 24_100);
    assert!(
        shell.uses("ranges", "SELECT * FROM t WHERE id BETWEEN 100 AND 120 ORDER BY id").contains("file_groups_read=1")
    );
    shell.uses("ranges", "SELECT * FROM t ORDER BY id DESC LIMIT 150");
    shell.uses("local", "SELECT count(*) AS n FROM t WHERE v LIKE 'a%'");
    shell.uses(
        "partial",
        "SELECT k, count(*) AS n, max(v) AS most FROM t WHERE id % 2 = 1 AND k < 9 GROUP BY k ORDER BY k",
    );
    shell.uses("ranges", "SELECT a.id, b.v FROM t a JOIN t b ON a.k = b.k WHERE a.id = 7 ORDER BY 2");

    let explain = |setting: &str| {
        shell.run(&format!(
            "{setting}; SET datafusion.explain.format = 'indent'; EXPLAIN ANALYZE SELECT * FROM t WHERE id = 7"
        ))
    };
    assert!(!explain("SET index.mode = 'off'").contains("index="));
    assert!(explain("SET index.root = 'elsewhere'; CREATE INDEX moved ON t (id)").contains("index=moved,"));
    assert!(shell.path("elsewhere/_indexes").exists());

    tokio::runtime::Runtime::new().unwrap().block_on(async {
        use datafusion_index::SessionContextIndexExt;
        let local = datafusion::prelude::SessionContext::new().with_indexes();
        local.register_parquet("t", &shell.location, Default::default()).await.unwrap();
        let indexes = local.table_indexes("t").await.unwrap();
        for (name, entries) in [("ranges", 24_000), ("local", 24_000), ("partial", 12_000)] {
            let verified = indexes.verify(name).await.unwrap();
            assert!(verified.is_ok() && verified.entries_checked == entries, "{verified:?}");
        }
    });
}

#[test]
fn a_joins_small_side_drives_a_lookup() {
    let (shell, _scheduler, _executors) = cluster();
    shell.write("0", 0, 12_000);
    shell.write("1", 12_000, 24_000);
    shell.run("CREATE INDEX i ON t (id)");
    shell.write("new", 24_000, 24_100);
    let small = shell.path("small.parquet").display().to_string();
    let wide = shell.path("wide.parquet").display().to_string();
    shell.run(&format!("COPY (SELECT value AS n, repeat(md5('' || value), 1000) AS text FROM range(200)) TO '{wide}'"));
    shell.run(&format!("COPY (SELECT nullif(value * 1001, 0) AS n, value % 3 AS class FROM range(30)) TO '{small}'"));
    for query in [
        format!("SELECT s.class, a.* FROM t a JOIN '{small}' s ON a.id = s.n WHERE s.class = 0 ORDER BY id"),
        format!("SELECT s.n, a.v FROM '{small}' s LEFT JOIN t a ON a.id = s.n ORDER BY 1"),
        format!("SELECT v FROM t a WHERE id IN (SELECT n FROM '{small}') ORDER BY id"),
        format!("SELECT n FROM '{small}' s WHERE NOT EXISTS (SELECT 1 FROM t a WHERE a.id = s.n) ORDER BY n"),
        "SELECT w.n, a.v FROM (VALUES (7), (7), (24001)) AS w (n) JOIN t a ON a.id = w.n ORDER BY 1".into(),
        "SELECT b.v FROM t a JOIN t b ON b.id = a.k WHERE a.v LIKE '00%' ORDER BY 1".into(),
    ] {
        assert!(shell.uses("i", &query).contains("rows_read_ahead="), "{query}");
    }
    for query in [
        format!("SELECT count(*) AS n FROM t a LEFT JOIN '{small}' s ON a.id = s.n"),
        format!("SELECT count(*) AS n FROM t a WHERE id NOT IN (SELECT n FROM '{small}')"),
        "SELECT count(*) AS n FROM t a JOIN t b ON b.id = a.id WHERE a.k < 90".into(),
        format!("SELECT max(length(s.text) + a.k) AS n FROM t a JOIN '{wide}' s ON a.id = s.n"),
    ] {
        assert!(!shell.check(&query).contains("index=i,"), "{query}");
    }
    shell.check(&format!("SELECT count(*) AS n FROM t a JOIN '{small}' s ON a.id = s.n WHERE s.class = 9"));
}

#[test]
fn a_build_reports_its_progress_and_hashes_the_files() {
    use datafusion_index::{IndexSpec, SessionContextIndexExt, Stage};
    let (shell, _scheduler, _executors) = cluster();
    for number in 0..4 {
        shell.write(&number.to_string(), number * 6_000, (number + 1) * 6_000);
    }
    let (sender, reports) = std::sync::mpsc::channel();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        use datafusion::prelude::{SessionContext, col};
        let state = dfindex_cluster::connect(shell.program.last().unwrap(), SessionContext::new().state()).await;
        let context = SessionContext::from(state.unwrap());
        context.register_parquet("t", &shell.location, Default::default()).await.unwrap();
        let indexes = context.table_indexes("t").await.unwrap().with_progress(move |own| sender.send(own).unwrap());
        indexes.create(IndexSpec::new("i").with_key(col("k"))).await.unwrap();
    });
    let reports: Vec<_> = reports.try_iter().map(|own| (own.stage, own.done, own.total)).collect();
    assert_eq!(
        [reports[0], reports[reports.len() - 1]],
        [(Stage::Reading, 0, 24_000), (Stage::Writing, 24_000, 24_000)]
    );
    assert_eq!(std::fs::read_dir(shell.path("t/_indexes/tasks")).unwrap().count(), 0);

    std::fs::rename(shell.path("t/0.parquet"), shell.path("t/moved.parquet")).unwrap();
    assert!(shell.run("REFRESH INDEX i").contains("i,refreshed,0,0,0,"));
}

/// Each has the same rows, of which one has `k = 7`.
fn write_files_with_long_names(shell: &Shell, count: usize) {
    shell.write("0", 0, 20);
    for number in 1..count {
        std::fs::copy(shell.path("t/0.parquet"), shell.path(&format!("t/{number:0240}.parquet"))).unwrap();
    }
}

#[test]
fn a_task_names_many_files_by_their_ids() {
    let (shell, _scheduler, _executors) = cluster();
    write_files_with_long_names(&shell, 300);
    // The names alone take more than this.
    let limit = "SET datafusion.execution.target_partitions = 1; SET ballista.client.grpc_max_message_size = 60000";
    assert!(shell.run(&format!("{limit}; CREATE INDEX i ON t (k)")).contains("i,created,300,"));
    shell.write("new", 7, 8);
    for filter in ["k = 7", "id = 7"] {
        assert_eq!(shell.run(&format!("{limit}; SELECT count(v) AS n FROM t WHERE {filter}")), "n\n301\n");
    }
    // Files that have no ids are named.
    shell.run("DROP INDEX i; CALL adopt('t', mode => 'abort')");
    let (succeeded, ..) = finished(shell.start(&format!("{limit}; SELECT count(v) FROM t WHERE k = 7")));
    assert!(!succeeded);
    assert_eq!(shell.run("SELECT count(v) AS n FROM t WHERE k = 7"), "n\n301\n");
}

#[test]
#[ignore = "takes most of an hour in a debug build"]
fn a_table_of_200_000_files_is_indexed_queried_and_refreshed() {
    let (shell, _scheduler, _executors) = cluster();
    write_files_with_long_names(&shell, 200_000);
    let count = |filter| format!("SELECT count(v) AS n FROM t WHERE {filter}");
    let (lookup, scan) = (count("k = 7"), count("id = 7"));
    let add = format!("COPY (SELECT 7 AS id, 7 AS k, 'new' AS v) TO '{}new.parquet'", shell.location);
    // In one shell, since registering the table takes minutes.
    let output = shell.run(&format!(
        "CREATE INDEX i ON t (k) INCLUDE (v); {lookup}; {add}; {lookup}; REFRESH INDEX i; {lookup}; {scan}; \
         EXPLAIN ANALYZE {lookup}"
    ));
    let counts: Vec<_> = output.split("\nn\n").skip(1).filter_map(|rest| rest.lines().next()).collect();
    assert_eq!(counts, ["200000", "200001", "200001", "200001"], "{output}");
    for expected in ["i,created,200000,", "i,refreshed,1,", "index=i, files_looked_up=200001, files_scanned=0"] {
        assert!(output.contains(expected), "{output}");
    }
}

#[test]
fn killing_an_executor_mid_build_gives_a_right_index_or_none() {
    for task in ["read the entries", "write the file groups"] {
        let (shell, _scheduler, [mut doomed, _survivor]) = cluster();
        for number in 0..4 {
            shell.write(&number.to_string(), number * 20_000, (number + 1) * 20_000);
        }
        let build = shell.begin("CREATE INDEX i ON t (k) INCLUDE (v) WITH (file_groups = 16)");
        doomed.wait_for(task);
        doomed.process.kill().unwrap();
        let (_, output, errors) = finished(build);
        if !output.contains("i,created,") {
            assert!(
                errors.contains("cannot create index i") && !shell.run("SHOW INDEXES").contains("CREATE INDEX"),
                "{errors}"
            );
            shell.run("CREATE INDEX i ON t (k)");
        }
        assert!(shell.run("VERIFY INDEX i").contains("i,ok,4,80000,"));
        shell.uses("i", LOOKUP);
    }
}

#[test]
fn no_scheduler_at_the_address_is_a_clear_error() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let (success, _, errors) = finished(Shell::new(&[PROGRAM, "shell", "--scheduler", &address]).start("SELECT 1"));
    assert!(!success && errors.contains(&format!("no scheduler at {address}")), "{errors}");
}

#[test]
fn subqueries_nan_guards_and_struct_fields_survive_the_trip_to_the_executors() {
    let (shell, _scheduler, _executors) = cluster();
    let write = |name: &str, x: &str, ids: &str| {
        let rows = format!(
            "SELECT value AS id, value % 100 AS k, {x} AS x, named_struct('a', value, 'b', 'text') AS st, \
             ['5', 'five'][value / 100 % 2 + 1] AS text FROM range({ids})"
        );
        let copy = format!("COPY ({rows}) TO '{}{name}.parquet'", shell.location);
        harness::succeeded(shell.command().args(["-c", &copy]).spawn().unwrap());
    };
    write("0", "value % 100 * 1.0", "1000");
    shell.run("CREATE INDEX i ON t (k); CREATE INDEX floats ON t USING BTREE (x)");
    write("1", "CASE WHEN value = 1007 THEN 'NaN'::DOUBLE ELSE 5 END", "1000, 1010");

    assert_eq!(shell.run("SELECT x FROM t WHERE x > 200"), "x\nNaN\n");
    shell.uses("i", "SELECT st['a'] AS a FROM t WHERE k = 7 ORDER BY a");
    shell.uses("i", "SELECT id FROM t WHERE k = 7 AND text <> 'five' AND CAST(text AS INT) > 0 ORDER BY id");
    let two_lookups = "SELECT (SELECT count(*) FROM t WHERE k = 7) AS a, (SELECT count(*) FROM t WHERE k = 50) AS b";
    for setting in [true, false] {
        let set = format!("SET datafusion.optimizer.enable_physical_uncorrelated_scalar_subquery = {setting}");
        assert_eq!(shell.run(&format!("{set}; {two_lookups}")), "a,b\n11,10\n");
    }

    let glob =
        format!("CREATE EXTERNAL TABLE g STORED AS PARQUET LOCATION '{}/*/*.parquet'", shell.scratch.path().display());
    let counted = shell.run(&format!("{glob}; CREATE INDEX by_id ON g (id); SELECT k FROM g WHERE id = 1003"));
    assert!(counted.contains("by_id,created,2,") && counted.ends_with("k\n3\n"), "{counted}");
}

#[tokio::test]
async fn connecting_keeps_the_tables_that_a_session_has_and_adds_indexes() {
    use datafusion::prelude::SessionContext;
    use datafusion_index::SessionContextIndexExt;
    let context = SessionContext::new();
    context.sql("CREATE VIEW v AS SELECT 1").await.unwrap();
    let scheduler = TcpListener::bind("127.0.0.1:0").unwrap();
    let state = dfindex_cluster::connect(&scheduler.local_addr().unwrap().to_string(), context.state()).await.unwrap();
    let connected = SessionContext::from(state);
    assert!(connected.table_exist("v").unwrap() && context.table_exist("v").unwrap());
    let indexes = connected.sql_with_indexes("SHOW INDEXES").await.unwrap();
    assert!(indexes.schema().has_column_with_unqualified_name("index_name"));
}

#[test]
fn each_command_lists_its_flags() {
    for (command, flags) in [
        ("scheduler", "--bind --external-host --executor-timeout"),
        ("executor", "--scheduler --bind --external-host --cores --work-dir"),
        ("shell", "--scheduler --command --file --format --quiet"),
    ] {
        let output = Command::new(PROGRAM).args([command, "--help"]).output().unwrap();
        let help = String::from_utf8(output.stdout).unwrap();
        assert!(flags.split(' ').all(|flag| help.split_whitespace().any(|word| word == flag)), "{help}");
    }
}

#[test]
fn a_codec_passes_what_is_not_ours_to_the_codec_that_it_wraps() {
    use std::sync::Arc;

    use datafusion::arrow::datatypes::Schema;
    use datafusion::execution::TaskContext;
    use datafusion::physical_plan::empty::EmptyExec;
    use datafusion_proto::logical_plan::{DefaultLogicalExtensionCodec, LogicalExtensionCodec};
    use datafusion_proto::physical_plan::{
        DefaultPhysicalExtensionCodec, DefaultPhysicalProtoConverter, PhysicalExtensionCodec,
    };
    use dfindex_cluster::{LogicalCodec, PhysicalCodec};

    // DataFusion's default codecs refuse everything, by their own names.
    let logical = LogicalCodec::wrapping(Arc::new(DefaultLogicalExtensionCodec {}));
    let error = logical.try_decode(b"foreign", &[], &TaskContext::default()).unwrap_err();
    assert!(error.to_string().contains("LogicalExtensionCodec is not provided"), "{error}");

    let physical = PhysicalCodec::wrapping(Arc::new(DefaultPhysicalExtensionCodec {}));
    let foreign = Arc::new(EmptyExec::new(Arc::new(Schema::empty())));
    let error = physical.try_encode(foreign, &mut Vec::new(), &DefaultPhysicalProtoConverter {}).unwrap_err();
    assert!(error.to_string().contains("PhysicalExtensionCodec is not provided"), "{error}");
}
