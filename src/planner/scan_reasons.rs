//! Why a query scans, for its row of `index_queries()`.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::logical_expr::LogicalPlan;

use super::indexed_table::{ResolvedTable, table_of};
use super::monitor::reads::ScanReason;
use super::query_tables::QueryTables;
use super::table_scans::scans_in;
use crate::config::{IndexConfig, IndexMode};
use crate::scan::ScanPlan;

/// Why each table that `plan` reads is scanned, wholly or in part. `scans` is empty if no index was considered.
pub(super) fn scan_reasons(
    plan: &LogicalPlan,
    tables: &QueryTables,
    scans: &[Arc<ScanPlan>],
    session: &dyn Session,
) -> Vec<ScanReason> {
    let read = scans_in(plan, table_of).unwrap_or_default();
    let mut reasons = Vec::new();
    for ResolvedTable { name, table, snapshot } in tables.all.iter().map(Arc::as_ref) {
        let always = |text| ScanReason { text, unless_read: Vec::new() };
        if !read.iter().any(|read| read.is(table.as_ref())) {
            continue;
        } else if snapshot.indexes.is_empty() {
            reasons.push(always(format!("{name} has no index in {}", snapshot.log.folder)));
        } else if IndexConfig::of(session.config_options()).mode == IndexMode::Off {
            reasons.push(always("index.mode is 'off'".into()));
        }
        for scan in scans.iter().filter(|scan| scan.table.is(table.as_ref())) {
            let lookups = scan.choice.probes.iter().flat_map(|probe| probe.access.source.lookups());
            let unless_read = lookups.map(|lookup| lookup.index_name().into()).collect();
            reasons.extend(
                scan.why_scanned(session).map(|why| ScanReason { text: format!("{name}: {why}"), unless_read }),
            );
        }
    }
    reasons
}
