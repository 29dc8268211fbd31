//! An index as the user specifies it.

use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::Expr;
use datafusion::sql::unparser::Unparser;
use serde::{Deserialize, Serialize};

use crate::error::{bail, failure};
use crate::spelling::did_you_mean;

const MAX_FILE_GROUPS: u32 = 65_536;

// The stored names of the index kinds.
pub(super) const ORDERED: &str = "secondary_index";
pub(super) const NGRAM: &str = "ngram";
pub(super) const INVERTED: &str = "inverted";

/// How an index divides its entries into file groups.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "UPPERCASE")]
#[non_exhaustive]
pub enum IndexLayout {
    /// `USING HASH`: by a hash, as the [`IndexVersion`] says. For point lookups.
    #[default]
    Hash,
    /// `USING BTREE`: by ranges of the leading key. For ranges and `ORDER BY … LIMIT`.
    BTree,
    /// `CREATE LOCAL INDEX`: one group for each data file. For partitioned, fast-changing tables.
    Local,
}

/// What a hash index hashes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[non_exhaustive]
pub enum IndexVersion {
    /// The keys and the row's place. Groups are even however skewed the keys, and a lookup reads them all.
    V1,
    /// The leading key. A lookup reads one group.
    #[default]
    V2,
}

/// The options of `WITH (…)`. An option that is not set keeps its default, or its current value.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct IndexOptions {
    pub(crate) version: Option<IndexVersion>,
    pub(crate) file_groups: Option<u32>,
    pub(crate) seek_map: Option<bool>,
}

impl IndexOptions {
    /// Creates options with none set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets `version`.
    pub fn with_version(mut self, version: IndexVersion) -> Self {
        self.version = Some(version);
        self
    }

    /// Sets `file_groups`, from 1 to 65,536. By default it follows the table's size.
    pub fn with_file_groups(mut self, file_groups: u32) -> Self {
        self.file_groups = Some(file_groups);
        self
    }

    /// Sets `seek_map`.
    pub fn with_seek_map(mut self, seek_map: bool) -> Self {
        self.seek_map = Some(seek_map);
        self
    }

    /// Sets an option from SQL text.
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let invalid = |expected: &str| failure!(Invalid, "index option {name} cannot be {value}: use {expected}");
        let was_set = match name {
            "version" => {
                let versions = [IndexVersion::V1, IndexVersion::V2];
                let version = versions.into_iter().find(|known| known.to_string().eq_ignore_ascii_case(value));
                self.version.replace(version.ok_or_else(|| invalid("'V1' or 'V2'"))?).is_some()
            }
            "file_groups" => {
                let count =
                    value.parse().map_err(|_| invalid(&format!("a whole number from 1 to {MAX_FILE_GROUPS}")))?;
                self.file_groups.replace(count).is_some()
            }
            "seek_map" => {
                let enabled = value.to_ascii_lowercase().parse().map_err(|_| invalid("true or false"))?;
                self.seek_map.replace(enabled).is_some()
            }
            _ => {
                let hint = did_you_mean(name, ["version", "file_groups", "seek_map"]);
                bail!(Invalid, "unknown index option {name}{hint}: the options are version, file_groups and seek_map")
            }
        };
        if was_set {
            bail!(Invalid, "index option {name} is given twice: keep one");
        }
        Ok(())
    }

    pub(super) fn check(&self, kind: &str, layout: IndexLayout) -> Result<()> {
        if self.version.is_some() && kind != ORDERED {
            bail!(Invalid, "USING {} has only one way of hashing: leave out version", kind.to_uppercase());
        }
        if let Some(count) = self.file_groups {
            if !(1..=MAX_FILE_GROUPS).contains(&count) {
                bail!(
                    Invalid,
                    "index option file_groups cannot be {count}: use a whole number from 1 to {MAX_FILE_GROUPS}"
                );
            }
            if layout == IndexLayout::Local {
                bail!(Invalid, "a LOCAL index has one file group for each data file: leave out file_groups");
            }
        }
        if self.version == Some(IndexVersion::V1) && layout != IndexLayout::Hash {
            bail!(Invalid, "version 'V1' is a way of hashing, so only a HASH index can have it: leave out version");
        }
        Ok(())
    }
}

/// An expression with the SQL that `SHOW INDEXES` prints for it.
#[derive(Debug, Clone)]
pub(crate) struct Clause {
    pub expr: Expr,
    pub sql: String,
}

impl Clause {
    pub fn cannot_use(what: &str) -> DataFusionError {
        failure!(
            Invalid,
            "an index cannot use {what}: use only the row's own columns, constants and immutable functions"
        )
    }
}

impl From<Expr> for Clause {
    fn from(expr: Expr) -> Self {
        let sql = Unparser::default().with_pretty(true).expr_to_sql(&expr);
        Self { sql: sql.map_or_else(|_| expr.to_string(), |sql| sql.to_string()), expr }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct KeySpec<Key> {
    pub key: Key,
    pub descending: bool,
}

/// The typed form of `CREATE INDEX`.
///
/// ```
/// use datafusion_index::IndexSpec;
/// use datafusion_index::datafusion::prelude::{col, lit};
///
/// let errors = IndexSpec::new("errors")
///     .with_key(col("user_id"))
///     .with_include(["ts", "url"])
///     .with_predicate(col("status").eq(lit("error")));
/// ```
#[derive(Debug, Clone)]
pub struct IndexSpec {
    pub(crate) name: String,
    pub(crate) is_unnamed: bool,
    /// The name of the index kind.
    pub(crate) kind: &'static str,
    pub(crate) keys: Vec<KeySpec<Clause>>,
    pub(crate) include: Vec<String>,
    pub(crate) includes_all: bool,
    pub(crate) predicate: Option<Clause>,
    pub(crate) layout: IndexLayout,
    pub(crate) options: IndexOptions,
    pub(crate) if_not_exists: bool,
    pub(crate) or_replace: bool,
}

/// What creating an index does if its name is taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfExists {
    Fail,
    Skip,
    Replace,
}

impl IndexSpec {
    /// A hash index with this exact name and no keys yet.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            is_unnamed: false,
            kind: ORDERED,
            keys: Vec::new(),
            include: Vec::new(),
            includes_all: false,
            predicate: None,
            layout: IndexLayout::default(),
            options: IndexOptions::default(),
            if_not_exists: false,
            or_replace: false,
        }
    }

    /// A hash index with no keys yet, to be named after its table and columns, as in `events_user_id_idx`. If the table
    /// already has the same index, none is created.
    pub fn unnamed() -> Self {
        Self { is_unnamed: true, ..Self::new("") }
    }

    /// `USING NGRAM`: an index that finds a substring or a pattern in `text`.
    pub fn ngram(name: impl Into<String>, text: Expr) -> Self {
        Self { kind: NGRAM, ..Self::new(name).with_key(text) }
    }

    /// `USING INVERTED`: an index that finds the elements of a list, or the keys and values of a map.
    pub fn inverted(name: impl Into<String>, list_or_map: Expr) -> Self {
        Self { kind: INVERTED, ..Self::new(name).with_key(list_or_map) }
    }

    /// Adds a key: a column, or an immutable expression.
    pub fn with_key(mut self, key: Expr) -> Self {
        self.keys.push(KeySpec { key: key.into(), descending: false });
        self
    }

    /// Adds a `DESC` key.
    pub fn with_descending_key(mut self, key: Expr) -> Self {
        self.keys.push(KeySpec { key: key.into(), descending: true });
        self
    }

    /// Stores these columns, by exact name, so that queries on them need no data file.
    pub fn with_include(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.include.extend(columns.into_iter().map(Into::into));
        self
    }

    /// `INCLUDE (*)`: stores every column that the table has when the index is created.
    pub fn with_include_all(mut self) -> Self {
        self.includes_all = true;
        self
    }

    /// Indexes only the rows on which `predicate` is TRUE.
    pub fn with_predicate(mut self, predicate: Expr) -> Self {
        self.predicate = Some(predicate.into());
        self
    }

    /// Sets how entries are divided into file groups.
    pub fn with_layout(mut self, layout: IndexLayout) -> Self {
        self.layout = layout;
        self
    }

    /// Sets the options of `WITH (…)`.
    pub fn with_options(mut self, options: IndexOptions) -> Self {
        self.options = options;
        self
    }

    /// Keeps an existing index of this name, whatever its definition, instead of failing.
    pub fn with_if_not_exists(mut self, if_not_exists: bool) -> Self {
        self.if_not_exists = if_not_exists;
        self
    }

    /// `OR REPLACE`. An index of this name serves queries until the new one is committed, and is kept if it is the same.
    pub fn with_or_replace(mut self, or_replace: bool) -> Self {
        self.or_replace = or_replace;
        self
    }

    pub(crate) fn if_exists(&self) -> Result<IfExists> {
        Ok(match (self.or_replace, self.if_not_exists) {
            (true, true) => bail!(Invalid, "OR REPLACE and IF NOT EXISTS contradict each other: keep one"),
            (true, _) if self.is_unnamed => bail!(Invalid, "OR REPLACE needs to know which index: give it a name"),
            (true, false) => IfExists::Replace,
            (false, true) => IfExists::Skip,
            (false, false) => IfExists::Fail,
        })
    }
}
