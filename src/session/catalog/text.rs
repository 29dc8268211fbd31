//! Finding and editing the statements of a catalog's text.
//!
//! Only each statement's first words are read here. The rest of a table's is parsed when the table opens, so that a
//! mistake in it stops no other.

use std::ops::Range;

use datafusion::common::{ResolvedTableReference, TableReference};
use datafusion::config::{CatalogOptions, SqlParserOptions};
use datafusion::logical_expr::TableType;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::error::cause;
use crate::sql::{Offsets, keyword_of, tokenize};

const HEADER: &str = "-- datafusion-index catalog, format ";
const FORMAT: u32 = 1;

pub(super) struct Entry {
    pub content: Content,
    /// With its semicolon, if it has one.
    pub range: Range<usize>,
    pub line: u64,
}

pub(super) enum Content {
    Setting { name: String, value: String },
    Table { name: ResolvedTableReference, table_type: TableType },
}

/// `name` in DataFusion's default database and schema, which a catalog's short names mean.
pub(super) fn resolve_name(name: TableReference) -> ResolvedTableReference {
    let defaults = CatalogOptions::default();
    name.resolve(&defaults.default_catalog, &defaults.default_schema)
}

/// The statements of `text`, or what is wrong with it.
pub(super) fn parse(text: &str) -> Result<Vec<Entry>, String> {
    let format = text.lines().next().and_then(|line| line.strip_prefix(HEADER)?.trim().parse::<u32>().ok());
    if let Some(format) = format.filter(|format| *format > FORMAT) {
        return Err(format!("it has format {format}, and this release reads up to {FORMAT}: upgrade datafusion-index"));
    }
    let tokens = tokenize(text, &SqlParserOptions::default()).map_err(|error| cause(&error))?;
    let (mut offsets, mut entries) = (Offsets::new(text), Vec::new());
    for statement in tokens.split_inclusive(|token| token.token == Token::SemiColon) {
        let (first, last) = (&statement[0], &statement[statement.len() - 1]);
        if first.token == Token::SemiColon {
            continue;
        }
        // Replacing such a statement would delete the next one with it.
        let begins_another = |token: &&TokenWithSpan| {
            token.span.start.column == 1 && matches!(keyword_of(&token.token), Keyword::CREATE | Keyword::SET)
        };
        if let Some(next) = statement[1..].iter().find(begins_another) {
            return Err(format!("the statement before line {} lacks its semicolon: add one", next.span.start.line));
        }
        let line = first.span.start.line;
        let content = content_of(statement).ok_or_else(|| {
            format!("line {line} is no CREATE EXTERNAL TABLE, CREATE VIEW or SET name = 'value': correct or remove it")
        })?;
        entries.push(Entry { content, range: offsets.of(first.span.start)..offsets.of(last.span.end), line });
    }
    Ok(entries)
}

fn content_of(statement: &[TokenWithSpan]) -> Option<Content> {
    use Keyword::*;
    let mut parser = Parser::new(&GenericDialect).with_tokens_with_locations(statement.to_vec());
    if parser.parse_keyword(SET) {
        let name = parser.parse_object_name(false).ok()?.to_string().to_lowercase();
        (parser.consume_token(&Token::Eq) || parser.parse_keyword(TO)).then_some(())?;
        let value = match parser.next_token().token {
            Token::SingleQuotedString(text) | Token::Number(text, _) => text,
            Token::Word(word) => word.value,
            _ => return None,
        };
        return matches!(parser.next_token().token, Token::SemiColon | Token::EOF)
            .then_some(Content::Setting { name, value });
    }
    parser.parse_keyword(CREATE).then_some(())?;
    let _optional = (parser.parse_keywords(&[OR, REPLACE]), parser.parse_keyword(UNBOUNDED));
    let table_type = match parser.parse_keywords(&[EXTERNAL, TABLE]) {
        true => TableType::Base,
        false => parser.parse_keyword(VIEW).then_some(TableType::View)?,
    };
    let _optional = parser.parse_keywords(&[IF, NOT, EXISTS]);
    let name = object_name_to_table_reference(parser.parse_object_name(true).ok()?, true).ok()?;
    Some(Content::Table { name: resolve_name(name), table_type })
}

/// Puts `statement` in place of the `old` ones among `entries`, or else at the end. With none, it only removes them.
pub(super) fn replace(text: &str, entries: &[Entry], old: &[&Entry], statement: Option<&str>) -> String {
    let mut edited = text.to_owned();
    let mut statement = statement;
    for Entry { range, .. } in old.iter().rev() {
        let line_end = ["\n", "\r\n"].into_iter().find(|end| text[range.end..].starts_with(end)).map_or(0, str::len);
        match statement.take() {
            Some(statement) => edited.replace_range(range.clone(), statement),
            None => edited.replace_range(range.start..range.end + line_end, ""),
        }
    }
    let Some(statement) = statement else {
        return edited;
    };
    if let Some(last) = entries.last().filter(|last| !text[last.range.clone()].ends_with(';')) {
        edited.insert(last.range.end, ';');
    }
    if edited.trim().is_empty() {
        edited = format!("{HEADER}{FORMAT}\n-- Relative paths start from this file's folder.\n");
    }
    edited.extend((!edited.ends_with('\n')).then_some('\n'));
    edited + statement + "\n"
}
