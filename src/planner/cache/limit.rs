//! A query's own `OFFSET` and `LIMIT`, where either is a parameter. DataFusion can plan only constant ones.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Limit, LogicalPlan, lit};

use crate::parameter::{has_parameter, position_of};

/// Stands for the limit while it is pushed down to the scans.
pub(super) const UNKNOWN_LIMIT: usize = u32::MAX as usize - 29;

#[derive(Debug)]
pub(super) struct VariableLimit {
    skip: Option<Box<Expr>>,
    fetch: Option<Box<Expr>>,
}

impl VariableLimit {
    /// Takes it from the root of `plan`, and leaves [`UNKNOWN_LIMIT`] there.
    pub fn take_from(plan: &mut LogicalPlan) -> Option<Self> {
        let LogicalPlan::Limit(Limit { skip, fetch, .. }) = plan else {
            return None;
        };
        if !skip.iter().chain(&*fetch).any(|count| has_parameter(count)) {
            return None;
        }
        let unknown = fetch.as_ref().map(|_| Box::new(lit(UNKNOWN_LIMIT as i64)));
        Some(Self { skip: skip.take(), fetch: std::mem::replace(fetch, unknown) })
    }

    /// `None` for counts that the optimizer would treat specially.
    pub fn skip_and_fetch(&self, values: &[ScalarValue]) -> Option<(usize, Option<usize>)> {
        let count = |count: &Expr| match position_of(count).map_or(count.as_literal(), |at| values.get(at))? {
            ScalarValue::Int64(Some(count)) => usize::try_from(*count).ok(),
            _ => None,
        };
        let fetch = match &self.fetch {
            Some(fetch) => Some(count(fetch).filter(|fetch| *fetch > 0)?),
            None => None,
        };
        Some((self.skip.as_deref().map_or(Some(0), count)?, fetch))
    }
}
