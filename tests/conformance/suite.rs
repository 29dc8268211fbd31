//! Loads the cases of `cases.ini`, builds their table, and judges answers against plain DataFusion in memory.
//! The tests of the library, the shell and the cluster each include this file.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::datasource::MemTable;
use datafusion::error::Result;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_index::SessionContextIndexExt;
use tempfile::TempDir;

/// The current lookup count of each index.
pub const LOOKUP_COUNTS: &str = "SELECT index_name, lookups FROM index_status('t') ORDER BY index_name";

/// A section of `cases.ini`, whose head explains the keys.
pub struct Case {
    pub name: &'static str,
    keys: BTreeMap<&'static str, &'static str>,
}

fn sections() -> Vec<Case> {
    let mut sections = Vec::new();
    for line in include_str!("cases.ini").lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(name) = line.strip_prefix('[') {
            sections.push(Case { name: name.trim_end_matches(']'), keys: BTreeMap::new() });
        } else {
            let (key, value) = line.split_once('=').unwrap();
            sections.last_mut().unwrap().keys.insert(key.trim(), value.trim());
        }
    }
    sections
}

pub fn cases() -> Vec<Case> {
    sections().split_off(1)
}

impl Case {
    pub fn get(&self, key: &str) -> Option<&'static str> {
        self.keys.get(key).copied()
    }

    /// The statement, with `$1` and so on.
    pub fn statement(&self) -> String {
        let mut sql = format!("SELECT {} FROM t", self.keys["select"]);
        for key in ["join on", "where", "group by", "order by", "limit", "offset"] {
            if let Some(text) = self.get(key) {
                sql += &format!(" {} {text}", key.replace("join on", "join t AS other on"));
            }
        }
        sql
    }

    pub fn runs(&self) -> Vec<Run<'_>> {
        let run = |(number, values): (usize, &'static str)| Run { case: self, number, values };
        let runs: Vec<_> = self.keys["values"].split(" | ").enumerate().map(run).collect();
        assert_eq!(runs.len(), 3, "{}", self.name);
        runs
    }
}

/// One execution of a case.
pub struct Run<'a> {
    pub case: &'a Case,
    /// Counts from 0, which is the cold run.
    pub number: usize,
    /// SQL literals, divided by commas.
    pub values: &'static str,
}

impl Run<'_> {
    /// Writes this run's values in place of the parameters of `text`.
    pub fn fill(&self, text: &str) -> String {
        let fill = |text: String, (position, value)| text.replace(&format!("${position}"), value);
        (1..).zip(self.values.split(", ")).fold(text.into(), fill)
    }

    pub fn sql(&self) -> String {
        self.fill(&self.case.statement())
    }
}

/// A query's result as text, in which `|` divides the cells.
#[derive(Debug, PartialEq)]
pub struct Answer {
    /// `None` if the entry point returned no batch, and so no schema.
    pub header: Option<String>,
    pub rows: Vec<String>,
}

impl Answer {
    pub fn from_batches(batches: &[RecordBatch]) -> Self {
        let (options, mut header, mut rows) = (FormatOptions::new().with_null("NULL"), None, Vec::new());
        for batch in batches {
            let names: Vec<_> = batch.schema_ref().fields().iter().map(|field| field.name().as_str()).collect();
            assert_eq!(*header.get_or_insert(names.join("|")), names.join("|"));
            let columns: Vec<_> =
                batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
            for row in 0..batch.num_rows() {
                rows.push(columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join("|"));
            }
        }
        Self { header, rows }
    }
}

/// The indexes whose counts differ between two results of [`LOOKUP_COUNTS`].
pub fn indexes_used(before: &Answer, after: &Answer) -> Vec<String> {
    let changed = after.rows.iter().filter(|row| !before.rows.contains(row));
    changed.map(|row| row.split('|').next().unwrap().into()).collect()
}

/// The indexed Parquet files, and a twin of their rows in memory.
pub struct Table {
    folder: TempDir,
    pub is_stale: bool,
    twin: SessionContext,
}

impl Table {
    pub async fn fresh_and_stale() -> [Self; 2] {
        [Self::create(false).await.unwrap(), Self::create(true).await.unwrap()]
    }

    async fn create(is_stale: bool) -> Result<Self> {
        let definition = sections().remove(0).keys;
        let twin = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
        let table = Self { folder: tempfile::tempdir()?, is_stale, twin };
        let mut files = Vec::new();
        for range in definition["files"].split(" | ") {
            files.push(table.write_file(files.len(), definition["columns"], range).await?);
        }
        let builder = SessionContext::new().with_indexes();
        builder.sql(&table.registration()).await?;
        for index in definition["create"].split(" | ") {
            builder.sql_with_indexes(&format!("CREATE {index}")).await?;
        }
        if is_stale {
            files.push(table.write_file(files.len(), definition["columns"], definition["added file"]).await?);
            std::fs::remove_file(table.folder.path().join("0.parquet"))?;
            files.remove(0);
        }
        table.twin.register_table("t", Arc::new(MemTable::try_new(files[0][0].schema(), vec![files.concat()])?))?;
        Ok(table)
    }

    /// Returns the file's rows, computed anew so that the twin owes nothing to a Parquet reader.
    async fn write_file(&self, number: usize, columns: &str, range: &str) -> Result<Vec<RecordBatch>> {
        let rows = format!("SELECT {columns} FROM range({range})");
        let copy = format!("COPY ({rows}) TO '{}/{number}.parquet'", self.folder.path().display());
        self.twin.sql(&copy).await?.collect().await?;
        self.twin.sql(&rows).await?.collect().await
    }

    /// The statement that registers the files as `t`.
    pub fn registration(&self) -> String {
        format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{}/'", self.folder.path().display())
    }

    /// Names a run in a failure's message.
    pub fn describe(&self, run: &Run) -> String {
        let state = if self.is_stale { "stale" } else { "fresh" };
        format!("[{}], run {} on a {state} index: {}", run.case.name, run.number, run.sql())
    }

    /// Checks a run's rows or error against the twin's, and that the `used` indexes are those under `indexes_key`.
    pub async fn check(&self, run: &Run<'_>, found: Result<Answer, String>, used: &[String], indexes_key: &str) {
        let (case, place) = (run.case, self.describe(run));
        let expected = async {
            let frame = self.twin.sql(&run.sql()).await?;
            let no_rows = RecordBatch::new_empty(frame.schema().inner().clone());
            Result::<_>::Ok(Answer::from_batches(&[frame.collect().await?, vec![no_rows]].concat()))
        };
        let expected = expected.await.map_err(|error| error.to_string());
        if let Some(cause) = case.get("error") {
            for result in [expected, found] {
                assert!(result.as_ref().is_err_and(|error| error.contains(cause)), "{place}\n{result:?}");
            }
            return;
        }
        let [mut expected, mut found] =
            [expected, found].map(|result| result.unwrap_or_else(|error| panic!("{place}\n{error}")));
        assert_eq!(expected.rows.is_empty(), case.get("empty").is_some(), "{place}");
        if case.get("order by").is_none() {
            expected.rows.sort();
            found.rows.sort();
        }
        found.header = found.header.or(expected.header.clone());
        assert_eq!(found, expected, "{place}");
        assert_eq!(used.join(", "), case.get(indexes_key).unwrap_or_else(|| case.keys["indexes"]), "{place}");
    }
}
