//! The physical operators.

pub(super) mod after_write;
pub(super) mod cached_scan;
pub(super) mod common;
pub(super) mod index_read;
pub(super) mod join_keys;
pub(super) mod key_side;
pub(super) mod merge_partitions;
pub(super) mod operator;
pub(super) mod ordered_scan;
pub(super) mod probe;
pub(super) mod probe_values;
pub(super) mod row_set;
mod staged_writes;
pub(super) mod switch;
pub(super) mod table_order;
pub(super) mod text_sink;
mod timing;
pub(super) mod trial;
