//! Token queries: which tokens a row must have to pass a filter.

use datafusion::common::DFSchema;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use itertools::Itertools;

use super::Tokenizer;
use crate::predicate::operands;

/// The deepest nesting of ANDs and ORs that is analyzed.
const MAX_DEPTH: usize = 32;

/// A gram, a list's element or a map's entry, as an index stores it.
pub(crate) type Token = Vec<u8>;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum TokenQuery {
    Token(Token),
    /// A conjunction. With no parts, it matches every row.
    All(Vec<TokenQuery>),
    /// A disjunction. With no parts, it matches no row.
    Any(Vec<TokenQuery>),
}

/// The token query that a condition implies.
#[derive(Debug)]
pub(crate) struct TokenFilter {
    pub token_query: TokenQuery,
    /// Whether every row that matches the query also passes the condition, so that it needs no recheck.
    pub is_exact: bool,
}

impl TokenQuery {
    pub const MATCH_ALL: Self = Self::All(Vec::new());

    pub fn matches_all(&self) -> bool {
        *self == Self::MATCH_ALL
    }

    pub fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        let flat = parts.into_iter().flat_map(|part| if let Self::All(inner) = part { inner } else { vec![part] });
        flat.unique().exactly_one().unwrap_or_else(|parts| Self::All(parts.collect()))
    }

    pub fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        let flat = parts.into_iter().flat_map(|part| if let Self::Any(inner) = part { inner } else { vec![part] });
        let parts = flat.unique().collect_vec();
        match parts.iter().any(Self::matches_all) {
            true => Self::MATCH_ALL,
            false => parts.into_iter().exactly_one().unwrap_or_else(|parts| Self::Any(parts.collect())),
        }
    }

    pub fn tokens(&self) -> Vec<&Token> {
        match self {
            Self::Token(token) => vec![token],
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::tokens).collect(),
        }
    }

    pub fn cost(&self, token_cost: &impl Fn(&Token) -> usize) -> usize {
        match self {
            Self::Token(token) => token_cost(token),
            Self::All(parts) | Self::Any(parts) => parts.iter().map(|part| part.cost(token_cost)).sum(),
        }
    }

    /// Weakens the query until it costs no more than `budget`. A conjunction keeps its first parts.
    pub fn within(self, mut budget: usize, token_cost: &impl Fn(&Token) -> usize) -> Self {
        if self.cost(token_cost) <= budget {
            return self;
        }
        match self {
            Self::Token(_) => Self::MATCH_ALL,
            Self::All(parts) => Self::all(parts.into_iter().map(|part| {
                let kept = part.within(budget, token_cost);
                budget -= kept.cost(token_cost);
                kept
            })),
            Self::Any(parts) => {
                let share = budget / parts.len();
                Self::any(parts.into_iter().map(|part| part.within(share, token_cost)))
            }
        }
    }
}

impl TokenFilter {
    pub fn inexact(token_query: TokenQuery) -> Self {
        Self { token_query, is_exact: false }
    }

    pub fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::combine(parts, TokenQuery::all)
    }

    pub fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::combine(parts, TokenQuery::any)
    }

    fn combine(parts: impl IntoIterator<Item = Self>, join: fn(Vec<TokenQuery>) -> TokenQuery) -> Self {
        let parts = parts.into_iter().collect_vec();
        let is_exact = parts.iter().all(|part| part.is_exact);
        Self { token_query: join(parts.into_iter().map(|part| part.token_query).collect()), is_exact }
    }

    /// Derives a query that matches every row on which `condition` is TRUE.
    pub fn of(condition: &Expr, key: &Expr, tokenizer: &dyn Tokenizer, schema: &DFSchema) -> Self {
        Self::from_condition(condition, 0, &|test| tokenizer.read(key, test, schema))
    }

    fn from_condition(condition: &Expr, depth: usize, read: &dyn Fn(&Expr) -> Option<Self>) -> Self {
        let parts = |op| operands(condition, op).into_iter().map(|part| Self::from_condition(part, depth + 1, read));
        match condition {
            _ if depth > MAX_DEPTH => Self::inexact(TokenQuery::MATCH_ALL),
            Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) => Self::all(parts(Operator::And)),
            Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) => Self::any(parts(Operator::Or)),
            Expr::IsTrue(inner) => Self::from_condition(inner, depth + 1, read),
            test => read(test).unwrap_or(Self::inexact(TokenQuery::MATCH_ALL)),
        }
    }
}
