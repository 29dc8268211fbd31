//! The queries that each session has planned, for `SUGGEST INDEXES`. They are only ever in memory, within one bound.
//!
//! They have values in them, so no session is given another's.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, SortExpr};
use parking_lot::Mutex;

use super::TablePlace;

const MOST_SHAPES: usize = 200;
const MOST_EXAMPLES: usize = 6;
const MOST_BYTES: usize = 8 << 20;
const LARGEST_EXAMPLE: usize = 256 << 10;

/// What a query wants of one table. It holds no provider, so it keeps no table alive.
#[derive(Debug)]
pub(crate) struct WantedScan {
    pub table: TablePlace,
    pub filters: Vec<Expr>,
    /// The names of those that it returns.
    pub columns: Vec<String>,
    pub order: Vec<SortExpr>,
    pub limit: Option<usize>,
}

/// The scans of one query.
pub(crate) type Example = Arc<[WantedScan]>;

/// Queries that differ only in their values.
#[derive(Debug, Clone, Default)]
pub(crate) struct SeenShape {
    pub queries: u64,
    /// Some of them, oldest first.
    pub examples: Vec<Example>,
}

#[derive(Debug, Default)]
pub(crate) struct Workload(Mutex<Shapes>);

/// A session's id, and the hash of a shape.
type Key = (String, u64);

#[derive(Debug, Default)]
struct Shapes {
    by_hash: HashMap<Key, Remembered>,
    clock: u64,
}

#[derive(Debug, Default)]
struct Remembered {
    shape: SeenShape,
    bytes: usize,
    last_seen: u64,
}

impl Workload {
    /// Counts a query. `example` is called for the first few of a shape, and then ever more seldom.
    pub fn note(&self, session: &str, shape: u64, example: impl FnOnce() -> Option<Example>) {
        let key = (session.to_owned(), shape);
        let queries = self.0.lock().count(key.clone());
        if queries > MOST_EXAMPLES as u64 && !queries.is_power_of_two() {
            return;
        }
        let example = example().filter(|example| bytes_of(example) <= LARGEST_EXAMPLE);
        let mut shapes = self.0.lock();
        if let Some(Remembered { shape, bytes, .. }) = shapes.by_hash.get_mut(&key) {
            shape.examples.extend(example);
            shape.examples.drain(..shape.examples.len().saturating_sub(MOST_EXAMPLES));
            *bytes = shape.examples.iter().map(bytes_of).sum();
        }
        shapes.forget_the_stalest();
    }

    /// Oldest first.
    pub fn shapes(&self, session: &str) -> Vec<SeenShape> {
        let shapes = self.0.lock();
        let mut remembered: Vec<_> =
            shapes.by_hash.iter().filter(|((id, _), _)| id == session).map(|(_, own)| own).collect();
        remembered.sort_unstable_by_key(|own| own.last_seen);
        remembered.into_iter().map(|own| own.shape.clone()).collect()
    }
}

impl Shapes {
    fn count(&mut self, key: Key) -> u64 {
        self.clock += 1;
        let remembered = self.by_hash.entry(key).or_default();
        remembered.last_seen = self.clock;
        remembered.shape.queries += 1;
        remembered.shape.queries
    }

    fn forget_the_stalest(&mut self) {
        while (self.by_hash.len() > MOST_SHAPES
            || self.by_hash.values().map(|own| own.bytes).sum::<usize>() > MOST_BYTES)
            && let Some(stalest) = self.by_hash.iter().min_by_key(|(_, own)| own.last_seen).map(|(key, _)| key.clone())
        {
            self.by_hash.remove(&stalest);
        }
    }
}

fn bytes_of(example: &Example) -> usize {
    let mut bytes = 0;
    for scan in example.iter() {
        bytes +=
            size_of::<WantedScan>() + scan.columns.iter().map(|name| size_of::<String>() + name.len()).sum::<usize>();
        for expr in scan.filters.iter().chain(scan.order.iter().map(|sort| &sort.expr)) {
            let _ = expr.apply(|part| {
                bytes += size_of::<Expr>() + part.as_literal().map_or(0, |value| value.size());
                Ok(TreeNodeRecursion::Continue)
            });
        }
    }
    bytes
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::{col, lit};

    use super::*;
    use crate::cache::StoreId;

    fn example(text_bytes: usize) -> Option<Example> {
        let table = TablePlace { store: StoreId::PlainDisk, url: "file:///t/".into() };
        let filters = vec![col("a").eq(lit("x".repeat(text_bytes)))];
        Some(Arc::new([WantedScan { table, filters, columns: Vec::new(), order: Vec::new(), limit: None }]))
    }

    #[test]
    fn it_stays_within_its_bounds_and_keeps_a_shape_that_goes_on_coming() {
        for text_bytes in [10, 100_000, 1_000_000] {
            let workload = Workload::default();
            for shape in 1..=1_000 {
                workload.note("a", shape, || example(text_bytes));
                workload.note("a", 0, || example(10));
            }
            let shapes = workload.shapes("a");
            let bytes: usize = shapes.iter().flat_map(|shape| &shape.examples).map(bytes_of).sum();
            assert!(shapes.len() <= MOST_SHAPES && bytes <= MOST_BYTES, "{} shapes, {bytes} bytes", shapes.len());
            let frequent = shapes.last().unwrap();
            assert_eq!((frequent.queries, frequent.examples.len()), (1_000, MOST_EXAMPLES));
        }
    }
}
