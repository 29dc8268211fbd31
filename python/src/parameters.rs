//! Binding Python's values to a statement's placeholders.
//!
//! DataFusion plans a placeholder before it knows the value's type, and guesses: `VALUES ($1), (2)` would cut 1.5 to
//! 1. So each placeholder becomes the call of a function that has the value, and the optimizer makes that a literal.

use std::fmt::Write;
use std::sync::Arc;

use arrow_pyarrow::FromPyArrow;
use datafusion::arrow::array::{ArrayData, make_array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{ScalarValue, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use datafusion::sql::sqlparser::dialect::{GenericDialect, dialect_from_str};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
use datafusion_index::bindings::Shape;
use itertools::Itertools;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyFloat, PyInt, PyList, PyMapping, PyString, PyTuple};

use crate::engine::Stack;
use crate::errors::{InvalidError, exception};
use crate::statement::Statement;

/// A statement whose placeholders have been found.
#[pyclass(frozen, module = "datafusion_index._native")]
pub struct Template {
    /// With the call of [`function_name`] of its position in `slots` for each placeholder.
    sql: Arc<str>,
    /// With `$1` and so on for the same, if it may be a lookup.
    pub shape: Option<Shape>,
    slots: Vec<Slot>,
    is_explain: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Slot {
    /// `$1`, or the first `?`.
    Numbered(usize),
    Named(String),
}

impl Template {
    pub fn try_new(sql: &str, options: &ConfigOptions) -> Result<Self> {
        let sql = sql.trim_start_matches('\u{feff}');
        let dialect = dialect_from_str(options.sql_parser.dialect).unwrap_or(Box::new(GenericDialect));
        let tokens = Tokenizer::new(dialect.as_ref(), sql).tokenize_with_location().map_err(ParserError::from)?;
        let verb = tokens.iter().find_map(|token| if let Token::Word(word) = &token.token { Some(word) } else { None });

        let mut positions = std::collections::HashMap::new();
        let mut question_marks = 0;
        let mut calls = 0;
        let mut text = Cursor { rest: sql, at: Location::new(1, 1) };
        let mut rewritten = String::with_capacity(sql.len());
        let mut numbered = String::with_capacity(sql.len());
        // As in `position(a IN $1)`.
        let may_be_position =
            tokens.iter().any(|token| matches!(&token.token, Token::Word(word) if word.keyword == Keyword::POSITION));
        let significant = tokens.iter().filter(|token| !matches!(token.token, Token::Whitespace(_)));
        for (before, token) in std::iter::once(&TokenWithSpan::new_eof()).chain(significant).tuple_windows() {
            let Token::Placeholder(written) = &token.token else { continue };
            match &before.token {
                Token::Word(word) if word.keyword == Keyword::IN && !may_be_position => {
                    return plan_err!("IN takes no parameter for its list: write = ANY({written})");
                }
                Token::Word(word) if matches!(word.keyword, Keyword::INTERVAL | Keyword::DATE | Keyword::TIMESTAMP) => {
                    return plan_err!("{word} takes no parameter: write CAST({written} AS {word})");
                }
                _ => {}
            }
            question_marks += usize::from(written == "?");
            calls += 1;
            let slot = match written[1..].parse() {
                _ if written == "?" => Slot::Numbered(question_marks),
                Ok(0) => return plan_err!("there is no parameter {written}: they are numbered from 1"),
                Ok(number) => Slot::Numbered(number),
                Err(_) => Slot::Named(written[1..].into()),
            };
            let next = positions.len();
            let position = *positions.entry(slot).or_insert(next);
            let between = text.take_up_to(token.span.start);
            text.take_up_to(token.span.end);
            write!(rewritten, "{between} {}()", function_name(position))?;
            write!(numbered, "{between} ${} ", position + 1)?;
        }
        rewritten += text.rest;
        numbered += text.rest;

        let slots = positions.into_iter().sorted_by_key(|(_, position)| *position).map(|(slot, _)| slot).collect_vec();
        if !(question_marks == 0 || question_marks == calls) || !slots.iter().map(std::mem::discriminant).all_equal() {
            return plan_err!("the statement mixes kinds of parameter: use only ?, only $1, or only $name");
        }
        let is_explain = verb.is_some_and(|word| word.keyword == Keyword::EXPLAIN);
        Ok(Self { sql: rewritten.into(), shape: Shape::of_prepared(&numbered, &options.sql_parser), slots, is_explain })
    }

    /// The value of each placeholder. `given` is a mapping, or a list.
    pub fn values(&self, given: &Bound<'_, PyAny>) -> PyResult<Vec<ScalarValue>> {
        // Asking whether it is a mapping takes a call into Python.
        let is_a_list = given.is_exact_instance_of::<PyList>() || given.is_exact_instance_of::<PyTuple>();
        let named = if is_a_list { None } else { given.cast::<PyMapping>().ok() };
        let number_of = |slot: &Slot| if let Slot::Numbered(number) = slot { Some(*number) } else { None };
        if named.is_none() && !matches!(self.slots.first(), Some(Slot::Named(_))) {
            let wanted = self.slots.iter().filter_map(number_of).max().unwrap_or(0);
            let count = given.len()?;
            if count != wanted {
                let plural = if wanted == 1 { "" } else { "s" };
                return Err(InvalidError::new_err(format!(
                    "the statement takes {wanted} parameter{plural}, and has been given {count}"
                )));
            }
        }
        let value_of = |slot: &Slot| {
            let value = match (slot, named) {
                (Slot::Numbered(number), None) => given.get_item(number - 1)?,
                (Slot::Named(name), Some(named)) if named.contains(name)? => named.get_item(name)?,
                (Slot::Named(name), _) => {
                    return Err(InvalidError::new_err(format!("${name} has no value: give a dict with {name:?}")));
                }
                (Slot::Numbered(_), Some(_)) => {
                    return Err(InvalidError::new_err("the parameters are numbered: give a list, and not a dict"));
                }
            };
            scalar(&value, slot)
        };
        self.slots.iter().map(value_of).collect()
    }

    pub fn stack(&self) -> Stack {
        Stack::for_statement(&self.sql)
    }

    pub fn with_nulls(&self) -> Statement {
        self.with_values(vec![ScalarValue::Null; self.slots.len()])
    }

    pub fn with_values(&self, values: Vec<ScalarValue>) -> Statement {
        let function = |(position, (slot, value)): (usize, (&Slot, ScalarValue))| {
            let signature = Signature::nullary(Volatility::Immutable);
            Arc::new(ScalarUDF::from(Parameter { name: function_name(position), slot: slot.clone(), value, signature }))
        };
        let parameters = self.slots.iter().zip(values).enumerate().map(function).collect();
        Statement { sql: self.sql.clone(), parameters, is_explain: self.is_explain }
    }
}

fn function_name(position: usize) -> String {
    format!("bound_parameter_{}", position + 1)
}

/// Walks through a text by the tokenizer's lines and columns.
struct Cursor<'a> {
    rest: &'a str,
    at: Location,
}

impl<'a> Cursor<'a> {
    fn take_up_to(&mut self, end: Location) -> &'a str {
        let mut letters = self.rest.chars();
        while self.at < end {
            self.at = match letters.next() {
                None => break,
                Some('\n') => Location::new(self.at.line + 1, 1),
                Some(_) => Location::new(self.at.line, self.at.column + 1),
            };
        }
        let taken = &self.rest[..self.rest.len() - letters.as_str().len()];
        self.rest = letters.as_str();
        taken
    }
}

impl std::fmt::Display for Slot {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Numbered(number) => write!(f, "${number}"),
            Self::Named(name) => write!(f, "${name}"),
        }
    }
}

/// The commonest values are spared the way through pyarrow.
fn scalar(value: &Bound<'_, PyAny>, slot: &Slot) -> PyResult<ScalarValue> {
    if value.is_none() {
        Ok(ScalarValue::Null)
    } else if let Ok(truth) = value.cast::<PyBool>() {
        Ok(truth.is_true().into())
    } else if let Some(number) = value.cast::<PyInt>().ok().and_then(|number| number.extract::<i64>().ok()) {
        Ok(number.into())
    } else if let Ok(number) = value.cast::<PyFloat>() {
        Ok(number.value().into())
    } else if let Ok(text) = value.cast::<PyString>() {
        Ok(ScalarValue::Utf8(Some(text.to_str()?.into())))
    } else if let Ok(bytes) = value.cast::<PyBytes>() {
        Ok(ScalarValue::Binary(Some(bytes.as_bytes().into())))
    } else {
        let py = value.py();
        let array = py.import("datafusion_index._values")?.call_method1("array_of_one", (value,)).map_err(|cause| {
            let error = PyTypeError::new_err(format!("the value of {slot} has no SQL type: {}", cause.value(py)));
            error.set_cause(py, Some(cause));
            error
        })?;
        ScalarValue::try_from_array(&make_array(ArrayData::from_pyarrow_bound(&array)?), 0).map_err(exception)
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Parameter {
    name: String,
    slot: Slot,
    value: ScalarValue,
    signature: Signature,
}

impl ScalarUDFImpl for Parameter {
    fn name(&self) -> &str {
        &self.name
    }

    fn schema_name(&self, _: &[Expr]) -> Result<String> {
        Ok(self.slot.to_string())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.value.data_type())
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(ColumnarValue::Scalar(self.value.clone()))
    }

    fn simplify(&self, _: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(ExprSimplifyResult::Simplified(lit(self.value.clone())))
    }
}
