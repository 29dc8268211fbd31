//! From a join's other side, or a subquery, to the sets of values that a probe looks up.
//!
//! Any failure here gives `None`, so the scan runs instead. The query's own operators then report the error, if they
//! need the value.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_plan::PhysicalExpr;
use itertools::Itertools;

use super::key_side::KeySide;
use crate::key::{KeyType, Value, ValueSet, share_a_key_domain};
use crate::scan::{Probe, ProbeValues};

/// With more distinct keys than this, the table is scanned.
const MAX_KEYS: usize = 1 << 18;
/// About how many keys a sample has, if all are distinct.
const SAMPLE_KEYS: usize = 256;

/// `compared op value` holds for some value of the source.
#[derive(Debug, Clone)]
pub(crate) struct Comparison {
    pub op: Operator,
    pub source: ValueSource,
}

#[derive(Debug, Clone)]
pub(crate) enum ValueSource {
    /// `expr` on each row of a join's other side.
    Join { side: Arc<KeySide>, expr: Arc<dyn PhysicalExpr> },
    /// An expression of scalar subqueries, which run before their query.
    Subquery(Arc<dyn PhysicalExpr>),
}

/// The source of a probe's keys: for each branch, an OR of ANDs of comparisons.
#[derive(Debug, Clone)]
pub(crate) struct ProbeCondition {
    pub branches: Vec<Vec<Vec<Comparison>>>,
}

/// A [`ProbeCondition`], with the values of its sources.
pub(super) struct ProbeInput {
    branches: Vec<Vec<Vec<Values>>>,
}

struct Values {
    op: Operator,
    key_type: KeyType,
    arrays: Vec<ArrayRef>,
    /// The join input that they come from, one for each of its rows.
    side: Option<Arc<KeySide>>,
}

impl ProbeCondition {
    /// Tells each join's side which expressions to evaluate.
    pub(super) fn request_values(&self) {
        for comparison in self.branches.iter().flatten().flatten() {
            if let ValueSource::Join { side, expr } = &comparison.source {
                side.request_values(expr);
            }
        }
    }

    /// The same condition on other sides.
    pub fn with_sides(&self, mut replace: impl FnMut(&Arc<KeySide>) -> Arc<KeySide>) -> Self {
        let mut condition = self.clone();
        for comparison in condition.branches.iter_mut().flatten().flatten() {
            if let ValueSource::Join { side, .. } = &mut comparison.source {
                *side = replace(side);
            }
        }
        condition
    }

    pub(super) async fn gather(&self, probe: &Probe) -> Option<ProbeInput> {
        let mut branches = Vec::new();
        for (alternatives, branch) in self.branches.iter().zip(&probe.branches) {
            let mut gathered = Vec::new();
            for (comparisons, key) in alternatives
                .iter()
                .filter_map(|comparisons| Some((comparisons, branch.probe_key.as_ref()?)))
                .collect_vec()
            {
                let data_type = probe.type_of(key).ok()?;
                let mut all = Vec::new();
                for Comparison { op, source } in comparisons {
                    let arrays = source.values().await;
                    let arrays = arrays
                        .filter(|arrays| arrays.iter().all(|array| share_a_key_domain(array.data_type(), &data_type)));
                    all.extend(arrays.zip(KeyType::of(&data_type)).map(|(arrays, key_type)| Values {
                        op: *op,
                        key_type,
                        arrays,
                        side: if let ValueSource::Join { side, .. } = source { Some(side.clone()) } else { None },
                    }));
                }
                gathered.push(Some(all).filter(|all| !all.is_empty())?);
            }
            branches.push(gathered);
        }
        Some(ProbeInput { branches })
    }
}

impl ValueSource {
    async fn values(&self) -> Option<Vec<ArrayRef>> {
        match self {
            Self::Join { side, expr } => side.values_of(expr).await,
            Self::Subquery(expr) => match expr.evaluate(&RecordBatch::new_empty(Arc::new(Schema::empty()))) {
                Ok(ColumnarValue::Scalar(value)) => Some(vec![value.to_array().ok()?]),
                _ => None,
            },
        }
    }
}

impl ProbeInput {
    pub fn rows(&self) -> usize {
        self.branches.iter().flatten().flatten().map(Values::rows).sum()
    }

    /// A sample of the keys. `None` if they are few enough to be costed in full.
    pub fn sample(&self) -> Option<Vec<ProbeValues>> {
        let scale = Some(self.rows() / SAMPLE_KEYS).filter(|scale| *scale >= 4)?;
        self.sets(scale)
    }

    /// All the keys. `None` if they are too many.
    pub fn all(&self) -> Option<Vec<ProbeValues>> {
        self.sets(1)
    }

    fn sets(&self, scale: usize) -> Option<Vec<ProbeValues>> {
        let branch_values = |alternatives: &Vec<Vec<Values>>| {
            let intersect = |all: &Vec<Values>| {
                let sets = all.iter().map(|values| values.set(scale)).collect::<Option<Vec<_>>>()?;
                Some(ValueSet::intersection_of(sets.into_iter().chain(range_of_each_row(all))))
            };
            let set = alternatives
                .iter()
                .map(intersect)
                .reduce(|a, b| Some(a?.union(&b?)))
                .unwrap_or(Some(ValueSet::empty()))?;
            let is_sampled = alternatives.iter().flatten().any(Values::is_equality);
            Some(ProbeValues { set, scale: if is_sampled { scale as f64 } else { 1.0 } })
        };
        self.branches.iter().map(branch_values).collect()
    }
}

/// For a join on `key BETWEEN low AND high`, the union of each row's range. Taken apart, the two comparisons only give
/// one range that holds them all.
fn range_of_each_row(all: &[Values]) -> Option<ValueSet> {
    let lows = all.iter().filter(|values| matches!(values.op, Operator::Gt | Operator::GtEq));
    let highs = all.iter().filter(|values| matches!(values.op, Operator::Lt | Operator::LtEq));
    let have_one_side = |(low, high): &(&Values, &Values)| {
        low.side.as_ref().zip(high.side.as_ref()).is_some_and(|(a, b)| Arc::ptr_eq(a, b))
    };
    let (low, high) = lows.cartesian_product(highs).find(have_one_side).filter(|(low, _)| low.rows() <= MAX_KEYS)?;
    let bounds = low.each().zip(high.each()).filter(|(low, high)| *low != Value::Null && *high != Value::Null);
    let equal_to = |value: Value| low.key_type.equal_to(value.into_owned());
    Some(ValueSet::from_ranges(bounds.map(|(low, high)| (equal_to(low).0, Some(equal_to(high).1)))))
}

impl Values {
    fn each(&self) -> impl Iterator<Item = Value<'_>> {
        self.arrays.iter().flat_map(|array| (0..array.len()).map(|row| Value::at(array, row)))
    }

    fn rows(&self) -> usize {
        self.arrays.iter().map(|array| array.len()).sum()
    }

    fn is_equality(&self) -> bool {
        matches!(self.op, Operator::Eq | Operator::IsNotDistinctFrom)
    }

    /// The keys for which `op` holds with some value. For an equality, about one distinct value in `scale` is kept.
    fn set(&self, scale: usize) -> Option<ValueSet> {
        let Self { op, key_type, arrays, .. } = self;
        let is_wanted = |value: &Value| *op == Operator::IsNotDistinctFrom || *value != Value::Null;
        if !self.is_equality() {
            let values = self.each().filter(is_wanted);
            let set = match op {
                Operator::Lt | Operator::LtEq => values
                    .max()
                    .map(|most| ValueSet::range(key_type.lowest(), Some(key_type.equal_to(most.into_owned()).1))),
                _ => values.min().map(|least| ValueSet::range(key_type.equal_to(least.into_owned()).0, None)),
            };
            return Some(set.unwrap_or_default());
        }
        let mut keys = BTreeSet::new();
        for array in arrays {
            // Sampling by hash takes all of a key's rows or none, so the sample counts distinct keys.
            let mut hashes = vec![0; array.len()];
            if scale > 1 {
                create_hashes([array], &RandomState::with_seed(0), &mut hashes).ok()?;
            }
            let rows = hashes.iter().positions(|hash| *hash <= u64::MAX / scale as u64);
            keys.extend(rows.map(|row| Value::at(array, row)).filter(is_wanted));
            if keys.len() * scale > MAX_KEYS {
                return None;
            }
        }
        Some(key_type.set_of(keys.into_iter().map(Value::into_owned)))
    }
}
