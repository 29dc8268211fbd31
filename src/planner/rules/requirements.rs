//! What each node of a logical plan wants of its inputs, given what is wanted of it.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, JoinType};
use datafusion::error::Result;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, FetchType, Join, Limit, LogicalPlan, SkipType, SortExpr, TableScan, Window,
};
use itertools::Itertools;

use super::runtime_filters::runtime_filters;
use super::side::Side;
use crate::key::share_a_key_domain;
use crate::predicate::{needs_only_the_row, unqualified};
use crate::scan::{LimitKind, Obstacle, RuntimeBranch, RuntimeFilter, ScanHints};

/// An [`ScanHints`], on the columns of any node.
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
    /// What `node` wants of each of its inputs.
    pub fn of_inputs(self, node: &LogicalPlan) -> Vec<Self> {
        let only = match node {
            LogicalPlan::Projection(own) => {
                self.translated(|expr| inline_columns(expr, &own.schema, |at| own.expr.get(at).cloned()))
            }
            LogicalPlan::SubqueryAlias(alias) => self.by_position(&alias.schema, &alias.input),
            LogicalPlan::Union(union) => {
                return union.inputs.iter().map(|input| self.by_position(&union.schema, input)).collect();
            }
            LogicalPlan::Filter(filter) => {
                let is_late = |side: &Expr| !side.any_column_refs() && side.contains_scalar_subquery();
                let mut wanted = self.through_a_sieve();
                wanted.runtime_filters.extend(runtime_filters(&filter.predicate, &|_| true, &is_late));
                wanted
            }
            LogicalPlan::Sort(sort) => {
                let first = FirstRows { order: sort.expr.clone(), limit: sort.fetch, limit_kind: LimitKind::Rows };
                Self { first, ..self.only_late(sort.fetch.map(|_| Obstacle::RowsDependOnOthers)) }
            }
            LogicalPlan::Limit(limit) => {
                let first = FirstRows { limit: rows_up_to(limit), ..FirstRows::default() };
                Self { first, ..self.only_late(Some(Obstacle::RowsDependOnOthers)) }
            }
            LogicalPlan::Aggregate(groups) => self.through_groups(groups),
            LogicalPlan::Window(window) => self.through_windows(window),
            LogicalPlan::Unnest(unnest) => {
                let input = unnest.input.schema();
                let is_kept = |at: &usize| {
                    !unnest.struct_type_columns.contains(at)
                        && unnest.list_type_columns.iter().all(|(own, _)| own != at)
                };
                let kept = |at: usize| unnest.dependency_indices.get(at).copied().filter(is_kept);
                self.only_late(None).translated(|expr| {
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

    /// Gives `hints` what is wanted of `scan`. `obstacle` is one that every late condition meets.
    pub fn note_on(self, hints: &mut ScanHints, scan: &TableScan, obstacle: Option<Obstacle>) {
        let on_table = |expr: &Expr| needs_only_the_row(expr).ok()?.then(|| unqualified(expr.clone()).ok())?;
        let mut wanted = self;
        for sort in &mut wanted.first.order {
            sort.expr = without_widening(&sort.expr, &scan.projected_schema).clone();
        }
        // A date has many times, so its first rows are those of the time only if any of the ties will do.
        if let [sort] = &mut wanted.first.order[..]
            && !matches!(wanted.first.limit_kind, LimitKind::RowsAndTies | LimitKind::Groups)
            && let Some(time) = time_of_date(&sort.expr, &scan.projected_schema)
        {
            sort.expr = time.clone();
        }
        let Self { first: FirstRows { order, limit, limit_kind }, soft_limit, runtime_filters } =
            wanted.translated(on_table);
        let is_late = |condition: &RuntimeFilter| condition.branches.iter().any(|branch| !branch.compared.is_empty());
        let runtime_filters = runtime_filters.into_iter().filter(is_late);
        let runtime_filters =
            runtime_filters.map(|own| RuntimeFilter { obstacle: own.obstacle.or(obstacle), ..own }).collect();
        *hints = ScanHints { order, limit, limit_kind, soft_limit, runtime_filters, ..hints.clone() };
    }

    fn translated(&self, translate: impl Fn(&Expr) -> Option<Expr>) -> Self {
        Self {
            first: self.first.translated(&translate),
            soft_limit: self.soft_limit,
            runtime_filters: self.runtime_filters.iter().filter_map(|own| own.translated(&translate)).collect(),
        }
    }

    fn by_position(&self, schema: &DFSchema, input: &LogicalPlan) -> Self {
        self.translated(|expr| inline_columns(expr, schema, |at| Some(input.schema().qualified_field(at).into())))
    }

    fn only_late(self, obstacle: Option<Obstacle>) -> Self {
        let hindered = |own: RuntimeFilter| RuntimeFilter { obstacle: own.obstacle.or(obstacle), ..own };
        Self { runtime_filters: self.runtime_filters.into_iter().map(hindered).collect(), ..Self::default() }
    }

    /// Below something that drops rows, a limit no longer says how many are needed.
    fn through_a_sieve(self) -> Self {
        let soft_limit = self.first.limit.filter(|_| self.first.order.is_empty()).or(self.soft_limit);
        Self { first: FirstRows { order: self.first.order, ..FirstRows::default() }, soft_limit, ..self }
    }

    /// A test of the groups' keys keeps or drops whole groups, and so does an order by them.
    fn through_groups(self, groups: &Aggregate) -> Self {
        if groups.group_expr.is_empty() {
            return Self { first: extremes(&groups.aggr_expr).unwrap_or_default(), ..Self::default() };
        }
        if matches!(groups.group_expr[..], [Expr::GroupingSet(_)]) {
            return Self::default();
        }
        // `DISTINCT ON (key)` gives its key as `first_value(key)`.
        let key_at = |at: usize| match groups
            .aggr_expr
            .get(at.wrapping_sub(groups.group_expr.len()))
            .cloned()
            .map(Expr::unalias)
        {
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
        Self { first, ..below.only_late(None) }
    }

    /// A test of what every window is partitioned by keeps or drops whole partitions.
    fn through_windows(self, window: &Window) -> Self {
        let is_partition = |column: &Expr| {
            window.window_expr.iter().all(|own| match own.clone().unalias() {
                Expr::WindowFunction(function) => function.params.partition_by.contains(column),
                _ => false,
            })
        };
        let is_on_partitions =
            |expr: &Expr| expr.column_refs().into_iter().all(|column| is_partition(&column.clone().into()));
        let below = |condition: &RuntimeFilter| {
            condition.translated(|expr| is_on_partitions(expr).then(|| expr.clone())).or_else(|| {
                let hindered = condition.translated(|expr| is_on(expr, window.input.schema()).then(|| expr.clone()))?;
                Some(RuntimeFilter { obstacle: Some(Obstacle::RowsDependOnOthers), ..hindered })
            })
        };
        Self { runtime_filters: self.runtime_filters.iter().filter_map(below).collect(), ..Self::default() }
    }

    fn through_join(&self, join: &Join, side: Side) -> Self {
        let (own, other) = side.and_other(join.left.schema(), join.right.schema());
        let pairs = join.on.iter().map(|(left, right)| side.and_other(left, right)).collect_vec();
        let as_it_is = |expr: &Expr| is_on(expr, own).then(|| expr.clone());
        let or_its_equal = |expr: &Expr| {
            as_it_is(expr).or_else(|| pairs.iter().find(|(_, other)| *other == expr).map(|(own, _)| Expr::clone(own)))
        };

        // Each row of a side that is kept gives at least one row, so its first rows give the join's.
        let mut wanted = match side.keeps_every_row(join.join_type) {
            true => Self { first: self.first.translated(as_it_is), ..self.clone() },
            false => Self { first: FirstRows::default(), ..self.clone().through_a_sieve() },
        };
        let obstacle = match join.null_aware {
            true => Some(Obstacle::NotIn),
            false => (!side.needs_only_its_matches(join.join_type)).then_some(Obstacle::UnmatchedRowsAreKept),
        };
        let keys = pairs.iter().map(|(own, _)| RuntimeBranch { compared: vec![Expr::clone(own)], known: Vec::new() });
        let mut conditions = keys.map(|key| RuntimeFilter { branches: vec![key], obstacle }).collect_vec();
        if let Some(filter) = &join.filter {
            let is_late = |expr: &Expr| expr.any_column_refs() && is_on(expr, other);
            let of_filter = runtime_filters(filter, &|expr| is_on(expr, own), &is_late);
            conditions.extend(of_filter.into_iter().map(|own| RuntimeFilter { obstacle, ..own }));
        }

        wanted.runtime_filters.clear();
        for mut condition in self.runtime_filters.iter().cloned() {
            // `a = 7 OR b IN (SELECT …)` has become a join that marks the matches, and a test of the mark.
            if join.join_type == JoinType::LeftMark && side == Side::Left {
                let mark = Expr::from(join.schema.qualified_field(own.fields().len()));
                let of_a_match = conditions.iter().filter_map(|own| own.branches.iter().exactly_one().ok());
                for branch in condition.branches.iter_mut().filter(|branch| branch.known.contains(&mark)) {
                    branch.compared.extend(of_a_match.clone().flat_map(|own| own.compared.clone()));
                }
            }
            wanted.runtime_filters.extend(condition.translated(or_its_equal));
        }
        wanted.runtime_filters.extend(conditions);
        wanted
    }
}

impl FirstRows {
    /// Where the order goes on to what cannot be translated, the ties are needed.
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
fn extremes(aggregates: &[Expr]) -> Option<FirstRows> {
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
fn rows_up_to(limit: &Limit) -> Option<usize> {
    match (limit.get_skip_type(), limit.get_fetch_type()) {
        (Ok(SkipType::Literal(skip)), Ok(FetchType::Literal(Some(fetch)))) => Some(skip.saturating_add(fetch)),
        _ => None,
    }
}

fn is_on(expr: &Expr, schema: &DFSchema) -> bool {
    expr.column_refs().into_iter().all(|column| schema.has_column(column))
}

/// `expr` with the `definition` of each column of `schema` in its place, if each has one.
pub(super) fn inline_columns(
    expr: &Expr,
    schema: &DFSchema,
    definition: impl Fn(usize) -> Option<Expr>,
) -> Option<Expr> {
    let mut is_defined = true;
    let substituted: Result<_> = expr.clone().transform_up(|part| {
        let Expr::Column(column) = &part else {
            return Ok(Transformed::no(part));
        };
        let own = schema.maybe_index_of_column(column).and_then(&definition);
        is_defined &= own.is_some();
        Ok(Transformed::yes(own.map_or(part, Expr::unalias)))
    });
    substituted.ok().filter(|_| is_defined).map(|substituted| substituted.data)
}

/// `min` of a dictionary casts it, and leaves its values as they are.
fn without_widening<'a>(expr: &'a Expr, schema: &DFSchema) -> &'a Expr {
    match expr {
        Expr::Cast(cast)
            if cast.expr.get_type(schema).is_ok_and(|own| share_a_key_domain(&own, cast.field.data_type())) =>
        {
            &cast.expr
        }
        _ => expr,
    }
}

/// `ts`, for `CAST(ts AS DATE)`. In a time zone the date can go back, when the clocks do.
fn time_of_date<'a>(expr: &'a Expr, schema: &DFSchema) -> Option<&'a Expr> {
    let Expr::Cast(cast) = expr else {
        return None;
    };
    let types = (cast.expr.get_type(schema).ok()?, cast.field.data_type());
    matches!(types, (DataType::Timestamp(_, None), DataType::Date32)).then_some(&cast.expr)
}
