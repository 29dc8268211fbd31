//! A definition bound to a table's current schema.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, ScalarUDF, ident};
use itertools::Itertools;

use super::codec::Node;
use super::fingerprint::fingerprints;
use super::normalize::normalize;
use super::stored::{Definition, KeyRules, REMEDY, TableColumns};
use crate::error::bail;
use crate::key::{KeyType, logical_type, without_dictionaries};
use crate::predicate::UsedFields;

/// An index whose expressions are resolved and type-checked against a table.
///
/// An entry is `(key_0, …, file_id, row_number, include_0, …)`, or `(key_0, file_id, row_number, postings)`.
#[derive(Debug)]
pub(crate) struct BoundIndex {
    pub definition: Definition,
    /// Its name, for the query history.
    pub shared_name: Arc<str>,
    /// The keys, and then the included columns that are not keys, as expressions on the table.
    stored: Vec<Expr>,
    pub key_types: Vec<KeyType>,
    pub predicate: Option<Expr>,
    /// An entry's columns, with the keys in the table's types. The index's kind turns such rows into entries.
    pub row_schema: SchemaRef,
    pub entry_schema: SchemaRef,
    /// The functions that the definition calls, as the session had them at binding.
    functions: Vec<Arc<ScalarUDF>>,
}

impl BoundIndex {
    pub const FILE_ID: &str = "file_id";
    pub const ROW_NUMBER: &str = "row_number";

    /// Binds `definition`. Fails if the entries no longer fit the table, with a message to follow the index's name.
    pub fn try_new(
        definition: Definition,
        kind: &dyn KeyRules,
        table: &TableColumns,
        session: &dyn Session,
    ) -> Result<Self> {
        let definition = definition.follow_renames(table, session)?.follow_widening(table);
        check_columns(&definition, table, session)?;
        let schema = Arc::new(DFSchema::try_from(table.schema.clone())?);
        let bind = |node: &Node| normalize(node.decode(session)?, &schema, session);
        let mut stored = Vec::new();
        let mut key_types = Vec::new();
        let mut entry_types = Vec::new();
        for key in &definition.keys {
            let expr = bind(&key.clause.expr)?;
            let data_type = logical_type(&expr.get_type(&schema)?);
            let entry_type = kind.entry_type(&without_dictionaries(&expr.get_type(&schema)?)).ok();
            let entry_type = entry_type.filter(|_| is_same_type(&key.data_type, &data_type.to_string()));
            let Some(key_type) = entry_type.as_ref().and_then(KeyType::of) else {
                let (sql, before) = (&key.clause.sql, &key.data_type);
                bail!(Invalid, "the type of key {sql} changed from {before} to {data_type}: {REMEDY}");
            };
            key_types.push(key_type);
            entry_types.extend(entry_type);
            stored.push(expr);
        }
        if stored.is_empty() {
            bail!(Damaged, "its stored definition has no key: drop the index and create it again");
        }
        if definition.has_postings() && stored.len() + definition.include.len() > 1 {
            bail!(Damaged, "its stored definition has more than its one key: drop the index and create it again");
        }
        // Decided from the stored form alone, so that the entry's columns never shift.
        let included = definition.include.iter().filter(|name| !definition.has_key_column(name));
        stored.extend(included.map(ident));

        let field = |(position, expr): (usize, &Expr)| -> Result<Field> {
            let name = match position.checked_sub(key_types.len()) {
                None => format!("key_{position}"),
                Some(position) => format!("include_{position}"),
            };
            // A block mixes rows of many files, so their dictionaries are of no use.
            Ok(Field::new(name, without_dictionaries(&expr.get_type(&schema)?), true))
        };
        let mut fields: Vec<Field> = stored.iter().enumerate().map(field).try_collect()?;
        fields.splice(key_types.len()..key_types.len(), Self::lineage_fields());
        let row_schema = Arc::new(Schema::new(fields.clone()));
        fields.iter_mut().zip(entry_types).for_each(|(key, entry_type)| key.set_data_type(entry_type));
        fields.extend(definition.has_postings().then(|| Field::new("postings", DataType::Binary, true)));
        check_functions(&definition, &schema, session)?;
        let names = definition.clauses().flat_map(Node::calls).map(|call| call.name).unique();
        Ok(Self {
            shared_name: definition.name().into(),
            functions: names.filter_map(|name| session.scalar_functions().get(name).cloned()).collect(),
            predicate: definition.predicate.as_ref().map(|predicate| bind(&predicate.expr)).transpose()?,
            row_schema,
            entry_schema: Arc::new(Schema::new(fields)),
            definition,
            stored,
            key_types,
        })
    }

    /// Whether `session` still has the same functions that the index was bound to.
    pub fn has_functions_of(&self, session: &dyn Session) -> bool {
        let is_current =
            |function| session.scalar_functions().get(ScalarUDF::name(function)).is_some_and(|now| **now == *function);
        self.functions.iter().map(Arc::as_ref).all(is_current)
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

    /// Whether the entry column of this name is a key.
    pub fn is_key_column(&self, name: &str) -> bool {
        self.entry_schema.index_of(name).is_ok_and(|position| position < self.file_id_position())
    }

    /// Each stored expression, with the field of the [row schema](Self::row_schema) that holds its value.
    pub fn stored(&self) -> impl Iterator<Item = (&Expr, &Field)> {
        let (keys, rest) = self.row_schema.fields().split_at(self.file_id_position());
        self.stored.iter().zip(keys.iter().chain(&rest[2..]).map(Arc::as_ref))
    }
}

fn check_columns(definition: &Definition, table: &TableColumns, session: &dyn Session) -> Result<()> {
    let included = definition.include.iter().map(|name| Ok(ident(name)));
    let exprs: Vec<_> = definition.clauses().map(|node| node.decode(session)).chain(included).try_collect()?;
    let used = UsedFields::of(&exprs, &table.schema);
    for stored in &definition.columns {
        let name = &stored.name;
        let Ok(current) = table.describe(name) else {
            bail!(Invalid, "it reads the column {name}, which the table no longer has: {REMEDY}");
        };
        let (before, now) = (&stored.data_type, &current.data_type);
        // A struct's other fields may come and go.
        let used_part = |data_type: &str| Some(logical_type(&used.field(name)?.narrow(&data_type.parse().ok()?)));
        let is_same_where_used = || used_part(before).is_some_and(|part| Some(part) == used_part(now));
        if !is_same_type(before, now) && !is_same_where_used() {
            bail!(Invalid, "the type of column {name} changed from {before} to {now}: {REMEDY}");
        }
        if stored.partition != current.partition {
            bail!(Invalid, "the column {name} moved between the files and the partition folders: {REMEDY}");
        }
    }
    Ok(())
}

fn check_functions(definition: &Definition, schema: &DFSchemaRef, session: &dyn Session) -> Result<()> {
    let stored = &definition.function_fingerprints;
    if stored.is_empty() {
        return Ok(());
    }
    let current = fingerprints(definition.clauses(), schema, session);
    let changed = stored.keys().filter(|name| current.get(*name) != stored.get(*name)).join(" and ");
    if !changed.is_empty() {
        bail!(
            Invalid,
            "in this session the function {changed} gives other results than when the index was built: \
             register the same function, or run REFRESH INDEX … FULL"
        );
    }
    Ok(())
}

/// Compares two printed types. Arrow has changed how it prints types before, but still parses the old forms.
fn is_same_type(stored: &str, current: &str) -> bool {
    stored == current || stored.parse().is_ok_and(|stored| logical_type(&stored).to_string() == current)
}
