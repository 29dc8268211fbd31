//! What stands in for a `ListingTable` while a query on it is planned.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Constraints;
use datafusion::datasource::DefaultTableSource;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::plan::Planner;
use crate::choose::{Choice, Intent, Request, choose};
use crate::error::cause;
use crate::exec::AfterWriteExec;
use crate::log::{Registry, Snapshot};
use crate::maintain::Maintainer;
use crate::source::{ParquetTable, StockScan};

/// Each belongs to one `TableScan`. Until [`Self::decide`] is called it is the table's own scan,
/// over our listing. From then on it applies all of the scan's filters exactly.
#[derive(Debug)]
pub(crate) struct IndexedTable {
    pub name: String,
    pub table: ParquetTable,
    pub snapshot: Arc<Snapshot>,
    pub intent: Intent,
    registry: Arc<Registry>,
    decision: OnceLock<(Request, Choice)>,
}

impl IndexedTable {
    pub fn new(name: String, table: ParquetTable, snapshot: Arc<Snapshot>, registry: Arc<Registry>) -> Self {
        Self { name, table, snapshot, intent: Intent::default(), registry, decision: OnceLock::new() }
    }

    /// The provider of `scan`, if it is one of ours.
    pub fn of(scan: &TableScan) -> Option<&Self> {
        scan.source.downcast_ref::<DefaultTableSource>()?.table_provider.downcast_ref()
    }

    /// An undecided provider of the same table.
    pub fn with_intent(&self, intent: Intent) -> Self {
        Self {
            intent,
            ..Self::new(self.name.clone(), self.table.clone(), self.snapshot.clone(), self.registry.clone())
        }
    }

    /// Chooses how to serve `scan`. Returns whether an index takes part.
    pub async fn decide(
        &self,
        scan: &TableScan,
        scan_only: Option<&'static str>,
        session: &dyn Session,
    ) -> Result<bool> {
        let table = self.table.columns();
        let columns = scan.projection.clone().unwrap_or_else(|| (0..table.schema.fields().len()).collect());
        let intent = Intent { scan_only, ..self.intent.clone() };
        let request = Request::try_new(&table, &self.snapshot, &scan.filters, columns, intent, session)?;
        let choice = choose(&self.snapshot, &request, session).await?;
        let (_, choice) = self.decision.get_or_init(|| (request, choice));
        Ok(choice.access.is_some() || !choice.probes.is_empty())
    }

    pub fn decision(&self) -> Option<(&Request, &Choice)> {
        self.decision.get().map(|(request, choice)| (request, choice))
    }
}

#[async_trait]
impl TableProvider for IndexedTable {
    fn schema(&self) -> SchemaRef {
        self.table.listing().schema()
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.table.listing().constraints()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        match self.decision() {
            Some(_) => Ok(vec![TableProviderFilterPushDown::Exact; filters.len()]),
            None => self.table.listing().supports_filters_pushdown(filters),
        }
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match self.decision() {
            Some((request, choice)) => Planner::new(self, request, session).plan(choice).await,
            None => {
                let listing = &self.snapshot.listing;
                StockScan::try_new(&self.table, listing, (0..listing.files.len()).collect(), session)?
                    .plan(projection, filters, limit)
                    .await
            }
        }
    }

    async fn insert_into(
        &self,
        session: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self.refreshing_after(self.table.listing().insert_into(session, input, operation).await?, session))
    }
}

impl IndexedTable {
    /// The rows are written whatever becomes of the refresh, so its failure only warns.
    pub fn refreshing_after(&self, write: Arc<dyn ExecutionPlan>, session: &dyn Session) -> Arc<dyn ExecutionPlan> {
        let maintainer = session.as_any().downcast_ref::<SessionState>().map(|session| Maintainer {
            session: Arc::new(session.clone()),
            registry: self.registry.clone(),
            table: self.table.clone(),
            table_name: self.name.clone(),
            listener: None,
        });
        let registry = self.registry.clone();
        let refresh = move || {
            registry.note_write();
            let maintainer = maintainer.clone();
            async move {
                if let Some(maintainer) = maintainer {
                    for error in maintainer.refresh_all().await {
                        log::warn!("the rows are written, and queries will find them, but {}", cause(&error));
                    }
                }
            }
        };
        Arc::new(AfterWriteExec::new(write, refresh))
    }
}
