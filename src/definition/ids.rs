//! Following a definition's columns by their ids, in a table whose columns can be renamed, dropped and added again.

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::catalog::Session;
use datafusion::error::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::codec::Node;
use super::{Clause, Definition, TableColumns};
use crate::error::{bail, failure};
use crate::key::Value;

const REMEDY: &str = "drop the index and create it again";

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ColumnIds {
    /// The table's own id. Another table at the same place gives the same column ids other meanings.
    pub table: String,
    pub columns: Vec<FieldId>,
}

/// A column, or a field inside one.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct FieldId {
    pub name: String,
    pub id: String,
    /// A struct's fields.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<FieldId>,
    /// A list's element, or a map's key and value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<FieldId>,
}

impl ColumnIds {
    /// Those of the columns with these names.
    pub(super) fn of<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Self {
        let named = |name: &String| self.columns.iter().find(|column| column.name == *name).cloned();
        Self { table: self.table.clone(), columns: names.into_iter().filter_map(named).collect() }
    }
}

/// The same fields, as an index stored them and as the table has them.
#[derive(Clone, Copy)]
struct Change<'a> {
    then: &'a [FieldId],
    now: &'a [FieldId],
}

/// One field in both.
struct Followed<'a> {
    then: &'a FieldId,
    now: &'a FieldId,
}

impl<'a> Followed<'a> {
    fn members(&self) -> Change<'a> {
        Change { then: &self.then.members, now: &self.now.members }
    }
}

impl<'a> Change<'a> {
    /// `None` if the field that had this name has been dropped.
    fn follow(self, name: &str) -> Option<Followed<'a>> {
        let then = self.then.iter().find(|field| field.name == name)?;
        Some(Followed { then, now: self.now.iter().find(|field| field.id == then.id)? })
    }

    /// The names that now lead where `path` did: a column, fields of structs, and then perhaps keys of maps.
    fn path(mut self, path: &[String]) -> Result<Vec<String>> {
        let mut renamed = path.to_vec();
        for (depth, name) in path.iter().enumerate() {
            let so_far = || path[..=depth].join(".");
            let field = self.follow(name).ok_or_else(|| {
                failure!(
                    Invalid,
                    "it reads the column {}, which was dropped or is of a later version: {REMEDY}",
                    so_far()
                )
            })?;
            renamed[depth] = field.now.name.clone();
            if depth + 1 == path.len() || field.then.members.is_empty() {
                if (&field.then.members, &field.then.items) != (&field.now.members, &field.now.items) {
                    bail!(Invalid, "it reads all of the column {}, whose fields have changed: {REMEDY}", so_far());
                }
                break;
            }
            self = field.members();
        }
        Ok(renamed)
    }

    /// `data_type` with the present names of its fields, and without those that are gone.
    fn data_type(self, data_type: &DataType) -> DataType {
        let DataType::Struct(fields) = data_type else {
            return data_type.clone();
        };
        let renamed = |field: &FieldRef| {
            let own = self.follow(field.name())?;
            let data_type = own.members().data_type(field.data_type());
            Some(field.as_ref().clone().with_name(&own.now.name).with_data_type(data_type))
        };
        DataType::Struct(fields.iter().filter_map(renamed).collect())
    }

    fn rename(self, node: &mut Node) -> Result<()> {
        if let Some(path) = path_of(node) {
            set_path(node, &mut self.path(&path)?.into_iter());
            return Ok(());
        }
        match node {
            Node::Column(_) | Node::Literal(..) | Node::Arrow(_) => Ok(()),
            Node::Cast(_, inner) | Node::TryCast(_, inner) => self.rename(inner),
            Node::Op(_, parts) | Node::Function(_, parts) => parts.iter_mut().try_for_each(|part| self.rename(part)),
        }
    }
}

/// The names in `column['a']['b']`, if `node` is of that form.
fn path_of(node: &Node) -> Option<Vec<String>> {
    let name = |node: &Node| match node {
        Node::Literal(_, Value::Bytes(name)) => String::from_utf8(name.to_vec()).ok(),
        _ => None,
    };
    match node {
        Node::Column(name) => Some(vec![name.clone()]),
        Node::Function(function, arguments) if function == "get_field" => {
            let (base, names) = arguments.split_first()?;
            path_of(base)?.into_iter().map(Some).chain(names.iter().map(name)).collect()
        }
        _ => None,
    }
}

fn set_path(node: &mut Node, names: &mut impl Iterator<Item = String>) {
    match node {
        Node::Column(name) => *name = names.next().unwrap_or_default(),
        Node::Literal(_, name) => *name = Value::bytes(names.next().unwrap_or_default()),
        Node::Function(_, arguments) => arguments.iter_mut().for_each(|argument| set_path(argument, names)),
        _ => {}
    }
}

impl Definition {
    /// The same index, with the names that `table` has for its columns. Fails, with a reason that follows the
    /// index's name, if one of them has been dropped, whatever column has its name now.
    pub fn renamed_for(mut self, table: &TableColumns, session: &dyn Session) -> Result<Self> {
        let (Some(then), Some(now)) = (self.column_ids.clone(), &table.ids) else {
            return Ok(self);
        };
        // A new table has none of the old one's files, so no entry counts and names can decide.
        if then.table == now.table {
            self.rename(Change { then: &then.columns, now: &now.columns }, session)?;
        }
        self.column_ids = Some(now.of(self.columns.iter().map(|column| &column.name)));
        Ok(self)
    }

    fn rename(&mut self, change: Change, session: &dyn Session) -> Result<()> {
        for clause in self.keys.iter_mut().map(|key| &mut key.clause).chain(&mut self.predicate) {
            let stored = clause.expr.clone();
            change.rename(&mut clause.expr)?;
            if clause.expr != stored {
                clause.sql = Clause::from(clause.expr.decode(session)?).sql;
            }
        }
        let included = self.include.iter().map(|name| change.path(std::slice::from_ref(name)));
        self.include = included.flatten_ok().try_collect()?;
        for name in &mut self.source_fields {
            *name = change.follow(name).map_or(name.clone(), |field| field.now.name.clone());
        }
        for column in &mut self.columns {
            if let Some(field) = change.follow(&column.name) {
                column.name = field.now.name.clone();
                if field.then.members != field.now.members {
                    column.data_type = field.members().data_type(&column.data_type.parse()?).to_string();
                }
            }
        }
        Ok(())
    }
}
