//! Finding the accesses that indexes offer, alone and together.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, Operator};
use itertools::Itertools;
use parking_lot::Mutex;

use super::cost::CostModel;
use super::lookup::Guards;
use super::{Access, Lookup, Request, RowSource};
use crate::error::{ErrorKind, cause};
use crate::log::OpenIndex;
use crate::predicate::{Premise, operands};

/// The most branches of an OR that get a lookup each.
const MAX_BRANCHES: usize = 32;
/// The most ORs of one filter that are tried.
const MAX_DISJUNCTIONS: usize = 4;

pub(super) struct Finder<'a> {
    pub indexes: Vec<&'a Arc<OpenIndex>>,
    pub request: &'a Request,

    pub props: &'a ExecutionProps,
    /// Each index whose directory could not be read, and why.
    pub damaged: Mutex<Vec<(String, String)>>,
}

impl<'a> Finder<'a> {
    pub fn premise(&self, extra: Option<&'a Expr>) -> Premise<'a> {
        Premise::new(self.request.filters().chain(extra), &self.request.schema, self.props)
    }

    /// A lookup for each index whose predicate follows from `premise`, and that covers a wanted file.
    pub fn lookups(&self, premise: &mut Premise<'a>, filters: &[&'a Expr], guards: Guards) -> Result<Vec<Lookup>> {
        let mut lookups = Vec::new();
        for index in self.indexes.iter().filter(|index| !index.live_files.is_disjoint(&self.request.files.ids)) {
            lookups.extend(Lookup::try_new(
                index,
                premise,
                filters,
                guards,
                self.request,
                &self.request.files.ids,
                self.props,
            )?);
        }
        Ok(lookups)
    }

    /// Leaves out, with a warning, those whose directories are damaged.
    pub async fn sized(&self, lookups: Vec<Lookup>) -> Result<Vec<Access>> {
        let sizes = futures::future::join_all(lookups.iter().map(Lookup::size).collect_vec()).await;
        let mut accesses = Vec::new();
        for (lookup, size) in lookups.into_iter().zip(sizes) {
            match size {
                Ok(size) => accesses.push(Access::new(RowSource::Lookup(lookup.into(), size), self.request)),
                Err(error) if ErrorKind::Damaged.caused(&error) => {
                    let problem =
                        (lookup.index.bound.name().to_owned(), format!("{}: run REFRESH INDEX … FULL", cause(&error)));
                    let mut damaged = self.damaged.lock();
                    if !damaged.contains(&problem) {
                        log::warn!("not using index {}: {}", problem.0, problem.1);
                        damaged.push(problem);
                    }
                }
                Err(error) => return Err(error),
            }
        }
        Ok(accesses)
    }

    /// For each OR in the filter, the lookups that could serve each of its branches. One is left
    /// out if a branch has none that it narrows beyond `whole`, the lookups of the whole filter.
    pub fn branches(&self, whole: &[Lookup]) -> Result<Vec<Vec<Vec<Lookup>>>> {
        let is_new = |lookup: &Lookup| {
            let same = |other: &&Lookup| Arc::ptr_eq(&other.index, &lookup.index);
            lookup.narrows_the_table() && whole.iter().find(same).is_none_or(|other| other.key_sets != lookup.key_sets)
        };
        // An OR on one column is a set of its values, which a single lookup serves.
        let on_several_columns = self.request.row_filters.iter().filter(
            |filter| matches!(filter, Expr::BinaryExpr(or) if or.op == Operator::Or && filter.column_refs().len() > 1),
        );
        let disjunctions = on_several_columns
            .map(|filter| operands(filter, Operator::Or))
            .filter(|branches| branches.len() <= MAX_BRANCHES);
        let mut found = Vec::new();
        for branches in disjunctions.take(MAX_DISJUNCTIONS) {
            let of_branch = |&branch: &&'a Expr| -> Result<Vec<Lookup>> {
                let filters = self.request.row_filters.iter().chain(operands(branch, Operator::And)).collect_vec();
                Ok(self
                    .lookups(&mut self.premise(Some(branch)), &filters, Guards::Elsewhere)?
                    .into_iter()
                    .filter(is_new)
                    .collect())
            };
            let options: Vec<_> = branches.iter().map(of_branch).try_collect()?;
            if options.iter().all(|lookups| !lookups.is_empty()) {
                found.push(options);
            }
        }
        Ok(found)
    }

    /// The union of the cheapest lookup of each branch.
    pub async fn union(&self, branches: Vec<Vec<Lookup>>, model: &CostModel) -> Result<Option<Access>> {
        let mut parts = Vec::new();
        for lookups in branches {
            match cheapest(self.sized(lookups).await?, model) {
                Some((access, _)) => parts.push(access.source),
                None => return Ok(None),
            }
        }
        Ok(Some(Access::new(RowSource::Union(parts), self.request)).filter(|access| !access.files.is_empty()))
    }
}

/// Intersections of the two, three and four most selective accesses that narrow different keys.
pub(super) fn intersections(accesses: &[Access], request: &Request, model: &CostModel) -> Vec<Access> {
    let rows = model.rows();
    let is_whole = |access: &&Access| {
        access.source.lookups().iter().all(|(lookup, _)| lookup.first.is_none() && lookup.narrows_the_table())
    };
    let by_size =
        accesses.iter().filter(is_whole).sorted_by(|a, b| a.source.entries(rows).total_cmp(&b.source.entries(rows)));
    // Two indexes on one key would give the same rows, not independent ones.
    let leading_keys = |access: &&Access| {
        access.source.lookups().iter().map(|(lookup, _)| lookup.index.bound.keys()[0].clone()).collect_vec()
    };
    let parts = by_size.unique_by(leading_keys).take(4).map(|access| access.source.clone()).collect_vec();
    let of_first = |count| Access::new(RowSource::Intersection(parts[..count].to_vec()), request);
    (2..=parts.len()).map(of_first).filter(|access| !access.files.is_empty()).collect()
}

pub(super) fn cheapest(accesses: Vec<Access>, model: &CostModel) -> Option<(Access, f64)> {
    let costs = accesses.iter().map(|access| model.access(access)).collect_vec();
    accesses.into_iter().zip(costs).min_by(|a, b| a.1.total_cmp(&b.1))
}
