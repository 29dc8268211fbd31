//! Index kinds: what entries a row has, and which of them a filter wants.
//!
//! [`IndexKind`] is the seam. Every kind's entries are `(key_0, …, file_id, row_number, include_0, …)`, sorted
//! by key. So all kinds share segments, file groups, upkeep, lookups, the prover and the cost model.

mod entries;
mod ordered;

use std::fmt::Debug;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;

use crate::definition::{BoundIndex, Definition, KeyRules, TableColumns};
use crate::error::failure;
use crate::key::ValueSet;
use crate::predicate::Premise;

pub(crate) use entries::{EntryScan, of_files};

/// Every index kind.
const KINDS: &[&dyn IndexKind] = &[
    &ordered::OrderedKeys,
    #[cfg(test)]
    &crate::seam_tests::Elements,
];

pub(crate) trait IndexKind: KeyRules + Debug + Sync {
    /// In lower case. It is stored as `indexType`, and is the word after `USING`.
    fn name(&self) -> &'static str;

    /// Whether each row has one entry, which holds its keys as they are. Entries can then answer
    /// conditions, supply columns, give an order and serve a join. If not, a search only finds candidates:
    /// each is fetched once, and checked against the whole filter.
    fn is_exact(&self) -> bool;

    /// The entries, of `entry_schema`, of `rows`, which have the index's [row schema](BoundIndex::row_schema).
    fn entries(&self, rows: RecordBatch, entry_schema: &SchemaRef) -> Result<RecordBatch>;

    /// Searches, each of which finds an entry of every row that passes all of `conditions`. `premise` is what
    /// the prover knows of such rows.
    ///
    /// An exact kind gives one search. Any other gives as many as it can, and their rows are intersected.
    /// With none, the index is not used.
    fn searches<'a>(&self, keys: &'a [Expr], conditions: &[&'a Expr], premise: &mut Premise<'a>) -> Vec<Search>;
}

/// The entries whose keys each lie in their set.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Search {
    pub key_sets: Vec<ValueSet>,
}

/// The kinds that `USING` can name. For ordered keys it names a layout instead.
pub(crate) fn named_kinds() -> impl Iterator<Item = &'static str> {
    KINDS.iter().map(|kind| kind.name()).filter(|name| *name != Definition::ORDERED)
}

pub(crate) fn kind_named(name: &str) -> Result<&'static dyn IndexKind> {
    KINDS.iter().copied().find(|kind| kind.name() == name).ok_or_else(|| {
        failure!(
            Damaged,
            "its kind, {name}, is unknown: upgrade datafusion-index, or drop the index and create it again"
        )
    })
}

/// Applies `definition` to a table's present schema, by the rules of its kind.
pub(crate) fn bind(definition: Definition, table: &TableColumns, session: &dyn Session) -> Result<Arc<BoundIndex>> {
    let kind = kind_named(definition.kind())?;
    BoundIndex::try_new(definition, kind, table, session).map(Arc::new)
}
