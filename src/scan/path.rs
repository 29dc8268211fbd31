//! Index paths, as in PostgreSQL: how one index would answer a request.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, ExprSchemable, SortExpr, cast, ident, lit};
use itertools::Itertools;

use super::access::{Access, RowSource, enumerated_keys};
use super::bound_request::BoundRequest;
use super::key_conditions::{is_exact, key_conditions};
use super::request::LimitKind;
use crate::definition::BoundIndex;
use crate::key::{KeyType, Value, ValueSet};
use crate::kind::{TokenFilter, TokenQuery, Tokenizer};
use crate::lookup::{FirstEntries, KeyOrder, KeyParameters, Lookup, Matches, Sizes, Stop};
use crate::predicate::{Guarantee, Premise, cannot_fail, key_values};
use crate::runtime::OpenIndex;

/// The most tokens in one search, which bounds planning time.
const MAX_TOKENS: usize = 10_000;

#[derive(Debug, Clone)]
pub(super) struct IndexPath {
    pub lookup: Lookup,
    /// Set for a token index, if the filter requires any tokens.
    pub search: Option<TokenSearch>,
    /// The conditions that need the data files.
    pub residual: Vec<Expr>,
    /// The table columns that entries can supply, as expressions on the entry's columns.
    pub supplied: BTreeMap<usize, Expr>,
}

#[derive(Debug, Clone)]
pub(super) struct TokenSearch {
    token_query: TokenQuery,
    /// The residual that remains if the search is exact. Set only if the token query implies some condition.
    pub residual_if_exact: Option<Vec<Expr>>,
}

/// An index key whose values come at run time.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ProbeKey {
    /// The position among the index's keys.
    pub position: usize,
    /// What the query compares: the key, or an order-preserving function of it.
    pub compared: Expr,
}

/// Where the conditions are that could keep another from failing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Guards {
    AmongTheFilters,
    /// In the other branches of an OR, or in a filter above the scan.
    Elsewhere,
}

/// A table expression whose value can be read from an entry.
struct StoredExpr<'a> {
    on_table: &'a Expr,
    on_entries: Expr,
}

impl IndexPath {
    /// Builds the path that applies `filters`. `None` unless `premise` implies the index's predicate.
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
            entry_filters: Arc::default(),
            first: None,
            matches: None,
            is_brief: false,
            parameters: None,
        };
        let mut path = Self { lookup, search: None, residual: Vec::new(), supplied: BTreeMap::new() };
        match index.kind.tokenizer() {
            Some(tokenizer) => path.plan_token_search(bound, tokenizer, filters, request, props),
            None => {
                path.lookup.key_sets = bound.keys().iter().map(|key| premise.values_of(key)).collect();
                path.lookup.parts = premise.split_key_sets(bound.keys(), &path.lookup.key_sets);
                let filters = path.narrow_by_parameters(filters, request);
                path.split_filters(bound, &filters, guards, request, props)?;
            }
        }
        Ok(Some(path))
    }

    /// Restricts the keys by the request's sample values. Returns the `filters` that the key search does not answer.
    fn narrow_by_parameters<'a>(&mut self, filters: &[&'a Expr], request: &BoundRequest) -> Vec<&'a Expr> {
        if request.sample.is_empty() {
            return filters.to_vec();
        }
        let Lookup { index, key_sets, parts, parameters, .. } = &mut self.lookup;
        let found = key_conditions(filters, &index.bound, &request.schema);
        let own = KeyParameters {
            fixed_sets: key_sets.clone(),
            conditions: found.iter().flatten().copied().collect(),
            has_variable_files: request.has_variable_files(),
        };
        let is_answered = |condition| parts.is_empty() && is_exact(condition, &own.conditions, key_sets, &index.bound);
        let kept = filters.iter().zip(found).filter(|(_, condition)| !condition.is_some_and(is_answered));
        let kept = kept.map(|(filter, _)| *filter).collect();
        // If a value has no order, no run can bind the lookup either.
        *key_sets = own.key_sets(&index.bound.key_types, &request.sample).unwrap_or_else(|| key_sets.clone());
        *parameters = Some(Arc::new(own));
        kept
    }

    fn plan_token_search<'a>(
        &mut self,
        index: &'a BoundIndex,
        tokenizer: &dyn Tokenizer,
        filters: &[&'a Expr],
        request: &'a BoundRequest,
        props: &'a ExecutionProps,
    ) {
        let token_filters =
            filters.iter().map(|filter| TokenFilter::of(filter, &index.keys()[0], tokenizer, &request.schema));
        let token_filters = token_filters.collect_vec();
        let mut inexact = token_filters.iter().positions(|filter| !filter.is_exact).map(|at| filters[at]).collect_vec();
        let token_query = TokenQuery::all(token_filters.into_iter().map(|filter| filter.token_query));
        let is_exact = inexact.len() < filters.len() && token_query.cost(&|_| 1) <= MAX_TOKENS;
        if let Some(predicate) = index.predicate.as_ref().filter(|_| is_exact) {
            let mut guarantee = Guarantee::new(predicate, &request.schema, props);
            inexact.retain(|filter| !guarantee.implies(filter));
        }
        let to_apply = |filters: &[&Expr]| request.filters_to_apply(&filters.iter().copied().cloned().collect_vec());
        let token_query = token_query.within(MAX_TOKENS, &|_| 1);
        if !token_query.matches_all() {
            let tokens = token_query.tokens().into_iter().map(|token| Value::bytes(token.clone()));
            self.lookup.key_sets = vec![KeyType::Binary.set_of(tokens)];
            self.residual = to_apply(filters);
            self.search = Some(TokenSearch { token_query, residual_if_exact: is_exact.then(|| to_apply(&inexact)) });
        }
    }

    /// Splits `filters` into those that the predicate implies, those evaluated on entries, and the residual.
    fn split_filters<'a>(
        &mut self,
        index: &'a BoundIndex,
        filters: &[&'a Expr],
        guards: Guards,
        request: &'a BoundRequest,
        props: &'a ExecutionProps,
    ) -> Result<()> {
        struct EntryFilter<'a> {
            filter: &'a Expr,
            on_entries: Expr,
        }
        let mut guarantee = index.predicate.as_ref().map(|predicate| Guarantee::new(predicate, &request.schema, props));
        let stored = StoredExpr::all(index, guarantee.as_mut(), request)?;
        let mut entry_filters = Vec::new();
        let mut residual = Vec::new();
        for &filter in filters {
            if guarantee.as_mut().is_some_and(|guarantee| guarantee.implies(filter)) {
                continue;
            }
            match on_entries(filter, &stored)? {
                Some(on_entries) => entry_filters.push(EntryFilter { filter, on_entries }),
                None => residual.push(filter.clone()),
            }
        }
        // In `kind = 0 AND CAST(text AS INT) > 0`, the second condition must wait for the first.
        if guards == Guards::Elsewhere || !residual.is_empty() {
            let is_stored = |part: &Expr| stored.iter().any(|value| value.on_table == part);
            let may_fail =
                entry_filters.extract_if(.., |condition| !cannot_fail(condition.filter, &request.schema, is_stored));
            residual.extend(may_fail.map(|condition| condition.filter.clone()));
        }
        let supplied_column = |StoredExpr { on_table, on_entries }| {
            Some((request.schema.index_of_column_by_name(None, &on_table.try_as_col()?.name)?, on_entries))
        };
        self.lookup.entry_filters = entry_filters.into_iter().map(|condition| condition.on_entries).collect();
        self.residual = request.filters_to_apply(&residual);
        self.supplied = stored.into_iter().filter_map(supplied_column).collect();
        Ok(())
    }

    pub fn index_name(&self) -> &str {
        self.lookup.index.bound.name()
    }

    /// Whether the path excludes some rows. A token index may have no entry for a row, so its predicate is not enough.
    pub fn restricts_rows(&self) -> bool {
        let index = &self.lookup.index;
        !self.lookup.key_sets[0].is_all() || (index.kind.is_ordered() && index.bound.predicate.is_some())
    }

    pub fn has_same_search(&self, other: &Self) -> bool {
        let [query, other_query] = [self, other].map(|path| path.search.as_ref().map(|search| &search.token_query));
        self.lookup.key_sets == other.lookup.key_sets && query == other_query
    }

    /// The keys whose values the entries store, which a token index does not.
    fn exact_keys(&self) -> &[Expr] {
        if self.lookup.index.kind.is_ordered() { self.lookup.index.bound.keys() } else { &[] }
    }

    /// The key that gives the request's order. Keys before it must have one value each.
    pub fn ordering_key(&self, request: &BoundRequest) -> Option<KeyOrder> {
        let keys = self.exact_keys();
        let key = self.lookup.key_sets.iter().take_while(|set| set.single().is_some()).count();
        let constant_keys = keys.get(..key)?;
        let mut order = request.hints.order.iter().filter(|sort| !constant_keys.contains(&sort.expr)).peekable();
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

    /// The expressions of `compared` whose values would restrict a key. Earlier keys must be restricted to lists.
    pub fn probe_keys(&self, compared: &[Expr], request: &BoundRequest) -> Vec<ProbeKey> {
        let listed = enumerated_keys(&self.lookup);
        let probe_key = |compared: &Expr| {
            let is_narrowed = |key: &Expr| key_values(key, compared, ValueSet::empty(), &request.schema).is_some();
            let position = self.exact_keys().iter().take(listed + 1).position(is_narrowed)?;
            Some(ProbeKey { position, compared: compared.clone() })
        };
        compared.iter().filter_map(probe_key).collect()
    }

    /// Applies the request's limit, if every entry that the lookup returns is a row of the result.
    pub fn apply_limit(mut self, request: &BoundRequest) -> Self {
        let count = request.hints.limit.filter(|_| self.lookup.index.kind.is_ordered() && self.residual.is_empty());
        let order = self.ordering_key(request);
        let is_in_order = request.hints.order.is_empty() || order.is_some();
        self.lookup.first =
            count.filter(|_| is_in_order).map(|count| FirstEntries { count, order, counts_after_residual: false });
        self
    }

    /// A variant of the path that reads in key order until enough rows have passed the residual.
    pub fn checked(&self, request: &BoundRequest) -> Option<Self> {
        let needs_the_files =
            request.columns_in(&self.residual).iter().any(|column| !self.supplied.contains_key(column));
        let count = request.hints.limit.filter(|_| needs_the_files)?;
        let first = FirstEntries { count, order: Some(self.ordering_key(request)?), counts_after_residual: true };
        Some(Self { lookup: Lookup { first: Some(first), ..self.lookup.clone() }, ..self.clone() })
    }

    /// The residual's estimated selectivity: at most that of any index on another key, in a table of `rows`.
    pub fn residual_selectivity(&self, others: &[Access], rows: f64) -> f64 {
        /// DataFusion's default filter selectivity.
        const DEFAULT_SELECTIVITY: f64 = 0.2;
        let leading_key = &self.lookup.index.bound.keys()[0];
        let is_other = |access: &&Access| {
            access.source.lookups().iter().any(|sized| sized.lookup.index.bound.keys()[0] != *leading_key)
        };
        others
            .iter()
            .filter(is_other)
            .map(|access| access.source.matches(rows) / rows.max(1.0))
            .fold(DEFAULT_SELECTIVITY, f64::min)
    }

    /// Sizes the lookup from its directories, or from up to `postings_budget` blocks of postings. `None` if the search
    /// exceeds that budget.
    pub async fn sized(
        mut self,
        request: &BoundRequest,
        selectivity: f64,
        postings_budget: usize,
    ) -> Result<Option<Access>> {
        let Some(TokenSearch { token_query, residual_if_exact }) = self.search.take() else {
            let sizes = self.lookup.sizes(selectivity).await?;
            self.lookup.is_brief = sizes.is_brief();
            return Ok(Some(self.into_access(sizes, request)));
        };
        let Some(matches) = self.lookup.search(token_query, residual_if_exact.is_some(), postings_budget).await? else {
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

impl<'a> StoredExpr<'a> {
    /// The keys, the included columns, and the columns that the predicate fixes to one value.
    fn all(
        index: &'a BoundIndex,
        guarantee: Option<&mut Guarantee<'a>>,
        request: &'a BoundRequest,
    ) -> Result<Vec<Self>> {
        let mut stored = Vec::new();
        for (on_table, field) in index.stored() {
            let column = ident(field.name());
            let wanted = on_table.get_type(&request.schema)?;
            stored.push(Self {
                on_table,
                on_entries: if *field.data_type() == wanted { column } else { cast(column, wanted) },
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

/// Rewrites `expr` to read an entry's columns. `None` if it needs a value that is not stored.
fn on_entries(expr: &Expr, stored: &[StoredExpr]) -> Result<Option<Expr>> {
    let mut is_stored = true;
    let rewritten = expr.clone().transform_down(|expr| match stored.iter().find(|value| *value.on_table == expr) {
        Some(value) => Ok(Transformed::new(value.on_entries.clone(), true, TreeNodeRecursion::Jump)),
        None => {
            is_stored &= !matches!(expr, Expr::Column(_));
            Ok(Transformed::no(expr))
        }
    })?;
    Ok(is_stored.then_some(rewritten.data))
}
