//! Deciding when to index, in memory, the files that queries keep scanning.
//!
//! This is the ski rental rule: a build starts once the scans that it would have saved have cost as much as it will.
//! So the two together never cost more than twice the better choice, however many queries follow.

use std::sync::Arc;

use datafusion::catalog::Session;

use crate::maintain::MemoryBuild;
use crate::runtime::{IndexRuntime, OpenIndex, TableMemory};
use crate::scan::ScanPlan;

/// The share of a data file's bytes that its entries are taken to need, if the index has none to judge by.
const ASSUMED_ENTRY_SHARE: f64 = 0.125;

/// Credits the indexes that would have spared `plan`, which is about to run, a scan of some files.
pub(super) async fn note_scan(plan: &ScanPlan, runtime: &IndexRuntime, session: &dyn Session) {
    for index in plan.wanted_indexes() {
        Box::pin(credit(plan, index, runtime, session)).await;
    }
}

async fn credit(plan: &ScanPlan, index: &Arc<OpenIndex>, runtime: &IndexRuntime, session: &dyn Session) -> Option<()> {
    let is_idle = runtime.memory_builder.available_permits() > 0;
    let memory = runtime.memory_of(&plan.table, session).filter(|_| is_idle)?;
    let positions = files_to_index(plan, index, &memory);
    if positions.is_empty() || !Arc::ptr_eq(&memory.snapshot, &plan.snapshot) {
        return None;
    }
    // The first scan is free, so a program that runs one query reads no footer for this.
    memory.indexes.with_index(index, |state| state.credit.or_else(|| state.credit.replace(0.0)))?;
    let costs = plan.indexing_costs(index, &positions, session).await.ok()?;
    let build = MemoryBuild { table: plan.table.clone(), memory, index: index.clone(), positions, rows: costs.rows };
    let price = costs.build(build.merged_runs().iter().map(|run| run.entries()).sum());
    let credit = build
        .memory
        .indexes
        .with_index(index, |state| *state.credit.insert(state.credit.unwrap_or_default() + costs.scan));
    if credit < price {
        return None;
    }
    let turn = runtime.memory_builder.clone().try_acquire_owned().ok()?;
    // Checked while no other build can run, so that no file gets two temporary ids, or two runs of one index.
    if !plan.snapshot.open_indexes().all(|index| build.memory.is_published(index)) {
        build.memory.publish();
        return None;
    }
    build.memory.indexes.with_index(index, |state| state.credit = None);
    build.start(session, turn);
    Some(())
}

/// The request's files that `index` lacks, as far as their entries are likely to fit.
fn files_to_index(plan: &ScanPlan, index: &OpenIndex, memory: &TableMemory) -> Vec<usize> {
    let snapshot = &plan.snapshot;
    let covered_bytes = snapshot.average_file.bytes * index.manifest.files.len() as f64;
    let share =
        if covered_bytes > 0.0 { index.manifest.stored_bytes() as f64 / covered_bytes } else { ASSUMED_ENTRY_SHARE };
    let (failed, max_files) = memory.indexes.with_index(index, |state| {
        let failed = state.failed.iter().filter_map(|file| snapshot.listing.position_of_unchanged(file));
        (failed.collect::<Vec<_>>(), state.max_files)
    });
    let mut room = memory.room();
    let fits = |position: &usize| {
        let bytes = (snapshot.file(*position).meta.size as f64 * share) as usize;
        room.checked_sub(bytes.max(1)).map(|left| room = left).is_some()
    };
    let lacking = plan.request.files.positions.iter().copied().filter(|&position| snapshot.lacks(index, position));
    lacking.filter(|position| !failed.contains(position)).filter(fits).take(max_files).collect()
}
