//! Naming the data file that a scan failed to decode, which DataFusion's own error does not.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, Statistics};
use futures::TryStreamExt;
use object_store::path::Path;

use super::DataFile;
use crate::error::{ErrorKind, IndexError, cause, failure};

type Plan = Arc<dyn ExecutionPlan>;

impl DataFile {
    /// Puts this file's name on an error from reading it.
    pub fn blame(&self, error: DataFusionError) -> DataFusionError {
        blame(&self.meta.location, error)
    }
}

fn blame(path: &Path, error: DataFusionError) -> DataFusionError {
    match ErrorKind::Retry.caused(&error) {
        true => error,
        false => failure!(Damaged, "cannot read the data file {path}: {}", cause(&error)),
    }
}

/// `plan`, which is already optimized, with each of its Parquet scans wrapped so as to name such a file.
pub(crate) fn naming_damaged_files(plan: Plan) -> Result<Plan> {
    plan.transform_up(|node| match config_of(&node) {
        Some(_) => Ok(Transformed::yes(Arc::new(Blaming(node)) as Plan)),
        None => Ok(Transformed::no(node)),
    })
    .data()
}

fn config_of(plan: &Plan) -> Option<&FileScanConfig> {
    Some(plan.downcast_ref::<DataSourceExec>()?.downcast_to_file_source::<ParquetSource>()?.0)
}

/// Arrow keeps only the text of a Parquet error.
fn is_from_decoding(error: &DataFusionError) -> bool {
    IndexError::find(error).is_none() && error.to_string().contains("Parquet ")
}

/// Reads each file alone, until one fails.
async fn find_culprit(scan: Plan, error: DataFusionError, context: Arc<TaskContext>) -> DataFusionError {
    let Some(config) = config_of(&scan).filter(|_| is_from_decoding(&error)) else {
        return error;
    };
    for file in config.file_groups.iter().flat_map(FileGroup::files) {
        let alone =
            FileScanConfigBuilder::from(config.clone()).with_file_groups(vec![FileGroup::new(vec![file.clone()])]);
        let read = async {
            let batches = DataSourceExec::from_data_source(alone.build()).execute(0, context.clone())?;
            batches.try_for_each(|_| std::future::ready(Ok(()))).await
        };
        if let Some(own) = read.await.err().filter(is_from_decoding) {
            return blame(&file.object_meta.location, own);
        }
    }
    error
}

/// Looks like the scan that it wraps, to `EXPLAIN` and to downcasts.
#[derive(Debug)]
struct Blaming(Plan);

impl DisplayAs for Blaming {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt_as(format, f)
    }
}

impl ExecutionPlan for Blaming {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(self.0.as_ref())
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(Arc::new(Self(self.0.clone().reset_state()?)))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.0.apply_expressions(visit)
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        self.0.statistics_from_inputs(inputs, args)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.0.metrics()
    }

    fn fetch(&self) -> Option<usize> {
        self.0.fetch()
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (scan, batches) = (self.0.clone(), self.0.execute(partition, context.clone())?);
        let named = batches.or_else(move |error| {
            let culprit = find_culprit(scan.clone(), error, context.clone());
            async { Err(culprit.await) }
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), named)))
    }
}
