//! The index paths that could answer a request, before any is sized or costed.

use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use itertools::Itertools;

use super::path_finder::{Branch, Disjunction, PathFinder};
use crate::predicate::Premise;
use crate::scan::bound_request::BoundRequest;
use crate::scan::path::{Guards, IndexPath};
use crate::scan::plan::IndexOutcome;

#[derive(Default)]
pub(crate) struct Candidates {
    /// Paths that the filter restricts, or that give the wanted order.
    pub direct: Vec<IndexPath>,
    /// Paths that give the wanted order, and must test a residual to know when to stop.
    pub checked: Vec<IndexPath>,
    /// Paths of token indexes.
    pub searches: Vec<IndexPath>,
    pub disjunctions: Vec<Disjunction>,
    /// Paths that need values from a join or a subquery.
    pub runtime: Vec<Disjunction>,
}

impl Candidates {
    /// Finds the candidates, and records in `finder` why each other index is not one.
    pub fn find<'a>(finder: &mut PathFinder<'a>, premise: &mut Premise<'a>, request: &'a BoundRequest) -> Result<Self> {
        let guards = if request.hints.is_rechecked { Guards::Elsewhere } else { Guards::AmongTheFilters };
        let paths = finder.paths(premise, &request.row_filters.iter().collect_vec(), guards)?;
        let mut candidates = Self::default();
        for path in &paths {
            let outcome = candidates.add(path, request);
            finder.diagnostics.outcomes.insert(path.index_name().into(), outcome);
        }
        for branches_of_or in &request.or_splits {
            candidates.disjunctions.extend(finder.disjunction(branches_of_or, &paths)?);
        }
        for condition in &request.hints.runtime_filters {
            if condition.branches.len() > 1 && condition.obstacle.is_none() {
                candidates.runtime.extend(finder.runtime_disjunction(condition, &paths)?);
            }
        }
        Ok(candidates)
    }

    pub fn is_empty(&self) -> bool {
        [&self.direct, &self.checked, &self.searches].into_iter().all(Vec::is_empty)
            && self.disjunctions.is_empty()
            && self.runtime.is_empty()
    }

    /// The keys of the indexes whose postings would be read.
    pub fn searched_keys(&self) -> Vec<&Expr> {
        let branches = self.disjunctions.iter().chain(&self.runtime).flatten();
        let paths = self.searches.iter().chain(branches.flat_map(Branch::paths));
        paths.filter(|path| path.search.is_some()).map(|path| &path.lookup.index.bound.keys()[0]).collect()
    }

    /// Adds the candidates that use `path` alone.
    fn add(&mut self, path: &IndexPath, request: &BoundRequest) -> IndexOutcome {
        let is_direct = path.restricts_rows() || path.ordering_key(request).is_some();
        let mut probe_keys = Vec::new();
        let mut obstacle = None;
        for condition in &request.hints.runtime_filters {
            if let [branch] = &condition.branches[..] {
                let keys = path.probe_keys(&branch.compared, request);
                match condition.obstacle {
                    None => probe_keys.extend(keys),
                    Some(cause) => obstacle = obstacle.or(keys.first().map(|_| cause)),
                }
            }
        }
        if !is_direct && probe_keys.is_empty() {
            return obstacle.map_or(IndexOutcome::NotNarrowed, IndexOutcome::Obstructed);
        }
        if path.lookup.files.is_empty() {
            return IndexOutcome::CoversNoFile;
        }
        if path.search.is_some() {
            self.searches.push(path.clone());
        } else if is_direct {
            self.checked.extend(path.checked(request));
            self.direct.push(path.clone().apply_limit(request));
        }
        let keys = probe_keys.into_iter().unique_by(|key| key.compared.clone());
        self.runtime.extend(keys.map(|key| vec![Branch::Runtime { path: Box::new(path.clone()), key, known: vec![] }]));
        IndexOutcome::Candidate
    }
}
