//! Ranges of composite keys.

use std::cmp::Ordering;

use super::set::ValueSet;
use super::value::Value;

/// The most ranges that the values of several keys may multiply into.
const MAX_COMBINATIONS: usize = 1 << 17;

/// The keys that begin with `prefix` and whose next part lies within `bounds`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct KeyRange {
    pub prefix: Vec<Value<'static>>,
    /// `None` if the prefix alone decides.
    pub bounds: Option<Bounds>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Bounds {
    pub start: Value<'static>,
    /// The exclusive end, or `None` if there is no end.
    pub end: Option<Value<'static>>,
}

impl KeyRange {
    pub fn all() -> Self {
        Self { prefix: Vec::new(), bounds: None }
    }

    /// Ascending, disjoint ranges that hold every key whose parts lie in `sets`. A run of up to
    /// `widest` values becomes a range for each, so that it can be hashed and narrowed further.
    pub fn covering(sets: &[ValueSet], widest: usize) -> Vec<Self> {
        let mut ranges = vec![Self::all()];
        for set in sets.iter().take_while(|set| !set.is_all()) {
            let mut steps = Vec::new();
            for (start, end) in set.ranges() {
                if let Some(members) = ValueSet::range_members(start, end, widest) {
                    steps.extend(members.into_iter().map(|member| Self { prefix: vec![member], bounds: None }));
                } else {
                    let bounds = Bounds { start: start.clone(), end: end.cloned() };
                    steps.push(Self { prefix: Vec::new(), bounds: Some(bounds) });
                }
            }
            // One prefix is always narrowed, so the parts of a lookup that share it stay disjoint.
            if ranges.len() > 1 && ranges.len() * steps.len() > MAX_COMBINATIONS.max(ranges.len()) {
                break;
            }
            for range in std::mem::take(&mut ranges) {
                if range.bounds.is_some() {
                    ranges.push(range);
                    continue;
                }
                ranges.extend(steps.iter().map(|step| Self {
                    prefix: range.prefix.iter().chain(&step.prefix).cloned().collect(),
                    bounds: step.bounds.clone(),
                }));
            }
        }
        ranges
    }

    /// Whether the key with the given parts lies below, inside or above this range.
    pub fn locate<'a>(&self, part: impl Fn(usize) -> Value<'a>) -> Ordering {
        for (position, wanted) in self.prefix.iter().enumerate() {
            match part(position).cmp(wanted) {
                Ordering::Equal => {}
                outside => return outside,
            }
        }
        let Some(Bounds { start, end }) = &self.bounds else {
            return Ordering::Equal;
        };
        let value = part(self.prefix.len());
        if value < *start {
            Ordering::Less
        } else if end.as_ref().is_some_and(|end| value >= *end) {
            Ordering::Greater
        } else {
            Ordering::Equal
        }
    }

    /// Like [`Self::locate`], for a key that is already in memory.
    pub fn locate_key(&self, key: &[Value<'static>]) -> Ordering {
        self.locate(|position| match &key[position] {
            Value::Bytes(bytes) => Value::Bytes(bytes.as_ref().into()),
            other => other.clone(),
        })
    }
}

/// The first position in `from..to` where `is_before` is false, as for `slice::partition_point`.
pub(crate) fn partition_point(mut from: usize, mut to: usize, is_before: impl Fn(usize) -> bool) -> usize {
    while from < to {
        let middle = from.midpoint(to);
        if is_before(middle) {
            from = middle + 1;
        } else {
            to = middle;
        }
    }
    from
}
