//! Serializes expressions to and from JSON.
//!
//! A tree with typed literals means the same under every SQL dialect and session time zone, and decoding it can only
//! ever produce an expression.

use std::io::Cursor;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::catalog::Session;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{
    Between, BinaryExpr, Case, Expr, Like, Operator, binary_expr, cast, ident, lit, try_cast,
};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::error::{bail, failure};
use crate::key::{KeyType, Value};
use crate::predicate::operands;

/// Keeps a stored tree inside the JSON reader's nesting limit of 128.
const MAX_DEPTH: usize = 36;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Node {
    Column(String),
    /// A type and a value.
    Literal(String, Value<'static>),
    /// A literal with no order, such as an interval or a list, as a one-row Arrow IPC stream in hex.
    Arrow(String),
    /// An operator and its operands. AND and OR take any number.
    Op(String, Vec<Node>),
    Function(String, Vec<Node>),
    Cast(String, Box<Node>),
    TryCast(String, Box<Node>),
}

pub(super) struct Call<'a> {
    pub name: &'a str,
    pub arguments: &'a [Node],
}

const BINARY: [(&str, Operator); 31] = {
    use Operator::*;
    [
        ("=", Eq),
        ("<>", NotEq),
        ("<", Lt),
        ("<=", LtEq),
        (">", Gt),
        (">=", GtEq),
        ("+", Plus),
        ("-", Minus),
        ("*", Multiply),
        ("/", Divide),
        ("%", Modulo),
        ("and", And),
        ("or", Or),
        ("distinct", IsDistinctFrom),
        ("not distinct", IsNotDistinctFrom),
        ("~", RegexMatch),
        ("~*", RegexIMatch),
        ("!~", RegexNotMatch),
        ("!~*", RegexNotIMatch),
        ("~~", LikeMatch),
        ("~~*", ILikeMatch),
        ("!~~", NotLikeMatch),
        ("!~~*", NotILikeMatch),
        ("&", BitwiseAnd),
        ("|", BitwiseOr),
        ("^", BitwiseXor),
        (">>", BitwiseShiftRight),
        ("<<", BitwiseShiftLeft),
        ("||", StringConcat),
        ("@>", AtArrow),
        ("<@", ArrowAt),
    ]
};

impl Node {
    pub fn encode(expr: &Expr) -> Result<Self> {
        Self::encode_at(expr, 0)
    }

    fn encode_at(expr: &Expr, depth: usize) -> Result<Self> {
        if depth > MAX_DEPTH {
            bail!(Invalid, "an index expression is nested more than {MAX_DEPTH} levels deep: simplify it");
        }
        let child = |expr: &Expr| Self::encode_at(expr, depth + 1);
        let op = |name: &str, operands: &[&Expr]| -> Result<Self> {
            Ok(Self::Op(name.into(), operands.iter().map(|expr| child(expr)).try_collect()?))
        };
        let negatable = |name: &str, negated: bool, operands: &[&Expr]| {
            op(&format!("{}{name}", if negated { "not " } else { "" }), operands)
        };
        let unsupported = || {
            failure!(
                Invalid,
                "{expr} cannot be part of an index: use columns, operators, CASE, casts and scalar functions"
            )
        };
        match expr {
            Expr::Column(column) => Ok(Self::Column(column.name.clone())),
            Expr::Literal(value, _) => encode_literal(value),
            Expr::BinaryExpr(BinaryExpr { left, op: operator, right }) => {
                let (name, _) = BINARY.iter().find(|(_, known)| known == operator).ok_or_else(unsupported)?;
                match operator {
                    Operator::And | Operator::Or => op(name, &operands(expr, *operator)),
                    _ => op(name, &[left, right]),
                }
            }
            Expr::Not(inner) => op("not", &[inner]),
            Expr::Negative(inner) => op("negative", &[inner]),
            Expr::IsNull(inner) | Expr::IsUnknown(inner) => op("null", &[inner]),
            Expr::IsNotNull(inner) | Expr::IsNotUnknown(inner) => op("not null", &[inner]),
            Expr::IsTrue(inner) => op("true", &[inner]),
            Expr::IsNotTrue(inner) => op("not true", &[inner]),
            Expr::IsFalse(inner) => op("false", &[inner]),
            Expr::IsNotFalse(inner) => op("not false", &[inner]),
            Expr::Between(Between { expr, negated, low, high }) => negatable("between", *negated, &[expr, low, high]),
            Expr::InList(list) => {
                negatable("in", list.negated, &[&*list.expr].into_iter().chain(&list.list).collect_vec())
            }
            Expr::Like(like) if like.escape_char.is_none_or(|escape| escape == '\\') => negatable(
                if like.case_insensitive { "ilike" } else { "like" },
                like.negated,
                &[&like.expr, &like.pattern],
            ),
            Expr::SimilarTo(like) if like.escape_char.is_none() && !like.case_insensitive => {
                negatable("similar", like.negated, &[&like.expr, &like.pattern])
            }
            Expr::Case(case) => {
                let branches = case.when_then_expr.iter().flat_map(|(when, then)| [when, then]);
                let parts = case.expr.iter().chain(branches).chain(&case.else_expr);
                op(if case.expr.is_some() { "switch" } else { "case" }, &parts.map(|part| &**part).collect_vec())
            }
            Expr::Cast(cast) => Ok(Self::Cast(cast.field.data_type().to_string(), child(&cast.expr)?.into())),
            Expr::TryCast(cast) => Ok(Self::TryCast(cast.field.data_type().to_string(), child(&cast.expr)?.into())),
            Expr::ScalarFunction(call) => {
                Ok(Self::Function(call.name().into(), call.args.iter().map(child).try_collect()?))
            }
            _ => Err(unsupported()),
        }
    }

    /// The function calls in the tree, outermost first.
    pub(super) fn calls(&self) -> Vec<Call<'_>> {
        match self {
            Self::Column(_) | Self::Literal(..) | Self::Arrow(_) => Vec::new(),
            Self::Cast(_, inner) | Self::TryCast(_, inner) => inner.calls(),
            Self::Op(_, operands) => operands.iter().flat_map(Self::calls).collect(),
            Self::Function(name, arguments) => {
                [Call { name, arguments }].into_iter().chain(arguments.iter().flat_map(Self::calls)).collect()
            }
        }
    }

    pub fn decode(&self, session: &dyn Session) -> Result<Expr> {
        let all = |nodes: &[Node]| nodes.iter().map(|node| node.decode(session)).collect::<Result<Vec<_>>>();
        let decoded = match self {
            Self::Column(name) => Some(ident(name)),
            Self::Literal(data_type, value) => value.to_scalar(&data_type.parse()?).map(lit),
            Self::Arrow(stream) => decode_arrow(stream).map(lit),
            Self::Op(name, operands) => decode_op(name, all(operands)?),
            Self::Cast(data_type, inner) => Some(cast(inner.decode(session)?, data_type.parse()?)),
            Self::TryCast(data_type, inner) => Some(try_cast(inner.decode(session)?, data_type.parse()?)),
            Self::Function(name, arguments) => match session.scalar_functions().get(name) {
                Some(function) => Some(function.call(all(arguments)?)),
                None => bail!(Invalid, "it uses the function {name}, which this session lacks: register the function"),
            },
        };
        decoded.ok_or_else(|| {
            failure!(Damaged, "its stored definition has a malformed expression: drop the index and create it again")
        })
    }
}

fn encode_literal(scalar: &ScalarValue) -> Result<Node> {
    let data_type = scalar.data_type();
    if let Some(value) = Value::of(scalar).filter(|_| KeyType::of(&data_type).is_some() || data_type == DataType::Null)
    {
        return Ok(Node::Literal(data_type.to_string(), value));
    }
    let batch = RecordBatch::try_from_iter([("value", scalar.to_array()?)])?;
    let mut writer = StreamWriter::try_new(Vec::new(), &batch.schema())?;
    writer.write(&batch)?;
    Ok(Node::Arrow(hex::encode(writer.into_inner()?)))
}

fn decode_arrow(stream: &str) -> Option<ScalarValue> {
    let mut batches = StreamReader::try_new(Cursor::new(hex::decode(stream).ok()?), None).ok()?;
    ScalarValue::try_from_array(batches.next()?.ok()?.columns().first()?, 0).ok()
}

fn decode_op(name: &str, operands: Vec<Expr>) -> Option<Expr> {
    let mut operands = operands.into_iter();
    match BINARY.iter().find(|(known, _)| *known == name) {
        Some((_, op @ (Operator::And | Operator::Or))) => return operands.tree_reduce(|a, b| binary_expr(a, *op, b)),
        Some((_, op)) => return Some(binary_expr(operands.next()?, *op, operands.next()?)),
        None => {}
    }
    let (negated, name) = name.strip_prefix("not ").map_or((false, name), |name| (true, name));
    let first = if name == "case" { None } else { Some(Box::new(operands.next()?)) };
    Some(match (name, negated) {
        ("not", false) => Expr::Not(first?),
        ("negative", false) => Expr::Negative(first?),
        ("null", false) => Expr::IsNull(first?),
        ("null", true) => Expr::IsNotNull(first?),
        ("true", false) => Expr::IsTrue(first?),
        ("true", true) => Expr::IsNotTrue(first?),
        ("false", false) => Expr::IsFalse(first?),
        ("false", true) => Expr::IsNotFalse(first?),
        ("between", _) => {
            Expr::Between(Between::new(first?, negated, operands.next()?.into(), operands.next()?.into()))
        }
        ("in", _) => first?.in_list(operands.collect(), negated),
        ("like" | "ilike", _) => Expr::Like(Like::new(negated, first?, operands.next()?.into(), None, name == "ilike")),
        ("similar", _) => Expr::SimilarTo(Like::new(negated, first?, operands.next()?.into(), None, false)),
        ("case" | "switch", false) => {
            let mut pairs = operands.map(Box::new).tuples();
            let branches = pairs.by_ref().collect_vec();
            let otherwise = pairs.into_buffer().next();
            (!branches.is_empty()).then(|| Expr::Case(Case::new(first, branches, otherwise)))?
        }
        _ => return None,
    })
}
