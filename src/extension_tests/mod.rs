//! A small table format and a small index kind, each registered with one line. They show that the extension interfaces
//! are enough, and are examples to follow.

mod digits;
mod listed_files;

use std::sync::Arc;

use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::prelude::{SessionConfig, SessionContext};
use tempfile::TempDir;

pub(crate) use digits::Digits;
pub(crate) use listed_files::ListedFilesFormat;

use crate::SessionContextIndexExt;

struct Fixture {
    context: SessionContext,
    scratch: TempDir,
}

impl Fixture {
    async fn new() -> Self {
        let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2)).with_indexes();
        let fixture = Self { context, scratch: tempfile::tempdir().unwrap() };
        fixture.run("SET index.mode = 'force'").await;
        fixture
    }

    fn folder(&self) -> String {
        format!("{}/", self.scratch.path().display())
    }

    async fn run(&self, sql: &str) -> String {
        let batches = async { self.context.sql_with_indexes(sql).await?.collect().await };
        pretty_format_batches(&batches.await.unwrap_or_else(|error| panic!("{sql}: {error}"))).unwrap().to_string()
    }

    async fn column(&self, sql: &str, name: &str) -> Vec<String> {
        let frame = self.context.sql_with_indexes(sql).await.unwrap().select_columns(&[name]).unwrap();
        let batch = frame.collect().await.unwrap().remove(0);
        let text = |row| datafusion::arrow::util::display::array_value_to_string(batch.column(0), row).unwrap();
        (0..batch.num_rows()).map(text).collect()
    }

    /// Writes a file of the table.
    async fn write(&self, name: &str, rows: &str) {
        self.run(&format!("COPY ({rows}) TO '{}{name}' OPTIONS ('max_row_group_size' 300)", self.folder())).await;
    }

    /// Stores `rows` in the in-memory table `twin`, as what the table `t` should have.
    async fn expect(&self, rows: &str) {
        self.run(&format!("CREATE OR REPLACE TABLE twin AS {rows}")).await;
    }

    /// Checks a query on `t` against the twin, and that it uses exactly `indexes`. Returns its plan.
    async fn uses(&self, indexes: &[&str], sql: &str) -> String {
        assert_eq!(self.run(sql).await, self.run(&sql.replace(" t ", " twin ")).await, "{sql}");
        let plan = self.run(&format!("EXPLAIN {sql}")).await;
        let used = plan.split("IndexLookupExec: index=").skip(1).filter_map(|rest| rest.split(',').next());
        let used: std::collections::BTreeSet<_> = used.collect();
        assert_eq!(Vec::from_iter(used), indexes, "{sql}\n{plan}");
        plan
    }
}

type Plan = Arc<dyn datafusion::physical_plan::ExecutionPlan>;
