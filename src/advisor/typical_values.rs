//! Turning parameters, join keys and `OR`s into the plain filters that indexes are designed for.
//!
//! ```text
//! email = $1                     email = 'a value from the sample'
//! JOIN … ON o.id = i.order_id    order_id IN (as many of its values as the other side has rows)
//! a = 1 OR b = 2                 two scans: a = 1, and b = 2
//! ```

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, binary_expr, lit};
use itertools::Itertools;

use super::candidate::MAX_LOOKUP_SELECTIVITY;
use super::sample::Sample;
use crate::key::Value;
use crate::parameter::has_parameter;
use crate::predicate::{MAX_BRANCHES, conjoin, operands};
use crate::runtime::{IndexRuntime, QueryPattern, RecordedJoin, RecordedQuery, RecordedScan, TableKey};
use crate::scan::ParameterTest;
use crate::table::Table;

/// A join's input with more rows than this is not expected to drive a lookup.
const MAX_JOIN_KEYS: f64 = 1_000.0;
/// The rows that are assumed of `VALUES`, or of a table in memory.
const FEW_ROWS: f64 = 10.0;
/// How many sampled values a range of parameters is taken to hold.
const RANGE_VALUES: usize = 6;

/// A table of the queries, with a sample of the columns that they test.
struct SampledTable {
    key: TableKey,
    schema: DFSchema,
    sample: Sample,
}

/// Rewrites those of `patterns` that have parameters, joins or `OR`s. A table that cannot be read is left out of that.
pub(crate) async fn with_typical_values(
    mut patterns: Vec<QueryPattern>,
    tables: &[Arc<dyn Table>],
    runtime: &IndexRuntime,
    session: &SessionState,
) -> Vec<QueryPattern> {
    let needs_values = |query: &RecordedQuery| {
        let has_values = |filter: &Expr| !has_parameter(filter) && branches_of(filter).is_none();
        query.iter().any(|scan| !scan.joins.is_empty() || !scan.filters.iter().all(has_values))
    };
    let queries =
        patterns.iter_mut().flat_map(|pattern| &mut pattern.examples).filter(|query| needs_values(query)).collect_vec();
    let mut sampled = Vec::new();
    for table in tables {
        let scans = queries.iter().flat_map(|query| query.iter()).collect_vec();
        sampled.extend(SampledTable::take(table, &scans, runtime, session).await.ok().flatten());
    }
    for query in queries {
        *query = rewrite(query.to_vec(), &mut sampled).into();
    }
    patterns
}

fn rewrite(mut scans: Vec<RecordedScan>, tables: &mut [SampledTable]) -> Vec<RecordedScan> {
    let mut rows = vec![f64::MAX; scans.len()];
    for (scan, rows) in scans.iter_mut().zip(&mut rows) {
        let (with_parameters, filters): (Vec<_>, _) =
            std::mem::take(&mut scan.filters).into_iter().partition(has_parameter);
        scan.filters = filters;
        if let Some(table) = table_of(scan, tables) {
            scan.made_up = with_parameters.iter().filter_map(|filter| table.with_value(filter)).collect();
            scan.filters.extend(scan.made_up.clone());
            *rows = table.rows_passing(&scan.filters);
        }
    }
    // Few rows in one table lead to few in the next. Each scan is driven once, by its smallest source so far.
    let mut is_driven = vec![false; scans.len()];
    loop {
        let keys_of = |join: &RecordedJoin| join.source.map_or(FEW_ROWS, |source| rows[source]);
        let joins = scans.iter().enumerate().flat_map(|(at, scan)| scan.joins.iter().map(move |join| (at, join)));
        let useful =
            joins.filter(|(at, join)| !is_driven[*at] && keys_of(join) <= MAX_JOIN_KEYS && rows[*at] > MAX_JOIN_KEYS);
        let Some((at, join)) = useful.min_by(|a, b| keys_of(a.1).total_cmp(&keys_of(b.1))) else {
            break;
        };
        let (key, count, scan) = (join.key.clone(), keys_of(join).ceil() as usize, &mut scans[at]);
        is_driven[at] = true;
        if let Some(table) = table_of(scan, tables)
            && let Some(filter) = table.in_typical_keys(key, count)
        {
            scan.filters.push(filter.clone());
            scan.made_up.push(filter);
            rows[at] = table.rows_passing(&scan.filters);
        }
    }
    scans
        .into_iter()
        .flat_map(|scan| table_of(&scan, tables).and_then(|table| table.split_or(&scan)).unwrap_or(vec![scan]))
        .collect()
}

fn table_of<'a>(scan: &RecordedScan, tables: &'a mut [SampledTable]) -> Option<&'a mut SampledTable> {
    tables.iter_mut().find(|table| table.key == scan.table)
}

/// The branches of `filter`, if it is an `OR` that no one index could answer.
fn branches_of(filter: &Expr) -> Option<Vec<&Expr>> {
    let branches = operands(filter, Operator::Or);
    (branches.len() <= MAX_BRANCHES && !branches.iter().map(|branch| branch.column_refs()).all_equal())
        .then_some(branches)
}

impl SampledTable {
    /// `None` if none of `scans` reads `table`.
    async fn take(
        table: &Arc<dyn Table>,
        scans: &[&RecordedScan],
        runtime: &IndexRuntime,
        session: &SessionState,
    ) -> Result<Option<Self>> {
        let (key, columns) = (runtime.table_key(table.as_ref(), session)?, table.columns());
        let own = scans.iter().filter(|scan| scan.table == key);
        let exprs = own.flat_map(|scan| scan.filters.iter().chain(scan.joins.iter().map(|join| &join.key)));
        let tested = exprs.flat_map(Expr::column_refs).flat_map(|column| columns.schema.index_of(&column.name));
        let tested = tested.sorted().dedup().collect_vec();
        if tested.is_empty() {
            return Ok(None);
        }
        let snapshot = runtime.current(table, session).await?.hypothetical(&columns, session).await?;
        let sample = Sample::take(table, &snapshot, tested, session).await?;
        Ok(Some(Self { key, schema: DFSchema::try_from(columns.schema)?, sample }))
    }

    fn rows_passing(&mut self, filters: &[Expr]) -> f64 {
        let passing = conjoin(filters.iter().cloned()).and_then(|filter| self.sample.passing(&filter));
        let Some(hits) = passing.map(|passing| passing.into_iter().filter(|passes| *passes).count()) else {
            return self.sample.table_rows;
        };
        // A sample overrates a key that was drawn from it, and says little of a rare one. How often keys repeat says more.
        let mut rows = self.sample.estimate_rows(hits, || self.sample.scale());
        for filter in filters {
            let (key, count) = match filter {
                Expr::BinaryExpr(test) if test.op == Operator::Eq && test.right.as_literal().is_some() => {
                    (&test.left, 1)
                }
                Expr::InList(test) if !test.negated => (&test.expr, test.list.len()),
                _ => continue,
            };
            if let Some(values) = self.sample.values_of(key).filter(|_| hits <= 3 * count) {
                rows = rows.min(count as f64 * self.sample.estimate_rare_key_rows(values.iter()));
            }
        }
        rows
    }

    /// The distinct sampled values of `key`, in order.
    fn distinct_values(&mut self, key: &Expr) -> Option<Vec<Value<'static>>> {
        let values = self.sample.values_of(key)?;
        Some(values.iter().filter(|value| **value != Value::Null).sorted_unstable().dedup().cloned().collect())
    }

    fn literal(&self, value: &Value, key: &Expr) -> Option<Expr> {
        value.to_scalar(&key.get_type(&self.schema).ok()?).map(lit)
    }

    fn in_typical_keys(&mut self, key: Expr, count: usize) -> Option<Expr> {
        let values = self.distinct_values(&key)?;
        let spread = (0..count).map(|at| self.literal(values.get((2 * at + 1) * values.len() / (2 * count))?, &key));
        let spread = spread.collect::<Option<_>>()?;
        Some(key.in_list(spread, false))
    }

    /// `filter` with typical values. `None` if it does more with a parameter than compare it.
    fn with_value(&mut self, filter: &Expr) -> Option<Expr> {
        if let Expr::BinaryExpr(chain) = filter
            && chain.op.is_logic_operator()
        {
            let mut side = |side: &Expr| if has_parameter(side) { self.with_value(side) } else { Some(side.clone()) };
            return Some(binary_expr(side(&chain.left)?, chain.op, side(&chain.right)?));
        }
        if let Expr::InList(test) = filter {
            return self.in_typical_keys(Expr::clone(&test.expr), test.list.len()).filter(|_| !test.negated);
        }
        let ParameterTest { tested, op, .. } = ParameterTest::of(filter)?;
        // Two bounds then keep a few sampled values, and one alone keeps half.
        let above_median = if matches!(op, Some(Operator::Lt | Operator::LtEq)) { RANGE_VALUES } else { 0 };
        let values = self.distinct_values(tested)?;
        let value = self.literal(values.get(values.len() / 2 + above_median).or(values.last())?, tested)?;
        Some(binary_expr(tested.clone(), op.unwrap_or(Operator::Eq), value))
    }

    /// A scan for each branch of an `OR`, if each keeps few rows and the other filters do not.
    fn split_or(&mut self, scan: &RecordedScan) -> Option<Vec<RecordedScan>> {
        let (at, branches) =
            scan.filters.iter().enumerate().find_map(|(at, filter)| Some((at, branches_of(filter)?)))?;
        let others = [&scan.filters[..at], &scan.filters[at + 1..]].concat();
        let few = MAX_LOOKUP_SELECTIVITY * self.sample.table_rows;
        (self.rows_passing(&others) > few).then_some(())?;
        let scan_of = |branch: &Expr| {
            let own = operands(branch, Operator::And).into_iter().cloned().collect_vec();
            (self.rows_passing(&own) <= few).then(|| RecordedScan {
                filters: [&others[..], &own].concat(),
                made_up: [&scan.made_up[..], &own].concat(),
                // A union reads every column from the data files, so nothing is worth including.
                columns: self.schema.fields().iter().map(|field| field.name().clone()).collect(),
                order: Vec::new(),
                limit: None,
                ..scan.clone()
            })
        };
        branches.into_iter().map(scan_of).collect()
    }
}
