//! Key order, sets and ranges of keys, and the hash.
//!
//! Every type that has an order maps onto one of two key domains, the integers or the byte strings, so
//! that a value compares and hashes the same in each Arrow encoding.

mod range;
mod set;
mod types;
mod value;
mod widen;

pub(crate) use range::{Bounds, KeyRange, partition_point};
pub(crate) use set::ValueSet;
pub(crate) use types::{KeyType, logical_type, share_a_key_domain, without_dictionaries};
pub(crate) use value::{Value, float_rank};
pub(crate) use widen::{common_type, is_wider_number, scale_of};
