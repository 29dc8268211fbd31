//! Token queries for the text conditions that hold a pattern.

use datafusion::common::DFSchema;
use datafusion::functions::{regex, string, unicode};
use datafusion::logical_expr::{Expr, ExprSchemable, Like, Operator};

use super::pattern::{Case, like_query, literal_query, regex_query};
use crate::key::{KeyType, Value};
use crate::kind::TokenQuery;
use crate::kind::syntax::{Comparison, Equality, call_arguments};

/// With more values than this, a search could afford too few grams of each to rule out any rows.
const MAX_VALUES: usize = 1_000;

pub(super) fn gram_query(key: &Expr, test: &Expr, schema: &DFSchema) -> Option<TokenQuery> {
    let text = Text { key, schema };
    if let Some(Equality { subject, values }) = Equality::of(test)
        && let Some(case) = text.case_of(subject)
    {
        (values.len() <= MAX_VALUES).then_some(())?;
        let each = values.iter().map(|value| Some(literal_query(value.try_as_str()??, case)));
        return each.collect::<Option<Vec<_>>>().map(TokenQuery::any);
    }
    match test {
        Expr::Like(Like { negated: false, escape_char: None | Some('\\'), expr, pattern, case_insensitive }) => {
            text.like(expr, text_of(pattern)?, *case_insensitive)
        }
        Expr::BinaryExpr(_) => text.comparison(Comparison::of(test)?),
        Expr::IsNotNull(call) => text.regex(call_arguments(call, regex::regexp_match)?),
        call => {
            let substring = [string::contains, string::starts_with, string::ends_with];
            match substring.into_iter().find_map(|function| call_arguments(call, function)) {
                Some(arguments) => text.substring(arguments),
                None => text.regex(call_arguments(call, regex::regexp_like)?),
            }
        }
    }
}

struct Text<'a> {
    key: &'a Expr,
    schema: &'a DFSchema,
}

impl Text<'_> {
    /// How `subject` treats the key's case. `None` unless it is the key, a cast of it to text, or `lower` of it.
    fn case_of(&self, subject: &Expr) -> Option<Case> {
        match subject {
            _ if subject == self.key => Some(Case::Exact),
            Expr::Cast(cast) if KeyType::of(&subject.get_type(self.schema).ok()?) == Some(KeyType::Text) => {
                self.case_of(&cast.expr)
            }
            _ => match self.case_of(call_arguments(subject, string::lower)?.first()?)? {
                Case::Exact => Some(Case::Lowered),
                _ => None,
            },
        }
    }

    fn comparison(&self, Comparison { subject, op, value }: Comparison) -> Option<TokenQuery> {
        let pattern = || value.try_as_str()?;
        match op {
            Operator::LikeMatch => self.like(subject, pattern()?, false),
            Operator::ILikeMatch => self.like(subject, pattern()?, true),
            Operator::RegexMatch => regex_query(pattern()?, self.case_of(subject)?),
            Operator::RegexIMatch => regex_query(&format!("(?i){}", pattern()?), self.case_of(subject)?),
            _ if value.data_type().is_integer() && rules_out_zero(op, &Value::of(value)?) => {
                match call_arguments(subject, unicode::strpos) {
                    Some(arguments) => self.substring(arguments),
                    None => self
                        .regex(call_arguments(subject, regex::regexp_count).filter(|arguments| arguments.len() == 2)?),
                }
            }
            _ => None,
        }
    }

    fn like(&self, subject: &Expr, pattern: &str, ignores_case: bool) -> Option<TokenQuery> {
        let case = self.case_of(subject)?;
        Some(like_query(pattern, if ignores_case && case == Case::Exact { Case::Ignored } else { case }))
    }

    fn substring(&self, arguments: &[Expr]) -> Option<TokenQuery> {
        let [subject, needle] = arguments else {
            return None;
        };
        Some(literal_query(text_of(needle)?, self.case_of(subject)?))
    }

    fn regex(&self, arguments: &[Expr]) -> Option<TokenQuery> {
        let case = self.case_of(arguments.first()?)?;
        match arguments {
            [_, pattern] => regex_query(text_of(pattern)?, case),
            [_, pattern, flags] => regex_query(&format!("(?{}){}", text_of(flags)?, text_of(pattern)?), case),
            _ => None,
        }
    }
}

fn text_of(literal: &Expr) -> Option<&str> {
    literal.as_literal()?.try_as_str()?
}

/// Whether `0 op number` is FALSE.
fn rules_out_zero(op: Operator, number: &Value) -> bool {
    let zero = Value::int(0);
    match op {
        Operator::Gt => *number >= zero,
        Operator::GtEq => *number > zero,
        Operator::Eq => *number != zero,
        Operator::NotEq => *number == zero,
        _ => false,
    }
}
