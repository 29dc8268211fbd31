//! Which fields of struct columns some expressions read.

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::logical_expr::Expr;

/// The parts of a value that are read. At the top level, the fields are a table's columns.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum UsedFields {
    All,
    Only(BTreeMap<String, UsedFields>),
}

impl UsedFields {
    pub fn of<'a>(exprs: impl IntoIterator<Item = &'a Expr>, table: &Schema) -> Self {
        let mut used = Self::Only(BTreeMap::new());
        for expr in exprs {
            let _infallible = expr.apply(|part| {
                Ok(field_path(part, table).map_or(TreeNodeRecursion::Continue, |path| {
                    used.add(&path);
                    TreeNodeRecursion::Jump
                }))
            });
        }
        used
    }

    fn add(&mut self, path: &[&str]) {
        match (path, &mut *self) {
            ([], _) => *self = Self::All,
            (_, Self::All) => {}
            ([name, rest @ ..], Self::Only(fields)) => {
                fields.entry((*name).into()).or_insert(Self::Only(BTreeMap::new())).add(rest)
            }
        }
    }

    /// The parts of the field `name` that are read, or `None` if it is not read.
    pub fn field(&self, name: &str) -> Option<&Self> {
        match self {
            Self::All => Some(self),
            Self::Only(fields) => fields.get(name),
        }
    }

    /// Whether some column is read only in part.
    pub fn has_partial_column(&self) -> bool {
        matches!(self, Self::Only(columns) if columns.values().any(|column| *column != Self::All))
    }

    /// `data_type` with only the fields that are read, in the order of their names.
    pub fn narrow(&self, data_type: &DataType) -> DataType {
        let (Self::Only(used), DataType::Struct(fields)) = (self, data_type) else {
            return data_type.clone();
        };
        let narrowed = used.iter().filter_map(|(name, used)| {
            let (_, field) = fields.find(name)?;
            Some(field.as_ref().clone().with_data_type(used.narrow(field.data_type())))
        });
        DataType::Struct(narrowed.collect())
    }
}

/// The names that lead to a column or struct field: `[s, a, b]` for `s['a']['b']`, and `[k]` for the column `k`. The
/// path stops at a map, which is read whole.
pub(crate) fn field_path<'a>(expr: &'a Expr, table: &Schema) -> Option<Vec<&'a str>> {
    let mut path = get_field_path(expr)?;
    let mut fields = Some(table.fields());
    let is_in_a_struct = |name: &&&str| {
        let found = fields.and_then(|fields| fields.find(name));
        fields = found.and_then(|(_, field)| match field.data_type() {
            DataType::Struct(inner) => Some(inner),
            _ => None,
        });
        found.is_some()
    };
    let length = path.iter().take_while(is_in_a_struct).count();
    path.truncate(length.max(1));
    Some(path)
}

fn get_field_path(expr: &Expr) -> Option<Vec<&str>> {
    match expr {
        Expr::Column(column) => Some(vec![&column.name]),
        Expr::ScalarFunction(call) if call.func.inner().is::<GetFieldFunc>() => {
            let (base, names) = call.args.split_first()?;
            let names = names.iter().map(|name| name.as_literal()?.try_as_str()?);
            get_field_path(base)?.into_iter().map(Some).chain(names).collect()
        }
        _ => None,
    }
}
