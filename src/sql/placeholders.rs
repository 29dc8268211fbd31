//! Finding a statement's placeholders: `$1`, `?` or `$name`.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use itertools::Itertools;

use super::tokens::{keyword_of, replace_spans};
use crate::parameter;

/// The parameters that a statement takes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Parameters {
    /// `$1` up to this number, or this many `?`.
    Numbered(usize),
    /// The names, in the order in which they first appear.
    Named(Vec<String>),
}

/// Returns `sql` with a [parameter function](parameter) in place of each placeholder among its `tokens`.
pub(crate) fn replace_placeholders(sql: &str, tokens: &[TokenWithSpan]) -> Result<(String, Parameters)> {
    let (mut spans, mut positions) = (Vec::new(), Vec::new());
    let mut names: HashMap<&str, usize> = HashMap::new();
    let (mut question_marks, mut numbers) = (0, 0);
    // As in `position(a IN $1)`.
    let may_be_position = tokens.iter().any(|token| keyword_of(&token.token) == Keyword::POSITION);
    let start = TokenWithSpan::new_eof();
    for (before, token) in std::iter::once(&start).chain(tokens).tuple_windows() {
        let Token::Placeholder(written) = &token.token else { continue };
        match keyword_of(&before.token) {
            Keyword::IN if !may_be_position => {
                return plan_err!("IN takes no parameter for its list: write = ANY({written})");
            }
            Keyword::INTERVAL | Keyword::DATE | Keyword::TIMESTAMP => {
                return plan_err!("{before} takes no parameter: write CAST({written} AS {before})");
            }
            _ => {}
        }
        spans.push(token.span);
        positions.push(match written[1..].parse::<usize>() {
            _ if written == "?" => {
                question_marks += 1;
                question_marks - 1
            }
            Ok(0) => return plan_err!("there is no parameter {written}: they are numbered from 1"),
            Ok(number) => {
                numbers = numbers.max(number);
                number - 1
            }
            Err(_) => {
                let next = names.len();
                *names.entry(&written[1..]).or_insert(next)
            }
        });
    }
    let parameters = match (question_marks, numbers, names.len()) {
        (count, 0, 0) | (0, count, 0) => Parameters::Numbered(count),
        (0, 0, _) => {
            Parameters::Named(names.into_iter().sorted_by_key(|(_, at)| *at).map(|(name, _)| name.into()).collect())
        }
        _ => return plan_err!("the statement mixes kinds of parameter: use only ?, only $1, or only $name"),
    };
    let call = |text: &mut String, at: usize| *text += &(parameter::function_name(positions[at]) + "()");
    Ok((replace_spans(sql, &spans, call), parameters))
}

impl Parameters {
    /// How many values the statement takes.
    pub fn count(&self) -> usize {
        match self {
            Self::Numbered(count) => *count,
            Self::Named(names) => names.len(),
        }
    }

    /// The parameter at `position`, as in `$1` or `$name`.
    pub fn label(&self, position: usize) -> String {
        match self {
            Self::Named(names) if position < names.len() => format!("${}", names[position]),
            _ => format!("${}", position + 1),
        }
    }

    pub(crate) fn check_count(&self, given: usize) -> Result<()> {
        let wanted = self.count();
        if given == wanted {
            return Ok(());
        }
        let plural = if wanted == 1 { "" } else { "s" };
        let missing = if given < wanted { format!(": {} has no value", self.label(given)) } else { String::new() };
        plan_err!("the statement takes {wanted} parameter{plural}, and has been given {given}{missing}")
    }

    /// Registers in `session` the functions whose calls [`replace_placeholders`] inserted.
    pub(crate) fn register(&self, values: &[ScalarValue], session: &mut SessionState) -> Result<()> {
        for (position, value) in values.iter().enumerate() {
            session.register_udf(Arc::new(parameter::function(position, self.label(position), value.clone())))?;
        }
        Ok(())
    }
}
