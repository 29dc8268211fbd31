//! [`IndexedTable`] as a `TableProvider`, with our query planner or without it.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Constraints, DFSchema};
use datafusion::error::Result;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;

use super::hooks::with_refresh_hook;
use super::indexed_table::{IndexedTable, PlannedScan};
use super::memory_indexing::note_scan;
use super::rules::guard_filters::with_guarded_filters;
use super::scan_operators::scan_operators;
use crate::scan::{ExplainLog, LimitKind, RuntimeFilter, ScanRequest, pushdown_support, simplify_filter};
use crate::table::FileScan;

impl IndexedTable {
    /// Revalidates the request of a scan that our query planner has not seen. Other rules may have run after the one
    /// that set the hints, and the filters may come from an application's provider.
    fn checked_request(
        &self,
        mut request: ScanRequest,
        limit: Option<usize>,
        session: &dyn Session,
    ) -> Result<ScanRequest> {
        let ScanRequest { filters, projection, hints, .. } = &mut request;
        hints.is_rechecked = self.keeps_filters_above;
        if limit.is_some() {
            (hints.limit, hints.order, hints.limit_kind) = (limit, Vec::new(), LimitKind::Rows);
        }
        // A limit counts the rows that pass every filter, so it holds only if the scan applies them all exactly.
        let support = self.supports_filters_pushdown(&filters.iter().collect_vec())?;
        if support.iter().any(|support| *support != TableProviderFilterPushDown::Exact) {
            hints.limit = None;
        }
        // A later rule may have removed the join.
        let returned = self.schema.project(projection)?;
        let is_returned = |expr: &Expr| expr.column_refs().iter().all(|column| returned.index_of(&column.name).is_ok());
        let on_returned_columns =
            |filter: &RuntimeFilter| filter.translated(|expr| is_returned(expr).then(|| expr.clone()));
        hints.runtime_filters = hints.runtime_filters.iter().filter_map(on_returned_columns).collect();

        let schema = Arc::new(DFSchema::try_from(self.schema.clone())?);
        *filters = filters.iter().map(|filter| simplify_filter(filter, &schema, session)).try_collect()?;
        Ok(request)
    }
}

#[async_trait]
impl TableProvider for IndexedTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.table.provider().constraints()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.table.provider().get_table_definition()
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.table.provider().get_column_default(column)
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        if self.keeps_filters_above && self.planned.is_none() {
            return self.table.provider().supports_filters_pushdown(filters);
        }
        // Once its scan is planned, only a planner that runs after ours can be adding these.
        let schema = DFSchema::try_from(self.table.provider().schema())?;
        filters.iter().map(|filter| pushdown_support(filter, &schema, self.hints.is_rechecked)).collect()
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let request = self.request(projection, filters, session);
        let plan = match &self.planned {
            Some(PlannedScan { filters, plan })
                if *filters == request.filters && plan.request.projection == request.projection =>
            {
                plan.clone()
            }
            // A later planner has changed the scan.
            Some(_) => self.choose(request, session).await?,
            // No index takes part in the query, or none can, so the scan is DataFusion's own.
            None if self.keeps_filters_above && (self.resolved.is_some() || self.hints.scan_only.is_some()) => {
                let snapshot = self.snapshot(session).await?;
                let scan = FileScan { projection, filters, limit, ..FileScan::of_all(&snapshot.listing) };
                return self.table.scan(scan, session).await;
            }
            None => {
                let plan = self.choose(self.checked_request(request, limit, session)?, session).await?;
                note_scan(&plan, &self.runtime_in(session), session).await;
                plan
            }
        };
        if let Some(log) = ExplainLog::of(session) {
            log.record_scan(&plan);
        }
        let operators = scan_operators(&plan, &self.schema, session).await?;
        // Without our planner, the session may also lack the rule that does this.
        if self.planned.is_none() && plan.choice.access.is_some() {
            with_guarded_filters(operators)
        } else {
            Ok(operators)
        }
    }

    async fn insert_into(
        &self,
        session: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let write = self.table.insert_into(session, input, operation).await?;
        Ok(with_refresh_hook(write, self, session))
    }
}
