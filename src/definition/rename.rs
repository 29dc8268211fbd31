//! Updates a definition's column names, by id, after the table's columns are renamed.

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::catalog::Session;
use datafusion::error::Result;
use itertools::Itertools;

use super::codec::Node;
use super::ids::FieldId;
use super::spec::Clause;
use super::stored::{Definition, TableColumns};
use crate::error::bail;
use crate::key::Value;

const REMEDY: &str = "drop the index and create it again";

/// A list of fields, as the index stored it and as the table has it now.
#[derive(Clone, Copy)]
struct FieldMapping<'a> {
    stored: &'a [FieldId],
    current: &'a [FieldId],
}

/// One field, matched by id between the stored and the current list.
struct MatchedField<'a> {
    stored: &'a FieldId,
    current: &'a FieldId,
}

impl<'a> MatchedField<'a> {
    fn members(&self) -> FieldMapping<'a> {
        FieldMapping { stored: &self.stored.members, current: &self.current.members }
    }
}

impl<'a> FieldMapping<'a> {
    /// Finds the field that was stored as `name`. `None` if it has been dropped.
    fn follow(self, name: &str) -> Option<MatchedField<'a>> {
        let stored = self.stored.iter().find(|field| field.name == name)?;
        Some(MatchedField { stored, current: self.current.iter().find(|field| field.id == stored.id)? })
    }

    /// Translates a stored path to current names. A path is a column, then struct fields, then perhaps map keys.
    fn path(mut self, path: &[String]) -> Result<Vec<String>> {
        let mut renamed = path.to_vec();
        for (depth, name) in path.iter().enumerate() {
            let column = path[..=depth].join(".");
            let Some(field) = self.follow(name) else {
                bail!(Invalid, "it reads the column {column}, which was dropped or is of a later version: {REMEDY}");
            };
            renamed[depth] = field.current.name.clone();
            if depth + 1 == path.len() || field.stored.members.is_empty() {
                if (&field.stored.members, &field.stored.items) != (&field.current.members, &field.current.items) {
                    bail!(Invalid, "it reads all of the column {column}, whose fields have changed: {REMEDY}");
                }
                break;
            }
            self = field.members();
        }
        Ok(renamed)
    }

    /// `data_type` with the current names of its fields, and without the dropped ones.
    fn data_type(self, data_type: &DataType) -> DataType {
        let DataType::Struct(fields) = data_type else {
            return data_type.clone();
        };
        let renamed = |field: &FieldRef| {
            let matched = self.follow(field.name())?;
            let data_type = matched.members().data_type(field.data_type());
            Some(field.as_ref().clone().with_name(&matched.current.name).with_data_type(data_type))
        };
        DataType::Struct(fields.iter().filter_map(renamed).collect())
    }

    fn rename(self, node: &mut Node) -> Result<()> {
        if let Some(path) = node_path(node) {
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
fn node_path(node: &Node) -> Option<Vec<String>> {
    let name = |node: &Node| match node {
        Node::Literal(_, Value::Bytes(name)) => String::from_utf8(name.to_vec()).ok(),
        _ => None,
    };
    match node {
        Node::Column(name) => Some(vec![name.clone()]),
        Node::Function(function, arguments) if function == "get_field" => {
            let (base, names) = arguments.split_first()?;
            node_path(base)?.into_iter().map(Some).chain(names.iter().map(name)).collect()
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
    /// Renames the definition's columns to their current names in `table`. Fails if one has been dropped, even if
    /// another column now has its name, with a message to follow the index's name.
    pub fn follow_renames(mut self, table: &TableColumns, session: &dyn Session) -> Result<Self> {
        let (Some(stored), Some(current)) = (self.column_ids.clone(), &table.ids) else {
            return Ok(self);
        };
        // A new table has none of the old one's files, so no entry is live and columns can be matched by name.
        if stored.table == current.table {
            self.rename(FieldMapping { stored: &stored.columns, current: &current.columns }, session)?;
        }
        self.column_ids = Some(current.select(self.columns.iter().map(|column| &column.name)));
        Ok(self)
    }

    fn rename(&mut self, mapping: FieldMapping, session: &dyn Session) -> Result<()> {
        for clause in self.keys.iter_mut().map(|key| &mut key.clause).chain(&mut self.predicate) {
            let stored = clause.expr.clone();
            mapping.rename(&mut clause.expr)?;
            if clause.expr != stored {
                clause.sql = Clause::from(clause.expr.decode(session)?).sql;
            }
        }
        let included = self.include.iter().map(|name| mapping.path(std::slice::from_ref(name)));
        self.include = included.flatten_ok().try_collect()?;
        for name in &mut self.source_fields {
            *name = mapping.follow(name).map_or(name.clone(), |field| field.current.name.clone());
        }
        for column in &mut self.columns {
            if let Some(field) = mapping.follow(&column.name) {
                column.name = field.current.name.clone();
                if field.stored.members != field.current.members {
                    column.data_type = field.members().data_type(&column.data_type.parse()?).to_string();
                }
            }
        }
        Ok(())
    }
}
