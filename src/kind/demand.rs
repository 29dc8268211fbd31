//! Which tokens a row must have to pass a filter.

use datafusion::common::DFSchema;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use itertools::Itertools;

use super::Tokenizer;
use crate::predicate::operands;

/// Of ANDs and ORs inside each other.
const MAX_DEPTH: usize = 32;

/// A gram, a list's element or a map's entry, as an index stores it.
pub(crate) type Token = Vec<u8>;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Demand {
    Token(Token),
    /// With no parts, every row meets it.
    All(Vec<Demand>),
    /// With no parts, no row does.
    Any(Vec<Demand>),
}

/// What a condition says of a key's tokens.
#[derive(Debug)]
pub(crate) struct Reading {
    pub demand: Demand,
    /// Whether each row that meets the demand also passes the condition.
    pub is_exact: bool,
}

impl Demand {
    pub const NOTHING: Self = Self::All(Vec::new());

    pub fn is_nothing(&self) -> bool {
        *self == Self::NOTHING
    }

    pub fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        let flat = parts.into_iter().flat_map(|part| if let Self::All(own) = part { own } else { vec![part] });
        flat.unique().exactly_one().unwrap_or_else(|parts| Self::All(parts.collect()))
    }

    pub fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        let flat = parts.into_iter().flat_map(|part| if let Self::Any(own) = part { own } else { vec![part] });
        let parts = flat.unique().collect_vec();
        match parts.iter().any(Self::is_nothing) {
            true => Self::NOTHING,
            false => parts.into_iter().exactly_one().unwrap_or_else(|parts| Self::Any(parts.collect())),
        }
    }

    pub fn tokens(&self) -> Vec<&Token> {
        match self {
            Self::Token(token) => vec![token],
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::tokens).collect(),
        }
    }

    pub fn cost(&self, of_token: &impl Fn(&Token) -> usize) -> usize {
        match self {
            Self::Token(token) => of_token(token),
            Self::All(parts) | Self::Any(parts) => parts.iter().map(|part| part.cost(of_token)).sum(),
        }
    }

    /// A weaker demand that costs no more than `budget`. Of those that must all be met, it keeps the first.
    pub fn within(self, mut budget: usize, of_token: &impl Fn(&Token) -> usize) -> Self {
        if self.cost(of_token) <= budget {
            return self;
        }
        match self {
            Self::Token(_) => Self::NOTHING,
            Self::All(parts) => Self::all(parts.into_iter().map(|part| {
                let kept = part.within(budget, of_token);
                budget -= kept.cost(of_token);
                kept
            })),
            Self::Any(parts) => {
                let share = budget / parts.len();
                Self::any(parts.into_iter().map(|part| part.within(share, of_token)))
            }
        }
    }
}

impl Reading {
    pub fn loose(demand: Demand) -> Self {
        Self { demand, is_exact: false }
    }

    pub fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::joined(parts, Demand::all)
    }

    pub fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::joined(parts, Demand::any)
    }

    fn joined(parts: impl IntoIterator<Item = Self>, join: fn(Vec<Demand>) -> Demand) -> Self {
        let parts = parts.into_iter().collect_vec();
        let is_exact = parts.iter().all(|part| part.is_exact);
        Self { demand: join(parts.into_iter().map(|part| part.demand).collect()), is_exact }
    }

    /// Of the rows on which `condition` is TRUE.
    pub fn of(condition: &Expr, key: &Expr, tokenizer: &dyn Tokenizer, schema: &DFSchema) -> Self {
        Self::of_tests(condition, 0, &|test| tokenizer.read(key, test, schema))
    }

    fn of_tests(condition: &Expr, depth: usize, read: &dyn Fn(&Expr) -> Option<Self>) -> Self {
        let parts = |op| operands(condition, op).into_iter().map(|part| Self::of_tests(part, depth + 1, read));
        match condition {
            _ if depth > MAX_DEPTH => Self::loose(Demand::NOTHING),
            Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) => Self::all(parts(Operator::And)),
            Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) => Self::any(parts(Operator::Or)),
            Expr::IsTrue(inner) => Self::of_tests(inner, depth + 1, read),
            test => read(test).unwrap_or(Self::loose(Demand::NOTHING)),
        }
    }
}
