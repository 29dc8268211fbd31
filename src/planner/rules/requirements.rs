//! The order, limit and runtime filters that each node of a logical plan requires of its inputs.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, JoinType};
use datafusion::error::Result;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, FetchType, Join, Limit, LogicalPlan, Projection, SkipType, SortExpr, TableScan,
    Window,
};
use itertools::Itertools;

use super::runtime_filters::runtime_filters;
use super::side::Side;
use crate::key::share_a_key_domain;
use crate::predicate::{is_row_local, unqualified};
use crate::scan::{LimitKind, Obstacle, RuntimeBranch, RuntimeFilter, ScanHints};

/// The counterpart of [`ScanHints`] for any node, in terms of that node's columns.
#[derive(Debug, Clone, Default)]
pub(super) struct Requirements {
    first: FirstRows,
    soft_limit: Option<usize>,
    runtime_filters: Vec<RuntimeFilter>,
}

#[derive(Debug, Clone, Default)]
struct FirstRows {
    order: Vec<SortExpr>,
    limit: Option<usize>,
    limit_kind: LimitKind,
}

impl Requirements {
    /// Derives the requirements on each input of `node` from those on its output.
    pub fn for_inputs(self, node: &LogicalPlan) -> Vec<Self> {
        let only = match node {
            LogicalPlan::Projection(projection) => self.translated(|expr| below_projection(expr, projection)),
            LogicalPlan::SubqueryAlias(alias) => {
                self.translated(|expr| below_rename(expr, &alias.schema, &alias.input))
            }
            LogicalPlan::Union(union) => {
                let inputs = union.inputs.iter();
                return inputs.map(|input| self.translated(|expr| below_rename(expr, &union.schema, input))).collect();
            }
            LogicalPlan::Filter(filter) => {
                let is_runtime = |side: &Expr| !side.any_column_refs() && side.contains_scalar_subquery();
                let mut required = self.through_filter();
                required.runtime_filters.extend(runtime_filters(&filter.predicate, &|_| true, &is_runtime));
                required
            }
            LogicalPlan::Sort(sort) => {
                // DataFusion cannot copy a limit into the sort below it while that limit is a parameter.
                let limit = sort.fetch.or(self.first.limit.filter(|_| self.first.order.is_empty()));
                let first = FirstRows { order: sort.expr.clone(), limit, limit_kind: LimitKind::Rows };
                Self { first, ..self.only_runtime_filters(sort.fetch.map(|_| Obstacle::RowsDependOnOthers)) }
            }
            LogicalPlan::Limit(limit) => {
                let first = FirstRows { limit: skip_plus_fetch(limit), ..FirstRows::default() };
                Self { first, ..self.only_runtime_filters(Some(Obstacle::RowsDependOnOthers)) }
            }
            LogicalPlan::Aggregate(groups) => self.through_aggregate(groups),
            LogicalPlan::Window(window) => self.through_windows(window),
            LogicalPlan::Unnest(unnest) => {
                let input = unnest.input.schema();
                let is_kept = |at: &usize| {
                    !unnest.struct_type_columns.contains(at)
                        && unnest.list_type_columns.iter().all(|(list, _)| list != at)
                };
                let kept = |at: usize| unnest.dependency_indices.get(at).copied().filter(is_kept);
                self.only_runtime_filters(None).translated(|expr| {
                    inline_columns(expr, &unnest.schema, |at| Some(input.qualified_field(kept(at)?).into()))
                })
            }
            LogicalPlan::Join(join) => {
                return [Side::Left, Side::Right].map(|side| self.through_join(join, side)).into();
            }
            _ => return vec![Self::default(); node.inputs().len()],
        };
        vec![only]
    }

    /// Converts the requirements on `scan` to hints. `obstacle` applies to every runtime filter.
    pub fn into_hints(mut self, scan: &TableScan, obstacle: Option<Obstacle>) -> ScanHints {
        let on_table = |expr: &Expr| is_row_local(expr).ok()?.then(|| unqualified(expr.clone()).ok())?;
        for sort in &mut self.first.order {
            sort.expr = without_widening(&sort.expr, &scan.projected_schema).clone();
        }
        // Many timestamps share a date, so ordering by the timestamp works only if ties may be broken freely.
        if let [sort] = &mut self.first.order[..]
            && !matches!(self.first.limit_kind, LimitKind::RowsAndTies | LimitKind::Groups)
            && let Some(time) = timestamp_under_date_cast(&sort.expr, &scan.projected_schema)
        {
            sort.expr = time.clone();
        }
        let Self { first: FirstRows { order, limit, limit_kind }, soft_limit, runtime_filters } =
            self.translated(on_table);
        let is_runtime =
            |condition: &RuntimeFilter| condition.branches.iter().any(|branch| !branch.compared.is_empty());
        let runtime_filters = runtime_filters.into_iter().filter(is_runtime);
        let runtime_filters = runtime_filters.map(|filter| filter.or_obstacle(obstacle)).collect();
        ScanHints { order, limit, limit_kind, soft_limit, runtime_filters, ..ScanHints::default() }
    }

    fn translated(&self, translate: impl Fn(&Expr) -> Option<Expr>) -> Self {
        Self {
            first: self.first.translated(&translate),
            soft_limit: self.soft_limit,
            runtime_filters: self.runtime_filters.iter().filter_map(|filter| filter.translated(&translate)).collect(),
        }
    }

    fn only_runtime_filters(self, obstacle: Option<Obstacle>) -> Self {
        let runtime_filters = self.runtime_filters.into_iter().map(|filter| filter.or_obstacle(obstacle)).collect();
        Self { runtime_filters, ..Self::default() }
    }

    /// Below something that drops rows, a limit no longer says how many are needed.
    fn through_filter(self) -> Self {
        let soft_limit = self.first.limit.filter(|_| self.first.order.is_empty()).or(self.soft_limit);
        Self { first: FirstRows { order: self.first.order, ..FirstRows::default() }, soft_limit, ..self }
    }

    /// A test of the groups' keys keeps or drops whole groups, and so does an order by them.
    fn through_aggregate(self, groups: &Aggregate) -> Self {
        if groups.group_expr.is_empty() {
            return Self { first: min_max_rows(&groups.aggr_expr).unwrap_or_default(), ..Self::default() };
        }
        if matches!(groups.group_expr[..], [Expr::GroupingSet(_)]) {
            return Self::default();
        }
        // `DISTINCT ON (key)` gives its key as `first_value(key)`.
        let aggregate_at = |at: usize| groups.aggr_expr.get(at.checked_sub(groups.group_expr.len())?);
        let key_at = |at: usize| match aggregate_at(at).cloned().map(Expr::unalias) {
            Some(Expr::AggregateFunction(call)) if call.func == first_value_udaf() && call.params.filter.is_none() => {
                call.params.args.into_iter().map(Expr::unalias).find(|argument| groups.group_expr.contains(argument))
            }
            _ => groups.group_expr.get(at).cloned(),
        };
        let below = self.translated(|expr| inline_columns(expr, &groups.schema, key_at));
        let FirstRows { order, limit, limit_kind } = &below.first;
        let first = match !order.is_empty() && limit.is_some() && *limit_kind != LimitKind::BothExtremes {
            true => FirstRows { order: order.clone(), limit: *limit, limit_kind: LimitKind::Groups },
            false => FirstRows::default(),
        };
        Self { first, ..below.only_runtime_filters(None) }
    }

    /// A test of what every window is partitioned by keeps or drops whole partitions.
    fn through_windows(self, window: &Window) -> Self {
        let is_partition = |column: &Expr| {
            window.window_expr.iter().all(|expr| match expr.clone().unalias() {
                Expr::WindowFunction(function) => function.params.partition_by.contains(column),
                _ => false,
            })
        };
        let is_on_partitions =
            |expr: &Expr| expr.column_refs().into_iter().all(|column| is_partition(&column.clone().into()));
        let below = |condition: &RuntimeFilter| {
            condition.translated(|expr| is_on_partitions(expr).then(|| expr.clone())).or_else(|| {
                let blocked = condition.translated(|expr| is_on(expr, window.input.schema()).then(|| expr.clone()))?;
                Some(RuntimeFilter { obstacle: Some(Obstacle::RowsDependOnOthers), ..blocked })
            })
        };
        Self { runtime_filters: self.runtime_filters.iter().filter_map(below).collect(), ..Self::default() }
    }

    fn through_join(&self, join: &Join, side: Side) -> Self {
        let (input_schema, other) = side.and_other(join.left.schema(), join.right.schema());
        let pairs = join.on.iter().map(|(left, right)| side.and_other(left, right)).collect_vec();
        let unchanged = |expr: &Expr| is_on(expr, input_schema).then(|| expr.clone());
        let via_equality = |expr: &Expr| {
            unchanged(expr).or_else(|| pairs.iter().find(|(_, other)| *other == expr).map(|(key, _)| Expr::clone(key)))
        };

        // Each row of a side that is kept gives at least one row, so its first rows give the join's.
        let mut required = match side.keeps_every_row(join.join_type) {
            true => Self { first: self.first.translated(unchanged), ..self.clone() },
            false => Self { first: FirstRows::default(), ..self.clone().through_filter() },
        };
        let obstacle = match join.null_aware {
            true => Some(Obstacle::NotIn),
            false => (!side.needs_only_its_matches(join.join_type)).then_some(Obstacle::UnmatchedRowsAreKept),
        };
        let keys = pairs.iter().map(|(key, _)| RuntimeBranch { compared: vec![Expr::clone(key)], known: Vec::new() });
        let mut conditions = keys.map(|key| RuntimeFilter { branches: vec![key], obstacle }).collect_vec();
        if let Some(filter) = &join.filter {
            let is_runtime = |expr: &Expr| expr.any_column_refs() && is_on(expr, other);
            let from_filter = runtime_filters(filter, &|expr| is_on(expr, input_schema), &is_runtime);
            conditions.extend(from_filter.into_iter().map(|filter| RuntimeFilter { obstacle, ..filter }));
        }

        required.runtime_filters.clear();
        for mut condition in self.runtime_filters.iter().cloned() {
            // `a = 7 OR b IN (SELECT …)` has become a join that marks the matches, and a test of the mark.
            if join.join_type == JoinType::LeftMark && side == Side::Left {
                let mark = Expr::from(join.schema.qualified_field(input_schema.fields().len()));
                let match_conditions = conditions.iter().filter_map(|filter| filter.branches.iter().exactly_one().ok());
                for branch in condition.branches.iter_mut().filter(|branch| branch.known.contains(&mark)) {
                    branch.compared.extend(match_conditions.clone().flat_map(|equality| equality.compared.clone()));
                }
            }
            required.runtime_filters.extend(condition.translated(via_equality));
        }
        required.runtime_filters.extend(conditions);
        required
    }
}

impl FirstRows {
    /// Translates the order. If only a prefix of it can be translated, the ties are needed too.
    fn translated(&self, translate: impl Fn(&Expr) -> Option<Expr>) -> Self {
        let order = self.order.iter().map_while(|sort| Some(sort.with_expr(translate(&sort.expr)?))).collect_vec();
        match order.len() {
            length if length == self.order.len() => Self { order, ..*self },
            0 => Self::default(),
            _ if self.limit_kind == LimitKind::Groups => Self { order, ..*self },
            _ => Self { order, limit: self.limit, limit_kind: LimitKind::RowsAndTies },
        }
    }
}

/// The first rows that `aggregates` need, if they are the `min` or `max` of one expression, or both.
fn min_max_rows(aggregates: &[Expr]) -> Option<FirstRows> {
    let order_of = |aggregate: &Expr| {
        let Expr::AggregateFunction(call) = aggregate.clone().unalias() else {
            return None;
        };
        let ascends = call.func == min_udaf();
        let is_extreme = (ascends || call.func == max_udaf()) && call.params.filter.is_none();
        Some(call.params.args.into_iter().exactly_one().ok().filter(|_| is_extreme)?.sort(ascends, false))
    };
    let orders: Vec<SortExpr> = aggregates.iter().map(order_of).collect::<Option<_>>()?;
    orders.iter().map(|sort| &sort.expr).all_equal_value().ok()?;
    let limit_kind = if orders.iter().all_equal() { LimitKind::Extreme } else { LimitKind::BothExtremes };
    Some(FirstRows { order: orders[..1].to_vec(), limit: Some(1), limit_kind })
}

/// Before type coercion, as in `PREPARE`, the counts need not be of the type that DataFusion expects.
fn skip_plus_fetch(limit: &Limit) -> Option<usize> {
    match (limit.get_skip_type(), limit.get_fetch_type()) {
        (Ok(SkipType::Literal(skip)), Ok(FetchType::Literal(Some(fetch)))) => Some(skip.saturating_add(fetch)),
        _ => None,
    }
}

fn is_on(expr: &Expr, schema: &DFSchema) -> bool {
    expr.column_refs().into_iter().all(|column| schema.has_column(column))
}

/// Rewrites `expr` in terms of the input of `projection`.
pub(super) fn below_projection(expr: &Expr, projection: &Projection) -> Option<Expr> {
    inline_columns(expr, &projection.schema, |at| projection.expr.get(at).cloned())
}

/// Rewrites `expr` from the columns of `schema` to those of `input` at the same positions.
pub(super) fn below_rename(expr: &Expr, schema: &DFSchema, input: &LogicalPlan) -> Option<Expr> {
    inline_columns(expr, schema, |at| Some(input.schema().qualified_field(at).into()))
}

/// Replaces each column of `schema` in `expr` with its `definition`. `None` if a column has none.
fn inline_columns(expr: &Expr, schema: &DFSchema, definition: impl Fn(usize) -> Option<Expr>) -> Option<Expr> {
    let mut is_defined = true;
    let substituted: Result<_> = expr.clone().transform_up(|part| {
        let Expr::Column(column) = &part else {
            return Ok(Transformed::no(part));
        };
        let inlined = schema.maybe_index_of_column(column).and_then(&definition);
        is_defined &= inlined.is_some();
        Ok(Transformed::yes(inlined.map_or(part, Expr::unalias)))
    });
    substituted.ok().filter(|_| is_defined).map(|substituted| substituted.data)
}

/// Strips a cast that changes no value, such as the one that `min` puts on a dictionary.
fn without_widening<'a>(expr: &'a Expr, schema: &DFSchema) -> &'a Expr {
    match expr {
        Expr::Cast(cast)
            if cast.expr.get_type(schema).is_ok_and(|from| share_a_key_domain(&from, cast.field.data_type())) =>
        {
            &cast.expr
        }
        _ => expr,
    }
}

/// `ts`, for `CAST(ts AS DATE)`. In a time zone the date can go back, when the clocks do.
fn timestamp_under_date_cast<'a>(expr: &'a Expr, schema: &DFSchema) -> Option<&'a Expr> {
    let Expr::Cast(cast) = expr else {
        return None;
    };
    let types = (cast.expr.get_type(schema).ok()?, cast.field.data_type());
    matches!(types, (DataType::Timestamp(_, None), DataType::Date32)).then_some(&cast.expr)
}
