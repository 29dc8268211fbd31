//! How an [`IndexedTable`] takes filters and plans its scans, with the planner's help or alone.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Constraints, DFSchema, DFSchemaRef};
use datafusion::error::Result;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, Operator, TableProviderFilterPushDown, TableScan, TableType};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;

use super::IndexedTable;
use super::indexed::Decision;
use super::physical::PlanBuilder;
use crate::error::bail;
use crate::plan::choose::{Choice, LateCondition, Request, choose, has_offers};
use crate::plan::hooks::refreshing_after;
use crate::plan::{Counted, DecidedScan, Intent, with_guarded_filters};
use crate::predicate::{
    coerced_filter, has_unsettled_zero, may_equate_two_zeros, needs_only_the_row, operands, unqualified,
};
use crate::runtime::Snapshot;
use crate::table::FileScan;

impl IndexedTable {
    /// Chooses how to serve `scan`, of which this is the provider.
    pub(crate) async fn decide(&self, scan: &TableScan, session: &dyn Session) -> Result<&Choice> {
        let snapshot = self.snapshot(session).await?;
        let decided =
            self.choose(&snapshot, scan.projection.as_ref(), &scan.filters, self.intent.clone(), session).await?;
        let filters = scan.filters.iter().cloned().map(unqualified).collect::<Result<_>>()?;
        Ok(&self.decision.get_or_init(|| Decision { filters, scan: decided, revised: OnceLock::new() }).scan.choice)
    }

    /// Whether some index of `snapshot` has anything to offer `scan`. Nothing is read.
    pub(crate) fn could_use_an_index(
        &self,
        scan: &TableScan,
        snapshot: &Snapshot,
        session: &dyn Session,
    ) -> Result<bool> {
        let projection = self.columns_of(scan.projection.as_ref());
        let request =
            Request::try_new(&self.table.columns(), snapshot, &scan.filters, projection, self.intent.clone())?;
        has_offers(snapshot, &request, session)
    }

    async fn snapshot(&self, session: &dyn Session) -> Result<Arc<Snapshot>> {
        match &self.resolved {
            Some(resolved) => Ok(resolved.snapshot.clone()),
            None => self.runtime_in(session).for_query(&self.table, session).await,
        }
    }

    async fn choose(
        &self,
        snapshot: &Arc<Snapshot>,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        intent: Intent,
        session: &dyn Session,
    ) -> Result<DecidedScan> {
        let table = self.table.columns();
        let request = Request::try_new(&table, snapshot, filters, self.columns_of(projection), intent)?;
        let request = request.in_wanted_partitions(&table, snapshot, session)?;
        Ok(DecidedScan { choice: choose(snapshot, &request, session).await?, request })
    }

    /// Plans from the arguments of `scan`, with no planner to vouch for the plan above.
    async fn plan_alone(
        &self,
        snapshot: &Arc<Snapshot>,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut intent = Intent { is_rechecked: self.stands_in, ..self.intent.clone() };
        if limit.is_some() {
            intent = Intent { limit, order: Vec::new(), counted: Counted::Rows, ..intent };
        }
        // A limit counts the rows that pass every filter, so it holds only if the scan settles them all.
        let support = self.supports_filters_pushdown(&filters.iter().collect_vec())?;
        if support.iter().any(|support| *support != TableProviderFilterPushDown::Exact) {
            intent.limit = None;
        }
        // A later rule may have done away with the join.
        let returned = self.schema.project(&self.columns_of(projection))?;
        let is_returned = |expr: &Expr| expr.column_refs().iter().all(|column| returned.index_of(&column.name).is_ok());
        let still_there =
            |condition: &LateCondition| condition.translated(|expr| is_returned(expr).then(|| expr.clone()));
        intent.late_conditions = intent.late_conditions.iter().filter_map(still_there).collect();

        let schema = Arc::new(DFSchema::try_from(self.schema.clone())?);
        let filters: Vec<_> = filters.iter().map(|filter| optimized(filter, &schema, session)).try_collect()?;
        let scan = self.choose(snapshot, projection, &filters, intent, session).await?;
        let plan = self.plan(snapshot, &scan, session).await?;
        // The session may lack the rule that does this.
        if scan.choice.access.is_some() { with_guarded_filters(plan) } else { Ok(plan) }
    }

    async fn plan(
        &self,
        snapshot: &Arc<Snapshot>,
        scan: &DecidedScan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        PlanBuilder::try_new(self, snapshot, scan, session).await?.plan().await
    }

    fn columns_of(&self, projection: Option<&Vec<usize>>) -> Vec<usize> {
        projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect())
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
        if self.stands_in && self.decided().is_none() {
            return self.table.provider().supports_filters_pushdown(filters);
        }
        // Once it is decided, only a planner that runs after ours can be adding these.
        let schema = DFSchema::try_from(self.table.provider().schema())?;
        filters.iter().map(|filter| support_for(filter, &schema, self.intent.is_rechecked)).collect()
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let snapshot = self.snapshot(session).await?;
        let is_as_decided = |decision: &Decision| {
            self.columns_of(projection) == decision.scan.request.projection && filters == decision.filters
        };
        match self.decision.get() {
            Some(decision) if is_as_decided(decision) => self.plan(&snapshot, &decision.scan, session).await,
            Some(decision) => {
                let again = self.choose(&snapshot, projection, filters, self.intent.clone(), session).await?;
                let plan = self.plan(&snapshot, &again, session).await;
                decision.revised.get_or_init(|| again);
                plan
            }
            // The planner has found that no index takes part, or none can.
            None if self.stands_in && (self.resolved.is_some() || self.intent.scan_only.is_some()) => {
                let scan = FileScan { projection, filters, limit, ..FileScan::of_all(&snapshot.listing) };
                self.table.scan(scan, session).await
            }
            None => self.plan_alone(&snapshot, projection, filters, limit, session).await,
        }
    }

    async fn insert_into(
        &self,
        session: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let write = self.table.insert_into(session, input, operation).await?;
        Ok(refreshing_after(write, self, session).await)
    }
}

fn support_for(filter: &Expr, schema: &DFSchema, is_rechecked: bool) -> Result<TableProviderFilterPushDown> {
    if !can_apply(filter, schema)? || has_unsettled_zero(filter)? {
        return Ok(TableProviderFilterPushDown::Unsupported);
    }
    let is_repeated = |condition: &Expr| is_rechecked || may_equate_two_zeros(condition, schema);
    Ok(match operands(&coerced_filter(filter, schema)?, Operator::And).into_iter().any(is_repeated) {
        true => TableProviderFilterPushDown::Inexact,
        false => TableProviderFilterPushDown::Exact,
    })
}

/// `filter` as a scan would take it, if nothing above the scan would have to repeat it.
pub(crate) fn exactly_applied(filter: &Expr, schema: &DFSchemaRef, session: &dyn Session) -> Result<Option<Expr>> {
    let is_exact = support_for(filter, schema, false)? == TableProviderFilterPushDown::Exact;
    is_exact.then(|| optimized(filter, schema, session)).transpose()
}

/// Whether the scan could apply `filter`.
fn can_apply(filter: &Expr, schema: &DFSchema) -> Result<bool> {
    let is_on_the_table =
        filter.column_refs().iter().all(|column| schema.has_column_with_unqualified_name(&column.name));
    Ok(is_on_the_table && needs_only_the_row(filter)?)
}

/// `filter` as the optimizer would leave it. One that an app's provider has added has not been through that.
fn optimized(filter: &Expr, schema: &DFSchemaRef, session: &dyn Session) -> Result<Expr> {
    if !can_apply(filter, schema)? {
        bail!(Invalid, "an IndexedTable cannot apply the filter {filter}: pass it only those that it supports");
    }
    let context = SimplifyContext::builder()
        .with_schema(schema.clone())
        .with_config_options(session.config().options().clone())
        .with_query_execution_start_time(session.execution_props().query_execution_start_time);
    ExprSimplifier::new(context.build()).simplify(coerced_filter(filter, schema)?)
}
