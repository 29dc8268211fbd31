//! The queries that each session has planned, for `SUGGEST INDEXES`. They are only ever in memory, within one bound.
//!
//! Queries contain literal values, so no session is given another's.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, SortExpr};
use parking_lot::Mutex;

use super::table_key::TableKey;

const MAX_PATTERNS: usize = 200;
const MAX_EXAMPLES: usize = 6;
const MAX_BYTES: usize = 8 << 20;
const MAX_EXAMPLE_BYTES: usize = 256 << 10;

/// One table scan of a recorded query. It holds no provider, so it keeps no table alive.
#[derive(Debug, Clone)]
pub(crate) struct RecordedScan {
    pub table: TableKey,
    pub filters: Vec<Expr>,
    /// The names of the columns that the scan returns.
    pub columns: Vec<String>,
    pub order: Vec<SortExpr>,
    pub limit: Option<usize>,
    pub joins: Vec<RecordedJoin>,
    /// Those of `filters` that stand for values which vary, and so must not become an index's predicate.
    pub made_up: Vec<Expr>,
}

/// A join that could look up the rows of a scan by `key`.
#[derive(Debug, Clone)]
pub(crate) struct RecordedJoin {
    pub key: Expr,
    /// The position of the scan that gives the keys, among the query's. `None` for a few rows from anywhere else.
    pub source: Option<usize>,
}

/// The scans of one query.
pub(crate) type RecordedQuery = Arc<[RecordedScan]>;

/// A group of queries that differ only in their literal values.
#[derive(Debug, Clone, Default)]
pub(crate) struct QueryPattern {
    pub queries: u64,
    /// A sample of the queries, oldest first.
    pub examples: Vec<RecordedQuery>,
}

#[derive(Debug, Default)]
pub(crate) struct Workload(Mutex<Patterns>);

/// A session's id, and the hash of a query pattern.
type Key = (String, u64);

#[derive(Debug, Default)]
struct Patterns {
    by_hash: HashMap<Key, Entry>,
    clock: u64,
}

#[derive(Debug, Default)]
struct Entry {
    pattern: QueryPattern,
    bytes: usize,
    last_seen: u64,
}

impl Workload {
    /// Counts a query. `example` is called for the first few of a pattern, and then ever more seldom.
    pub fn note(&self, session: &str, pattern: u64, example: impl FnOnce() -> Option<RecordedQuery>) {
        let key = (session.to_owned(), pattern);
        let queries = self.0.lock().count(key.clone());
        if queries > MAX_EXAMPLES as u64 && !queries.is_power_of_two() {
            return;
        }
        let example = example().filter(|example| bytes_of(example) <= MAX_EXAMPLE_BYTES);
        let mut patterns = self.0.lock();
        if let Some(Entry { pattern, bytes, .. }) = patterns.by_hash.get_mut(&key) {
            pattern.examples.extend(example);
            pattern.examples.drain(..pattern.examples.len().saturating_sub(MAX_EXAMPLES));
            *bytes = pattern.examples.iter().map(bytes_of).sum();
        }
        patterns.evict_least_recent();
    }

    /// The query patterns of `session`, least recently seen first.
    pub fn patterns(&self, session: &str) -> Vec<QueryPattern> {
        let patterns = self.0.lock();
        let mut entries: Vec<_> =
            patterns.by_hash.iter().filter(|((id, _), _)| id == session).map(|(_, entry)| entry).collect();
        entries.sort_unstable_by_key(|entry| entry.last_seen);
        entries.into_iter().map(|entry| entry.pattern.clone()).collect()
    }
}

impl Patterns {
    fn count(&mut self, key: Key) -> u64 {
        self.clock += 1;
        let entry = self.by_hash.entry(key).or_default();
        entry.last_seen = self.clock;
        entry.pattern.queries += 1;
        entry.pattern.queries
    }

    fn evict_least_recent(&mut self) {
        while (self.by_hash.len() > MAX_PATTERNS
            || self.by_hash.values().map(|entry| entry.bytes).sum::<usize>() > MAX_BYTES)
            && let Some(least_recent) =
                self.by_hash.iter().min_by_key(|(_, entry)| entry.last_seen).map(|(key, _)| key.clone())
        {
            self.by_hash.remove(&least_recent);
        }
    }
}

fn bytes_of(example: &RecordedQuery) -> usize {
    let mut bytes = 0;
    for scan in example.iter() {
        bytes +=
            size_of::<RecordedScan>() + scan.columns.iter().map(|name| size_of::<String>() + name.len()).sum::<usize>();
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

    fn example(text_bytes: usize) -> Option<RecordedQuery> {
        let table = TableKey { store: StoreId::PlainDisk, url: "file:///t/".into() };
        let filters = vec![col("a").eq(lit("x".repeat(text_bytes)))];
        Some(Arc::new([RecordedScan {
            table,
            filters,
            columns: Vec::new(),
            order: Vec::new(),
            limit: None,
            joins: Vec::new(),
            made_up: Vec::new(),
        }]))
    }

    #[test]
    fn the_workload_stays_within_its_bounds_and_keeps_a_frequent_pattern() {
        for text_bytes in [10, 100_000, 1_000_000] {
            let workload = Workload::default();
            for pattern in 1..=1_000 {
                workload.note("a", pattern, || example(text_bytes));
                workload.note("a", 0, || example(10));
            }
            let patterns = workload.patterns("a");
            let bytes: usize = patterns.iter().flat_map(|pattern| &pattern.examples).map(bytes_of).sum();
            assert!(patterns.len() <= MAX_PATTERNS && bytes <= MAX_BYTES, "{} patterns, {bytes} bytes", patterns.len());
            let frequent = patterns.last().unwrap();
            assert_eq!((frequent.queries, frequent.examples.len()), (1_000, MAX_EXAMPLES));
        }
    }
}
