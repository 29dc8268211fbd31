//! Planning for a cluster: each indexed scan becomes a table of tasks.
//!
//! One task looks up the files that an index covers, and the others each scan a share of the rest.
//! The tasks divide the listing between them, so no row comes twice.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::TableReference;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, SortExpr, TableScan};
use itertools::Itertools;

use super::cluster::{Attached, Tasks};
use super::task::{Message, Scan, SortKey, Task, Work, split_into_shares};
use crate::definition::Node;
use crate::planner::IndexedTable;
use crate::scan::{FileSplit, ScanPlan};

pub(super) fn can_send(condition: &Expr) -> bool {
    Node::encode(condition).is_ok()
}

impl Attached {
    /// Makes a table of `rows` that can be sent with a plan. `origin` has the scans that produced them, for `EXPLAIN`.
    pub fn table_of(
        &self,
        rows: &[RecordBatch],
        schema: SchemaRef,
        origin: &[Arc<ScanPlan>],
    ) -> Result<Arc<dyn TableProvider>> {
        let mut stream = StreamWriter::try_new(Vec::new(), &schema)?;
        rows.iter().try_for_each(|batch| stream.write(batch))?;
        let lookups = origin.iter().flat_map(|scan| describe_lookups(scan));
        let count = format!("rows_read_ahead={}", rows.iter().map(RecordBatch::num_rows).sum::<usize>());
        let summary = lookups.chain([count]).join(", ");
        let encoded = vec![Message::Rows(hex::encode(stream.into_inner()?)).encode()?];
        self.0.table(Tasks { schema, summary, encoded })
    }

    /// Replaces each planned scan of `plan` with a table of tasks.
    pub fn replace_scans(&self, plan: LogicalPlan, session: &dyn Session) -> Result<LogicalPlan> {
        let mut count = 0;
        plan.transform_up_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = &node
                && let Some(planned) = IndexedTable::of(scan).and_then(IndexedTable::scan_plan)
                // No executor can read a versioned table, so it is read here.
                && planned.table.versioned().is_none()
                // A registered `IndexedTable` may have absorbed a filter that cannot be serialized.
                // It is then read here.
                && planned.request.row_filters.iter().all(can_send)
            {
                let source = provider_as_source(self.0.table(tasks(scan, planned, session)?)?);
                // DataFusion assumes that scans of one name have the same rows, and their differing filters are gone.
                count += 1;
                let name = TableReference::bare(format!("{} tasks {count}", scan.table_name));
                let tasks = LogicalPlanBuilder::scan(name, source, None)?.alias(scan.table_name.clone())?;
                return tasks.build().map(Transformed::yes);
            }
            Ok(Transformed::no(node))
        })
        .data()
    }
}

/// Describes the lookups of `scan`, as `EXPLAIN` shows them.
fn describe_lookups(scan: &ScanPlan) -> impl Iterator<Item = String> {
    let lookups = scan.choice.access.iter().flat_map(|access| access.source.lookups());
    lookups.map(|lookup| format!("IndexLookupExec index={}", lookup.index_name())).unique()
}

fn tasks(scan: &TableScan, plan: &ScanPlan, session: &dyn Session) -> Result<Tasks> {
    let ScanPlan { table, snapshot, request, choice, .. } = plan;
    let encode_sort = |sort: &SortExpr| {
        Some(SortKey { expr: Node::encode(&sort.expr).ok()?, ascending: sort.asc, nulls_first: sort.nulls_first })
    };
    let order: Option<Vec<_>> = request.hints.order.iter().map(encode_sort).collect();
    let work = Scan {
        columns: request.projection.clone(),
        struct_fields: request.hints.struct_fields.iter().map(Node::encode).try_collect()?,
        is_rechecked: request.hints.is_rechecked,
        filters: request.row_filters.iter().map(Node::encode).try_collect()?,
        limit: request.hints.limit.filter(|_| order.is_some()),
        order: order.unwrap_or_default(),
        limit_kind: request.hints.limit_kind,
        uses_indexes: false,
    };
    let FileSplit { indexed, unindexed } = plan.split_files(choice.access.as_ref(), &request.files.positions);
    let encode = |work: Scan, files: &[usize]| Task::encode(Work::Scan(work), table, snapshot, files, session);

    let mut encoded = Vec::new();
    if !indexed.is_empty() || unindexed.is_empty() {
        // The index's predicate may follow from a partition filter that has already been applied, so send those too.
        let filters = request.filters().map(Node::encode).filter_map(Result::ok).collect();
        encoded.push(encode(Scan { uses_indexes: true, filters, ..work.clone() }, &indexed)?);
    }
    for share in split_into_shares(&unindexed, session) {
        encoded.push(encode(work.clone(), share)?);
    }
    let counts = format!("files_looked_up={}, files_scanned={}", indexed.len(), unindexed.len());
    let summary = describe_lookups(plan).chain([counts]).join(", ");
    Ok(Tasks { schema: Arc::new(scan.projected_schema.as_arrow().clone()), summary, encoded })
}
