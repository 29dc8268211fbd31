//! Limiting the expressions of `CREATE INDEX`, and balancing long chains of `AND` and `OR`. The checks are on tokens,
//! because a tree that is too deep overflows the stack even when it is only dropped.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Statement, Value, VisitMut, VisitorMut};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::Token;
use itertools::Itertools;

use super::tokens::keyword_of;
use crate::error::bail;

pub(super) const MAX_TERMS: usize = 10_000;
/// The most tokens on the way from the top of an expression to any one of its operands.
const MAX_HEIGHT: usize = 400;

/// One level of brackets, or of `CASE … END`.
#[derive(Default)]
struct Level {
    is_case: bool,
    open_betweens: usize,
    /// The tokens of the current term, and the height of its tallest bracket.
    tokens: usize,
    tallest_inside: usize,
    tallest_term: usize,
}

/// Checks the expression at the start of `tokens`. Terms are what `AND`, `OR`, `WHEN` and commas separate.
pub(super) fn check_index_expression<'a>(tokens: impl Iterator<Item = &'a Token>, max_depth: usize) -> Result<()> {
    let mut level = Level::default();
    let mut outer = Vec::new();
    let mut terms = 1;
    for token in tokens {
        let keyword = keyword_of(token);
        let is_closing = matches!(token, Token::RParen | Token::RBracket | Token::RBrace)
            || (keyword == Keyword::END && level.is_case);
        match (token, keyword) {
            (Token::Whitespace(_), _) => {}
            (Token::EOF | Token::SemiColon, _) => break,
            (Token::Comma, _) if outer.is_empty() => break,
            _ if is_closing => {
                let Some(parent) = outer.pop() else { break };
                let inner = std::mem::replace(&mut level, parent);
                level.tallest_inside = level.tallest_inside.max(inner.tallest_term);
            }
            (Token::LParen | Token::LBracket | Token::LBrace, _) | (_, Keyword::CASE) => {
                level.tokens += 1;
                outer.push(std::mem::replace(
                    &mut level,
                    Level { is_case: keyword == Keyword::CASE, ..Level::default() },
                ));
            }
            (_, Keyword::BETWEEN) => {
                level.open_betweens += 1;
                level.tokens += 1;
            }
            (_, Keyword::AND) if level.open_betweens > 0 => level.open_betweens -= 1,
            (Token::Comma, _) | (_, Keyword::AND | Keyword::OR | Keyword::WHEN) => {
                terms += 1;
                level.tokens = 0;
                level.tallest_inside = 0;
            }
            _ => level.tokens += 1,
        }
        level.tallest_term = level.tallest_term.max(level.tokens + level.tallest_inside);
        if terms > MAX_TERMS {
            bail!(
                Invalid,
                "an index's expression has more than the limit of {MAX_TERMS} terms: use ranges in place of long lists"
            );
        }
        if outer.len() > max_depth {
            bail!(
                Invalid,
                "an index's expression is nested deeper than the parser's limit of {max_depth} levels: simplify it"
            );
        }
        if level.tallest_term > MAX_HEIGHT {
            bail!(
                Invalid,
                "an index's expression has a term that is nested or chained past the limit of {MAX_HEIGHT} tokens: simplify it"
            );
        }
    }
    Ok(())
}

/// Runs `parse`, which may leave a chain of [`MAX_TERMS`] terms as a tree of that depth, and makes
/// each chain shallow. The expression still prints as it was written.
pub(super) fn parse_balanced(parse: impl FnOnce() -> Result<Expr>) -> Result<Expr> {
    with_large_stack(|| {
        let mut expr = parse()?;
        let ControlFlow::Continue(()) = expr.visit(&mut Balancer { longest_kept: 0 });
        Ok(expr)
    })
}

pub(super) fn with_large_stack<T>(work: impl FnOnce() -> T) -> T {
    const STACK_BYTES: usize = 32 << 20;
    stacker::grow(STACK_BYTES, work)
}

/// Makes the long chains of `statement` shallow. Short ones keep their shape, which decides where
/// DataFusion skips an operand.
pub(super) fn balance(statement: &mut Statement) {
    let ControlFlow::Continue(()) = statement.visit(&mut Balancer { longest_kept: 64 });
}

struct Balancer {
    /// A chain of no more terms than this is left as it is.
    longest_kept: usize,
}

impl VisitorMut for Balancer {
    type Break = Infallible;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        if let Expr::BinaryOp { op: chained @ (BinaryOperator::And | BinaryOperator::Or), .. } = expr {
            let chained = chained.clone();
            let left_spine = std::iter::successors(Some(&*expr), |part| match part {
                Expr::BinaryOp { left, op, .. } if *op == chained => Some(left),
                _ => None,
            });
            if left_spine.count() <= self.longest_kept {
                return ControlFlow::Continue(());
            }
            let mut pending = vec![std::mem::replace(expr, Expr::value(Value::Null))];
            let mut terms = Vec::new();
            while let Some(part) = pending.pop() {
                match part {
                    Expr::BinaryOp { left, op, right } if op == chained => pending.extend([*right, *left]),
                    term => terms.push(term),
                }
            }
            let join =
                |left, right| Expr::BinaryOp { left: Box::new(left), op: chained.clone(), right: Box::new(right) };
            if let Some(tree) = terms.into_iter().tree_reduce(join) {
                *expr = tree;
            }
        }
        ControlFlow::Continue(())
    }
}
