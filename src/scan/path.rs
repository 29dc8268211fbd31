//! How one index would serve a request. PostgreSQL's word for that is an index path.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, ExprSchemable, SortExpr, cast, ident, lit};
use itertools::Itertools;

use super::access::{Access, RowSource};
use super::bound_request::BoundRequest;
use super::request::LimitKind;
use crate::definition::BoundIndex;
use crate::key::{KeyType, Value, ValueSet};
use crate::kind::{Demand, Reading, Tokenizer};
use crate::lookup::{FirstEntries, KeyOrder, Lookup, Matches, Sizes, Stop, WIDEST_KEY_RUN};
use crate::predicate::{Guarantee, Premise, cannot_fail, key_values};
use crate::runtime::OpenIndex;

/// The most that a search asks for, which bounds the time that it takes to plan.
const MAX_TOKENS: usize = 10_000;

#[derive(Debug, Clone)]
pub(super) struct IndexPath {
    pub lookup: Lookup,
    /// For an index of tokens, if the filter demands any.
    pub search: Option<TokenSearch>,
    /// The conditions that need the data files.
    pub residual: Vec<Expr>,
    /// The table columns that entries can supply, as expressions on the entry's columns.
    pub supplied: BTreeMap<usize, Expr>,
}

#[derive(Debug, Clone)]
pub(super) struct TokenSearch {
    demand: Demand,
    /// Set if meeting the whole demand settles some condition.
    pub residual_if_exact: Option<Vec<Expr>>,
}

/// An index key whose values come at run time.
#[derive(Debug, Clone)]
pub(crate) struct ProbeKey {
    /// Among the index's keys.
    pub position: usize,
    /// What the query compares: the key, or the key in wrappers that keep its order.
    pub compared: Expr,
}

/// Where the conditions are that could keep another from failing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Guards {
    AmongTheFilters,
    /// In the other branches of an OR, or in a filter above the scan.
    Elsewhere,
}

/// An expression on the table whose value an entry has.
struct Stored<'a> {
    on_table: &'a Expr,
    on_entries: Expr,
}

impl IndexPath {
    /// `None` unless `premise` implies the index's predicate. `filters` are the conditions to apply.
    pub fn try_new<'a>(
        index: &'a Arc<OpenIndex>,
        premise: &mut Premise<'a>,
        filters: &[&'a Expr],
        guards: Guards,
        request: &'a BoundRequest,
        props: &'a ExecutionProps,
    ) -> Result<Option<Self>> {
        let bound = &index.bound;
        if bound.predicate.as_ref().is_some_and(|predicate| !premise.proves(predicate)) {
            return Ok(None);
        }
        let lookup = Lookup {
            index: index.clone(),
            files: &index.live_files & &request.files.ids,
            key_sets: vec![ValueSet::all()],
            parts: Vec::new(),
            entry_filters: Vec::new(),
            first: None,
            matches: None,
        };
        let mut path = Self { lookup, search: None, residual: Vec::new(), supplied: BTreeMap::new() };
        match index.kind.tokenizer() {
            Some(tokenizer) => path.search_for_tokens(bound, tokenizer, filters, request, props),
            None => {
                path.lookup.key_sets = bound.keys().iter().map(|key| premise.values_of(key)).collect();
                path.lookup.parts = premise.parts_of(bound.keys(), &path.lookup.key_sets);
                path.answer_from_entries(bound, filters, guards, request, props)?;
            }
        }
        Ok(Some(path))
    }

    fn search_for_tokens<'a>(
        &mut self,
        index: &'a BoundIndex,
        tokenizer: &dyn Tokenizer,
        filters: &[&'a Expr],
        request: &'a BoundRequest,
        props: &'a ExecutionProps,
    ) {
        let readings = filters.iter().map(|filter| Reading::of(filter, &index.keys()[0], tokenizer, &request.schema));
        let readings = readings.collect_vec();
        let mut unsettled =
            filters.iter().zip(&readings).filter(|(_, own)| !own.is_exact).map(|(own, _)| *own).collect_vec();
        let demand = Demand::all(readings.into_iter().map(|reading| reading.demand));
        let is_exact = unsettled.len() < filters.len() && demand.cost(&|_| 1) <= MAX_TOKENS;
        if let Some(predicate) = index.predicate.as_ref().filter(|_| is_exact) {
            let mut guarantee = Guarantee::new(predicate, &request.schema, props);
            unsettled.retain(|filter| !guarantee.settles(filter));
        }
        let to_apply = |filters: &[&Expr]| request.to_apply(&filters.iter().copied().cloned().collect_vec());
        let demand = demand.within(MAX_TOKENS, &|_| 1);
        if !demand.is_nothing() {
            let tokens = demand.tokens().into_iter().map(|token| Value::bytes(token.clone()));
            self.lookup.key_sets = vec![KeyType::Binary.set_of(tokens)];
            self.residual = to_apply(filters);
            self.search = Some(TokenSearch { demand, residual_if_exact: is_exact.then(|| to_apply(&unsettled)) });
        }
    }

    /// Sorts `filters` into those that the predicate settles, those that entries answer, and the residual.
    fn answer_from_entries<'a>(
        &mut self,
        index: &'a BoundIndex,
        filters: &[&'a Expr],
        guards: Guards,
        request: &'a BoundRequest,
        props: &'a ExecutionProps,
    ) -> Result<()> {
        struct Answered<'a> {
            filter: &'a Expr,
            on_entries: Expr,
        }
        let mut guarantee = index.predicate.as_ref().map(|predicate| Guarantee::new(predicate, &request.schema, props));
        let stored = Stored::all(index, guarantee.as_mut(), request)?;
        let mut answered = Vec::new();
        let mut residual = Vec::new();
        for &filter in filters {
            if guarantee.as_mut().is_some_and(|guarantee| guarantee.settles(filter)) {
                continue;
            }
            match on_entries(filter, &stored)? {
                Some(on_entries) => answered.push(Answered { filter, on_entries }),
                None => residual.push(filter.clone()),
            }
        }
        // In `kind = 0 AND CAST(text AS INT) > 0`, the second condition must wait for the first.
        if guards == Guards::Elsewhere || !residual.is_empty() {
            let is_stored = |part: &Expr| stored.iter().any(|own| own.on_table == part);
            let may_fail = answered.extract_if(.., |own| !cannot_fail(own.filter, &request.schema, is_stored));
            residual.extend(may_fail.map(|own| own.filter.clone()));
        }
        let supply = |Stored { on_table, on_entries }| {
            Some((request.schema.index_of_column_by_name(None, &on_table.try_as_col()?.name)?, on_entries))
        };
        self.lookup.entry_filters = answered.into_iter().map(|own| own.on_entries).collect();
        self.residual = request.to_apply(&residual);
        self.supplied = stored.into_iter().filter_map(supply).collect();
        Ok(())
    }

    pub fn index_name(&self) -> &str {
        self.lookup.index.bound.name()
    }

    /// In an index of tokens, a row may have no entry at all. Only a search can then narrow.
    pub fn narrows_the_table(&self) -> bool {
        let index = &self.lookup.index;
        !self.lookup.key_sets[0].is_all() || (index.kind.is_ordered() && index.bound.predicate.is_some())
    }

    pub fn searches_as(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|path| path.search.as_ref().map(|search| &search.demand));
        self.lookup.key_sets == other.lookup.key_sets && own == others
    }

    /// The keys whose own values the entries hold.
    fn exact_keys(&self) -> &[Expr] {
        if self.lookup.index.kind.is_ordered() { self.lookup.index.bound.keys() } else { &[] }
    }

    /// The key that gives the request's order. Keys before it must have one value each.
    pub fn ordering_key(&self, request: &BoundRequest) -> Option<KeyOrder> {
        let keys = self.exact_keys();
        let key = self.lookup.key_sets.iter().take_while(|set| set.single().is_some()).count();
        let pinned = keys.get(..key)?;
        let mut order = request.hints.order.iter().filter(|sort| !pinned.contains(&sort.expr)).peekable();
        let sort = order.next().filter(|sort| keys.get(key) == Some(&sort.expr))?;
        let is_second = |next: &&SortExpr| keys.get(key + 1) == Some(&next.expr) && next.asc == sort.asc;
        let second = order.next_if(is_second).filter(|_| request.hints.limit_kind != LimitKind::Groups);
        let stop = match request.hints.limit_kind {
            // The two zeros of a float are one group, and two keys.
            LimitKind::Groups if self.lookup.index.bound.key_types[key].is_float() => return None,
            LimitKind::Groups => Stop::AfterKeys,
            limit_kind if limit_kind == LimitKind::RowsAndTies || order.next().is_some() => Stop::AfterTies,
            _ => Stop::AtCount,
        };
        let options = |sort: &SortExpr| SortOptions::new(!sort.asc, sort.nulls_first);
        Some(KeyOrder { key, options: options(sort), second: second.map(options), stop })
    }

    /// Those of `compared` whose values would narrow a key. The keys before that must be narrowed to lists.
    pub fn probe_keys(&self, compared: &[Expr], request: &BoundRequest) -> Vec<ProbeKey> {
        let listed = self.lookup.key_sets.iter().take_while(|set| set.members(WIDEST_KEY_RUN).is_some()).count();
        let probe_key = |compared: &Expr| {
            let is_narrowed = |key: &Expr| key_values(key, compared, ValueSet::empty(), &request.schema).is_some();
            let position = self.exact_keys().iter().take(listed + 1).position(is_narrowed)?;
            Some(ProbeKey { position, compared: compared.clone() })
        };
        compared.iter().filter_map(probe_key).collect()
    }

    /// Stops early if the request has a limit, and every entry that comes out is a row of the result.
    pub fn with_limit_of(mut self, request: &BoundRequest) -> Self {
        let count = request.hints.limit.filter(|_| self.lookup.index.kind.is_ordered() && self.residual.is_empty());
        let order = self.ordering_key(request);
        let is_in_order = request.hints.order.is_empty() || order.is_some();
        self.lookup.first = count.filter(|_| is_in_order).map(|count| FirstEntries { count, order, is_checked: false });
        self
    }

    /// The same path, reading in order until enough rows have passed its residual.
    pub fn checked(&self, request: &BoundRequest) -> Option<Self> {
        let needs_the_files =
            request.columns_in(&self.residual).iter().any(|column| !self.supplied.contains_key(column));
        let count = request.hints.limit.filter(|_| needs_the_files)?;
        let first = FirstEntries { count, order: Some(self.ordering_key(request)?), is_checked: true };
        Some(Self { lookup: Lookup { first: Some(first), ..self.lookup.clone() }, ..self.clone() })
    }

    /// The share of rows that is expected to pass the residual: no more than another index finds, of `rows`.
    pub fn share_passing(&self, others: &[Access], rows: f64) -> f64 {
        /// DataFusion's own guess at any filter.
        const UNKNOWN: f64 = 0.2;
        let own_key = &self.lookup.index.bound.keys()[0];
        let is_other =
            |access: &&Access| access.source.lookups().iter().any(|own| own.lookup.index.bound.keys()[0] != *own_key);
        others.iter().filter(is_other).map(|access| access.source.matches(rows) / rows.max(1.0)).fold(UNKNOWN, f64::min)
    }

    /// Reads the directories that tell how large its lookup is, or up to `postings_budget` blocks of postings. `None`
    /// if those are too few to search.
    pub async fn sized(
        mut self,
        request: &BoundRequest,
        passing: f64,
        postings_budget: usize,
    ) -> Result<Option<Access>> {
        let Some(TokenSearch { demand, residual_if_exact }) = self.search.take() else {
            let sizes = self.lookup.sizes(passing).await?;
            return Ok(Some(self.into_access(sizes, request)));
        };
        let Some(matches) = self.lookup.search(demand, residual_if_exact.is_some(), postings_budget).await? else {
            return Ok(None);
        };
        Ok(Some(self.with_matches(matches, residual_if_exact, request)))
    }

    pub fn into_access(self, sizes: Sizes, request: &BoundRequest) -> Access {
        Access::new(RowSource::lookup(self.lookup, sizes), self.residual, self.supplied, request)
    }

    /// The access of a search that has found `matches`.
    pub fn with_matches(
        mut self,
        matches: Matches,
        residual_if_exact: Option<Vec<Expr>>,
        request: &BoundRequest,
    ) -> Access {
        if let Some(residual) = residual_if_exact.filter(|_| matches.is_exact) {
            self.residual = residual;
        }
        let sizes = matches.sizes();
        self.lookup.matches = Some(Arc::new(matches));
        self.into_access(sizes, request)
    }
}

impl<'a> Stored<'a> {
    /// The keys, the included columns, and the columns that the predicate fixes to one value.
    fn all(
        index: &'a BoundIndex,
        guarantee: Option<&mut Guarantee<'a>>,
        request: &'a BoundRequest,
    ) -> Result<Vec<Self>> {
        let mut stored = Vec::new();
        for (on_table, field) in index.stored() {
            let own = ident(field.name());
            let wanted = on_table.get_type(&request.schema)?;
            stored.push(Self {
                on_table,
                on_entries: if *field.data_type() == wanted { own } else { cast(own, wanted) },
            });
        }
        if let Some(guarantee) = guarantee {
            for on_table in request.columns_in(&index.predicate).into_iter().map(|column| &request.column_exprs[column])
            {
                stored.extend(guarantee.constant(on_table).map(|value| Self { on_table, on_entries: lit(value) }));
            }
        }
        Ok(stored)
    }
}

/// `expr` on an entry's columns, if all that it reads is stored.
fn on_entries(expr: &Expr, stored: &[Stored]) -> Result<Option<Expr>> {
    let mut is_stored = true;
    let rewritten = expr.clone().transform_down(|expr| match stored.iter().find(|own| *own.on_table == expr) {
        Some(own) => Ok(Transformed::new(own.on_entries.clone(), true, TreeNodeRecursion::Jump)),
        None => {
            is_stored &= !matches!(expr, Expr::Column(_));
            Ok(Transformed::no(expr))
        }
    })?;
    Ok(is_stored.then_some(rewritten.data))
}
