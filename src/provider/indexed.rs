//! What stands in for a `ListingTable` while a query on it is planned.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, SchemaBuilder, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Constraints, DFSchema};
use datafusion::datasource::DefaultTableSource;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, ExprSchemable, TableProviderFilterPushDown, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::plan::Planner;
use crate::choose::{Choice, Intent, Request, choose};
use crate::error::cause;
use crate::exec::AfterWriteExec;
use crate::log::{Registry, Snapshot};
use crate::maintain::Maintainer;
use crate::predicate::{needs_only_the_row, unqualified};
use crate::source::{ParquetTable, StockScan};

/// Each belongs to one `TableScan`. Until [`Self::decide`] is called it is the table's own scan,
/// over our listing. From then on it applies all of the scan's filters exactly.
#[derive(Debug)]
pub(crate) struct IndexedTable {
    pub name: String,
    pub table: ParquetTable,
    pub snapshot: Arc<Snapshot>,
    pub intent: Intent,
    /// The table's columns, and then the intent's struct fields.
    schema: SchemaRef,
    registry: Arc<Registry>,
    decision: OnceLock<Decision>,
}

#[derive(Debug)]
struct Decision {
    /// The scan's, as they were then.
    filters: Vec<Expr>,
    request: Request,
    choice: Choice,
}

impl IndexedTable {
    pub fn new(name: String, table: ParquetTable, snapshot: Arc<Snapshot>, registry: Arc<Registry>) -> Self {
        Self {
            schema: table.listing().schema(),
            name,
            table,
            snapshot,
            intent: Intent::default(),
            registry,
            decision: OnceLock::new(),
        }
    }

    /// The provider of `scan`, if it is one of ours.
    pub fn of(scan: &TableScan) -> Option<&Self> {
        scan.source.downcast_ref::<DefaultTableSource>()?.table_provider.downcast_ref()
    }

    /// An undecided provider of the same table.
    pub fn with_intent(&self, intent: Intent) -> Result<Self> {
        let mut table = Self::new(self.name.clone(), self.table.clone(), self.snapshot.clone(), self.registry.clone());
        if !intent.struct_fields.is_empty() {
            let own = DFSchema::try_from(table.schema.clone())?;
            let mut schema = SchemaBuilder::from(table.schema.as_ref());
            for (position, expr) in intent.struct_fields.iter().enumerate() {
                schema.push(Field::clone(&expr.to_field(&own)?.1).with_name(Intent::name_of_field(position)));
            }
            table.schema = Arc::new(schema.finish());
        }
        Ok(Self { intent, ..table })
    }

    /// Chooses how to serve `scan`. Returns whether an index may take part.
    pub async fn decide(
        &self,
        scan: &TableScan,
        scan_only: Option<&'static str>,
        session: &dyn Session,
    ) -> Result<bool> {
        let intent = Intent { scan_only, ..self.intent.clone() };
        let decision = self.choose(scan.projection.as_ref(), &scan.filters, intent, session).await?;
        let Decision { choice, .. } = self.decision.get_or_init(|| decision);
        Ok(choice.access.is_some() || !choice.probes.is_empty())
    }

    async fn choose(
        &self,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        intent: Intent,
        session: &dyn Session,
    ) -> Result<Decision> {
        let projection = self.columns_of(projection);
        let request = Request::try_new(&self.table.columns(), &self.snapshot, filters, projection, intent, session)?;
        let choice = choose(&self.snapshot, &request, session).await?;
        Ok(Decision { filters: filters.iter().cloned().map(unqualified).collect::<Result<_>>()?, request, choice })
    }

    fn columns_of(&self, projection: Option<&Vec<usize>>) -> Vec<usize> {
        projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect())
    }

    pub fn decision(&self) -> Option<(&Request, &Choice)> {
        self.decision.get().map(|decision| (&decision.request, &decision.choice))
    }
}

#[async_trait]
impl TableProvider for IndexedTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.table.listing().constraints()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let Some(Decision { request, .. }) = self.decision.get() else {
            return self.table.listing().supports_filters_pushdown(filters);
        };
        // A planner that runs after ours is adding these.
        let support = |filter: &&Expr| {
            let is_on_the_table =
                filter.column_refs().iter().all(|column| request.schema.has_column_with_unqualified_name(&column.name));
            Ok(match is_on_the_table && needs_only_the_row(filter)? {
                false => TableProviderFilterPushDown::Unsupported,
                true if request.intent.is_rechecked => TableProviderFilterPushDown::Inexact,
                true => TableProviderFilterPushDown::Exact,
            })
        };
        filters.iter().map(support).collect()
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(decided) = self.decision.get() else {
            return StockScan::of_all(&self.table, &self.snapshot.listing, session)?
                .plan(projection, filters, limit)
                .await;
        };
        let is_as_decided = self.columns_of(projection) == decided.request.projection && filters == decided.filters;
        let again;
        let Decision { request, choice, .. } = match is_as_decided {
            true => decided,
            false => {
                again = self.choose(projection, filters, decided.request.intent.clone(), session).await?;
                &again
            }
        };
        Planner::try_new(self, request, session).await?.plan(choice).await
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
