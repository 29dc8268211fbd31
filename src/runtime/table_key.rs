//! The key under which usage counts and recorded queries name a table.

use crate::cache::StoreId;

/// A URL in one particular store.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct TableKey {
    pub(super) store: StoreId,
    pub(super) url: String,
}
