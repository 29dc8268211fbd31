//! A table `t` of Parquet files, and a twin that holds the same rows in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::MemTable;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::physical_plan::metrics::MetricValue;
use datafusion::physical_plan::{collect, displayable};
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use datafusion_index::{IndexConfig, IndexMode, IndexRuntime, IndexedTable, SessionContextIndexExt};
use futures::TryStreamExt;
use itertools::Itertools;
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tempfile::TempDir;

use super::order::compare_rows;
use super::{TestStore, take_warnings};

const REMOTE: &str = "test://bucket";

/// Each row as its cells joined by `|`.
pub fn rows_of(batches: &[RecordBatch]) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let of_batch = |batch: &RecordBatch| {
        let columns =
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect_vec();
        let cell =
            |column: &ArrayFormatter, row| column.value(row).try_to_string().unwrap_or_else(|error| error.to_string());
        (0..batch.num_rows()).map(|row| columns.iter().map(|column| cell(column, row)).join("|")).collect_vec()
    };
    batches.iter().flat_map(of_batch).collect()
}

/// The result of a query that needs no table.
pub async fn select(sql: &str) -> RecordBatch {
    let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    let frame = context.sql(sql).await.unwrap();
    let empty = frame.schema().inner().clone();
    let batches = frame.collect().await.unwrap();
    concat_batches(&batches.first().map_or(empty, RecordBatch::schema), &batches).unwrap()
}

pub fn parquet_bytes(batch: &RecordBatch, properties: WriterProperties) -> Vec<u8> {
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

/// What a query returned, and what ran to return it.
#[derive(Debug, Default)]
pub struct Outcome {
    pub columns: Vec<String>,
    pub rows: Vec<String>,
    pub plan: String,
    /// The indexes whose lookups were executed.
    pub indexes: BTreeSet<String>,
    metrics: BTreeMap<String, usize>,
}

impl Outcome {
    pub async fn of(frame: DataFrame) -> Result<Self> {
        let (context, plan) = (Arc::new(frame.task_ctx()), frame.create_physical_plan().await?);
        let mut outcome = Self { rows: rows_of(&collect(plan.clone(), context).await?), ..Self::default() };
        outcome.columns = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
        outcome.plan = displayable(plan.as_ref()).indent(false).to_string();
        plan.apply(|node| {
            let metrics = node.metrics().unwrap_or_default();
            for metric in metrics.iter() {
                if let MetricValue::Count { name, count } = metric.value() {
                    *outcome.metrics.entry(name.to_string()).or_default() += count.value();
                }
            }
            let line = displayable(node.as_ref()).one_line().to_string();
            if let Some(rest) = line.strip_prefix("IndexLookupExec: index=").filter(|_| metrics.iter().next().is_some())
            {
                outcome.indexes.insert(rest.split(", version").next().unwrap().into());
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(outcome)
    }

    pub fn metric(&self, name: &str) -> usize {
        self.metrics.get(name).copied().unwrap_or(0)
    }

    pub fn reads_no_data_file(&self) -> bool {
        !self.plan.contains("LineageJoinExec") && !self.plan.contains("file_type=parquet")
    }
}

/// One process's view of the table. It forces indexes, since on small tables a scan is as cheap.
#[derive(Clone)]
pub struct Session {
    pub context: SessionContext,
    /// Sees the requests to a remote table.
    pub store: TestStore,
}

impl Session {
    pub async fn try_run(&self, sql: &str) -> Result<Vec<RecordBatch>> {
        self.context.sql_with_indexes(sql).await?.collect().await
    }

    pub async fn run(&self, sql: &str) -> Vec<String> {
        rows_of(&self.try_run(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}")))
    }

    /// The named columns of a statement's result.
    pub async fn get(&self, sql: &str, columns: &str) -> Vec<String> {
        let frame = self.context.sql_with_indexes(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        rows_of(&frame.select_columns(&columns.split(", ").collect_vec()).unwrap().collect().await.unwrap())
    }

    pub async fn error(&self, sql: &str) -> String {
        self.try_run(sql).await.err().unwrap_or_else(|| panic!("{sql} succeeded")).to_string()
    }

    pub fn shortcuts_taken(&self) -> u64 {
        self.context.copied_config().get_extension::<IndexRuntime>().unwrap().shortcuts_taken()
    }

    pub async fn query(&self, sql: &str) -> Outcome {
        let outcome = async { Outcome::of(self.context.sql(sql).await?).await };
        outcome.await.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }
}

pub struct Fixture {
    session: Session,
    /// The store itself, with no faults.
    pub files: Arc<dyn ObjectStore>,
    pub scratch: TempDir,
    /// The table's folder, with a final slash.
    pub url: String,
    folder: String,
    statement: String,
    pub twin: SessionContext,
    twin_is_stale: AtomicBool,
}

impl Deref for Fixture {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl Fixture {
    pub fn on_disk() -> Self {
        Self::in_folder("t")
    }

    pub fn in_folder(name: &str) -> Self {
        let scratch = tempfile::Builder::new().prefix("test").tempdir().unwrap();
        let url = format!("{}/{name}/", scratch.path().display());
        std::fs::create_dir(&url).unwrap();
        Self::new(Arc::new(LocalFileSystem::new()), scratch, url.clone(), url)
    }

    pub fn remote() -> Self {
        Self::new(Arc::new(InMemory::new()), tempfile::tempdir().unwrap(), format!("{REMOTE}/t/"), "t/".into())
    }

    fn new(files: Arc<dyn ObjectStore>, scratch: TempDir, url: String, folder: String) -> Self {
        take_warnings();
        let twin = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
        let session = new_session(&files, 2);
        Self { session, files, scratch, url, folder, statement: String::new(), twin, twin_is_stale: true.into() }
    }

    /// Writes a file from each query, as `0.parquet` and so on, and registers the table.
    pub async fn with(mut self, files: &[&str]) -> Self {
        for (number, sql) in files.iter().enumerate() {
            self.write(&format!("{number}.parquet"), sql).await;
        }
        self.register("STORED AS PARQUET LOCATION '{}'").await;
        self
    }

    /// Registers `t` anew with this end of `CREATE EXTERNAL TABLE t`, in which `{}` is the folder.
    pub async fn register(&mut self, clauses: &str) {
        self.statement = format!("CREATE EXTERNAL TABLE t {}", clauses.replace("{}", &self.url));
        self.session = self.another_session().await;
        self.note_change();
    }

    /// A session that shares nothing with the others but the files.
    pub async fn another_session(&self) -> Session {
        self.session_with_partitions(2).await
    }

    pub async fn session_with_partitions(&self, partitions: usize) -> Session {
        let session = new_session(&self.files, partitions);
        session.run("SET index.mode = 'force'").await;
        session.run(&self.statement).await;
        session
    }

    /// A session of `builder`'s making, with the table registered in it.
    pub async fn session_of(&self, builder: SessionStateBuilder) -> Session {
        let session = Session { context: builder.build().into(), store: TestStore::new(self.files.clone()) };
        session.context.register_object_store(&REMOTE.parse().unwrap(), Arc::new(session.store.clone()));
        let mut forcing = IndexConfig::default();
        forcing.mode = IndexMode::Force;
        session.context.state_ref().write().config_mut().options_mut().extensions.insert(forcing);
        session.run(&self.statement).await;
        session
    }

    /// Like [`Self::session_of`], with the table wrapped in an `IndexedTable`.
    pub async fn with_provider(&self, builder: SessionStateBuilder) -> Session {
        let session = self.session_of(builder).await;
        let own = session.context.deregister_table("t").unwrap().unwrap();
        session.context.register_table("t", Arc::new(IndexedTable::try_new(own).unwrap())).unwrap();
        session
    }

    /// DataFusion alone, with default settings and the table as it is now.
    pub async fn stock(&self) -> SessionContext {
        let stock = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2));
        stock.register_object_store(&REMOTE.parse().unwrap(), self.files.clone());
        stock.register_table("t", self.context.table_provider("t").await.unwrap()).unwrap();
        stock
    }

    pub fn path(&self, name: &str) -> Path {
        Path::parse(format!("{}{name}", self.folder)).unwrap()
    }

    pub fn note_change(&self) {
        self.twin_is_stale.store(true, Ordering::Relaxed);
    }

    pub async fn write(&self, name: &str, sql: &str) {
        let properties =
            WriterProperties::builder().set_max_row_group_row_count(Some(4_000)).set_data_page_row_count_limit(1_000);
        self.put(name, parquet_bytes(&select(sql).await, properties.build())).await;
    }

    pub async fn put(&self, name: &str, bytes: impl Into<Bytes>) {
        self.files.put(&self.path(name), bytes.into().into()).await.unwrap();
        if !name.starts_with("_indexes") {
            self.note_change();
        }
    }

    pub async fn bytes(&self, name: &str) -> Bytes {
        self.files.get(&self.path(name)).await.unwrap().bytes().await.unwrap()
    }

    /// Removes the file `name`, or every file in that folder.
    pub async fn remove(&self, name: &str) {
        let names = self.list(name).await;
        assert!(!names.is_empty(), "there is no {name}");
        for name in names {
            self.files.delete(&self.path(&name)).await.unwrap();
        }
        self.note_change();
    }

    /// The sorted paths, within the table, that begin with `prefix`.
    pub async fn list(&self, prefix: &str) -> Vec<String> {
        let folder = self.path("");
        let files: Vec<_> = self.files.list(Some(&folder)).try_collect().await.unwrap();
        let names = files.iter().map(|file| file.location.as_ref()[folder.as_ref().len() + 1..].to_owned());
        names.filter(|name| name.starts_with(prefix)).sorted().collect()
    }

    /// The files of the index folder that hold `text`, as they are stored or once they are decoded.
    pub async fn index_files_with(&self, text: &str) -> Vec<String> {
        let mut found = Vec::new();
        for name in self.list("_indexes").await {
            let bytes = self.bytes(&name).await;
            let mut content = String::from_utf8_lossy(&bytes).into_owned();
            if name.ends_with(".dfi") {
                let batches =
                    ParquetRecordBatchReader::try_new(bytes, 8_192).unwrap().map(Result::unwrap).collect_vec();
                content += &rows_of(&batches).join("\n");
            }
            // Binary values print in hex.
            found.extend((content.contains(text) || content.contains(&hex::encode(text))).then_some(name));
        }
        found
    }

    /// Rewrites the newest commit, with a checksum that fits.
    pub async fn edit_head(&self, edit: impl FnOnce(&mut serde_json::Value)) {
        let name = self.list("_indexes/log/").await.into_iter().rfind(|name| name.ends_with(".json")).unwrap();
        let mut commit =
            serde_json::from_slice::<serde_json::Value>(&self.bytes(&name).await).unwrap()["commit"].take();
        edit(&mut commit);
        let checksum = crc32fast::hash(commit.to_string().as_bytes());
        self.put(&name, format!(r#"{{"checksum":{checksum},"commit":{commit}}}"#)).await;
    }

    /// Loads the twin through plain DataFusion, without the file statistics that lose NaN.
    pub async fn load_twin(&self) {
        if !self.twin_is_stale.swap(false, Ordering::Relaxed) {
            return;
        }
        let runtime =
            RuntimeEnvBuilder::new().with_object_list_cache_limit(0).with_metadata_cache_limit(0).build_arc().unwrap();
        let config = SessionConfig::new().with_collect_statistics(false).with_target_partitions(1);
        let stock = SessionContext::new_with_config_rt(config, runtime);
        stock.register_object_store(&REMOTE.parse().unwrap(), self.files.clone());
        let table = self.context.table_provider("t").await.unwrap();
        let batches = stock.read_table(table.clone()).unwrap().collect().await.unwrap();
        let batches =
            batches.iter().map(|batch| RecordBatch::try_new(table.schema(), batch.columns().to_vec()).unwrap());
        self.twin.deregister_table("t").unwrap();
        self.twin
            .register_table("t", Arc::new(MemTable::try_new(table.schema(), vec![batches.collect()]).unwrap()))
            .unwrap();
    }

    /// Runs a statement, such as `CREATE VIEW`, here and on the twin.
    pub async fn on_both(&self, sql: &str) {
        self.load_twin().await;
        self.run(sql).await;
        self.twin.sql(sql).await.unwrap().collect().await.unwrap();
    }

    /// The twin's sorted answer. To check a query that has an `ORDER BY`, use [`Self::compare`].
    pub async fn expected(&self, sql: &str) -> Vec<String> {
        self.load_twin().await;
        let frame = self.twin.sql(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        rows_of(&frame.collect().await.unwrap()).into_iter().sorted().collect()
    }

    /// Says how `rows` differ from the twin's answer to `sql`. Their order counts if `sql` has an `ORDER BY`.
    pub async fn compare(&self, rows: &[String], sql: &str) -> Result<(), String> {
        self.load_twin().await;
        compare_rows(rows, self.twin.sql(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"))).await
    }

    /// Checks an outcome's rows against the twin's answer to `sql`.
    pub async fn check_outcome(&self, outcome: &Outcome, sql: &str) {
        if let Err(difference) = self.compare(&outcome.rows, sql).await {
            panic!("{sql:.2000}\n{:.2000}\n{difference}", outcome.plan);
        }
    }

    /// Checks the rows against the twin's, in order if there is an `ORDER BY`. They come back sorted.
    pub async fn check(&self, sql: &str) -> Outcome {
        self.check_in(&self.session, sql).await
    }

    pub async fn check_in(&self, session: &Session, sql: &str) -> Outcome {
        let mut outcome = session.query(sql).await;
        self.check_outcome(&outcome, sql).await;
        outcome.rows.sort();
        outcome
    }

    /// Checks the rows of `collect_with_indexes`. Returns whether the plan cache was hit.
    pub async fn uses_cached_plan(&self, sql: &str) -> bool {
        let before = self.shortcuts_taken();
        let rows = self.context.collect_with_indexes(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        self.compare(&rows_of(&rows), sql).await.unwrap_or_else(|difference| panic!("{sql}\n{difference}"));
        self.shortcuts_taken() > before
    }

    /// Checks the rows, and that exactly the comma-separated `indexes` were used.
    pub async fn uses(&self, indexes: &str, sql: &str) -> Outcome {
        let outcome = self.check(sql).await;
        assert_eq!(outcome.indexes.iter().join(", "), indexes, "{sql:.2000}\n{:.2000}", outcome.plan);
        outcome
    }

    /// Checks the rows, and that no index was used.
    pub async fn scans(&self, sql: &str) -> Outcome {
        self.uses("", sql).await
    }
}

fn new_session(files: &Arc<dyn ObjectStore>, partitions: usize) -> Session {
    let config = SessionConfig::new().with_target_partitions(partitions).with_information_schema(true);
    let (context, store) = (SessionContext::new_with_config(config).with_indexes(), TestStore::new(files.clone()));
    context.register_object_store(&REMOTE.parse().unwrap(), Arc::new(store.clone()));
    Session { context, store }
}
