//! The rows of a statement that is running.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::PlanProperties;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};

use crate::planner::Monitor;

/// A running statement's rows: those that are ready, and then a stream.
pub struct Rows {
    /// The batches that have been read already. A cached lookup has usually read them all.
    pub ready: Vec<RecordBatch>,
    /// `None` if there are no more.
    pub rest: Option<SendableRecordBatchStream>,
    /// The physical plan's, which say whether the rows ever end.
    pub properties: Arc<PlanProperties>,
    /// Whether they describe something, as those of `SHOW INDEXES` and `EXPLAIN` do, and so are of no use if cut short.
    pub is_report: bool,
}

impl Rows {
    /// The columns.
    pub fn schema(&self) -> &SchemaRef {
        self.properties.eq_properties.schema()
    }

    pub(super) fn monitored_by(mut self, monitor: Arc<Monitor>) -> Self {
        monitor.note_first_rows(self.ready.iter().map(RecordBatch::num_rows).sum());
        self.rest = self.rest.map(|rest| monitor.watch(rest));
        self
    }

    /// Reads them all.
    pub async fn collect(mut self) -> Result<Vec<RecordBatch>> {
        if let Some(rest) = self.rest {
            self.ready.extend(rest.try_collect::<Vec<_>>().await?);
        }
        Ok(self.ready)
    }

    /// Returns them as one stream.
    pub fn into_stream(self) -> SendableRecordBatchStream {
        let schema = self.schema().clone();
        let batches = stream::iter(self.ready).map(Ok).chain(stream::iter(self.rest).flatten());
        Box::pin(RecordBatchStreamAdapter::new(schema, batches))
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Rows").field("schema", self.schema()).finish_non_exhaustive()
    }
}
