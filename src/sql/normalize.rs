//! Normalizing a query for the plan cache: a placeholder takes the place of each literal that it compares with or
//! searches for, so that queries that differ only in those have one text.

use std::fmt::Write;

use datafusion::common::ScalarValue;
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::config::SqlParserOptions;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan};
use itertools::Itertools;

use super::tokens::{keyword_of, replace_spans, starts_with_any};
use crate::parameter::SEARCH_FUNCTIONS;

/// A longer text is not cached. An `IN` list of any length counts as one parameter.
const MAX_TEXT_BYTES: usize = 16 << 10;

#[derive(Debug, Clone)]
pub(crate) struct Normalized {
    pub text: String,
    /// The literals that `$1`, `$2` and so on stand for, as the SQL planner would type them. That of an `IN` list has all
    /// its items. Empty if the statement has placeholders of its own.
    pub literals: Vec<ScalarValue>,
}

/// Whether `sql` may be a query, by its first word or a comment before that. Any other is not worth tokenizing.
pub(crate) fn may_be_a_query(sql: &str) -> bool {
    starts_with_any(sql, &["SELECT", "WITH", "FROM", "(", "--", "/*"])
}

impl Normalized {
    /// A statement that has its own placeholders. `None` if it cannot be cached.
    pub fn with_placeholders(sql: &str) -> Option<Self> {
        (may_be_a_query(sql) && sql.len() <= MAX_TEXT_BYTES).then(|| Self { text: sql.into(), literals: Vec::new() })
    }
}

/// Replaces the literals of `sql` with placeholders. `None` if it has some already, or cannot be cached.
pub(crate) fn normalize(sql: &str, tokens: &[TokenWithSpan], options: &SqlParserOptions) -> Option<Normalized> {
    let (mut spans, mut literals, mut casts) = (Vec::new(), Vec::new(), Vec::new());
    let (mut level, mut outer) = (Level::default(), Vec::new());
    let mut at = 0;
    while let Some(token) = tokens.get(at) {
        let before = at.checked_sub(1).map_or(&Token::EOF, |before| &tokens[before].token);
        let rest = &tokens[at..];
        let literal = match level.place_after(before) {
            Place::Other => None,
            Place::List => Literal::list(rest, options).or_else(|| Literal::operand(rest, options)),
            Place::Operand => Literal::operand(rest, options),
            Place::Argument => Literal::only_argument(rest),
        };
        if let Some(Literal { value, tokens, cast_to }) = literal {
            spans.push(Span::new(token.span.start, rest[tokens - 1].span.end));
            literals.push(value);
            casts.push(cast_to);
            at += tokens;
            continue;
        }
        match &token.token {
            Token::Placeholder(_) => return None,
            Token::LParen | Token::LBracket => {
                let inner = level.inner(before, &token.token);
                outer.push(std::mem::replace(&mut level, inner));
            }
            Token::RParen | Token::RBracket => level = outer.pop()?,
            Token::Word(word) => level.read_keyword(word.keyword, before),
            _ => {}
        }
        at += 1;
    }
    let placeholder = |text: &mut String, at: usize| {
        let written = match casts[at] {
            Some(data_type) => write!(text, "CAST(${} AS {data_type})", at + 1),
            None => write!(text, "${}", at + 1),
        };
        written.expect("a string takes any text")
    };
    let text = replace_spans(sql, &spans, placeholder);
    (text.len() <= MAX_TEXT_BYTES).then_some(Normalized { text, literals })
}

/// One level of brackets.
#[derive(Default)]
struct Level {
    has_select: bool,
    /// Whether it is in `WHERE`, `ON`, `HAVING` or `QUALIFY`. Elsewhere a literal may be part of a column's name.
    is_in_a_condition: bool,
    brackets: Brackets,
    open_betweens: usize,
    /// Whether the last word was the `AND` of a `BETWEEN`.
    is_at_upper_bound: bool,
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum Brackets {
    InList,
    /// A row that is compared with, or the arguments of a search function.
    Operands,
    Call,
    #[default]
    Other,
}

/// What a literal would be, at some point of a statement.
enum Place {
    Operand,
    List,
    Argument,
    Other,
}

impl Level {
    fn inner(&self, before: &Token, bracket: &Token) -> Self {
        let brackets = match before {
            _ if *bracket == Token::LBracket => Brackets::Other,
            // In `position(a IN ('b'))` it is no list.
            Token::Word(word) if word.keyword == Keyword::IN && self.brackets == Brackets::Call => Brackets::Operands,
            Token::Word(word) if word.keyword == Keyword::IN => Brackets::InList,
            Token::Word(word) if SEARCH_FUNCTIONS.iter().any(|name| word.value.eq_ignore_ascii_case(name)) => {
                Brackets::Operands
            }
            Token::Word(_) => Brackets::Call,
            _ if is_comparison(before) => Brackets::Operands,
            _ => Brackets::Other,
        };
        Self { is_in_a_condition: self.is_in_a_condition, brackets, ..Self::default() }
    }

    fn read_keyword(&mut self, keyword: Keyword, before: &Token) {
        use Keyword::*;
        self.is_at_upper_bound = keyword == AND && self.open_betweens > 0;
        self.open_betweens = self.open_betweens + usize::from(keyword == BETWEEN) - usize::from(self.is_at_upper_bound);
        match keyword {
            SELECT => *self = Self { has_select: true, ..Self::default() },
            ON if keyword_of(before) == DISTINCT => {}
            WHERE | ON | HAVING | QUALIFY if self.has_select => self.is_in_a_condition = true,
            GROUP | ORDER | WINDOW | JOIN | LIMIT if self.has_select => self.is_in_a_condition = false,
            _ => {}
        }
    }

    fn place_after(&self, before: &Token) -> Place {
        match (before, self.brackets) {
            _ if keyword_of(before) == Keyword::OFFSET => Place::Operand,
            _ if !self.is_in_a_condition => Place::Other,
            (Token::LParen, Brackets::InList) => Place::List,
            (Token::LParen, Brackets::Call) => Place::Argument,
            (Token::LParen | Token::Comma, Brackets::InList | Brackets::Operands) => Place::Operand,
            (Token::Word(word), _) => match word.keyword {
                Keyword::BETWEEN | Keyword::LIKE | Keyword::ILIKE => Place::Operand,
                Keyword::AND if self.is_at_upper_bound => Place::Operand,
                _ => Place::Other,
            },
            _ if is_comparison(before) => Place::Operand,
            _ => Place::Other,
        }
    }
}

fn is_comparison(token: &Token) -> bool {
    matches!(token, Token::Eq | Token::Neq | Token::Lt | Token::LtEq | Token::Gt | Token::GtEq)
}

/// A literal at the start of some tokens.
struct Literal {
    value: ScalarValue,
    /// How many of them it takes.
    tokens: usize,
    /// The type before a string, as in `DATE '2026-01-01'`.
    cast_to: Option<&'static str>,
}

impl Literal {
    fn operand(tokens: &[TokenWithSpan], options: &SqlParserOptions) -> Option<Self> {
        let token = |at: usize| tokens.get(at).map_or(&Token::EOF, |token| &token.token);
        let (value, count, cast_to) = match (token(0), token(1)) {
            (Token::SingleQuotedString(text), _) => (text.as_str().into(), 1, None),
            (Token::Number(digits, false), _) => (number(digits, options)?, 1, None),
            // `::` binds more tightly than the sign.
            (Token::Minus, Token::Number(digits, false)) if *token(2) != Token::DoubleColon => {
                (number(&format!("-{digits}"), options)?, 2, None)
            }
            (Token::Word(word), Token::SingleQuotedString(text)) => match word.keyword {
                Keyword::DATE => (text.as_str().into(), 2, Some("DATE")),
                Keyword::TIMESTAMP => (text.as_str().into(), 2, Some("TIMESTAMP")),
                _ => return None,
            },
            _ => return None,
        };
        Some(Self { value, tokens: count, cast_to })
    }

    /// A string alone in its brackets, as in `lower('A')`, or in `CAST('…' AS DATE)`.
    fn only_argument(tokens: &[TokenWithSpan]) -> Option<Self> {
        let (Token::SingleQuotedString(text), after) = (&tokens[0].token, &tokens.get(1)?.token) else {
            return None;
        };
        let is_alone = *after == Token::RParen || keyword_of(after) == Keyword::AS;
        is_alone.then(|| Self { value: text.as_str().into(), tokens: 1, cast_to: None })
    }

    /// The items up to a closing bracket, if all are literals of one type.
    fn list(tokens: &[TokenWithSpan], options: &SqlParserOptions) -> Option<Self> {
        let first = Self::operand(tokens, options)?;
        let (data_type, mut taken, mut items) = (first.value.data_type(), first.tokens, vec![first.value]);
        while tokens.get(taken)?.token == Token::Comma {
            let item = Self::operand(&tokens[taken + 1..], options)?;
            (item.cast_to == first.cast_to && item.value.data_type() == data_type).then_some(())?;
            taken += 1 + item.tokens;
            items.push(item.value);
        }
        let items = ScalarValue::iter_to_array(items).ok().filter(|_| tokens[taken].token == Token::RParen)?;
        Some(Self {
            value: SingleRowListArrayBuilder::new(items).build_list_scalar(),
            tokens: taken,
            cast_to: first.cast_to,
        })
    }
}

/// Converts a `BIGINT` or a `DOUBLE`. Any other number's type depends on its digits, so it stays as text.
fn number(text: &str, options: &SqlParserOptions) -> Option<ScalarValue> {
    let is_a_double = !options.parse_float_as_decimal && text.contains(['.', 'e', 'E']);
    if is_a_double { text.parse::<f64>().ok().map(Into::into) } else { text.parse::<i64>().ok().map(Into::into) }
}

/// The words among `tokens` that could name a function.
pub(crate) fn called_names(tokens: &[TokenWithSpan]) -> impl Iterator<Item = &str> {
    tokens.iter().map(|token| &token.token).tuple_windows().filter_map(|pair| match pair {
        (Token::Word(name), Token::LParen) => Some(name.value.as_str()),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::tokenize;

    #[test]
    fn only_the_literals_that_a_condition_compares_with_are_taken_out() {
        let normalized = |sql: &str| {
            let options = SqlParserOptions::default();
            let Normalized { text, literals } = normalize(sql, &tokenize(sql, &options).unwrap(), &options)?;
            Some(format!("{} with {}", text.split_whitespace().join(" "), literals.iter().join("; ")))
        };
        for (filter, expected) in [
            ("a = 7 AND b <> 'it''s é' LIMIT 3 OFFSET 6", "a = $1 AND b <> $2 LIMIT 3 OFFSET $3 with 7; it's é; 6"),
            ("a BETWEEN -1 AND 2 AND 3 < b;", "a BETWEEN $1 AND $2 AND 3 < b; with -1; 2"),
            ("a IN (1, 2.5, f(3, 4)) OR g(5, 6)", "a IN ($1, $2, f(3, 4)) OR g(5, 6) with 1; 2.5"),
            ("a IN (1, -2, 3) AND b NOT IN ('x')", "a IN ($1) AND b NOT IN ($2) with [1, -2, 3]; [x]"),
            ("position(a IN ('b')) = 1", "position(a IN ($1)) = $2 with b; 1"),
            ("a = -1::int AND c = DATE '2026-01-01'", "a = -1::int AND c = CAST($1 AS DATE) with 2026-01-01"),
            ("contains(a, 'x') AND b ILIKE'y%'ESCAPE '#'", "contains(a, $1) AND b ILIKE $2 ESCAPE '#' with x; y%"),
            (
                "a = lower('X') AND m['k'] = split_part('y', 'z', 1)",
                "a = lower($1) AND m['k'] = split_part('y', 'z', 1) with X",
            ),
            (
                "a = 9223372036854775808 AND (b, c) > (1, 'x')",
                "a = 9223372036854775808 AND (b, c) > ($1, $2) with 1; x",
            ),
            (
                "a IN (SELECT b = 1 FROM u WHERE c = 2) GROUP BY d = 3 HAVING e > 4 ORDER BY 1, f = 5",
                "a IN (SELECT b = 1 FROM u WHERE c = $1) GROUP BY d = 3 HAVING e > $2 ORDER BY 1, f = 5 with 2; 4",
            ),
        ] {
            let start = "SELECT é = 0, count(*) FILTER (WHERE x = 0) FROM t WHERE";
            assert_eq!(normalized(&format!("{start}\n{filter}")), Some(format!("{start} {expected}")));
        }
        assert_eq!(normalized("SELECT a FROM t WHERE a = $1 AND b = 2"), None);
    }
}
