//! Column ids, which identify a column across renames, drops and re-adds.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ColumnIds {
    /// The table's id. A new table at the same location reuses column ids with other meanings.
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
    /// Keeps only the columns with these names.
    pub(super) fn select<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Self {
        let named = |name: &String| self.columns.iter().find(|column| column.name == *name).cloned();
        Self { table: self.table.clone(), columns: names.into_iter().filter_map(named).collect() }
    }
}
