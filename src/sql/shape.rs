//! The shape of a query: its tokens, with a placeholder for each value that it compares with or searches for.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::config::{Dialect, SqlParserOptions};
use datafusion::sql::sqlparser::ast::Statement;
use datafusion::sql::sqlparser::dialect::dialect_from_str;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer, Whitespace};
use itertools::Itertools;

use crate::plan::SEARCH_FUNCTIONS;

/// A longer statement is no point lookup, and could be too deep to parse without the checks for that.
const LONGEST: usize = 2_000;

/// Statements of one shape differ only in their values.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Shape {
    hash: u64,
    dialect: Dialect,
    tokens: Arc<[Token]>,
}

/// A statement with its values taken out.
#[derive(Debug)]
pub struct Split {
    /// With `$1` for the first value, and so on.
    pub shape: Shape,
    /// As the SQL planner would type them.
    pub values: Vec<ScalarValue>,
}

impl Shape {
    /// Of a statement that has its own placeholders. `None` if it is plainly no lookup.
    pub fn of_prepared(sql: &str, options: &SqlParserOptions) -> Option<Self> {
        Some(Self::new(tokens_of(sql, options)?, options))
    }

    /// Of one that has none.
    pub fn of_plain(sql: &str, options: &SqlParserOptions) -> Option<Split> {
        let mut tokens = tokens_of(sql, options)?;
        if tokens.iter().any(|token| matches!(token, Token::Placeholder(_))) {
            return None;
        }
        let significant = tokens.iter().positions(|token| !matches!(token, Token::Whitespace(_))).collect_vec();
        let mut values = Vec::new();
        let mut is_in_a_list = false;
        let mut is_in_a_range = false;
        for (step, &at) in significant.iter().enumerate().skip(1) {
            let before = &tokens[significant[step - 1]];
            let is_operand = match before {
                Token::Eq | Token::Neq | Token::Lt | Token::LtEq | Token::Gt | Token::GtEq => true,
                Token::LParen | Token::Comma => is_in_a_list,
                _ if is_word(before, Keyword::AND) => std::mem::take(&mut is_in_a_range),
                _ => [Keyword::BETWEEN, Keyword::LIKE, Keyword::ILIKE].into_iter().any(|own| is_word(before, own)),
            };
            is_in_a_range |= is_word(before, Keyword::BETWEEN);
            if matches!(tokens[at], Token::LParen | Token::RParen) {
                is_in_a_list = tokens[at] == Token::LParen && (is_word(before, Keyword::IN) || searches(before));
            }
            let is_negative = tokens[at] == Token::Minus;
            let mut rest = significant[step + usize::from(is_negative)..].iter().copied();
            if let Some(last) = rest.next().filter(|_| is_operand)
                && rest.next().is_none_or(|after| ends_an_operand(&tokens[after]))
                && let Some(value) = value_of(&tokens[last], is_negative)
            {
                values.push(value);
                tokens[at] = Token::Whitespace(Whitespace::Space);
                tokens[last] = Token::Placeholder(format!("${}", values.len()));
            }
        }
        Some(Split { shape: Self::new(tokens, options), values })
    }

    fn new(tokens: Vec<Token>, options: &SqlParserOptions) -> Self {
        let mut hasher = DefaultHasher::new();
        tokens.hash(&mut hasher);
        Self { hash: hasher.finish(), dialect: options.dialect, tokens: tokens.into() }
    }

    pub(crate) fn hash(&self) -> u64 {
        self.hash
    }

    pub(crate) fn length(&self) -> usize {
        self.tokens.len()
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.tokens, &other.tokens) || self == other
    }

    /// The words that could name a function.
    pub(crate) fn calls(&self) -> impl Iterator<Item = &str> {
        let significant = self.tokens.iter().filter(|token| !matches!(token, Token::Whitespace(_)));
        significant.tuple_windows().filter_map(|pair| match pair {
            (Token::Word(name), Token::LParen) => Some(name.value.as_str()),
            _ => None,
        })
    }

    /// `None` unless it is one statement, and `options` still read it so.
    pub(crate) fn parse(&self, options: &SqlParserOptions) -> Option<Statement> {
        let dialect = dialect_from_str(self.dialect).filter(|_| self.dialect == options.dialect)?;
        let parser = Parser::new(dialect.as_ref()).with_recursion_limit(options.recursion_limit.get());
        parser.with_tokens(self.tokens.to_vec()).parse_statements().ok()?.into_iter().exactly_one().ok()
    }
}

/// Of a short `SELECT` from one table, with a `WHERE`.
fn tokens_of(sql: &str, options: &SqlParserOptions) -> Option<Vec<Token>> {
    let dialect = dialect_from_str(options.dialect).filter(|_| sql.len() < LONGEST)?;
    let tokens = Tokenizer::new(dialect.as_ref(), sql.trim_start_matches('\u{feff}')).tokenize().ok()?;
    let first = tokens.iter().find(|token| !matches!(token, Token::Whitespace(_)))?;
    let count = |keyword| tokens.iter().filter(|token| is_word(token, keyword)).count();
    (is_word(first, Keyword::SELECT) && count(Keyword::SELECT) == 1 && count(Keyword::WHERE) == 1).then_some(tokens)
}

fn is_word(token: &Token, keyword: Keyword) -> bool {
    matches!(token, Token::Word(word) if word.keyword == keyword)
}

fn searches(token: &Token) -> bool {
    matches!(token, Token::Word(word) if SEARCH_FUNCTIONS.iter().any(|name| word.value.eq_ignore_ascii_case(name)))
}

/// Anything else could bind to the value more tightly than its comparison does, as `::` and a second string do.
fn ends_an_operand(token: &Token) -> bool {
    matches!(token, Token::RParen | Token::Comma | Token::SemiColon)
        || [Keyword::AND, Keyword::OR, Keyword::ORDER, Keyword::LIMIT].into_iter().any(|own| is_word(token, own))
}

/// The type of any other number depends on its digits and the settings, so it stays a part of the shape.
fn value_of(token: &Token, is_negative: bool) -> Option<ScalarValue> {
    match token {
        Token::Number(digits, false) => Some((digits.parse::<i64>().ok()? * if is_negative { -1 } else { 1 }).into()),
        Token::SingleQuotedString(text) if !is_negative => Some(ScalarValue::Utf8(Some(text.clone()))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_operand_of_a_comparison_is_taken_out() {
        let split = |filter: &str| {
            let Split { shape, values } = Shape::of_plain(&format!("SELECT a FROM t WHERE {filter}"), &<_>::default())?;
            let text = shape.tokens.iter().join("");
            Some(format!("{} with {}", text.split_once("WHERE ")?.1, values.iter().join(", ")))
        };
        for (filter, expected) in [
            ("a = 7 AND b <> 'it''s' LIMIT 3", "a = $1 AND b <> $2 LIMIT 3 with 7, it's"),
            ("a BETWEEN -1 AND 2 AND 3 < b;", "a BETWEEN  $1 AND $2 AND 3 < b; with -1, 2"),
            ("a IN (1, 2.5, f(3, 4)) OR g(5, 6)", "a IN ($1, 2.5, f(3, 4)) OR g(5, 6) with 1"),
            (
                "a = '1'::int AND b = 1 + 2 AND c = DATE '2026-01-01'",
                "a = '1'::int AND b = 1 + 2 AND c = DATE '2026-01-01' with ",
            ),
            (
                "contains(a, 'x') AND b ILIKE 'y%' AND c LIKE 'z' ESCAPE '#'",
                "contains(a, $1) AND b ILIKE $2 AND c LIKE 'z' ESCAPE '#' with x, y%",
            ),
            ("a = 9223372036854775808 AND b = 1e3", "a = 9223372036854775808 AND b = 1e3 with "),
        ] {
            assert_eq!(split(filter).as_deref(), Some(expected));
        }
        assert_eq!(split("a = $1 AND b = 2"), None);
        assert_eq!(split("a = (SELECT 1)"), None);
    }
}
