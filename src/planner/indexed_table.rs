//! The provider of a table that has indexes. It never changes: a rule that pushes something down makes a new one.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, SchemaBuilder, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchema;
use datafusion::datasource::{DefaultTableSource, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, TableScan};

use crate::error::failure;
use crate::runtime::{IndexRuntime, Snapshot};
use crate::scan::{ScanHints, ScanPlan, ScanRequest};
use crate::table::{Table, open_table};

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
#[derive(Debug, Clone)]
pub struct IndexedTable {
    pub(super) table: Arc<dyn Table>,
    /// Used in a session whose config holds none.
    runtime: Arc<IndexRuntime>,
    /// The table's columns, and then the struct fields of the hints.
    pub(super) schema: SchemaRef,
    pub(super) hints: ScanHints,
    /// Whether filters stay above the scan until it is planned, as they would with the table's own provider.
    pub(super) keeps_filters_above: bool,
    /// Set by the query planner, so that all scans of one query see one snapshot.
    pub(super) resolved: Option<Arc<ResolvedTable>>,
    /// Set by the query planner once the logical plan is final. From then on the scan applies its filters exactly.
    pub(super) planned: Option<PlannedScan>,
}

/// A table of one query, and its snapshot.
#[derive(Debug)]
pub(crate) struct ResolvedTable {
    pub name: String,
    pub table: Arc<dyn Table>,
    pub snapshot: Arc<Snapshot>,
}

#[derive(Debug, Clone)]
pub(super) struct PlannedScan {
    /// The filters that `plan` was chosen for. A later planner may add others.
    pub filters: Vec<Expr>,
    pub plan: Arc<ScanPlan>,
}

/// The config extension that makes scans return their rows in file order, as Polars expects.
#[derive(Debug)]
pub(crate) struct InFileOrder;

/// A table that can have indexes, recognised from its provider.
pub(crate) struct Indexable {
    pub table: Arc<dyn Table>,
    /// Set only if the provider is an [`IndexedTable`].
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

/// The table that `scan` reads, through its own provider or ours, if it can have indexes.
pub(super) fn table_of(scan: &TableScan) -> Option<Arc<dyn Table>> {
    Some(Indexable::try_new(&source_as_provider(&scan.source).ok()?).ok()?.table)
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
        Ok(Self::new(table, runtime.unwrap_or_else(IndexRuntime::sized_by_config)))
    }

    pub(crate) fn new(table: Arc<dyn Table>, runtime: Arc<IndexRuntime>) -> Self {
        Self {
            schema: table.provider().schema(),
            table,
            runtime,
            hints: ScanHints::default(),
            keeps_filters_above: false,
            resolved: None,
            planned: None,
        }
    }

    /// The provider of `scan`, if it is one of ours.
    pub(crate) fn of(scan: &TableScan) -> Option<&Self> {
        scan.source.downcast_ref::<DefaultTableSource>()?.table_provider.downcast_ref()
    }

    /// As [`Self::of`], but `None` once the scan is planned. Another planner may optimize the plan again.
    pub(crate) fn unplanned(scan: &TableScan) -> Option<&Self> {
        Self::of(scan).filter(|table| table.planned.is_none())
    }

    pub(crate) fn table(&self) -> &Arc<dyn Table> {
        &self.table
    }

    pub(crate) fn runtime_in(&self, session: &dyn Session) -> Arc<IndexRuntime> {
        self.runtime.for_session(session)
    }

    pub(crate) fn hints(&self) -> &ScanHints {
        &self.hints
    }

    pub(crate) fn resolved(&self) -> Option<&Arc<ResolvedTable>> {
        self.resolved.as_ref()
    }

    pub(crate) fn scan_plan(&self) -> Option<&Arc<ScanPlan>> {
        self.planned.as_ref().map(|planned| &planned.plan)
    }

    /// What a scan with these arguments asks of the table.
    pub(super) fn request(
        &self,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        session: &dyn Session,
    ) -> ScanRequest {
        ScanRequest {
            filters: filters.to_vec(),
            projection: projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect()),
            hints: self.hints.clone(),
            in_file_order: session.config().get_extension::<InFileOrder>().is_some(),
            sample: Vec::new(),
        }
    }

    pub(super) async fn snapshot(&self, session: &dyn Session) -> Result<Arc<Snapshot>> {
        match &self.resolved {
            Some(resolved) => Ok(resolved.snapshot.clone()),
            None => self.runtime_in(session).snapshot_for_query(&self.table, session).await,
        }
    }

    pub(super) async fn choose(&self, request: ScanRequest, session: &dyn Session) -> Result<Arc<ScanPlan>> {
        let snapshot = self.snapshot(session).await?;
        ScanPlan::choose(request, &self.table, &snapshot, session).await.map(Arc::new)
    }

    pub(crate) fn keeps_filters_above(&self) -> bool {
        self.keeps_filters_above
    }

    pub(crate) fn keeping_filters_above(self) -> Self {
        Self { keeps_filters_above: true, ..self }
    }

    pub(crate) fn resolved_to(self, resolved: Arc<ResolvedTable>) -> Self {
        Self { resolved: Some(resolved), ..self }
    }

    /// A provider of the same table, whose scan is not yet planned.
    pub(crate) fn with_hints(&self, hints: ScanHints) -> Result<Self> {
        let mut table = Self::new(self.table.clone(), self.runtime.clone());
        if !hints.struct_fields.is_empty() {
            let columns = DFSchema::try_from(table.schema.clone())?;
            let mut schema = SchemaBuilder::from(table.schema.as_ref());
            for (position, expr) in hints.struct_fields.iter().enumerate() {
                let (_, field) = expr.to_field(&columns)?;
                schema.push(Field::clone(&field).with_name(ScanHints::name_of_field(position)));
            }
            table.schema = Arc::new(schema.finish());
        }
        Ok(Self { hints, keeps_filters_above: self.keeps_filters_above, resolved: self.resolved.clone(), ..table })
    }
}
