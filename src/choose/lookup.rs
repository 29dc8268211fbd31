//! How one index would serve a request.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, ExprSchemable, cast, ident, lit};
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringBitmap;

use super::Request;
use crate::key::{KeyRange, ValueSet};
use crate::log::OpenIndex;
use crate::predicate::{Guarantee, Premise, cannot_fail};
use crate::segment::{BLOCK_ENTRIES, Grouping, SegmentRead};

/// Up to this many consecutive keys are looked up one by one, even if that reads every group.
const WIDEST_KEY_RUN: usize = 16;

#[derive(Debug, Clone)]
pub(crate) struct Lookup {
    pub index: Arc<OpenIndex>,
    /// The files whose entries count: covered, present, and in a wanted partition.
    pub files: RoaringBitmap,
    /// For each key, a set that holds every wanted value. Floats and `LIKE` give loose sets, so
    /// the query's own conditions are applied all the same.
    pub key_sets: Vec<ValueSet>,
    /// The conditions that entries can answer, on the entry's columns.
    pub entry_filters: Vec<Expr>,
    /// The conditions that need the data files.
    pub residual: Vec<Expr>,
    /// The table columns that entries can supply, as expressions on the entry's columns.
    pub supplied: BTreeMap<usize, Expr>,
    pub first: Option<FirstEntries>,
}

/// The lookup may stop after this many entries.
#[derive(Debug, Clone, Copy)]
pub(crate) struct FirstEntries {
    pub count: usize,
    /// The key to go by, and how. Entries that tie with the last one are needed too, unless
    /// that key is the whole order.
    pub order: Option<(usize, SortOptions)>,
    pub with_ties: bool,
}

/// Where the conditions are that could keep another from failing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Guards {
    AmongTheFilters,
    /// In the other branches of an OR, or in a filter above the scan.
    Elsewhere,
}

/// What a lookup would read.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Size {
    pub requests: f64,
    pub blocks: f64,
    pub block_bytes: f64,
    pub entries: f64,
    /// The entries that it would give with no limit.
    pub matches: f64,
}

impl Lookup {
    /// `None` unless `premise` implies the index's predicate. `filters` are the conditions to apply.
    pub(super) fn try_new<'a>(
        index: &'a Arc<OpenIndex>,
        premise: &mut Premise<'a>,
        filters: &[&'a Expr],
        guards: Guards,
        request: &'a Request,
        wanted_files: &RoaringBitmap,
        props: &'a ExecutionProps,
    ) -> Result<Option<Self>> {
        let bound = &index.bound;
        if bound.predicate.as_ref().is_some_and(|predicate| !premise.proves(predicate)) {
            return Ok(None);
        }
        let mut stored: Vec<(&Expr, Expr)> = Vec::new();
        for (expr, field) in bound.stored() {
            let (own, wanted) = (ident(field.name()), expr.get_type(&request.schema)?);
            stored.push((expr, if *field.data_type() == wanted { own } else { cast(own, wanted) }));
        }
        let mut guarantee = bound.predicate.as_ref().map(|predicate| Guarantee::new(predicate, &request.schema, props));
        if let Some(guarantee) = &mut guarantee {
            for column in request.columns_in(&bound.predicate).into_iter().map(|column| &request.column_exprs[column]) {
                stored.extend(guarantee.constant(column).map(|value| (column, lit(value))));
            }
        }

        let (mut answered, mut residual) = (Vec::new(), Vec::new());
        for &filter in filters {
            if guarantee.as_mut().is_some_and(|guarantee| guarantee.settles(filter)) {
                continue;
            }
            match on_entries(filter, &stored)? {
                Some(on_entries) => answered.push((filter, on_entries)),
                None => residual.push(filter.clone()),
            }
        }
        // In `kind = 0 AND CAST(text AS INT) > 0`, the second condition must wait for the first.
        if guards == Guards::Elsewhere || !residual.is_empty() {
            let is_stored = |part: &Expr| stored.iter().any(|(own, _)| *own == part);
            let may_fail = answered.extract_if(.., |(filter, _)| !cannot_fail(filter, &request.schema, is_stored));
            residual.extend(may_fail.map(|(filter, _)| filter.clone()));
        }
        let supply = |(expr, on_entries): &(&Expr, Expr)| {
            Some((request.schema.index_of_column_by_name(None, &expr.try_as_col()?.name)?, on_entries.clone()))
        };
        Ok(Some(Self {
            index: index.clone(),
            files: &index.live_files & wanted_files,
            key_sets: bound.keys().iter().map(|key| premise.values_of(key)).collect(),
            supplied: stored.iter().filter_map(supply).collect(),
            entry_filters: answered.into_iter().map(|(_, on_entries)| on_entries).collect(),
            residual: request.to_apply(&residual),
            first: None,
        }))
    }

    pub(super) fn narrows_the_table(&self) -> bool {
        self.index.bound.predicate.is_some() || !self.key_sets[0].is_all()
    }

    /// The key that gives the request's order, and whether later sort expressions remain. Keys
    /// before it must have one value each.
    pub(super) fn ordering_key(&self, request: &Request) -> Option<(usize, SortOptions, bool)> {
        let keys = self.index.bound.keys();
        let pinned = self.key_sets.iter().take_while(|set| set.single().is_some()).count();
        let mut order = request.intent.order.iter().filter(|sort| !keys[..pinned].contains(&sort.expr));
        let sort = order.next().filter(|sort| keys.get(pinned) == Some(&sort.expr))?;
        Some((pinned, SortOptions::new(!sort.asc, sort.nulls_first), order.next().is_some()))
    }

    /// The key that a join compares, if the keys before it are narrowed to lists of values.
    pub(super) fn joined_key(&self, request: &Request) -> Option<usize> {
        let listed = self.key_sets.iter().take_while(|set| set.members(WIDEST_KEY_RUN).is_some()).count();
        self.index.bound.keys().iter().take(listed + 1).position(|key| request.intent.join_keys.contains(key))
    }

    /// Stops early if the request has a limit, and every entry that comes out is a row of the result.
    pub(super) fn with_limit_of(mut self, request: &Request) -> Self {
        let count = request.intent.limit.filter(|_| self.residual.is_empty());
        self.first = count.and_then(|count| match request.intent.order.is_empty() {
            true => Some(FirstEntries { count, order: None, with_ties: false }),
            false => self.ordering_key(request).map(|(key, options, with_ties)| FirstEntries {
                count,
                order: Some((key, options)),
                with_ties,
            }),
        });
        self
    }

    /// The same lookup, with one key confined to `values`.
    pub fn narrowed(&self, key: usize, values: &ValueSet) -> Self {
        let mut narrowed = self.clone();
        narrowed.key_sets[key] = self.key_sets[key].intersect(values);
        narrowed
    }

    pub fn reads(&self) -> Vec<SegmentRead> {
        let manifest = &self.index.manifest;
        let widest = match manifest.grouping {
            Grouping::KeyHash(groups) => WIDEST_KEY_RUN.max(groups as usize),
            _ => WIDEST_KEY_RUN,
        };
        let mut reads =
            manifest.grouping.route(&self.index.bound, &manifest.segments, KeyRange::covering(&self.key_sets, widest));
        if manifest.grouping == Grouping::SourceFile {
            reads.retain(|read| self.files.contains(manifest.segments[read.segment].group));
        }
        reads
    }

    /// Loads the directories that the lookup will need anyway.
    pub(super) async fn size(&self) -> Result<Size> {
        const CONCURRENT_READS: usize = 32;
        let (index, mut sizes) = (&self.index, Vec::new());
        for read in self.reads() {
            sizes.push(async move {
                let segment = &index.manifest.segments[read.segment];
                let directory = index.segments.directory(segment).await?;
                let blocks = directory.search(read.ranges());
                Result::<_>::Ok(Size {
                    requests: blocks.chunk_by(|a, b| a.block + 1 == b.block).count() as f64,
                    blocks: blocks.len() as f64,
                    block_bytes: (blocks.len() as u64 * segment.whole.length) as f64
                        / directory.blocks.len().max(1) as f64,
                    entries: blocks.iter().map(|block| directory.estimate(block, read.ranges())).sum(),
                    matches: 0.0,
                })
            });
        }
        let segments = sizes.len() as f64;
        let sizes = stream::iter(sizes).buffer_unordered(CONCURRENT_READS);
        let mut size = sizes.try_fold(Size::default(), |sum, size| async move { Ok(sum.plus(size)) }).await?;

        if index.manifest.grouping != Grouping::SourceFile
            && (index.has_dead_entries() || self.files != index.live_files)
        {
            let wanted: u64 = index.covered_among(&self.files).iter().map(|file| file.entries).sum();
            size.entries *= wanted as f64 / index.manifest.stored_entries().max(1) as f64;
        }
        size.matches = size.entries;
        if let Some(first) = self.first {
            // Conditions on other columns than the keys may turn most entries away.
            let on_keys_alone =
                self.entry_filters.iter().flat_map(Expr::column_refs).all(|column| column.name.starts_with("key_"));
            let needed = first.count as f64 * if on_keys_alone { 1.0 } else { 100.0 };
            let side_by_side = first.order.is_some() && !matches!(index.manifest.grouping, Grouping::KeyRange(_));
            let blocks = size.blocks.min(needed / BLOCK_ENTRIES as f64 + if side_by_side { segments } else { 1.0 });
            size = Size {
                requests: size.requests.min(blocks),
                block_bytes: size.block_bytes * blocks / size.blocks.max(1.0),
                blocks,
                entries: size.entries.min(first.count as f64),
                ..size
            };
        }
        Ok(size)
    }
}

impl Size {
    fn plus(self, other: Self) -> Self {
        Self {
            requests: self.requests + other.requests,
            blocks: self.blocks + other.blocks,
            block_bytes: self.block_bytes + other.block_bytes,
            entries: self.entries + other.entries,
            matches: self.matches + other.matches,
        }
    }
}

/// `expr` on an entry's columns, if all that it reads is stored.
fn on_entries(expr: &Expr, stored: &[(&Expr, Expr)]) -> Result<Option<Expr>> {
    let mut is_stored = true;
    let rewritten = expr.clone().transform_down(|expr| match stored.iter().find(|(own, _)| **own == expr) {
        Some((_, on_entries)) => Ok(Transformed::new(on_entries.clone(), true, TreeNodeRecursion::Jump)),
        None => {
            is_stored &= !matches!(expr, Expr::Column(_));
            Ok(Transformed::no(expr))
        }
    })?;
    Ok(is_stored.then_some(rewritten.data))
}
