//! Comparing an access with the scan: by a rough estimate if that is decisive, and otherwise from the footers.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;

use super::model::{CostInputs, CostModel, FILE_COST, FILTER_TERM_COST, OPERATOR_COST};
use super::row_groups::{FileFooter, RowGroupProfile};
use crate::batch::allowance_in;
use crate::key::{KeyType, ValueSet};
use crate::lookup::ENTRIES_PER_FETCH_BATCH;
use crate::runtime::{FileSet, Snapshot};
use crate::scan::access::{Access, EstimateKind};
use crate::scan::bound_request::BoundRequest;
use crate::scan::request::LimitKind;
use crate::table::ColumnBound;

/// An index must be estimated at no more than this share of the scan: the estimates are rough,
/// and the scan is the safe choice.
pub(crate) const MAX_COST_RATIO: f64 = 0.9;
/// If the rough estimate is under this share of the scan, no codec or file layout could change the result.
const CLEAR_WIN_RATIO: f64 = 0.1;
/// A cost this small disappears in the time that any query spends on parsing and planning.
pub(crate) const NEGLIGIBLE_COST_MICROS: f64 = 300.0;
/// What a fetch batch reserves for an entry that carries no column.
const BATCH_BYTES_PER_ENTRY: usize = 40;

/// Compares accesses with the scan of one request. It holds no session, so that a probe can use it at run time.
#[derive(Debug, Clone)]
pub(crate) struct CostComparison {
    snapshot: Arc<Snapshot>,
    files: FileSet,
    table: SchemaRef,
    pub bounds: Vec<ColumnBound>,
    top_n: Option<TopN>,
    pub rough: CostModel,
}

/// A top-N, `min` or `max` by a plain column. The scan prunes by the best rows that it has seen.
#[derive(Debug, Clone)]
struct TopN {
    column: usize,
    key_type: KeyType,
    wants_lowest: bool,
    wants_highest: bool,
    /// Whether exact statistics alone would answer the query.
    statistics_suffice: bool,
}

impl CostComparison {
    pub fn new(
        snapshot: &Arc<Snapshot>,
        request: &BoundRequest,
        files: &FileSet,
        bounds: Vec<ColumnBound>,
        session: &dyn Session,
    ) -> Self {
        let filtered = request.columns_in(&request.row_filters);
        let batch_bytes = allowance_in(session.runtime_env().memory_pool.as_ref());
        let (operators, list_items) = count_terms(&request.row_filters);
        let inputs = CostInputs {
            files: files.positions.len() as f64,
            entries_per_batch: (batch_bytes / BATCH_BYTES_PER_ENTRY).clamp(1, ENTRIES_PER_FETCH_BATCH) as f64,
            other_columns: request.columns.iter().copied().filter(|column| !filtered.contains(column)).collect(),
            limit: request.hints.unordered_limit().map(|limit| limit as f64),
            filters_first: session.config_options().execution.parquet.pushdown_filters && !filtered.is_empty(),
            filtered_columns: filtered.into_iter().collect(),
            filter_cost: OPERATOR_COST * operators.saturating_sub(1) as f64,
            file_cost: FILE_COST + FILTER_TERM_COST * (operators + list_items) as f64,
            cores: session.config().target_partitions() as f64,
            data_is_remote: !snapshot.listing.is_local,
            index_is_remote: !snapshot.log.folder.is_local(),
        };
        let table = request.schema.inner().clone();
        let profiles = vec![RowGroupProfile::rough(snapshot, files, &table)];
        Self {
            rough: CostModel { inputs: Arc::new(inputs), profiles, bounds: Vec::new() },
            top_n: TopN::of(request, session),
            snapshot: snapshot.clone(),
            files: files.clone(),
            table,
            bounds,
        }
    }

    /// Drops the hope that a top-N scan finds its rows in its best row group.
    pub fn without_top_n(self) -> Self {
        Self { top_n: None, ..self }
    }

    /// Whether the scan has a column to prune by beyond those that an index has `searched`.
    pub fn may_prune(&self, searched: &BTreeSet<usize>) -> bool {
        self.bounds.iter().any(|bound| !searched.contains(&bound.column))
    }

    /// Whether the scan cannot win, whatever the footers say.
    pub fn clearly_wins(&self, access: &Access) -> bool {
        let rough = &self.rough;
        if !access.is_small() || self.top_n.as_ref().is_some_and(|top_n| top_n.statistics_suffice) {
            return false;
        }
        // Another column may prune the scan to nothing. It prunes the fetch too, so only the lookup can be wasted.
        if self.may_prune(&access.searched) {
            return access.is_point_lookup()
                && rough.cost_before_fetch(access, 0.0) <= FILE_COST * rough.inputs.files + NEGLIGIBLE_COST_MICROS;
        }
        let matches = access.source.matches(rough.rows());
        access.is_point_lookup()
            || rough.access_cost(access, EstimateKind::Worst, matches) <= CLEAR_WIN_RATIO * rough.scan_cost(matches)
    }

    /// Builds a cost model from the footers. `runtime_bound` is the dynamic filter that the scan will get.
    pub async fn with_footers(&self, runtime_bound: Option<ColumnBound>) -> Result<CostModel> {
        let footers = FileFooter::all(&self.snapshot, &self.files).await?;
        let threshold = self.top_n.as_ref().and_then(|top_n| top_n.bound(&footers, &self.table));
        let bounds: Vec<_> = self.bounds.iter().cloned().chain(runtime_bound).chain(threshold).collect();
        let profiles =
            footers.iter().flat_map(|footer| footer.row_group_profiles(&bounds, &self.table, &self.snapshot));
        Ok(CostModel { inputs: self.rough.inputs.clone(), profiles: RowGroupProfile::merged(profiles), bounds })
    }
}

/// How many operators `filters` have, and how many items their `IN` lists.
fn count_terms(filters: &[Expr]) -> (usize, usize) {
    let (mut operators, mut list_items) = (0, 0);
    for filter in filters {
        let _infallible = filter.apply(|part| {
            operators += usize::from(matches!(part, Expr::BinaryExpr(_)));
            let Expr::InList(test) = part else {
                return Ok(TreeNodeRecursion::Continue);
            };
            list_items += test.list.len();
            Ok(TreeNodeRecursion::Jump)
        });
    }
    (operators, list_items)
}

impl CostModel {
    /// The highest cost at which `access` is preferred to a scan that costs `scan`.
    pub fn max_cost(&self, access: &Access, scan: f64) -> f64 {
        match access.is_small() {
            // To find a few rows, the scan too must open a row group and decode their pages.
            true if access.is_point_lookup() && !self.prunes_everything() => f64::MAX,
            true => MAX_COST_RATIO * scan + NEGLIGIBLE_COST_MICROS,
            false => MAX_COST_RATIO * scan,
        }
    }
}

impl TopN {
    fn of(request: &BoundRequest, session: &dyn Session) -> Option<Self> {
        let hints = &request.hints;
        let sort = hints.order.first().filter(|_| hints.limit.is_some() && hints.limit_kind != LimitKind::Groups)?;
        let column = request.schema.index_of_column_by_name(None, &sort.expr.try_as_col()?.name)?;
        let key_type = KeyType::of(request.schema.field(column).data_type())?;
        let has_both = hints.limit_kind == LimitKind::BothExtremes;
        // Statistics leave NaN out, so they cannot answer for a float.
        let has_statistics = session.config().collect_statistics() && !key_type.is_float();
        Some(Self {
            column,
            key_type,
            wants_lowest: sort.asc || has_both,
            wants_highest: !sort.asc || has_both,
            statistics_suffice: (has_both || hints.limit_kind == LimitKind::Extreme)
                && request.row_filters.is_empty()
                && has_statistics,
        })
    }

    /// The bound by which the scan is expected to prune: the values up to the far end of the best row group.
    fn bound(&self, footers: &[FileFooter], table: &SchemaRef) -> Option<ColumnBound> {
        let mut set = ValueSet::empty();
        if !self.statistics_suffice || !footers.iter().all(|footer| footer.has_exact_limits(self.column, table)) {
            let limits: Vec<_> =
                footers.iter().flat_map(|footer| footer.limits(self.column, table)).flatten().collect();
            if self.wants_lowest {
                let end = limits.iter().map(|limits| &limits.max).min()?.successor();
                set = ValueSet::range(self.key_type.lowest(), Some(end));
            }
            if self.wants_highest {
                set = set.union(&ValueSet::range(limits.iter().map(|limits| &limits.min).max()?.clone(), None));
            }
        }
        // The bound is a guess, so it must not be counted as pruning any fetch.
        Some(ColumnBound { column: self.column, set, may_hold_nan: true })
    }
}
