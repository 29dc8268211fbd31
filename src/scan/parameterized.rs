//! A scan whose filters have parameters, as the plan cache keeps it.
//!
//! The scan plan of one run is reused by the next if the snapshot is the same, and only [`KeyParameter`]s have other
//! values. Otherwise the indexes are proved and chosen again. Only a small lookup that covers every file is run this way.

use std::sync::{Arc, Weak};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::TableProviderFilterPushDown;
use parking_lot::Mutex;
use roaring::RoaringBitmap;

use super::access::{Access, POINT_LOOKUP_ROWS, RowSource};
use super::choose::steps::FooterPolicy;
use super::filters::{pushdown_support, simplify_filter};
use super::key_parameters::KeyParameter;
use super::plan::ScanPlan;
use super::read::{EntryOutput, EntrySource, FetchStep, IndexRead, LookupStep, Residual};
use super::read_builder::{ReadBuilder, ReadOptions};
use super::request::ScanRequest;
use crate::cache::Identity;
use crate::dialect::with_function_rewrites;
use crate::key::ValueSet;
use crate::lookup::{
    EntryFinder, EntrySelection, FirstEntries, Lookup, Matches, RowFetcher, SMALL_LOOKUP_BLOCKS, Sizes, Trial, Work,
};
use crate::parameter::bind_expr;
use crate::predicate::Premise;
use crate::runtime::Snapshot;
use crate::table::{DataReader, Table};

/// After so many runs in a row that had no small lookup, only one in [`RETRY_EVERY`] looks for one.
const MAX_MISSES: usize = 4;
const RETRY_EVERY: usize = 16;

#[derive(Debug)]
pub(crate) struct ParameterizedScan {
    pub table: Arc<dyn Table>,
    request: ScanRequest,
    /// The request's columns, under the names that the query gives them.
    schema: SchemaRef,
    history: Mutex<History>,
}

#[derive(Debug, Default)]
struct History {
    last_read: Option<Arc<GenericRead>>,
    /// How many runs in a row have had no small lookup, and on which snapshot.
    misses: usize,
    missed_on: Option<Identity<Snapshot>>,
}

/// An [`IndexRead`] of one lookup, without its snapshot, which it may outlast in the cache.
#[derive(Debug)]
struct GenericRead {
    snapshot: Identity<Snapshot>,
    /// The values that it was proved for.
    values: Vec<ScalarValue>,
    key_parameters: Vec<KeyParameter>,
    /// With other keys, a run that exceeds this must be planned again.
    budget: Work,
    /// The index's position in the snapshot.
    slot: usize,
    files: RoaringBitmap,
    key_sets: Vec<ValueSet>,
    parts: Vec<Vec<ValueSet>>,
    first: Option<FirstEntries>,
    matches: Option<Arc<Matches>>,
    selection: Arc<EntrySelection>,
    output: Arc<EntryOutput>,
    fetch: Option<GenericFetch>,
}

#[derive(Debug)]
struct GenericFetch {
    data: Weak<DataReader>,
    fetched: Vec<usize>,
    outputs: Vec<usize>,
    schema: SchemaRef,
    granule_rows: usize,
    residual: Option<Arc<Residual>>,
    limit: Option<usize>,
}

impl ParameterizedScan {
    pub fn new(table: Arc<dyn Table>, request: ScanRequest, schema: SchemaRef) -> Self {
        Self { table, request, schema, history: Mutex::default() }
    }

    /// The last run's read with the keys in `values`, unless they or the snapshot need a new plan. If the new keys
    /// match far more rows, the read fails before it returns any.
    pub fn reuse(&self, values: &[ScalarValue], snapshot: &Arc<Snapshot>) -> Option<IndexRead> {
        let last = self.history.lock().last_read.clone()?;
        last.bind(values, snapshot, last.budget)
    }

    /// Proves and chooses an index for `values`. `None` unless a small lookup is plainly the best way to all the rows.
    pub async fn replan(
        &self,
        values: &[ScalarValue],
        snapshot: &Arc<Snapshot>,
        session: impl FnOnce() -> SessionState,
    ) -> Result<Option<IndexRead>> {
        if snapshot.indexes.is_empty() || !self.history.lock().should_try(snapshot) {
            return Ok(None);
        }
        let Some(read) = self.plan(values, snapshot, &session()).await?.map(Arc::new) else {
            return Ok(None);
        };
        *self.history.lock() = History { last_read: Some(read.clone()), ..History::default() };
        Ok(read.bind(values, snapshot, Work::UNLIMITED))
    }

    async fn plan(
        &self,
        values: &[ScalarValue],
        snapshot: &Arc<Snapshot>,
        session: &dyn Session,
    ) -> Result<Option<GenericRead>> {
        let schema = Arc::new(DFSchema::try_from(self.table.columns().schema)?);
        let mut request = self.request.clone();
        for filter in &mut request.filters {
            let bound = with_function_rewrites(bind_expr(std::mem::take(filter), values)?.data, &schema, session)?;
            if pushdown_support(&bound, &schema, false)? != TableProviderFilterPushDown::Exact {
                return Ok(None);
            }
            *filter = simplify_filter(&bound, &schema, session)?;
        }
        let plan = ScanPlan::choose(request.clone(), &self.table, snapshot, FooterPolicy::NeverRead, session).await?;
        let Some((mut access, sizes)) = small_lookup_of(&plan) else {
            return Ok(None);
        };
        let RowSource::Lookup(sized) = &mut access.source else {
            return Ok(None);
        };
        let lookup = &mut sized.lookup;
        let filters = &self.request.filters;
        let mut key_parameters =
            KeyParameter::find_all(lookup, &access.residual, filters, values, self.table.as_ref(), &schema, session);
        let index = &lookup.index.bound;
        // A value that its key can never have implies any predicate, so the proof must hold without the keys' filters.
        let is_fixed = |at: &usize| key_parameters.iter().all(|found| found.filter != *at);
        let fixed = (0..filters.len()).filter(is_fixed).map(|at| &request.filters[at]);
        let mut premise = Premise::new(fixed, &schema, session.execution_props());
        if index.predicate.as_ref().is_some_and(|predicate| !premise.proves(predicate)) {
            key_parameters.clear();
        }
        // The search is exact for these keys. Their filters hold this run's values, so the next run must not have them.
        lookup.entry_filters.retain(|filter| !key_parameters.iter().any(|found| found.is_origin_of(filter, index)));

        let builder = ReadBuilder::try_new(&plan, session).await?;
        // The snapshot does not keep a reader of only some fields alive.
        if builder.partial_struct_adapter().is_some() && !access.fetched.is_empty() {
            return Ok(None);
        }
        let read =
            builder.build(&access, &ReadOptions { schema: Some(self.schema.clone()), ..ReadOptions::default() })?;
        let budget = Work {
            blocks: SMALL_LOOKUP_BLOCKS + sizes.deltas,
            fetched: 2 * POINT_LOOKUP_ROWS.max(sizes.expected.entries as usize),
            checked: 0,
        };
        Ok(GenericRead::detach(read, values, key_parameters, budget))
    }
}

/// The plan's access and its sizes, if that is one small lookup with no fallback, and no file has to be scanned.
fn small_lookup_of(ScanPlan { request, choice, .. }: &ScanPlan) -> Option<(Access, Sizes)> {
    let access = choice.access.as_ref().filter(|_| choice.trial.is_none() && choice.probes.is_empty())?;
    let is_simple = access.is_small() && access.covers_all_files(request) && access.checked.is_empty();
    match &access.source {
        RowSource::Lookup(sized) if is_simple && !access.reads_both_ends => Some((access.clone(), sized.sizes)),
        _ => None,
    }
}

impl History {
    /// Counts the try as a miss, until it succeeds.
    fn should_try(&mut self, snapshot: &Arc<Snapshot>) -> bool {
        if !self.missed_on.as_ref().is_some_and(|missed| missed.is(snapshot)) {
            (self.misses, self.missed_on) = (0, Some(Identity::of(snapshot)));
        }
        self.misses += 1;
        self.misses <= MAX_MISSES || self.misses.is_multiple_of(RETRY_EVERY)
    }
}

impl GenericRead {
    fn detach(
        read: IndexRead,
        values: &[ScalarValue],
        key_parameters: Vec<KeyParameter>,
        budget: Work,
    ) -> Option<Self> {
        // Every field is named, so that a new one cannot be lost here unnoticed.
        let EntrySource::Lookup(LookupStep {
            lookup,
            finder,
            output,
            probe_slot: None,
            estimated_rows: _,
            is_cached: _,
        }) = read.entries
        else {
            return None;
        };
        let Lookup { index, files, key_sets, parts, first, matches, entry_filters: _ } = Arc::unwrap_or_clone(lookup);
        let fetch = read.fetch.map(|FetchStep { fetcher, residual, limit, trial: _ }| GenericFetch {
            data: Arc::downgrade(&fetcher.data),
            fetched: fetcher.fetched.clone(),
            outputs: fetcher.outputs.clone(),
            schema: fetcher.schema.clone(),
            granule_rows: fetcher.granule_rows,
            residual,
            limit,
        });
        Some(Self {
            snapshot: Identity::of(&finder.snapshot),
            values: values.to_vec(),
            slot: finder.snapshot.indexes.iter().position(|slot| slot.name == index.bound.name())?,
            selection: finder.selection,
            key_parameters,
            budget,
            files,
            key_sets,
            parts,
            first,
            matches,
            output,
            fetch,
        })
    }

    fn bind(&self, values: &[ScalarValue], snapshot: &Arc<Snapshot>, budget: Work) -> Option<IndexRead> {
        let is_a_key = |at: usize| self.key_parameters.iter().any(|found| found.parameter == at);
        (self.snapshot.is(snapshot) && (0..values.len()).all(|at| is_a_key(at) || values[at] == self.values[at]))
            .then_some(())?;
        let index = snapshot.indexes[self.slot].open.as_ref().ok()?.clone();
        let mut key_sets = self.key_sets.clone();
        for found in &self.key_parameters {
            key_sets[found.key] = index.bound.key_types[found.key].only(found.key_value(values)?);
        }
        let (files, parts, matches) = (self.files.clone(), self.parts.clone(), self.matches.clone());
        let lookup = Lookup { index, files, key_sets, parts, entry_filters: Vec::new(), first: self.first, matches };

        let trial = Arc::new(Trial::new(budget));
        trial.open();
        let fetch = match &self.fetch {
            Some(fetch) => Some(fetch.bind(snapshot, &trial)?),
            None => None,
        };
        // Damage fails the read, and is left to a planned query to report and recover from. The snapshot may only be old.
        let finder = EntryFinder {
            selection: self.selection.clone(),
            snapshot: snapshot.clone(),
            check: None,
            trial: Some(trial),
            recovery: None,
        };
        let (lookup, output) = (Arc::new(lookup), self.output.clone());
        let step = LookupStep { lookup, probe_slot: None, finder, output, estimated_rows: None, is_cached: true };
        Some(IndexRead { entries: EntrySource::Lookup(step), fetch })
    }
}

impl GenericFetch {
    fn bind(&self, snapshot: &Arc<Snapshot>, trial: &Arc<Trial>) -> Option<FetchStep> {
        let fetcher = Arc::new(RowFetcher {
            snapshot: snapshot.clone(),
            data: self.data.upgrade()?,
            fetched: self.fetched.clone(),
            outputs: self.outputs.clone(),
            schema: self.schema.clone(),
            bounds: Vec::new(),
            granule_rows: self.granule_rows,
        });
        Some(FetchStep { fetcher, residual: self.residual.clone(), limit: self.limit, trial: Some(trial.clone()) })
    }
}
