//! A program written against release 1, which uses each of its public items, settings, statements
//! and result columns. Never edit it: if it fails, a promise to users is broken.

use std::collections::BTreeSet;
use std::error::Error;
use std::fmt::{Debug, Display};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use chrono::{DateTime, Utc};
use datafusion_index::datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion_index::datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use datafusion_index::datafusion::arrow::util::display::array_value_to_string;
use datafusion_index::datafusion::catalog::{Session, TableProvider};
use datafusion_index::datafusion::common::{ScalarValue, TableReference};
use datafusion_index::datafusion::config::{ConfigExtension, ExtensionOptions};
use datafusion_index::datafusion::datasource::MemTable;
use datafusion_index::datafusion::datasource::listing::ListingTable;
use datafusion_index::datafusion::error::{DataFusionError, Result};
use datafusion_index::datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion_index::datafusion::logical_expr::TableType;
use datafusion_index::datafusion::physical_plan::memory::MemoryStream;
use datafusion_index::datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion_index::datafusion::prelude::{DataFrame, Expr, SessionConfig, SessionContext, col, lit};
use datafusion_index::distributed::{Cluster, Tasks, Worker, attach};
use datafusion_index::{
    Adoption, CleanMode, CleanPolicy, CleanReport, CommitInfo, Counterexample, ErrorKind, FileInfo, Implication,
    IndexChange, IndexConfig, IndexError, IndexInfo, IndexLayout, IndexMode, IndexOptions, IndexSpec, IndexStatement,
    IndexVerdict, IndexVersion, MaintenanceTask, Progress, SessionContextIndexExt, Stage, Status, TableIndexes,
    Verification, prove_implication,
};
use tempfile::TempDir;

/// The table `t`, and `twin` with the same rows in memory.
struct App {
    ctx: SessionContext,
    scratch: TempDir,
}

impl App {
    async fn new(ctx: SessionContext) -> Self {
        let app = Self { ctx, scratch: tempfile::tempdir().unwrap() };
        app.write(0).await;
        app.run(&format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{}'", app.folder())).await;
        app.run("SET index.mode = 'force'").await;
        app
    }

    fn folder(&self) -> String {
        format!("{}/t/", self.scratch.path().display())
    }

    /// Adds a file of 1,000 rows.
    async fn write(&self, number: u64) {
        let rows = |first: u64| {
            let end = (number + 1) * 1000;
            format!("SELECT value AS id, value % 100 AS k, 'v' || value AS v FROM range({first}, {end})")
        };
        let writer = SessionContext::new();
        let copy = format!("COPY ({}) TO '{}{number}.parquet'", rows(number * 1000), self.folder());
        writer.sql(&copy).await.unwrap().collect().await.unwrap();
        let twin = writer.sql(&rows(0)).await.unwrap().collect().await.unwrap();
        self.ctx.deregister_table("twin").unwrap();
        self.ctx.register_table("twin", Arc::new(MemTable::try_new(twin[0].schema(), vec![twin]).unwrap())).unwrap();
    }

    async fn run(&self, sql: &str) -> Vec<String> {
        rows(self.ctx.sql_with_indexes(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"))).await
    }

    /// The result must begin with `columns`, each a name and a type. Returns the rows of those that are `shown`.
    async fn result(&self, sql: &str, columns: &str, shown: &[&str]) -> Vec<String> {
        let frame = self.ctx.sql_with_indexes(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        let describe = |field: &Arc<Field>| match field.data_type() {
            DataType::Timestamp(unit, Some(_)) => format!("{} {unit:?}", field.name()),
            other => format!("{} {other}", field.name()),
        };
        let found: Vec<_> = frame.schema().fields().iter().map(describe).collect();
        assert!(format!("{},", found.join(", ")).starts_with(&format!("{columns},")), "{sql}: {found:?}");
        rows(frame.select_columns(shown).unwrap()).await
    }

    /// Checks a query on `t` against the twin, and that its plan has each of `parts`.
    async fn check(&self, sql: &str, parts: &[&str]) {
        let found = rows(self.ctx.sql(sql).await.unwrap()).await;
        assert!(!found.is_empty() && found == self.run(&sql.replace(" t ", " twin ")).await, "{sql}: {found:?}");
        let plan = self.run(&format!("EXPLAIN ANALYZE {sql}")).await.join("\n");
        assert!(parts.iter().all(|part| plan.contains(part)), "{sql}: {plan}");
    }

    async fn kind_of_failure(&self, sql: &str) -> ErrorKind {
        IndexError::find(&self.ctx.sql_with_indexes(sql).await.unwrap_err()).unwrap().kind()
    }
}

async fn rows(frame: DataFrame) -> Vec<String> {
    let mut rows = Vec::new();
    for batch in frame.collect().await.unwrap() {
        for row in 0..batch.num_rows() {
            let cells = batch.columns().iter().map(|column| array_value_to_string(column, row).unwrap());
            rows.push(cells.collect::<Vec<_>>().join("|"));
        }
    }
    rows
}

const LOOKUP: &str = "SELECT id, v FROM t WHERE k = 7 ORDER BY id";

#[test]
fn the_types_keep_their_traits_and_texts() {
    fn shared<T: Debug + Send + Sync + 'static>(_: Option<T>) -> bool {
        true
    }
    fn cloned<T: Debug + Clone + Send + Sync + 'static>() -> bool {
        shared::<T>(None)
    }
    fn compared<T: Debug + Clone + PartialEq + Send + Sync + 'static>() -> bool {
        cloned::<T>()
    }
    fn exact<T: Debug + Clone + Eq + Send + Sync + 'static>() -> bool {
        cloned::<T>()
    }
    fn copied<T: Debug + Copy + Eq + Send + Sync + 'static>() -> bool {
        exact::<T>()
    }
    fn error<T: Error + Clone + Send + Sync + 'static>() -> bool
    where
        DataFusionError: From<T>,
    {
        cloned::<T>()
    }
    fn texts<T: Display, const N: usize>(values: [T; N]) -> String {
        values.map(|value| value.to_string()).join(" ")
    }
    assert!(shared::<MaintenanceTask>(None) && shared::<IndexStatement>(None) && error::<IndexError>());
    assert!(cloned::<TableIndexes>() && cloned::<IndexSpec>() && cloned::<Tasks>() && cloned::<Worker>());
    assert!(compared::<IndexInfo>() && compared::<Implication>() && compared::<Counterexample>());
    assert!(exact::<CommitInfo>() && exact::<FileInfo>() && exact::<IndexVerdict>() && exact::<IndexConfig>());
    assert!(exact::<IndexOptions>() && exact::<Adoption>() && exact::<CleanReport>() && exact::<IndexChange>());
    assert!(exact::<Progress>() && exact::<Verification>());
    assert!(copied::<IndexMode>() && copied::<IndexLayout>() && copied::<IndexVersion>() && copied::<ErrorKind>());
    assert!(copied::<Stage>() && copied::<Status>() && copied::<CleanMode>() && copied::<CleanPolicy>());

    use Status::*;
    assert_eq!(
        texts([Created, Dropped, Refreshed, Optimized, Altered, Restored, Adopted, Aborted, Cleaned, DryRun, Skipped]),
        "created dropped refreshed optimized altered restored adopted aborted cleaned dry_run skipped"
    );
    let layouts = [IndexLayout::Hash, IndexLayout::BTree, IndexLayout::Local];
    let versions = [IndexVersion::V1, IndexVersion::V2];
    let modes = [CleanMode::Inline, CleanMode::Background, CleanMode::Off];
    let policies =
        [CleanPolicy::KeepLatestCommits(1), CleanPolicy::KeepLatestFileVersions(2), CleanPolicy::KeepLatestByHours(3)];
    assert_eq!([texts(layouts), texts(versions), texts(modes)], ["HASH BTREE LOCAL", "V1 V2", "inline background off"]);
    assert_eq!(texts(policies), "KEEP_LATEST_COMMITS(1) KEEP_LATEST_FILE_VERSIONS(2) KEEP_LATEST_BY_HOURS(3)");

    let json = serde_json::to_string(&(layouts, versions, modes, policies[0])).unwrap();
    assert_eq!(
        json,
        r#"[["hash","btree","local"],["V1","V2"],["inline","background","off"],{"policy":"KEEP_LATEST_COMMITS","retain":1}]"#
    );
    assert_eq!((layouts, versions, modes, policies[0]), serde_json::from_str(&json).unwrap());

    assert_eq!((IndexLayout::Hash, IndexVersion::V2, IndexMode::Auto), Default::default());
    assert_eq!((CleanPolicy::KeepLatestCommits(10), CleanMode::Inline, IndexOptions::new()), Default::default());
    assert!(Verification::default().is_ok());
}

#[tokio::test]
async fn the_settings() {
    let mut config = IndexConfig::default();
    let IndexConfig { mode, max_staleness, root, cache_size, .. } = config.clone();
    assert_eq!(
        (mode, max_staleness, root, cache_size),
        (IndexMode::Auto, Duration::ZERO, None::<String>, 256_u64 << 20)
    );
    config.mode = IndexMode::Off;
    config.set("max_staleness", "2s").unwrap();
    assert!(IndexConfig::PREFIX == "index" && config.entries().iter().any(|entry| entry.key == "index.mode"));

    let config = SessionConfig::new().with_information_schema(true).with_option_extension(config);
    let state = SessionStateBuilder::new_with_default_features().with_config(config).with_indexes().build();
    let app = App::new(SessionContext::from(state).with_indexes()).await;
    assert_eq!(app.run("SHOW index.max_staleness").await, ["index.max_staleness|2s"]);
    let root = app.scratch.path().join("root").display().to_string();
    for (name, value) in [("mode", "force"), ("max_staleness", "500ms"), ("cache_size", "64M"), ("root", &root)] {
        app.run(&format!("SET index.{name} = '{value}'")).await;
        assert_eq!(app.run(&format!("SHOW index.{name}")).await, [format!("index.{name}|{value}")]);
    }
    let now = app.ctx.state().config_options().extensions.get::<IndexConfig>().unwrap().clone();
    assert_eq!((now.mode, now.cache_size, now.root), (IndexMode::Force, 64 << 20, Some(root.clone())));

    app.run("CREATE INDEX i ON t (k)").await;
    app.check(LOOKUP, &["IndexLookupExec: index=i,"]).await;
    assert!(std::fs::exists(format!("{root}/_indexes")).unwrap());
    app.run("SET index.mode = 'off'").await;
    assert!(!app.run(&format!("EXPLAIN {LOOKUP}")).await.join("").contains("IndexLookupExec"));
    app.run("RESET index.mode").await;
    assert_eq!(app.run("SHOW index.mode").await, ["index.mode|auto"]);
}

#[tokio::test]
async fn the_statements_on_indexes() {
    const CHANGE: &str = "index_name Utf8, status Utf8, files_indexed Int64, files_removed Int64, entries_added Int64, \
        entries_removed Int64, index_files_written Int64, index_files_replaced Int64, bytes_written Int64, commit_id Int64";
    const SHOW: &str = "table_name Utf8, index_name Utf8, definition Utf8, version Utf8, file_groups Int64, \
        entries Int64, bytes Int64, coverage Float64, layout Utf8, files Int64, status Utf8";
    const EXPLAIN: &str = "table_name Utf8, index_name Utf8, usable Boolean, chosen Boolean, reason Utf8";
    const VERIFY: &str = "index_name Utf8, status Utf8, files_checked Int64, entries_checked Int64, missing Int64, \
        extra Int64, wrong Int64, damaged_files Int64, detail Utf8";
    const DROP: &str = "index_name Utf8, status Utf8, commit_id Int64";

    let app = App::new(SessionContext::new().with_indexes()).await;
    assert!(app.ctx.table_provider("t").await.unwrap().is::<ListingTable>());
    let change = async |sql| app.result(sql, CHANGE, &["index_name", "status", "entries_added"]).await;
    let definitions = [
        "CREATE INDEX a ON t (k) INCLUDE (id) WITH (version = 'V1', file_groups = 2, seek_map = false) WHERE id < 500",
        "CREATE INDEX b ON t USING BTREE (id DESC)",
        "CREATE LOCAL INDEX c ON t (upper(v), k)",
    ];
    for (sql, expected) in definitions.into_iter().zip(["a|created|500", "b|created|1000", "c|created|1000"]) {
        assert_eq!(change(sql).await, [expected]);
    }
    assert_eq!(change("CREATE INDEX IF NOT EXISTS a ON t USING HASH (k ASC NULLS LAST)").await, ["a|skipped|0"]);
    for sql in ["SHOW INDEXES", "SHOW INDEX", "SHOW INDEXES FROM t", "SHOW INDEXES ON t", "SHOW INDEXES IN t"] {
        assert_eq!(app.result(sql, SHOW, &["definition"]).await, definitions);
    }
    let shown = app.result("SHOW INDEXES", SHOW, &["table_name", "version", "layout", "coverage", "status"]).await;
    assert_eq!(shown, ["t|V1|HASH|1.0|ok", "t|V2|BTREE|1.0|ok", "t|V2|LOCAL|1.0|ok"]);

    let partial = "SELECT id FROM t WHERE k = 7 AND id < 300 ORDER BY id";
    app.check(partial, &["IndexLookupExec: index=a,", "file_groups_read=", "blocks_read="]).await;
    app.check("SELECT v FROM t ORDER BY id DESC LIMIT 3", &["index=b,", "LineageJoinExec"]).await;
    app.check("SELECT id FROM t WHERE upper(v) = 'V7'", &["index=c,"]).await;
    app.check("SELECT v FROM t JOIN (VALUES (5), (9)) AS w (n) ON id = n ORDER BY v", &["index=b,"]).await;
    app.run("PREPARE one (BIGINT) AS SELECT v FROM t WHERE id = $1").await;
    assert_eq!(app.run("EXECUTE one(3)").await, ["v3"]);
    for sql in ["EXPLAIN INDEXES SELECT v FROM t WHERE id = 700", "EXPLAIN INDEXES EXECUTE one(700)"] {
        let verdicts = app.result(sql, EXPLAIN, &["table_name", "index_name", "usable", "chosen"]).await;
        assert_eq!(verdicts, ["t|a|false|false", "t|b|true|true", "t|c|false|false"]);
    }

    app.write(1).await;
    assert_eq!(change("REFRESH INDEX b").await, ["b|refreshed|1000"]);
    assert_eq!(change("OPTIMIZE INDEX b ON t").await, ["b|optimized|0"]);
    assert_eq!(change("REFRESH INDEX c ON t FULL").await, ["c|refreshed|2000"]);
    assert_eq!(change("ALTER INDEX a SET (version = 'V2', file_groups = 4)").await, ["a|altered|0"]);
    assert_eq!(app.run("INSERT INTO t VALUES (5000, 0, 'new')").await, ["1"]);
    assert_eq!(app.result("VERIFY INDEX b", VERIFY, &["status", "entries_checked"]).await, ["ok|2001"]);
    assert_eq!(app.result("DROP INDEX a ON t", DROP, &["index_name", "status"]).await, ["a|dropped"]);
    assert_eq!(app.result("DROP INDEX IF EXISTS a", DROP, &["status", "commit_id"]).await, ["skipped|"]);
}

#[tokio::test]
async fn the_procedures_and_table_functions() {
    const ADOPT: &str =
        "table_name Utf8, status Utf8, files_adopted Int64, rows_adopted Int64, files_removed Int64, commit_id Int64";
    const SAVEPOINT: &str = "savepoint Utf8, status Utf8, commit_id Int64";
    const POLICY: &str = "table_name Utf8, status Utf8, policy Utf8, retain Int64, mode Utf8, commit_id Int64";
    const CLEAN: &str =
        "table_name Utf8, status Utf8, policy Utf8, retain Int64, files Int64, bytes Int64, commit_id Int64";
    const COMMITS: &str =
        "commit_id Int64, time Microsecond, operation Utf8, savepoints Utf8, detail Utf8, indexes Utf8";
    const LINEAGE: &str =
        "file_id Int64, path Utf8, size Int64, modified Microsecond, first_row_id Int64, rows Int64, present Boolean";
    const SNAPSHOT: &str = "id Int64, k Int64, v Utf8View, _row_id Int64, _file_id Int64";

    let app = App::new(SessionContext::new().with_indexes()).await;
    let adopt = async |sql| app.result(sql, ADOPT, &["status", "rows_adopted"]).await;
    assert_eq!(adopt("CALL adopt('t', dry_run => true)").await, ["dry_run|1000"]);
    assert_eq!(adopt("CALL adopt('t')").await, ["adopted|1000"]);
    let lineage =
        app.result("SELECT * FROM index_lineage('t')", LINEAGE, &["file_id", "path", "rows", "present"]).await;
    assert_eq!(lineage, ["0|0.parquet|1000|true"]);
    for table in ["table_snapshot('t')", "table_snapshot('t', 1)"] {
        let sql = format!("SELECT * FROM {table} WHERE _row_id = 7");
        assert_eq!(app.result(&sql, SNAPSHOT, &["v", "_file_id"]).await, ["v7|0"]);
    }
    assert_eq!(adopt("CALL adopt(table => 't', mode => 'abort')").await, ["aborted|0"]);

    app.run("CREATE INDEX i ON t (k)").await;
    let savepoint = async |sql| app.result(sql, SAVEPOINT, &["savepoint", "status"]).await;
    assert_eq!(savepoint("CALL create_savepoint('t', 's')").await, ["s|created"]);
    app.run("DROP INDEX i").await;
    assert_eq!(savepoint("CALL restore_savepoint('t', name => 's')").await, ["s|restored"]);
    app.check(LOOKUP, &["index=i,"]).await;
    assert_eq!(savepoint("CALL drop_savepoint('t', 's')").await, ["s|dropped"]);
    let operations = app.result("SELECT * FROM index_commits('t')", COMMITS, &["operation"]).await;
    assert_eq!(operations.join(" "), "adopt abort adopt create create_savepoint drop restore_savepoint drop_savepoint");

    let set = "CALL set_clean_policy('t', policy => 'KEEP_LATEST_BY_HOURS', retain => 5, mode => 'off')";
    assert_eq!(
        app.result(set, POLICY, &["status", "policy", "retain", "mode"]).await,
        ["altered|KEEP_LATEST_BY_HOURS|5|off"]
    );
    let dry_run = "CALL clean('t', policy => 'KEEP_LATEST_COMMITS', retain => 1, dry_run => true)";
    let doomed = app.result(dry_run, "path Utf8, bytes Int64", &["path"]).await;
    let cleaned = app.result("CALL clean('t', 'KEEP_LATEST_COMMITS', 1)", CLEAN, &["status", "files"]).await;
    assert_eq!(cleaned, [format!("cleaned|{}", doomed.len())]);
}

#[tokio::test]
async fn the_typed_api() -> Result<()> {
    let app = App::new(SessionContext::new().with_indexes()).await;
    let reports = Arc::new(Mutex::new(Vec::<Progress>::new()));
    let heard = reports.clone();
    let indexes: TableIndexes = tokio::spawn(app.ctx.table_indexes(TableReference::bare("t"))).await.unwrap()?;
    let indexes = indexes.with_progress(move |progress| heard.lock().unwrap().push(progress));

    let Adoption { status, files_adopted, rows_adopted, files_removed, commit_id, .. } =
        indexes.adopt_dry_run().await?;
    assert_eq!(
        (status, [files_adopted, rows_adopted, files_removed], commit_id),
        (Status::DryRun, [1_u64, 1000, 0], None)
    );
    assert_eq!(indexes.adopt().await?.commit_id, Some(1_u64));
    let FileInfo { id, path, size, modified, first_row_id, rows, is_present, .. } = indexes.lineage().await?.remove(0);
    let (path, modified): (String, DateTime<Utc>) = (path, modified);
    assert_eq!([id, first_row_id, rows, size], [0, 0, 1000, std::fs::metadata(app.folder() + &path)?.len()]);
    assert!(is_present && modified <= Utc::now());
    assert_eq!(indexes.abort_adoption().await?.status, Status::Aborted);

    let options = IndexOptions::new().with_version(IndexVersion::V1).with_file_groups(2_u32).with_seek_map(true);
    let spec = IndexSpec::new("i")
        .with_key(col("k"))
        .with_descending_key(col("id"))
        .with_include(["v"])
        .with_predicate(col("k").lt(lit(50)))
        .with_layout(IndexLayout::Hash)
        .with_options(options)
        .with_if_not_exists(true);
    let in_a_task = indexes.clone();
    let change: IndexChange = tokio::spawn(async move { in_a_task.create(spec).await }).await.unwrap()?;
    assert_eq!((change.index.as_str(), change.status, change.commit_id), ("i", Status::Created, Some(4_u64)));
    assert_eq!([change.files_indexed, change.files_removed], [1_u64, 0]);
    assert_eq!([change.entries_added, change.entries_removed], [500_u64, 0]);
    assert_eq!([change.index_files_written, change.index_files_replaced], [2_u64, 0]);
    for (wanted, count) in [(Stage::Reading, 1000_u64), (Stage::Writing, 500)] {
        let is_last = |Progress { index, stage, done, total, .. }: &Progress| {
            (index, *stage, *done, *total) == (&Arc::<str>::from("i"), wanted, count, count)
        };
        assert!(reports.lock().unwrap().iter().any(is_last));
    }

    let info: IndexInfo = indexes.list().await?.remove(0);
    assert_eq!((info.table, info.name, info.problem), ("t".to_owned(), "i".to_owned(), None::<String>));
    assert!(info.definition.is_some_and(|sql: String| sql.starts_with("CREATE INDEX i ON t (k, id DESC) INCLUDE (v)")));
    assert_eq!((info.version, info.layout, info.coverage), (Some(IndexVersion::V1), Some(IndexLayout::Hash), 1_f64));
    assert_eq!([info.file_groups, info.entries, info.files, info.bytes], [2_u64, 500, 2, change.bytes_written]);
    app.check(LOOKUP, &["index=i,"]).await;
    let verdicts: Vec<IndexVerdict> =
        tokio::spawn(app.ctx.explain_indexes(app.ctx.sql(LOOKUP).await?)).await.unwrap()?;
    let IndexVerdict { table, index, usable, chosen, reason, .. } = verdicts[0].clone();
    assert!(usable && chosen && (table, index) == ("t".into(), "i".into()) && !String::is_empty(&reason));

    app.write(1).await;
    assert_eq!(indexes.refresh("i").await?.status, Status::Refreshed);
    assert_eq!(indexes.optimize("i").await?.status, Status::Optimized);
    assert_eq!(indexes.alter("i", IndexOptions::new().with_file_groups(1)).await?.status, Status::Altered);
    assert_eq!(indexes.rebuild("i").await?.files_indexed, 2);
    let report: Verification = indexes.verify("i").await?;
    assert!(report.is_ok() && report.index == "i" && report.damage == Vec::<String>::new());
    assert_eq!([report.files_checked, report.entries_checked], [2_u64, 1000]);
    assert_eq!([report.missing, report.extra, report.wrong], [0_u64; 3]);

    let saved: Option<u64> = indexes.create_savepoint("s").await?;
    let commit: CommitInfo = indexes.commits().await?.into_iter().find(|commit| Some(commit.id + 1) == saved).unwrap();
    let (time, texts): (DateTime<Utc>, [String; 2]) = (commit.time, [commit.operation, commit.detail]);
    assert!(time <= Utc::now() && texts == ["refresh", "i"]);
    assert_eq!([commit.savepoints, commit.indexes], [vec!["s".to_owned()], vec!["i".to_owned()]]);
    assert!(indexes.drop("i").await? > saved && indexes.drop_if_exists("i").await?.is_none());
    assert!(indexes.restore_savepoint("s").await? > saved && indexes.drop_savepoint("s").await? > saved);

    let brief = CleanPolicy::KeepLatestCommits(1);
    assert!(indexes.set_clean_policy(brief, CleanMode::Off).await? > saved);
    assert_eq!(indexes.clean_policy().await?, (brief, CleanMode::Off));
    let doomed: Vec<(String, u64)> = indexes.clean_dry_run(None).await?.files;
    let CleanReport { status, policy, files, commit_id, .. } = indexes.clean(Some(brief)).await?;
    assert!((status, policy, files) == (Status::Cleaned, brief, doomed) && commit_id > saved);

    app.write(2).await;
    let task: MaintenanceTask = indexes.maintain_in_background(Duration::from_secs(60), Duration::from_secs(60));
    task.stop().await;
    assert_eq!(indexes.list().await?[0].entries, 1500);
    Ok(())
}

#[tokio::test]
async fn a_shell_parses_statements_and_tells_errors_apart() -> Result<()> {
    let app = App::new(SessionContext::new().with_indexes()).await;
    let options = app.ctx.state().config_options().clone();
    assert!(IndexStatement::parse("SELECT 1", &options)?.is_none());
    let done = Arc::new(Mutex::new(0));
    let heard = done.clone();
    let statement = IndexStatement::parse("CREATE INDEX i ON t (k)", &options)?.unwrap();
    let frame =
        statement.with_progress(move |progress| *heard.lock().unwrap() = progress.total).execute(&app.ctx).await?;
    assert!(frame.count().await? == 1 && *done.lock().unwrap() == 1000);

    assert_eq!(app.kind_of_failure("CREATE INDEX j ON t (k) WITH (speed = 1)").await, ErrorKind::Invalid);
    assert_eq!(app.kind_of_failure("CREATE INDEX i ON t (k)").await, ErrorKind::AlreadyExists);
    assert_eq!(app.kind_of_failure("DROP INDEX j ON t").await, ErrorKind::NotFound);
    let planned = app.ctx.sql(LOOKUP).await?.create_physical_plan().await?;
    std::fs::rename(app.folder() + "0.parquet", app.folder() + "moved.parquet")?;
    let error = collect(planned, app.ctx.task_ctx()).await.unwrap_err();
    assert_eq!(IndexError::find(&error).map(IndexError::kind), Some(ErrorKind::Retry));
    std::fs::remove_dir_all(app.folder() + "_indexes/manifests")?;
    let fresh = SessionContext::new().with_indexes();
    fresh.register_parquet("t", app.folder(), Default::default()).await?;
    let error = fresh.table_indexes("t").await?.optimize("i").await.unwrap_err();
    assert_eq!(IndexError::find(&error).map(IndexError::kind), Some(ErrorKind::Damaged));
    std::fs::write(app.folder() + "_indexes/manifests", "a file in the folder's place")?;
    assert_eq!(app.kind_of_failure("CREATE INDEX j ON t (id)").await, ErrorKind::Unwritable);
    Ok(())
}

#[test]
fn the_prover() -> Result<()> {
    let schema: SchemaRef = Arc::new(Schema::new(vec![Field::new("n", DataType::Int64, true)]));
    let prove = |filter: Expr, predicate: Expr| prove_implication(&filter, &predicate, &schema);
    assert_eq!(prove(col("n").gt(lit(4)), col("n").gt_eq(lit(5)))?, Implication::Proved);
    let Implication::Refuted(row) = prove(col("n").gt(lit(4)), col("n").gt(lit(5)))? else { panic!("5 refutes it") };
    let values: &[(Expr, ScalarValue)] = row.values();
    assert!(values == [(col("n"), ScalarValue::Int64(Some(5)))] && row.to_string() == "n = 5");
    let is_multiple = |of: i64| (col("n") % lit(of)).eq(lit(0_i64));
    assert!(matches!(
        prove(is_multiple(4), is_multiple(2))?,
        Implication::NotProved(Counterexample { .. }) | Implication::TooComplex | Implication::Proved
    ));
    Ok(())
}

/// A cluster of one worker, in this process.
#[derive(Debug, Default)]
struct Nearby {
    worker: Worker,
    summaries: Mutex<Vec<String>>,
}

async fn results(worker: &Worker, tasks: &[Bytes], context: Arc<TaskContext>) -> Result<Vec<RecordBatch>> {
    let mut batches = Vec::new();
    for task in tasks {
        batches.extend(collect(worker.start(task, None, &context).await?, context.clone()).await?);
    }
    Ok(batches)
}

#[async_trait]
impl Cluster for Nearby {
    fn table(&self, tasks: Tasks) -> Result<Arc<dyn TableProvider>> {
        self.summaries.lock().unwrap().push(tasks.summary.clone());
        Ok(Arc::new(TaskResults(self.worker.clone(), tasks)))
    }

    async fn run(&self, sources: Tasks, sink: Option<Tasks>, session: &SessionState) -> Result<Vec<RecordBatch>> {
        let Tasks { schema, summary, encoded, .. } = sources;
        self.summaries.lock().unwrap().push(summary);
        let batches = results(&self.worker, &encoded, session.task_ctx()).await?;
        let Some(sink) = sink else { return Ok(batches) };
        let groups = batches.iter().map(|batch| batch.columns().last().unwrap().as_primitive::<UInt32Type>());
        assert_eq!(groups.flat_map(|groups| groups.values().to_vec()).collect::<BTreeSet<_>>(), [0, 1].into());
        let input = Box::pin(MemoryStream::try_new(batches, schema, None)?);
        let plan = self.worker.start(&sink.encoded[0], Some(input), &session.task_ctx()).await?;
        collect(plan, session.task_ctx()).await
    }
}

#[derive(Debug)]
struct TaskResults(Worker, Tasks);

#[async_trait]
impl TableProvider for TaskResults {
    fn schema(&self) -> SchemaRef {
        self.1.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let batches = results(&self.0, &self.1.encoded, session.task_ctx()).await?;
        MemTable::try_new(self.schema(), vec![batches])?.scan(session, projection, &[], None).await
    }
}

#[tokio::test]
async fn an_engine_runs_builds_and_lookups_as_tasks() {
    let cluster = Arc::new(Nearby::default());
    let app =
        App::new(SessionContext::new_with_config(attach(SessionConfig::new(), cluster.clone())).with_indexes()).await;
    app.run("CREATE INDEX i ON t (k) WITH (file_groups = 2)").await;
    assert_eq!(cluster.summaries.lock().unwrap().len(), 1);
    app.write(1).await;
    app.check(LOOKUP, &[]).await;
    assert!(cluster.summaries.lock().unwrap()[1].contains("IndexLookupExec index=i"));
}
