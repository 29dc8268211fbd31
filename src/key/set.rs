//! Sets of values, as unions of half-open ranges.

use datafusion::arrow::datatypes::i256;
use itertools::Itertools;

use super::value::Value;

type Edge = Value<'static>;

/// A set of values, stored as the ascending edges at which membership flips, starting outside: `[3, 5, 9]` is 3, 4, and
/// everything from 9 up. NULL is the lowest value, and a member like any other.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct ValueSet(Vec<Edge>);

impl ValueSet {
    pub fn empty() -> Self {
        Self::default()
    }

    pub fn all() -> Self {
        Self(vec![Value::Null])
    }

    /// The values from `start` up to, but not including, `end`.
    pub fn range(start: Edge, end: Option<Edge>) -> Self {
        match end {
            None => Self(vec![start]),
            Some(end) if start < end => Self(vec![start, end]),
            Some(_) => Self::empty(),
        }
    }

    /// The union of ranges in any order.
    pub fn from_ranges(ranges: impl IntoIterator<Item = (Edge, Option<Edge>)>) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().collect();
        ranges.retain(|(start, end)| end.as_ref().is_none_or(|end| start < end));
        ranges.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut edges: Vec<Edge> = Vec::with_capacity(2 * ranges.len());
        for (start, end) in ranges {
            let overlapped_end = edges.pop_if(|last_end| start <= *last_end);
            if overlapped_end.is_none() {
                edges.push(start);
            }
            match end {
                Some(end) => edges.extend(Some(end).max(overlapped_end)),
                None => break,
            }
        }
        Self(edges)
    }

    pub fn union_of<'a>(sets: impl IntoIterator<Item = &'a Self>) -> Self {
        let ranges = sets.into_iter().flat_map(Self::ranges);
        Self::from_ranges(ranges.map(|(start, end)| (start.clone(), end.cloned())))
    }

    /// Intersects n sets in O(n log n), where folding would take O(n²).
    pub fn intersection_of(sets: impl IntoIterator<Item = Self>) -> Self {
        sets.into_iter().tree_reduce(|a, b| a.intersect(&b)).unwrap_or_else(Self::all)
    }

    pub fn ranges(&self) -> impl Iterator<Item = (&Edge, Option<&Edge>)> {
        self.0.chunks(2).map(|pair| (&pair[0], pair.get(1)))
    }

    /// The number of edges, as a measure of the work that an operation takes.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_all(&self) -> bool {
        self.0 == [Value::Null]
    }

    fn edges_up_to(&self, value: &Value) -> usize {
        self.0.partition_point(|edge| edge <= value)
    }

    pub fn contains(&self, value: &Value) -> bool {
        self.edges_up_to(value) % 2 == 1
    }

    /// Whether some member lies from `low` to `high`, both included.
    pub fn touches(&self, low: &Value, high: &Value) -> bool {
        let next = self.edges_up_to(low);
        next % 2 == 1 || self.0.get(next).is_some_and(|edge| edge <= high)
    }

    pub fn is_disjoint(&self, other: &Self) -> bool {
        let (small, large) = if self.size() <= other.size() { (self, other) } else { (other, self) };
        small.ranges().all(|(start, end)| large.holds_throughout(start, end, false))
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.ranges().all(|(start, end)| other.holds_throughout(start, end, true))
    }

    fn holds_throughout(&self, start: &Edge, end: Option<&Edge>, member: bool) -> bool {
        let next = self.edges_up_to(start);
        (next % 2 == 1) == member && self.0.get(next).is_none_or(|edge| end.is_some_and(|end| end <= edge))
    }

    pub fn complement(mut self) -> Self {
        match self.0.first() {
            Some(Value::Null) => drop(self.0.remove(0)),
            _ => self.0.insert(0, Value::Null),
        }
        self
    }

    pub fn intersect(&self, other: &Self) -> Self {
        self.combine(other, |a, b| a && b)
    }

    pub fn union(&self, other: &Self) -> Self {
        self.combine(other, |a, b| a || b)
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.combine(other, |a, b| a && !b)
    }

    fn combine(&self, other: &Self, keep: fn(bool, bool) -> bool) -> Self {
        let mut in_self = false;
        let mut in_other = false;
        let mut edges = Vec::new();
        for step in self.0.iter().merge_join_by(&other.0, |a, b| a.cmp(b)) {
            in_self ^= step.has_left();
            in_other ^= step.has_right();
            if keep(in_self, in_other) != (edges.len() % 2 == 1) {
                edges.push(step.into_left().clone());
            }
        }
        Self(edges)
    }

    /// The set of the values that a non-decreasing function maps into this set. `first_reaching`
    /// gives the least argument whose result is at or above an edge.
    pub fn preimage(&self, first_reaching: impl Fn(&Edge) -> Edge) -> Self {
        Self::from_ranges(self.ranges().map(|(start, end)| (first_reaching(start), end.map(&first_reaching))))
    }

    /// The members of the range from `start` to `end`, unless it has more than `most`.
    pub fn range_members(start: &Edge, end: Option<&Edge>, most: usize) -> Option<Vec<Edge>> {
        match (start, end?) {
            (Value::Null, Value::Int(i256::MIN)) => Some(vec![Value::Null]),
            (Value::Null, Value::Bytes(end)) if end.is_empty() => Some(vec![Value::Null]),
            (Value::Int(start), Value::Int(end)) => {
                let count = end.checked_sub(*start)?.to_i128()?;
                let member = |step| Value::Int(start.wrapping_add(i256::from_i128(step)));
                (count <= most as i128).then(|| (0..count).map(member).collect())
            }
            (Value::Bytes(first), Value::Bytes(end)) => {
                let zeros = end.strip_prefix(first.as_ref())?;
                let member = |step| Value::bytes(&end[..first.len() + step]);
                (zeros.len() <= most && zeros.iter().all(|byte| *byte == 0))
                    .then(|| (0..zeros.len()).map(member).collect())
            }
            _ => None,
        }
    }

    /// The members in order, unless there are more than `most`.
    pub fn members(&self, most: usize) -> Option<Vec<Edge>> {
        let mut members = Vec::new();
        for (start, end) in self.ranges() {
            members.extend(Self::range_members(start, end, most.checked_sub(members.len())?)?);
        }
        (members.len() <= most).then_some(members)
    }

    pub fn lowest(&self) -> Option<Edge> {
        self.0.first().cloned()
    }

    /// The highest member. `None` if the set is empty or has no highest, like the strings below `'b'`.
    pub fn highest(&self) -> Option<Edge> {
        match self.ranges().last()?.1? {
            Value::Int(end) => Some(Value::Int(end.checked_sub(i256::ONE)?)),
            Value::Bytes(end) => Some(Value::bytes(end.strip_suffix(&[0])?)),
            Value::Null => None,
        }
    }

    /// The smallest single range that contains the set.
    pub fn hull(&self) -> Self {
        let end = self.ranges().last().and_then(|(_, end)| end.cloned());
        self.lowest().map_or_else(Self::empty, |start| Self::range(start, end))
    }

    /// The only member, if there is exactly one.
    pub fn single(&self) -> Option<Edge> {
        self.members(1)?.pop()
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn random_set(rng: &mut StdRng) -> (ValueSet, Vec<bool>) {
        let ranges: Vec<(i32, Option<i32>)> = (0..rng.random_range(0..4))
            .map(|_| (rng.random_range(0..10), rng.random_bool(0.9).then(|| rng.random_range(0..10))))
            .collect();
        let holds = |n| ranges.iter().any(|(start, end)| *start <= n && end.is_none_or(|end| n < end));
        let set = ValueSet::from_ranges(ranges.iter().map(|(start, end)| (Value::int(*start), end.map(Value::int))));
        (set, (0..12).map(holds).collect())
    }

    #[test]
    fn operations_agree_with_membership() {
        let rng = &mut StdRng::seed_from_u64(1);
        for _ in 0..2_000 {
            let ((a, in_a), (b, in_b)) = (random_set(rng), random_set(rng));
            let pairs = || in_a.iter().zip(&in_b).map(|(a, b)| (*a, *b));
            for (n, (x, y)) in pairs().enumerate() {
                let n = &Value::int(n as i32);
                assert_eq!(a.contains(n), x);
                assert_eq!(a.clone().complement().contains(n), !x);
                assert_eq!(a.union(&b).contains(n), x || y);
                assert_eq!(a.intersect(&b).contains(n), x && y);
                assert_eq!(a.minus(&b).contains(n), x && !y);
            }
            assert_eq!(a.is_subset(&b), pairs().all(|(x, y)| !x || y));
            assert_eq!(a.is_disjoint(&b), pairs().all(|(x, y)| !(x && y)));
            assert_eq!(a.touches(&Value::int(3), &Value::int(5)), in_a[3..=5].contains(&true));
            assert_eq!(ValueSet::union_of([&a, &b]), a.union(&b));
        }
    }
}
