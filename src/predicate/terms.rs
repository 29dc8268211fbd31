//! The unknowns of a formula: columns, and expressions that are treated as columns.

use std::collections::HashMap;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, ExprSchemable};

use super::expr::{evaluate, find_mutable_part};
use crate::key::{KeyType, Value, ValueSet};

pub(super) type TermId = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Subject<'a> {
    /// The value of an expression.
    Value(&'a Expr),
    /// -1, 0 or 1 as the first expression is below, equal to or above the second.
    Order(&'a Expr, &'a Expr),
}

#[derive(Debug)]
pub(super) struct Term<'a> {
    pub subject: Subject<'a>,
    pub data_type: DataType,
    pub key_type: KeyType,
    nullable: bool,
    /// The columns that decide a computed term. `None` for a column, or a term that can vary alone.
    pub inputs: Option<Vec<TermId>>,
}

impl<'a> Term<'a> {
    pub fn column_name(&self) -> Option<&'a str> {
        match self.subject {
            Subject::Value(Expr::Column(column)) => Some(&column.name),
            _ => None,
        }
    }

    /// The values that the term can take.
    pub fn domain(&self) -> ValueSet {
        match self.nullable {
            true => self.key_type.domain().union(&self.key_type.null()),
            false => self.key_type.domain(),
        }
    }
}

#[derive(Debug)]
pub(super) struct Terms<'a> {
    pub schema: &'a DFSchema,
    pub props: &'a ExecutionProps,
    pub all: Vec<Term<'a>>,
    ids: HashMap<Subject<'a>, TermId>,
}

/// A type with no order has one value as far as a proof can tell: "not NULL".
pub(super) fn key_type_of(data_type: &DataType) -> KeyType {
    KeyType::of(data_type).unwrap_or(KeyType::between(0, 0))
}

impl<'a> Terms<'a> {
    pub fn new(schema: &'a DFSchema, props: &'a ExecutionProps) -> Self {
        Self { schema, props, all: Vec::new(), ids: HashMap::new() }
    }

    pub fn type_of(&self, expr: &Expr) -> Option<DataType> {
        expr.get_type(self.schema).ok()
    }

    pub fn find(&self, subject: Subject<'a>) -> Option<TermId> {
        self.ids.get(&subject).copied()
    }

    pub fn intern(&mut self, subject: Subject<'a>, data_type: DataType) -> TermId {
        if let Some(id) = self.find(subject) {
            return id;
        }
        let (key_type, exprs) = match subject {
            Subject::Value(expr) => (key_type_of(&data_type), vec![expr]),
            Subject::Order(left, right) => (KeyType::between(-1, 1), vec![left, right]),
        };
        let is_fixed = exprs.iter().all(|expr| find_mutable_part(expr).is_none());
        // Only a column's own NOT NULL is trusted: functions can misreport theirs.
        let (nullable, inputs) = match subject {
            Subject::Value(column @ Expr::Column(_)) => (column.nullable(self.schema).unwrap_or(true), None),
            _ => (true, is_fixed.then(|| self.columns_of(&exprs))),
        };
        let id = self.all.len();
        self.all.push(Term { subject, data_type, key_type, nullable, inputs });
        if is_fixed {
            self.ids.insert(subject, id);
        }
        id
    }

    fn columns_of(&mut self, exprs: &[&'a Expr]) -> Vec<TermId> {
        let mut columns = Vec::new();
        for expr in exprs {
            let _infallible = expr.apply(|expr| {
                if let Expr::Column(_) = expr {
                    let data_type = self.type_of(expr).unwrap_or(DataType::Null);
                    columns.push(self.intern(Subject::Value(expr), data_type));
                }
                Ok(TreeNodeRecursion::Continue)
            });
        }
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    /// The value of a computed term, given its inputs' values. `None` if evaluation fails.
    pub fn evaluate(&self, id: TermId, input: impl Fn(TermId) -> Option<Value<'static>>) -> Option<Value<'static>> {
        let term = &self.all[id];
        let cell = |&id: &TermId| Some((self.all[id].column_name()?, input(id)?.to_scalar(&self.all[id].data_type)?));
        let row: Vec<(&str, ScalarValue)> = term.inputs.as_ref()?.iter().map(cell).collect::<Option<_>>()?;
        let value_of = |expr| evaluate(expr, &row, self.props).ok();
        match term.subject {
            Subject::Value(expr) => Some(Value::of(&value_of(expr)?).unwrap_or(Value::int(0))),
            Subject::Order(left, right) => {
                let left = value_of(left)?;
                let right = value_of(right)?;
                let key_type = KeyType::of(&left.data_type())?;
                Some(match (Value::of(&left)?, Value::of(&right)?) {
                    (Value::Null, _) | (_, Value::Null) => Value::Null,
                    (left, right) => Value::int(key_type.equal_to(left).cmp(&key_type.equal_to(right)) as i8),
                })
            }
        }
    }
}
