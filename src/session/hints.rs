//! Hints for the mistakes that people often make in a statement.

use std::path::Path;

use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::Token;
use itertools::Itertools;

use super::external::Standalone;
use super::paths::{GLOB_CHARACTERS, expand_home};
use crate::error::{cause, failure};
use crate::spelling::did_you_mean;
use crate::sql::{keyword_of, parse_statement, tables_read_by, tokenize};

/// `error`, which planning `sql` has given, with a hint if there is one.
pub(super) fn with_hint(error: DataFusionError, sql: &str, session: &SessionState) -> DataFusionError {
    match error.find_root() {
        DataFusionError::SQL(..) => with_placeholder_hint(error, sql, session),
        DataFusionError::Plan(message) if message.starts_with("table function 'read_") => {
            DataFusionError::Plan(format!("{message}: write the path alone, as in FROM 'events/'"))
        }
        DataFusionError::Plan(message) if message.ends_with("' not found") => {
            missing_table(message, sql, session).unwrap_or(error)
        }
        _ => error,
    }
}

/// Adds a hint if `sql` has a placeholder of another database's driver.
pub(super) fn with_placeholder_hint(error: DataFusionError, sql: &str, session: &SessionState) -> DataFusionError {
    let tokens = tokenize(sql, &session.config_options().sql_parser).unwrap_or_default();
    let mut triples =
        tokens.iter().tuple_windows::<(_, _, _)>().filter(|(before, ..)| expects_an_operand(&before.token));
    let hint = triples.find_map(|(_, sign, next)| match (&sign.token, &next.token) {
        _ if sign.span.end != next.span.start => None,
        (Token::Mod, Token::Word(word)) if word.value == "s" => Some("write ? in place of %s".to_owned()),
        (Token::Mod, Token::LParen) => Some("write $name in place of %(name)s".into()),
        (Token::Colon, Token::Word(name)) => Some(format!("write ${0} in place of :{0}", name.value)),
        (Token::Colon, Token::Number(number, _)) => Some(format!("write ${number} in place of :{number}")),
        _ => None,
    });
    match hint {
        Some(hint) => {
            failure!(Invalid, source: error, "{}: for a parameter, {hint}, and pass its value", cause(&error))
        }
        None => error,
    }
}

fn expects_an_operand(before: &Token) -> bool {
    match before {
        Token::Word(_) => keyword_of(before) != Keyword::NoKeyword,
        Token::RParen | Token::RBracket | Token::LBracket | Token::Number(..) | Token::SingleQuotedString(_) => false,
        _ => true,
    }
}

/// A better error than DataFusion's `message` that a table is not found.
fn missing_table(message: &str, sql: &str, session: &SessionState) -> Option<DataFusionError> {
    let names = tables_read_by(&parse_statement(sql, session).ok()?, session);
    let missing = names.iter().find(|name| message.ends_with(&format!(".{}' not found", name.table())))?;
    let name = missing.table();
    if session.table_functions().contains_key(name) {
        return Some(DataFusionError::Plan(format!("{name} is a function, and not a table: write {name}(…)")));
    }
    if session.config().get_extension::<Standalone>().is_none() || !name.contains(['/', '.', '*', '\\']) {
        let hint = did_you_mean(name, session.schema_for_ref(missing.clone()).ok()?.table_names());
        return Some(DataFusionError::Plan(format!("{message}{hint}: SHOW TABLES lists those that are registered")));
    }
    let path = expand_home(name);
    let start = match std::env::current_dir() {
        Ok(folder) if Path::new(&path).is_relative() && !name.contains("://") => {
            format!("relative paths start from {}", folder.display())
        }
        _ => "check its spelling".into(),
    };
    Some(if Path::new(&path).exists() {
        failure!(
            Invalid,
            "'{name}' is no Parquet, Delta or Iceberg table, and is not named as CSV or JSON: give its format with CREATE EXTERNAL TABLE"
        )
    } else if name.contains(GLOB_CHARACTERS) {
        failure!(NotFound, "there is no such file as '{name}' matches: {start}")
    } else {
        failure!(NotFound, "there is no such file or folder as '{name}': {start}")
    })
}
