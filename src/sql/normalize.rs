//! Normalizing a query for the plan cache: a placeholder takes the place of each literal that it compares with or
//! searches for, so that queries that differ only in those have one text.

use std::fmt::Write;

use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan};
use itertools::Itertools;

use super::tokens::{keyword_of, replace_spans};

/// A longer statement is assumed not to be a point lookup.
pub(crate) const LONGEST_CACHED_STATEMENT: usize = 2_000;

/// The functions whose arguments may become parameters. The SQL planner does not look at their values.
const SEARCH_FUNCTIONS: [&str; 6] = ["array_has", "contains", "ends_with", "regexp_like", "starts_with", "strpos"];

#[derive(Debug, Clone)]
pub(crate) struct Normalized {
    pub text: String,
    /// The literals that `$1`, `$2` and so on stand for, as the SQL planner would type them.
    pub literals: Vec<ScalarValue>,
}

/// Whether `tokens` are one `SELECT` with a `WHERE`. The plan cache takes nothing else.
pub(crate) fn may_be_a_lookup(tokens: &[TokenWithSpan]) -> bool {
    let keywords = || tokens.iter().map(|token| keyword_of(&token.token));
    let has_one = |keyword| keywords().filter(|found| *found == keyword).count() == 1;
    keywords().next() == Some(Keyword::SELECT) && has_one(Keyword::SELECT) && has_one(Keyword::WHERE)
}

/// Replaces the literals of `sql` with placeholders. `None` if it already has placeholders.
pub(crate) fn normalize(sql: &str, tokens: &[TokenWithSpan]) -> Option<Normalized> {
    let (mut spans, mut literals) = (Vec::new(), Vec::new());
    let mut is_in_a_list = false;
    let mut is_in_a_range = false;
    for (at, [before, token]) in (1..).zip(tokens.array_windows()) {
        let keyword = keyword_of(&before.token);
        let is_operand = match before.token {
            Token::Eq | Token::Neq | Token::Lt | Token::LtEq | Token::Gt | Token::GtEq => true,
            Token::LParen | Token::Comma => is_in_a_list,
            _ if keyword == Keyword::AND => std::mem::take(&mut is_in_a_range),
            _ => matches!(keyword, Keyword::BETWEEN | Keyword::LIKE | Keyword::ILIKE),
        };
        is_in_a_range |= keyword == Keyword::BETWEEN;
        match token.token {
            Token::Placeholder(_) => return None,
            Token::LParen => is_in_a_list = keyword == Keyword::IN || is_search_function(&before.token),
            Token::RParen => is_in_a_list = false,
            _ => {}
        }
        let is_negative = token.token == Token::Minus;
        let mut rest = tokens[at + usize::from(is_negative)..].iter();
        if let Some(last) = rest.next().filter(|_| is_operand)
            && rest.next().is_none_or(|after| ends_an_operand(&after.token))
            && let Some(literal) = literal_of(&last.token, is_negative)
        {
            literals.push(literal);
            spans.push(Span::new(token.span.start, last.span.end));
        }
    }
    let placeholder = |text: &mut String, at: usize| write!(text, "${}", at + 1).expect("a string takes any text");
    Some(Normalized { text: replace_spans(sql, &spans, placeholder), literals })
}

/// The words among `tokens` that could name a function.
pub(crate) fn called_names(tokens: &[TokenWithSpan]) -> impl Iterator<Item = &str> {
    tokens.iter().map(|token| &token.token).tuple_windows().filter_map(|pair| match pair {
        (Token::Word(name), Token::LParen) => Some(name.value.as_str()),
        _ => None,
    })
}

fn is_search_function(token: &Token) -> bool {
    matches!(token, Token::Word(word) if SEARCH_FUNCTIONS.iter().any(|name| word.value.eq_ignore_ascii_case(name)))
}

/// Whether `token` ends an operand. Anything else could bind more tightly than the comparison, as `::` does.
fn ends_an_operand(token: &Token) -> bool {
    matches!(token, Token::RParen | Token::Comma | Token::SemiColon)
        || matches!(keyword_of(token), Keyword::AND | Keyword::OR | Keyword::ORDER | Keyword::LIMIT)
}

/// Converts a string or an integer.
/// Any other number's type depends on its digits and the settings, so it stays as text.
fn literal_of(token: &Token, is_negative: bool) -> Option<ScalarValue> {
    match token {
        Token::Number(digits, false) => Some((digits.parse::<i64>().ok()? * if is_negative { -1 } else { 1 }).into()),
        Token::SingleQuotedString(text) if !is_negative => Some(ScalarValue::Utf8(Some(text.clone()))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::tokenize;

    #[test]
    fn only_a_whole_operand_of_a_comparison_is_taken_out() {
        let normalized = |filter: &str| {
            let sql = format!("SELECT é FROM t\nWHERE {filter}");
            let tokens = tokenize(&sql, &<_>::default()).unwrap();
            let Normalized { text, literals } = normalize(&sql, &tokens).filter(|_| may_be_a_lookup(&tokens))?;
            let filter = text.split_once("WHERE ")?.1.split_whitespace().join(" ");
            Some(format!("{filter} with {}", literals.iter().join(", ")))
        };
        for (filter, expected) in [
            ("a = 7 AND b <> 'it''s é' LIMIT 3", "a = $1 AND b <> $2 LIMIT 3 with 7, it's é"),
            ("a BETWEEN -1 AND 2 AND 3 < b;", "a BETWEEN $1 AND $2 AND 3 < b; with -1, 2"),
            ("a IN (1, 2.5, f(3, 4)) OR g(5, 6)", "a IN ($1, 2.5, f(3, 4)) OR g(5, 6) with 1"),
            (
                "a = '1'::int AND b = 1 + 2 AND c = DATE '2026-01-01'",
                "a = '1'::int AND b = 1 + 2 AND c = DATE '2026-01-01' with ",
            ),
            (
                "contains(a, 'x') AND b ILIKE'y%'AND c LIKE 'z' ESCAPE '#'",
                "contains(a, $1) AND b ILIKE $2 AND c LIKE 'z' ESCAPE '#' with x, y%",
            ),
            ("a = 9223372036854775808 AND b = 1e3", "a = 9223372036854775808 AND b = 1e3 with "),
        ] {
            assert_eq!(normalized(filter).as_deref(), Some(expected));
        }
        assert_eq!(normalized("a = $1 AND b = 2"), None);
        assert_eq!(normalized("a = (SELECT 1)"), None);
    }
}
