//! What an index is: as the user specifies it, as the log stores it, and as bound to a table's schema.

mod bound;
mod codec;
mod compare;
mod fingerprint;
mod ids;
mod naming;
mod normalize;
mod rename;
mod spec;
mod stored;
mod widen;

pub(crate) use bound::BoundIndex;
pub(crate) use codec::Node;
pub(crate) use ids::ColumnIds;
#[cfg(any(feature = "delta", feature = "iceberg"))]
pub(crate) use ids::FieldId;
pub(crate) use spec::{Clause, IfExists, KeySpec};
pub use spec::{IndexLayout, IndexOptions, IndexSpec, IndexVersion};
pub(crate) use stored::{Definition, KeyRules, TableColumns};
