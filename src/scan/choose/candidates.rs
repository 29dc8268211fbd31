//! What the indexes whose predicates are proved could do for a request.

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
    /// Those that the filter narrows, or that give the wanted order.
    pub direct: Vec<IndexPath>,
    /// Those that give the wanted order, and must test a residual to know when to stop.
    pub checked: Vec<IndexPath>,
    /// Those of indexes of tokens.
    pub searches: Vec<IndexPath>,
    pub disjunctions: Vec<Disjunction>,
    /// Those that need values from a join or a subquery.
    pub late: Vec<Disjunction>,
}

impl Candidates {
    /// Tells `finder` why each other index has nothing to offer.
    pub fn find<'a>(finder: &mut PathFinder<'a>, premise: &mut Premise<'a>, request: &'a BoundRequest) -> Result<Self> {
        let guards = if request.hints.is_rechecked { Guards::Elsewhere } else { Guards::AmongTheFilters };
        let paths = finder.paths(premise, &request.row_filters.iter().collect_vec(), guards)?;
        let mut offers = Self::default();
        for path in &paths {
            let passed = offers.add(path, request);
            finder.findings.proved.insert(path.index_name().into(), passed);
        }
        for division in &request.divisions {
            offers.disjunctions.extend(finder.disjunction(division, &paths)?);
        }
        for condition in &request.hints.runtime_filters {
            if condition.branches.len() > 1 && condition.obstacle.is_none() {
                offers.late.extend(finder.late_disjunction(condition, &paths)?);
            }
        }
        Ok(offers)
    }

    pub fn is_empty(&self) -> bool {
        [&self.direct, &self.checked, &self.searches].into_iter().all(Vec::is_empty)
            && self.disjunctions.is_empty()
            && self.late.is_empty()
    }

    /// The keys of the indexes whose postings would be read.
    pub fn searched_keys(&self) -> Vec<&Expr> {
        let branches = self.disjunctions.iter().chain(&self.late).flat_map(|own| &own.branches);
        let paths = self.searches.iter().chain(branches.flat_map(Branch::paths));
        paths.filter(|path| path.search.is_some()).map(|path| &path.lookup.index.bound.keys()[0]).collect()
    }

    /// Adds what `path` can do by itself.
    fn add(&mut self, path: &IndexPath, request: &BoundRequest) -> IndexOutcome {
        let is_direct = path.narrows_the_table() || path.ordering_key(request).is_some();
        let mut probe_keys = Vec::new();
        let mut obstacle = None;
        for condition in &request.hints.runtime_filters {
            if let [branch] = &condition.branches[..] {
                let keys = path.probe_keys(&branch.compared, request);
                match condition.obstacle {
                    None => probe_keys.extend(keys),
                    Some(own) => obstacle = obstacle.or(keys.first().map(|_| own)),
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
            self.direct.push(path.clone().with_limit_of(request));
        }
        let keys = probe_keys.into_iter().unique_by(|key| key.compared.clone());
        self.late.extend(keys.map(|key| Disjunction {
            branches: vec![Branch::Late { path: Box::new(path.clone()), key, known: Vec::new() }],
        }));
        IndexOutcome::Offered
    }
}
