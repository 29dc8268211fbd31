//! Sparing a query the listing of a large table, if no index can serve it and it needs only some of the files.
//!
//! The indexes are judged as they were last seen. The log is listed while the query is planned, and if it has
//! changed the plan is thrown away.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::tree_node::TransformedResult;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use datafusion::physical_plan::ExecutionPlan;
use futures::future::join_all;
use itertools::Itertools;

use super::planner::{indexed_scans, with_intents};
use super::provider::UnservedTable;
use super::resolution::{Resolution, Swap};
use super::scans::{scans_in, with_providers};
use super::{IndexedTable, ResolvedTable, TableNumber};
use crate::runtime::IndexRuntime;
use crate::table::{Table, naming_damaged_files, open_table};

/// Fewer files are listed in about the time that it takes to judge the indexes twice.
const MANY_FILES: usize = 64;

pub(super) struct Unserved {
    /// With a provider that lists for itself in place of each such table.
    pub plan: LogicalPlan,
    tables: Vec<Arc<UnservedTable>>,
}

impl Unserved {
    /// `None` if `plan` has no such table. Nothing is read.
    pub fn of(plan: &LogicalPlan, runtime: &Arc<IndexRuntime>, session: &dyn Session) -> Result<Option<Self>> {
        let last = Resolution::new(worth_sparing(plan, runtime, session)?, runtime);
        if last.all.is_empty() {
            return Ok(None);
        }
        let mut spared = last.all.clone();
        for scan in indexed_scans(&with_intents(last.swap(plan, Swap::Scans)?, session)?)? {
            if let Some(table) = IndexedTable::of(&scan)
                && let Some(resolved) = table.resolved()
                && table.could_use_an_index(&scan, &resolved.snapshot, session)?
            {
                spared.retain(|own| own.number != resolved.number);
            }
        }
        let tables = spared.into_iter().map(|last| Arc::new(UnservedTable { last, listings: Default::default() }));
        let tables = tables.collect_vec();
        if tables.is_empty() {
            return Ok(None);
        }
        let swapped = with_providers(plan.clone(), |scan| {
            let table = table_of(scan)?;
            tables.iter().find(|own| own.last.table.is(table.as_ref())).map(|own| own.clone() as _)
        });
        Ok(Some(Self { plan: swapped.data()?, tables }))
    }

    /// Whether each table still has the indexes that it was judged by.
    pub async fn still_holds(&self) -> bool {
        let checks = self.tables.iter().map(|table| table.last.snapshot.has_the_newest_commit());
        join_all(checks.collect_vec()).await.into_iter().all(|holds| holds)
    }

    pub fn finish(&self, physical: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        let listings = self.tables.iter().flat_map(|table| table.listings.lock().clone()).collect_vec();
        naming_damaged_files(physical, &listings)
    }
}

/// The large tables that `plan` reads once, with a limit or a filter on partitions. Two scans of a table
/// must see one listing.
fn worth_sparing(plan: &LogicalPlan, runtime: &IndexRuntime, session: &dyn Session) -> Result<Vec<Arc<ResolvedTable>>> {
    let scans = scans_in(plan, |scan| {
        let table = table_of(scan)?;
        let is_narrow = scan.fetch.is_some() || scan.filters.iter().any(|own| table.columns().decides_by_file(own));
        Some((is_narrow.then(|| scan.table_name.to_string()), table))
    })?;
    let mut tables = Vec::new();
    for (name, table) in &scans {
        if let Some(name) = name
            && scans.iter().filter(|(_, other)| other.is(table.as_ref())).count() == 1
            && let Some(snapshot) = runtime.due_to_be_listed(table, session)?
            && snapshot.listing.files.len() >= MANY_FILES
        {
            let number = TableNumber(tables.len());
            tables.push(Arc::new(ResolvedTable { number, name: name.clone(), table: table.clone(), snapshot }));
        }
    }
    Ok(tables)
}

/// `None` also for an [`IndexedTable`], which applies its filters itself.
pub(super) fn table_of(scan: &TableScan) -> Option<Arc<dyn Table>> {
    open_table(&source_as_provider(&scan.source).ok()?).ok()
}
