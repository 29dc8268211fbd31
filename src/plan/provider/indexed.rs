//! The provider of a table that has indexes, and what planning notes on it.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::datatypes::{Field, SchemaBuilder, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchema;
use datafusion::datasource::DefaultTableSource;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, TableScan};

use crate::error::failure;
use crate::plan::{DecidedScan, Intent};
use crate::runtime::{IndexRuntime, Snapshot};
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
#[derive(Debug)]
pub struct IndexedTable {
    pub(super) table: Arc<dyn Table>,
    /// Used in a session whose config holds none.
    runtime: Arc<IndexRuntime>,
    /// The table's columns, and then the intent's struct fields.
    pub(super) schema: SchemaRef,
    pub(super) intent: Intent,
    /// If so, it leaves filters above the scan as the table's own provider would, until it is decided.
    pub(super) stands_in: bool,
    /// Set by the planner, so that all scans of one query see one snapshot.
    pub(super) resolved: Option<Arc<ResolvedTable>>,
    /// Set by the planner once the plan is final. From then on the scan applies its filters exactly.
    pub(super) decision: OnceLock<Decision>,
}

/// The position of a table among those that the planner has resolved for one query.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TableNumber(pub usize);

/// A table of one query.
#[derive(Debug)]
pub(crate) struct ResolvedTable {
    pub number: TableNumber,
    pub name: String,
    pub table: Arc<dyn Table>,
    pub snapshot: Arc<Snapshot>,
}

#[derive(Debug)]
pub(super) struct Decision {
    /// The scan's, as they were then.
    pub(super) filters: Vec<Expr>,
    pub(super) scan: DecidedScan,
    /// What was planned instead, if a later planner changed the scan's filters or columns.
    pub(super) revised: OnceLock<DecidedScan>,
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
        self.decision.get().map(|decision| decision.revised.get().unwrap_or(&decision.scan))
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
}
