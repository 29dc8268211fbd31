//! The provider of a table that has indexes.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, SchemaBuilder, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Constraints, DFSchema};
use datafusion::datasource::DefaultTableSource;
use datafusion::error::Result;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, TableProviderFilterPushDown, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;

use super::physical::PlanBuilder;
use crate::error::failure;
use crate::plan::choose::{Choice, Request, choose};
use crate::plan::hooks::refreshing_after;
use crate::plan::{DecidedScan, Intent, TableNumber, with_guarded_filters};
use crate::predicate::{
    coerced_filter, has_unsettled_zero, may_equate_two_zeros, needs_only_the_row, operands, unqualified,
};
use crate::runtime::{IndexRuntime, Snapshot};
use crate::table::{FileScan, Table, open_table};

/// A table whose scans use its indexes, in any session.
///
/// A session [`with_indexes`](crate::SessionContextIndexExt::with_indexes) needs none: it finds the indexes of
/// any Parquet table. Build one for a session with another query planner, or to wrap in a provider of your
/// own. Each [`scan`](TableProvider::scan) reads the table's log and lists its files, and serves its
/// filters, projection and limit through indexes.
///
/// ```
/// # use std::sync::Arc;
/// use datafusion_index::datafusion::prelude::{SessionContext, col};
/// use datafusion_index::{IndexSpec, IndexedTable};
///
/// # #[tokio::main]
/// # async fn main() -> datafusion_index::datafusion::error::Result<()> {
/// # let scratch = tempfile::tempdir()?;
/// # let folder = format!("{}/", scratch.path().display());
/// let ctx = SessionContext::new();
/// # ctx.sql(&format!("COPY (SELECT value AS user_id FROM range(100)) TO '{folder}' STORED AS PARQUET")).await?.collect().await?;
/// ctx.register_parquet("files", &folder, Default::default()).await?;
/// let events = IndexedTable::try_new(ctx.table_provider("files").await?)?;
/// events.indexes("events", ctx.state()).create(IndexSpec::new("by_user").with_key(col("user_id"))).await?;
///
/// ctx.register_table("events", Arc::new(events))?;
/// let plan = ctx.sql("EXPLAIN SELECT * FROM events WHERE user_id = 7").await?.to_string().await?;
/// assert!(plan.contains("IndexLookupExec: index=by_user"));
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct IndexedTable {
    table: Arc<dyn Table>,
    /// Used in a session whose config holds none.
    runtime: Arc<IndexRuntime>,
    /// The table's columns, and then the intent's struct fields.
    schema: SchemaRef,
    intent: Intent,
    /// If so, it leaves filters above the scan as the table's own provider would, until it is decided.
    stands_in: bool,
    /// Set by the planner, so that all scans of one query see one snapshot.
    resolved: Option<Arc<ResolvedTable>>,
    /// Set by the planner once the plan is final. From then on the scan applies its filters exactly.
    decision: OnceLock<Decision>,
}

/// A table of one query.
#[derive(Debug)]
pub(crate) struct ResolvedTable {
    pub number: TableNumber,
    pub name: String,
    pub table: Arc<dyn Table>,
    pub snapshot: Arc<Snapshot>,
}

#[derive(Debug)]
struct Decision {
    /// The scan's, as they were then.
    filters: Vec<Expr>,
    scan: DecidedScan,
}

/// What a provider turns out to be.
pub(crate) struct Indexable {
    pub table: Arc<dyn Table>,
    /// Only an [`IndexedTable`] brings one.
    pub runtime: Option<Arc<IndexRuntime>>,
}

impl Indexable {
    /// Fails with the reason that the table cannot be indexed.
    pub fn try_new(provider: &Arc<dyn TableProvider>) -> Result<Self, &'static str> {
        Ok(match provider.downcast_ref::<IndexedTable>() {
            Some(indexed) => Self { table: indexed.table.clone(), runtime: Some(indexed.runtime.clone()) },
            None => Self { table: open_table(provider)?, runtime: None },
        })
    }
}

impl IndexedTable {
    /// Wraps the provider of a Parquet table, such as a `ListingTable`. Nothing is read yet.
    ///
    /// It keeps its own cache, for sessions that have no [`IndexRuntime`]. So build it once, and not for each query.
    ///
    /// # Errors
    ///
    /// If the table is not of unencrypted Parquet files in one location.
    pub fn try_new(provider: Arc<dyn TableProvider>) -> Result<Self> {
        let Indexable { table, runtime } = Indexable::try_new(&provider)
            .map_err(|reason| failure!(Invalid, "the table cannot have indexes: {reason}"))?;
        Ok(Self::new(table, runtime.unwrap_or_else(IndexRuntime::following_the_setting)))
    }

    pub(crate) fn new(table: Arc<dyn Table>, runtime: Arc<IndexRuntime>) -> Self {
        Self {
            schema: table.provider().schema(),
            table,
            runtime,
            intent: Intent::default(),
            stands_in: false,
            resolved: None,
            decision: OnceLock::new(),
        }
    }

    /// The provider of `scan`, if it is one of ours.
    pub(crate) fn of(scan: &TableScan) -> Option<&Self> {
        scan.source.downcast_ref::<DefaultTableSource>()?.table_provider.downcast_ref()
    }

    /// The same, unless the planner is done with it. Another planner may optimize the plan again.
    pub(crate) fn undecided(scan: &TableScan) -> Option<&Self> {
        Self::of(scan).filter(|table| table.decision.get().is_none())
    }

    pub(crate) fn table(&self) -> &Arc<dyn Table> {
        &self.table
    }

    pub(crate) fn runtime_in(&self, session: &dyn Session) -> Arc<IndexRuntime> {
        self.runtime.for_session(session)
    }

    pub(crate) fn intent(&self) -> &Intent {
        &self.intent
    }

    pub(crate) fn resolved(&self) -> Option<&Arc<ResolvedTable>> {
        self.resolved.as_ref()
    }

    pub(crate) fn decided(&self) -> Option<&DecidedScan> {
        self.decision.get().map(|decision| &decision.scan)
    }

    pub(crate) fn stands_in(&self) -> bool {
        self.stands_in
    }

    pub(crate) fn standing_in(self) -> Self {
        Self { stands_in: true, ..self }
    }

    pub(crate) fn resolved_to(self, resolved: Arc<ResolvedTable>) -> Self {
        Self { resolved: Some(resolved), ..self }
    }

    /// An undecided provider of the same table.
    pub(crate) fn with_intent(&self, intent: Intent) -> Result<Self> {
        let mut table = Self::new(self.table.clone(), self.runtime.clone());
        if !intent.struct_fields.is_empty() {
            let own = DFSchema::try_from(table.schema.clone())?;
            let mut schema = SchemaBuilder::from(table.schema.as_ref());
            for (position, expr) in intent.struct_fields.iter().enumerate() {
                let (_, field) = expr.to_field(&own)?;
                schema.push(Field::clone(&field).with_name(Intent::name_of_field(position)));
            }
            table.schema = Arc::new(schema.finish());
        }
        Ok(Self { intent, stands_in: self.stands_in, resolved: self.resolved.clone(), ..table })
    }

    /// Chooses how to serve `scan`, of which this is the provider.
    pub(crate) async fn decide(&self, scan: &TableScan, session: &dyn Session) -> Result<&Choice> {
        let snapshot = self.snapshot(session).await?;
        let decided =
            self.choose(&snapshot, scan.projection.as_ref(), &scan.filters, self.intent.clone(), session).await?;
        let filters = scan.filters.iter().cloned().map(unqualified).collect::<Result<_>>()?;
        Ok(&self.decision.get_or_init(|| Decision { filters, scan: decided }).scan.choice)
    }

    async fn snapshot(&self, session: &dyn Session) -> Result<Arc<Snapshot>> {
        match &self.resolved {
            Some(resolved) => Ok(resolved.snapshot.clone()),
            None => self.runtime_in(session).for_query(&self.table, session).await,
        }
    }

    async fn choose(
        &self,
        snapshot: &Snapshot,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        intent: Intent,
        session: &dyn Session,
    ) -> Result<DecidedScan> {
        let request =
            Request::try_new(&self.table.columns(), snapshot, filters, self.columns_of(projection), intent, session)?;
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
            intent = Intent { limit, order: Vec::new(), ..intent };
        }
        // A limit counts the rows that pass every filter, so it holds only if the scan settles them all.
        let support = self.supports_filters_pushdown(&filters.iter().collect_vec())?;
        if support.iter().any(|support| *support != TableProviderFilterPushDown::Exact) {
            intent.limit = None;
        }
        // A later rule may have done away with the join.
        let returned = self.schema.project(&self.columns_of(projection))?;
        intent.join_keys.retain(|key| key.column_refs().iter().all(|column| returned.index_of(&column.name).is_ok()));

        let schema = DFSchema::try_from(self.schema.clone())?;
        let filters: Vec<_> = filters.iter().map(|filter| usable(filter, &schema)).flatten_ok().try_collect()?;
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
        PlanBuilder::try_new(self, snapshot, &scan.request, session).await?.plan(&scan.choice).await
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
        let is_repeated = |condition: &Expr| self.intent.is_rechecked || may_equate_two_zeros(condition, &schema);
        let support = |filter: &&Expr| {
            Ok(match usable(filter, &schema)? {
                None => TableProviderFilterPushDown::Unsupported,
                Some(filter) if operands(&filter, Operator::And).into_iter().any(is_repeated) => {
                    TableProviderFilterPushDown::Inexact
                }
                Some(_) => TableProviderFilterPushDown::Exact,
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
        let snapshot = self.snapshot(session).await?;
        let is_as_decided = |decision: &Decision| {
            self.columns_of(projection) == decision.scan.request.projection && filters == decision.filters
        };
        match self.decision.get() {
            Some(decision) if is_as_decided(decision) => self.plan(&snapshot, &decision.scan, session).await,
            Some(_) => {
                let again = self.choose(&snapshot, projection, filters, self.intent.clone(), session).await?;
                self.plan(&snapshot, &again, session).await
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
        let write = self.table.provider().insert_into(session, input, operation).await?;
        Ok(refreshing_after(write, self, session))
    }
}

/// `filter` as the scan would evaluate it, if it can. One that an app has added may not be type-coerced.
fn usable(filter: &Expr, schema: &DFSchema) -> Result<Option<Expr>> {
    let is_on_the_table =
        filter.column_refs().iter().all(|column| schema.has_column_with_unqualified_name(&column.name));
    (is_on_the_table && needs_only_the_row(filter)? && !has_unsettled_zero(filter)?)
        .then(|| coerced_filter(filter, schema))
        .transpose()
}
