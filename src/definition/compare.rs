//! Compares two definitions, to find duplicate and redundant indexes.

use itertools::Itertools;

use super::spec::IndexLayout;
use super::stored::Definition;

impl Definition {
    /// Whether the two differ only in their names, and in how they were written.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let directions = |index: &Self| index.keys.iter().map(|key| key.descending).collect_vec();
        (self.kind(), self.layout, self.version) == (other.kind(), other.layout, other.version)
            && (&self.index_options, &self.include) == (&other.index_options, &other.include)
            && directions(self) == directions(other)
            && self.clauses().eq(other.clauses())
    }

    /// Whether this index serves every query that `other` does, with no more reads of data files or file groups.
    pub fn can_replace(&self, other: &Self) -> bool {
        let has_other_keys = other.keys.len() <= self.keys.len()
            && other.keys.iter().zip(&self.keys).all(|(other_key, key)| {
                other_key.clause.expr == key.clause.expr
                    && (other_key.descending == key.descending || other.keys.len() == 1)
            });
        let holds = |column: &String| self.include.contains(column) || self.has_key_column(column);
        let finds_as_fast = (self.layout, self.version) == (other.layout, other.version)
            || (self.layout, other.layout) == (IndexLayout::BTree, IndexLayout::Hash);
        // A partial index is smaller than a whole one, and its queries need not fetch the predicate's columns.
        let [predicate, other_predicate] =
            [self, other].map(|index| index.predicate.as_ref().map(|clause| &clause.expr));
        self.kind() == other.kind()
            && predicate == other_predicate
            && has_other_keys
            && other.include.iter().all(holds)
            && finds_as_fast
            && (self.index_options.seek_map || !other.index_options.seek_map)
    }
}
