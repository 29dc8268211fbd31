//! The `distributed` interface, as an engine other than Ballista would implement it.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{SchemaRef, UInt32Type};
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::MemTable;
use datafusion::error::Result;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::TableType;
use datafusion::physical_plan::memory::MemoryStream;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::{Expr, SessionConfig};
use datafusion_index::SessionContextIndexExt;
use datafusion_index::distributed::{Cluster, Tasks, Worker, attach};

use crate::support::Fixture;
use crate::support::random::events;

/// A cluster of one worker, in this process.
#[derive(Debug, Default)]
struct InProcessCluster {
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
impl Cluster for InProcessCluster {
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
    let cluster = Arc::new(InProcessCluster::default());
    let t = Fixture::on_disk().with(&[&events(0, 1000)]).await;
    let config = attach(SessionConfig::new(), cluster.clone());
    let session =
        t.session_of(SessionStateBuilder::new_with_default_features().with_config(config).with_indexes()).await;
    session.run("CREATE INDEX i ON t (k) WITH (file_groups = 2)").await;
    assert_eq!(cluster.summaries.lock().unwrap().len(), 1);
    t.write("1.parquet", &events(1000, 2000)).await;
    assert_eq!(t.check_in(&session, "SELECT id, v FROM t WHERE k = 7 ORDER BY id").await.rows.len(), 20);
    assert!(cluster.summaries.lock().unwrap()[1].contains("IndexLookupExec index=i"));
}
