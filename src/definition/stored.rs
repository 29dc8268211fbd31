//! An index's definition as the log stores it.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::common::utils::quote_identifier;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::codec::Node;
use super::fingerprint::{Fingerprints, fingerprints};
use super::ids::ColumnIds;
use super::normalize::{apply_function_rewrites, normalize};
use super::spec::{self, Clause, IndexLayout, IndexOptions, IndexSpec, IndexVersion, KeySpec};
use crate::error::bail;
use crate::key::logical_type;
use crate::spelling::did_you_mean;

const MAX_KEYS: usize = 32;
/// The advice in errors for an index that no longer fits its table.
pub(super) const REMEDY: &str = "drop the index and create it again, or register the table as it was";

/// A table's schema, and what else an index must know of its columns.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct TableColumns {
    pub schema: SchemaRef,
    /// The positions of the partition columns, in the order of each file's partition values.
    pub partitions: Vec<usize>,
    /// The columns' ids, or `None` if columns are known only by name.
    pub ids: Option<Arc<ColumnIds>>,
    /// The unit that INT96 timestamps are read in, if one is set, and then their time zone.
    pub coerce_int96: Option<String>,
}

impl TableColumns {
    /// Whether `condition` reads only partition columns, and so selects whole files.
    pub fn is_partition_filter(&self, condition: &Expr) -> bool {
        let is_partition = |name| self.schema.index_of(name).is_ok_and(|position| self.partitions.contains(&position));
        !self.partitions.is_empty() && condition.column_refs().iter().all(|column| is_partition(&column.name))
    }

    /// The positions of the columns that files hold.
    pub fn in_files(&self) -> Vec<usize> {
        (0..self.schema.fields().len()).filter(|position| !self.partitions.contains(position)).collect()
    }

    pub(super) fn describe(&self, name: &str) -> Result<SourceColumn> {
        let Some((position, field)) = self.schema.column_with_name(name) else {
            let known = self.schema.fields().iter().map(|field| quote_identifier(field.name())).join(", ");
            let hint = did_you_mean(name, self.schema.fields().iter().map(|field| field.name()));
            bail!(Invalid, "the table has no column {}{hint}: its columns are {known}", quote_identifier(name));
        };
        Ok(SourceColumn {
            name: name.into(),
            data_type: logical_type(field.data_type()).to_string(),
            partition: self.partitions.contains(&position),
        })
    }
}

/// The key types that an index kind accepts.
pub(crate) trait KeyRules {
    /// The type that entries hold for a key of type `key`. It must have an order. Fails with a phrase that
    /// follows "the key has this type,".
    fn entry_type(&self, key: &DataType) -> Result<DataType, &'static str>;
}

/// A stored index definition. The first six fields follow Apache Hudi's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Definition {
    index_name: String,
    index_type: String,
    index_function: String,
    pub version: IndexVersion,
    pub(super) source_fields: Vec<String>,
    pub index_options: StoredOptions,
    pub layout: IndexLayout,
    pub(super) keys: Vec<StoredKey>,
    pub(super) include: Vec<String>,
    pub(super) predicate: Option<StoredClause>,
    /// Every column that the index reads.
    pub(super) columns: Vec<SourceColumn>,
    /// The ids of `columns`, if the table has ids.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) column_ids: Option<ColumnIds>,
    /// The table's `coerce_int96` option when the index was created.
    #[serde(skip_serializing_if = "Option::is_none")]
    coerce_int96: Option<String>,
    /// A function with no fingerprint is trusted by its name.
    #[serde(default, skip_serializing_if = "Fingerprints::is_empty")]
    pub(super) function_fingerprints: Fingerprints,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredOptions {
    /// The number of file groups, or `None` if it follows the table's size.
    pub file_groups: Option<u32>,
    pub seek_map: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct StoredClause {
    pub expr: Node,
    /// For display only: never parsed.
    pub sql: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct StoredKey {
    #[serde(flatten)]
    pub clause: StoredClause,
    #[serde(rename = "type")]
    pub data_type: String,
    pub descending: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct SourceColumn {
    pub name: String,
    #[serde(rename = "type")]
    pub data_type: String,
    pub partition: bool,
}

impl Definition {
    const PREFIX: &str = "secondary_index_";

    /// The kind of index that `CREATE INDEX` makes, unless `USING` names another.
    pub const ORDERED: &str = spec::ORDERED;
    pub const NGRAM: &str = spec::NGRAM;
    pub const INVERTED: &str = spec::INVERTED;

    /// The key of the index `name` in a commit.
    pub fn key_of(name: &str) -> String {
        format!("{}{name}", Self::PREFIX)
    }

    pub fn name_of(key: &str) -> &str {
        key.strip_prefix(Self::PREFIX).unwrap_or(key)
    }

    pub fn name(&self) -> &str {
        Self::name_of(&self.index_name)
    }

    pub fn named(self, name: &str) -> Self {
        Self { index_name: Self::key_of(name), ..self }
    }

    /// The name of the index kind.
    pub fn kind(&self) -> &str {
        &self.index_type
    }

    /// Whether there is an entry for each token, with postings, rather than for each row.
    pub fn has_postings(&self) -> bool {
        self.kind() != Self::ORDERED
    }

    /// Creates a definition from `spec`, checked against the table.
    pub fn try_new(spec: &IndexSpec, kind: &dyn KeyRules, table: &TableColumns, session: &dyn Session) -> Result<Self> {
        spec.check()?;

        // NOT NULL is left out, so that the stored form stays right if a column later allows NULL.
        let nullable = table.schema.fields().iter().map(|field| Field::clone(field).with_nullable(true));
        let schema = Arc::new(DFSchema::try_from(Schema::new(nullable.collect_vec()))?);
        let include = spec.included_columns(&table.schema);
        let mut read: BTreeSet<String> = include.iter().cloned().collect();
        let mut store = |clause: &Clause| -> Result<(StoredClause, Expr)> {
            for column in clause.expr.column_refs() {
                table.describe(&column.name)?;
            }
            let expr = normalize(apply_function_rewrites(clause.expr.clone(), &schema, session)?, &schema, session)?;
            read.extend(expr.column_refs().into_iter().map(|column| column.name.clone()));
            Ok((StoredClause { expr: Node::encode(&expr)?, sql: clause.sql.clone() }, expr))
        };

        let mut keys: Vec<StoredKey> = Vec::new();
        let mut source_fields = Vec::new();
        for KeySpec { key, descending } in &spec.keys {
            let (clause, expr) = store(key)?;
            let data_type = logical_type(&expr.get_type(&schema)?);
            let sql = &key.sql;
            if !expr.any_column_refs() {
                bail!(Invalid, "the key {sql} is a constant: name a column, in double quotes if it needs quoting");
            }
            if let DataType::Union(..) = data_type {
                bail!(Invalid, "the key {sql} can be of several types: cast it to one, or take JSON as text with ->>");
            }
            if let Err(problem) = kind.entry_type(&data_type) {
                bail!(Invalid, "the key {sql} has type {data_type}, {problem}");
            }
            if keys.iter().any(|earlier| earlier.clause.expr == clause.expr) {
                bail!(Invalid, "the key {sql} is given twice: keep one");
            }
            source_fields.extend(expr.column_refs().into_iter().map(|column| column.name.clone()).sorted());
            keys.push(StoredKey { clause, data_type: data_type.to_string(), descending: *descending });
        }
        let predicate = spec.predicate.as_ref().map(store).transpose()?;
        if let Some((clause, expr)) = &predicate {
            let data_type = expr.get_type(&schema)?;
            if data_type != DataType::Boolean {
                bail!(Invalid, "WHERE {} has type {data_type}: an index's predicate must be a condition", clause.sql);
            }
        }

        let is_plain = keys.iter().all(|key| matches!(key.clause.expr, Node::Column(_)));
        let definition = Self {
            index_name: Self::key_of(&spec.name),
            index_type: spec.kind.into(),
            index_function: if is_plain { "identity" } else { "expression" }.into(),
            version: spec.options.version.unwrap_or_default(),
            source_fields: source_fields.into_iter().unique().collect(),
            index_options: StoredOptions {
                file_groups: spec.options.file_groups,
                seek_map: spec.options.seek_map.unwrap_or(true),
            },
            layout: spec.layout,
            keys,
            include,
            predicate: predicate.map(|(clause, _)| clause),
            columns: read.iter().map(|name| table.describe(name)).try_collect()?,
            column_ids: table.ids.as_ref().map(|ids| ids.select(&read)),
            coerce_int96: table.coerce_int96.clone(),
            function_fingerprints: Fingerprints::new(),
        };
        definition.with_current_fingerprints(table, session)
    }

    /// The keys, and then the predicate.
    pub(super) fn clauses(&self) -> impl Iterator<Item = &Node> {
        self.keys.iter().map(|key| &key.clause).chain(&self.predicate).map(|clause| &clause.expr)
    }

    /// Whether the column of this name is itself a key.
    pub(super) fn has_key_column(&self, name: &str) -> bool {
        self.keys.iter().any(|key| matches!(&key.clause.expr, Node::Column(column) if column == name))
    }

    /// A copy with the fingerprints of `session`'s functions, for a build in that session.
    pub fn with_current_fingerprints(&self, table: &TableColumns, session: &dyn Session) -> Result<Self> {
        let schema = Arc::new(DFSchema::try_from(table.schema.clone())?);
        Ok(Self { function_fingerprints: fingerprints(self.clauses(), &schema, session), ..self.clone() })
    }

    /// A copy with the options that `changes` sets.
    pub fn altered(&self, changes: &IndexOptions) -> Result<Self> {
        changes.check(self.kind(), self.layout)?;
        let mut altered = self.clone();
        altered.version = changes.version.unwrap_or(self.version);
        altered.index_options.file_groups = changes.file_groups.or(self.index_options.file_groups);
        altered.index_options.seek_map = changes.seek_map.unwrap_or(self.index_options.seek_map);
        Ok(altered)
    }

    /// Fails if `coerce_int96` has changed, for a table with INT96 timestamps. Read in nanoseconds, distant years wrap
    /// around, so the option changes values even where a declared schema fixes their type.
    pub fn check_int96(&self, table: &TableColumns) -> Result<()> {
        let has_timestamp = |data_type: DataType| {
            let column = Schema::new(vec![Field::new("", data_type, true)]);
            column.flattened_fields().iter().any(|field| matches!(field.data_type(), DataType::Timestamp(..)))
        };
        let reads_timestamps = self.columns.iter().any(|column| column.data_type.parse().map_or(true, has_timestamp));
        if reads_timestamps && self.coerce_int96 != table.coerce_int96 {
            let [then, now] = [&self.coerce_int96, &table.coerce_int96].map(|unit| unit.as_deref().unwrap_or("unset"));
            bail!(Invalid, "the option coerce_int96 changed from {then} to {now}: {REMEDY}");
        }
        Ok(())
    }

    pub fn key_sql(&self, position: usize) -> &str {
        &self.keys[position].clause.sql
    }

    pub fn predicate_sql(&self) -> Option<&str> {
        self.predicate.as_ref().map(|predicate| predicate.sql.as_str())
    }

    /// The statement that makes this index on `table`.
    pub fn to_sql(&self, table: &str) -> String {
        let local = if self.layout == IndexLayout::Local { "LOCAL " } else { "" };
        let using = match self.layout {
            _ if self.has_postings() => format!(" USING {}", self.kind().to_uppercase()),
            IndexLayout::BTree => " USING BTREE".into(),
            IndexLayout::Hash | IndexLayout::Local => String::new(),
        };
        let key = |key: &StoredKey| format!("{}{}", key.clause.sql, if key.descending { " DESC" } else { "" });
        let keys = self.keys.iter().map(key).join(", ");
        let mut sql = format!("CREATE {local}INDEX {} ON {table}{using} ({keys})", quote_identifier(self.name()));
        if !self.include.is_empty() {
            sql += &format!(" INCLUDE ({})", self.include.iter().map(|name| quote_identifier(name)).join(", "));
        }
        let options = [
            (self.version != IndexVersion::default()).then(|| format!("version = '{}'", self.version)),
            self.index_options.file_groups.map(|count| format!("file_groups = {count}")),
            (!self.index_options.seek_map).then(|| "seek_map = false".into()),
        ];
        if options.iter().any(Option::is_some) {
            sql += &format!(" WITH ({})", options.iter().flatten().join(", "));
        }
        if let Some(predicate) = self.predicate_sql() {
            sql += &format!(" WHERE {predicate}");
        }
        sql
    }
}

impl IndexSpec {
    /// The included columns: the named ones and, under `INCLUDE (*)`, every other column that is not a key.
    fn included_columns(&self, table: &Schema) -> Vec<String> {
        let is_key = |name: &String| {
            self.keys.iter().any(|spec| spec.key.expr.try_as_col().is_some_and(|key| key.name == *name))
        };
        let all = table.fields().iter().map(|field| field.name()).filter(|name| self.includes_all && !is_key(name));
        self.include.iter().chain(all).unique().cloned().collect()
    }

    /// Makes the checks that need no table.
    fn check(&self) -> Result<()> {
        if self.name.is_empty() {
            bail!(Invalid, "an index's name cannot be empty");
        }
        if !(1..=MAX_KEYS).contains(&self.keys.len()) {
            bail!(
                Invalid,
                "an index needs from 1 to {MAX_KEYS} keys, and {} has {}: move columns that are only read to INCLUDE",
                self.name,
                self.keys.len()
            );
        }
        if self.kind != Definition::ORDERED {
            self.check_token_index()?;
        }
        self.options.check(self.kind, self.layout)?;
        if let Some(column) = self.include.iter().duplicates().next() {
            bail!(Invalid, "INCLUDE names the column {column} twice: keep one");
        }
        Ok(())
    }

    fn check_token_index(&self) -> Result<()> {
        let kind = self.kind.to_uppercase();
        if self.keys.len() > 1 {
            bail!(Invalid, "USING {kind} takes one key: create an index for each, and a query will combine them");
        }
        if self.keys[0].descending {
            bail!(Invalid, "USING {kind} gives no order: leave out DESC");
        }
        if self.includes_all || !self.include.is_empty() {
            bail!(Invalid, "USING {kind} has no entry for each row to keep columns in: leave out INCLUDE");
        }
        if self.layout != IndexLayout::Hash {
            bail!(Invalid, "USING {kind} is grouped by a hash of what it finds: leave out {}", self.layout);
        }
        Ok(())
    }
}
