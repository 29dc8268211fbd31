//! Tokenizing a statement, and replacing some of its tokens in its text.

use std::str::CharIndices;

use datafusion::config::SqlParserOptions;
use datafusion::error::Result;
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, dialect_from_str};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};

/// The session's SQL dialect.
pub fn dialect_of(options: &SqlParserOptions) -> Box<dyn Dialect> {
    dialect_from_str(options.dialect).unwrap_or(Box::new(GenericDialect))
}

/// Strips the byte-order mark that editors on Windows put at the start of a saved file.
pub fn without_bom(sql: &str) -> &str {
    sql.trim_start_matches('\u{feff}')
}

/// Whether `sql` begins with one of `words`, in upper or lower case.
pub(crate) fn starts_with_any(sql: &str, words: &[&str]) -> bool {
    let start = sql.trim_start().as_bytes();
    words.iter().any(|word| start.get(..word.len()).is_some_and(|own| own.eq_ignore_ascii_case(word.as_bytes())))
}

/// The tokens of `sql`, without whitespace and comments.
pub(crate) fn tokenize(sql: &str, options: &SqlParserOptions) -> Result<Vec<TokenWithSpan>> {
    let mut tokens = Vec::with_capacity(64);
    let dialect = dialect_of(options);
    Tokenizer::new(dialect.as_ref(), sql).tokenize_with_location_into_buf(&mut tokens).map_err(ParserError::from)?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    Ok(tokens)
}

pub(crate) fn keyword_of(token: &Token) -> Keyword {
    if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword }
}

/// Replaces each of the ascending `spans` of `sql` with what `write` appends, given the span's position among them.
pub(crate) fn replace_spans(sql: &str, spans: &[Span], write: impl Fn(&mut String, usize)) -> String {
    let mut offsets = Offsets::new(sql);
    let mut text = String::with_capacity(sql.len() + 8 * spans.len());
    let mut copied = 0;
    // A space is added only where one is needed, so that `k = 7` and `k = $1` share a cached plan.
    let could_join = |neighbour: char| !neighbour.is_whitespace() && !"(),;=<>".contains(neighbour);
    for (position, span) in spans.iter().enumerate() {
        text.push_str(&sql[copied..offsets.of(span.start)]);
        copied = offsets.of(span.end);
        text.extend(text.ends_with(could_join).then_some(' '));
        write(&mut text, position);
        text.extend(sql[copied..].starts_with(could_join).then_some(' '));
    }
    text + &sql[copied..]
}

/// Turns the tokenizer's lines and columns, in ascending order, into byte offsets.
#[derive(Debug)]
pub struct Offsets<'a> {
    rest: CharIndices<'a>,
    at: Location,
}

impl<'a> Offsets<'a> {
    /// Starts at the beginning of `text`.
    pub fn new(text: &'a str) -> Self {
        Self { rest: text.char_indices(), at: Location::new(1, 1) }
    }

    /// The byte offset of `wanted`.
    pub fn of(&mut self, wanted: Location) -> usize {
        while self.at < wanted {
            match self.rest.next() {
                Some((_, '\n')) => self.at = Location::new(self.at.line + 1, 1),
                Some(_) => self.at.column += 1,
                None => break,
            }
        }
        self.rest.offset()
    }
}
