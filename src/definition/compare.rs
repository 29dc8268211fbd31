//! How two definitions relate.

use itertools::Itertools;

use super::codec::Node;
use super::{Definition, IndexLayout};

impl Definition {
    /// Whether the two differ only in their names, and in how they were written.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let directions = |own: &Self| own.keys.iter().map(|key| key.descending).collect_vec();
        (self.kind(), self.layout, self.version) == (other.kind(), other.layout, other.version)
            && (&self.index_options, &self.include) == (&other.index_options, &other.include)
            && directions(self) == directions(other)
            && self.clauses().eq(other.clauses())
    }

    /// Whether it serves each query that `other` does, with no more reads of data files or file groups.
    pub fn can_replace(&self, other: &Self) -> bool {
        let has_its_keys = other.keys.len() <= self.keys.len()
            && other.keys.iter().zip(&self.keys).all(|(theirs, own)| {
                theirs.clause.expr == own.clause.expr && (theirs.descending == own.descending || other.keys.len() == 1)
            });
        let holds = |column: &String| {
            self.include.contains(column)
                || self.keys.iter().any(|key| matches!(&key.clause.expr, Node::Column(own) if own == column))
        };
        let finds_as_fast = (self.layout, self.version) == (other.layout, other.version)
            || (self.layout, other.layout) == (IndexLayout::BTree, IndexLayout::Hash);
        // A partial index is smaller than a whole one, and its queries need not fetch the predicate's columns.
        let [own_rows, their_rows] = [self, other].map(|index| index.predicate.as_ref().map(|clause| &clause.expr));
        self.kind() == other.kind()
            && own_rows == their_rows
            && has_its_keys
            && other.include.iter().all(holds)
            && finds_as_fast
            && (self.index_options.seek_map || !other.index_options.seek_map)
    }
}
