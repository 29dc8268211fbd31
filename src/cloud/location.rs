//! What a statement says about the store of a location.

use datafusion::common::TableReference;

/// What a location is for.
#[derive(Clone, Copy)]
pub(crate) enum StorePurpose<'a> {
    /// A table's location. With no options, it gets the environment's settings, and never those of another table.
    Table(&'a TableReference),
    /// A path in `FROM`, or the target of `COPY`. With no options, it gets the store that its bucket has.
    Statement,
}

/// Whether an option of this name is for the object store, and not the table.
pub(crate) fn is_store_option(name: &str) -> bool {
    ["aws.", "cos.", "gcp.", "oss."].iter().any(|prefix| name.to_lowercase().starts_with(prefix))
}

/// The URL of an additional store for a bucket.
#[derive(Clone)]
pub(crate) struct StoreAlias(pub(super) String);

impl StoreAlias {
    /// Rewrites `location` to use this store.
    pub fn apply(&self, location: &str) -> String {
        let after_scheme = location.split_once("://").map_or(location, |(_, rest)| rest);
        format!("{}{}", self.0, after_scheme.find('/').map_or("", |slash| &after_scheme[slash..]))
    }
}
