//! A definition applied to a table's present schema.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable};
use itertools::Itertools;

use super::codec::Node;
use super::normalize::normalize;
use super::stored::REMEDY;
use super::{Definition, TableColumns};
use crate::error::{bail, failure};
use crate::key::{KeyType, logical_type};

/// An entry is `(key_0, …, file_id, row_number, include_0, …)`.
#[derive(Debug)]
pub(crate) struct BoundIndex {
    pub definition: Definition,
    /// The keys, and then the included columns that are not keys, as expressions on the table.
    stored: Vec<Expr>,
    pub key_types: Vec<KeyType>,
    pub predicate: Option<Expr>,
    pub entry_schema: SchemaRef,
}

impl BoundIndex {
    pub const FILE_ID: &str = "file_id";
    pub const ROW_NUMBER: &str = "row_number";

    /// Fails, with a reason that follows the index's name, if the entries no longer fit the table.
    pub fn try_new(definition: Definition, table: &TableColumns, session: &dyn Session) -> Result<Self> {
        for stored in &definition.columns {
            let name = &stored.name;
            let Ok(current) = table.describe(name) else {
                bail!(Invalid, "it reads the column {name}, which the table no longer has: {REMEDY}");
            };
            if !is_same_type(&stored.data_type, &current.data_type) {
                bail!(
                    Invalid,
                    "the type of column {name} changed from {} to {}: {REMEDY}",
                    stored.data_type,
                    current.data_type
                );
            }
            if stored.partition != current.partition {
                bail!(Invalid, "the column {name} moved between the files and the partition folders: {REMEDY}");
            }
        }

        let schema = Arc::new(DFSchema::try_from(table.schema.clone())?);
        let bind = |node: &Node| normalize(node.decode(session)?, &schema, session);
        let mut stored = Vec::new();
        let mut key_types = Vec::new();
        for key in &definition.keys {
            let expr = bind(&key.clause.expr)?;
            let data_type = logical_type(&expr.get_type(&schema)?);
            let key_type = KeyType::of(&data_type).filter(|_| is_same_type(&key.data_type, &data_type.to_string()));
            key_types.push(key_type.ok_or_else(|| {
                failure!(
                    Invalid,
                    "the type of key {} changed from {} to {data_type}: {REMEDY}",
                    key.clause.sql,
                    key.data_type
                )
            })?);
            stored.push(expr);
        }
        if stored.is_empty() {
            bail!(Damaged, "its stored definition has no key: drop the index and create it again");
        }
        // Decided from the stored form alone, so that the entry's columns never shift.
        let is_key = |name: &&String| {
            definition.keys.iter().any(|key| matches!(&key.clause.expr, Node::Column(own) if own == *name))
        };
        stored.extend(
            definition.include.iter().filter(|name| !is_key(name)).map(|name| Expr::Column(Column::from_name(name))),
        );

        let field = |(position, expr): (usize, &Expr)| -> Result<Field> {
            let name = match position.checked_sub(key_types.len()) {
                None => format!("key_{position}"),
                Some(position) => format!("include_{position}"),
            };
            // A block mixes rows of many files, so their dictionaries are of no use.
            Ok(match expr.get_type(&schema)? {
                DataType::Dictionary(_, values) => Field::new(name, *values, true),
                plain => Field::new(name, plain, true),
            })
        };
        let mut fields: Vec<Field> = stored.iter().enumerate().map(field).try_collect()?;
        fields.splice(key_types.len()..key_types.len(), Self::lineage_fields());
        Ok(Self {
            predicate: definition.predicate.as_ref().map(|predicate| bind(&predicate.expr)).transpose()?,
            entry_schema: Arc::new(Schema::new(fields)),
            definition,
            stored,
            key_types,
        })
    }

    /// The columns that say which row of which file an entry stands for.
    pub fn lineage_fields() -> [Field; 2] {
        [Field::new(Self::FILE_ID, DataType::UInt32, false), Field::new(Self::ROW_NUMBER, DataType::Int64, false)]
    }

    pub fn name(&self) -> &str {
        self.definition.name()
    }

    pub fn keys(&self) -> &[Expr] {
        &self.stored[..self.key_types.len()]
    }

    /// The position of `file_id` in an entry. `row_number` follows it.
    pub fn file_id_position(&self) -> usize {
        self.key_types.len()
    }

    /// Each stored expression, with the entry field that holds its value.
    pub fn stored(&self) -> impl Iterator<Item = (&Expr, &Field)> {
        let (keys, rest) = self.entry_schema.fields().split_at(self.file_id_position());
        self.stored.iter().zip(keys.iter().chain(&rest[2..]).map(Arc::as_ref))
    }
}

/// Arrow has changed how it prints types before, and goes on parsing the old forms.
fn is_same_type(stored: &str, current: &str) -> bool {
    stored == current || stored.parse().is_ok_and(|stored| logical_type(&stored).to_string() == current)
}
