//! Finding the accesses that indexes offer, alone and together.

use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, Operator};
use futures::future::join_all;
use itertools::Itertools;

use super::cost::CostModel;
use super::path::{Guards, IndexPath};
use super::{Access, Request, RowSource, SizedLookup};
use crate::error::{ErrorKind, cause};
use crate::predicate::{Premise, operands};
use crate::runtime::{OpenIndex, Snapshot};

/// The most branches of an OR that get a lookup each.
const MAX_BRANCHES: usize = 32;
/// The most ORs of one filter that are tried.
const MAX_DISJUNCTIONS: usize = 4;

pub(super) struct Finder<'a> {
    /// Those that cover a wanted file.
    indexes: Vec<&'a Arc<OpenIndex>>,
    request: &'a Request,
    props: &'a ExecutionProps,
    pub damaged: Vec<DamagedIndex>,
}

/// An index whose directory could not be read.
#[derive(Debug, PartialEq)]
pub(super) struct DamagedIndex {
    pub name: String,
    pub problem: String,
}

/// An OR of the filter, each of whose branches some index could serve.
pub(super) struct Disjunction {
    branches: Vec<Branch>,
}

struct Branch {
    /// Never empty.
    paths: Vec<IndexPath>,
}

impl<'a> Finder<'a> {
    pub fn new(snapshot: &'a Snapshot, request: &'a Request, props: &'a ExecutionProps) -> Self {
        let open = snapshot.indexes.iter().filter_map(|slot| slot.open.as_ref().ok());
        let indexes = open.filter(|index| !index.live_files.is_disjoint(&request.files.ids)).collect();
        Self { indexes, request, props, damaged: Vec::new() }
    }

    /// What is known of the rows that pass the filter, and one `branch` of an OR in it.
    pub fn premise(&self, branch: Option<&'a Expr>) -> Premise<'a> {
        Premise::new(self.request.filters().chain(branch), &self.request.schema, self.props)
    }

    /// A path for each index whose predicate follows from `premise`.
    pub fn paths(&self, premise: &mut Premise<'a>, filters: &[&'a Expr], guards: Guards) -> Result<Vec<IndexPath>> {
        let mut paths = Vec::new();
        for index in &self.indexes {
            paths.extend(IndexPath::try_new(index, premise, filters, guards, self.request, self.props)?);
        }
        Ok(paths)
    }

    /// Leaves out, with a warning, those whose directories are damaged.
    pub async fn sized(&mut self, paths: Vec<IndexPath>) -> Result<Vec<Access>> {
        let indexes = paths.iter().map(|path| path.lookup.index.clone()).collect_vec();
        let sized = join_all(paths.into_iter().map(|path| path.sized(self.request)).collect_vec()).await;
        let mut accesses = Vec::new();
        for (index, access) in indexes.into_iter().zip(sized) {
            match access {
                Ok(access) => accesses.push(access),
                Err(error) if ErrorKind::Damaged.caused(&error) => self.note_damage(index.bound.name(), &error),
                Err(error) => return Err(error),
            }
        }
        Ok(accesses)
    }

    fn note_damage(&mut self, index: &str, error: &DataFusionError) {
        let damaged =
            DamagedIndex { name: index.into(), problem: format!("{}: run REFRESH INDEX … FULL", cause(error)) };
        if !self.damaged.contains(&damaged) {
            log::warn!("not using index {index}: {}", damaged.problem);
            self.damaged.push(damaged);
        }
    }

    /// The ORs whose every branch narrows some index beyond `whole`, the paths of the whole filter.
    pub fn disjunctions(&self, whole: &[IndexPath]) -> Result<Vec<Disjunction>> {
        // An OR on one column is a set of its values, which a single lookup serves.
        let is_on_several_columns = |filter: &&Expr| matches!(filter, Expr::BinaryExpr(or) if or.op == Operator::Or && filter.column_refs().len() > 1);
        let ors = self.request.row_filters.iter().filter(is_on_several_columns).map(|or| operands(or, Operator::Or));
        let mut found = Vec::new();
        for conditions in ors.filter(|conditions| conditions.len() <= MAX_BRANCHES).take(MAX_DISJUNCTIONS) {
            let branches: Vec<_> =
                conditions.into_iter().map(|condition| self.branch(condition, whole)).try_collect()?;
            found.extend(branches.into_iter().collect::<Option<_>>().map(|branches| Disjunction { branches }));
        }
        Ok(found)
    }

    fn branch(&self, condition: &'a Expr, whole: &[IndexPath]) -> Result<Option<Branch>> {
        let filters = self.request.row_filters.iter().chain(operands(condition, Operator::And)).collect_vec();
        let mut paths = self.paths(&mut self.premise(Some(condition)), &filters, Guards::Elsewhere)?;
        let is_known = |path: &IndexPath| {
            whole.iter().any(|known| known.index_name() == path.index_name() && known.searches_as(path))
        };
        paths.retain(|path| path.narrows_the_table() && !is_known(path));
        Ok((!paths.is_empty()).then_some(Branch { paths }))
    }

    /// The union of the cheapest access of each branch.
    pub async fn union(&mut self, disjunction: Disjunction, model: &CostModel) -> Result<Option<Access>> {
        let mut parts = Vec::new();
        for Branch { paths } in disjunction.branches {
            let accesses = self.sized(paths).await?.into_iter();
            match accesses.min_by(|a, b| model.access(a).total_cmp(&model.access(b))) {
                Some(cheapest) => parts.push(cheapest.source),
                None => return Ok(None),
            }
        }
        Ok(Some(Access::to_rows(RowSource::Union(parts), self.request)).filter(|access| !access.files.is_empty()))
    }
}

/// Intersections of the two, three and four most selective accesses that narrow different keys.
pub(super) fn intersections(accesses: &[Access], request: &Request, model: &CostModel) -> Vec<Access> {
    if accesses.len() < 2 {
        return Vec::new();
    }
    let rows = model.rows();
    // An index that is read only for its order, or only in part, rules out no row.
    let narrows = |SizedLookup { lookup, .. }: &SizedLookup| {
        lookup.first.is_none() && (lookup.index.bound.predicate.is_some() || !lookup.key_sets[0].is_all())
    };
    let sources =
        accesses.iter().map(|access| &access.source).filter(|source| source.lookups().into_iter().all(narrows));
    let by_size = sources.sorted_by(|a, b| a.entries(rows).total_cmp(&b.entries(rows)));
    // Two indexes on one key would give the same rows, not independent ones.
    let leading_keys =
        |source: &&RowSource| source.lookups().iter().map(|own| own.lookup.index.bound.keys()[0].clone()).collect_vec();
    let parts = by_size.unique_by(leading_keys).take(4).cloned().collect_vec();
    let of_first = |count| Access::to_rows(RowSource::Intersection(parts[..count].to_vec()), request);
    (2..=parts.len()).map(of_first).filter(|access| !access.files.is_empty()).collect()
}
