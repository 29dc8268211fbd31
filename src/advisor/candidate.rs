//! Turns a design into a hypothetical index, and estimates its benefit.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{SortColumn, concat_batches, lexsort_to_indices, take_record_batch};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::DFSchema;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::collect;
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::design::Design;
use super::sample::Sample;
use super::slow_scan::SlowScan;
use super::terms::count_values;
use crate::definition::{BoundIndex, Clause, Definition, IndexLayout, IndexSpec, KeySpec, TableColumns};
use crate::key::partition_point;
use crate::kind::{Granules, TokenFilter, TokenQuery, bind, find_kind, rows_to_entries};
use crate::lookup::Lookup;
use crate::predicate::contains;
use crate::runtime::{OpenIndex, Snapshot};
use crate::scan::{BoundRequest, SampledLookup, WhatIfEstimate};
use crate::store::encoded_bytes;

/// A filter that passes more than this share of the rows is left to a scan.
pub(super) const MAX_LOOKUP_SELECTIVITY: f64 = 0.05;
/// The estimates are rough, so a smaller gain may be none.
const MIN_SPEEDUP: f64 = 2.0;
/// A query this fast would gain only planning time, which not every caller can skip.
const FAST_ENOUGH_MILLIS: f64 = 1.0;

pub(super) struct Candidate {
    pub design: Design,
    /// The index to create, not yet named.
    pub spec: IndexSpec,
    pub index: Arc<OpenIndex>,
    pub bytes: f64,
    entries: f64,
    granule_rows: f64,
    /// For each row of the sample, whether the index has it.
    has_row: Vec<bool>,
    /// The sample's entries in order, for an index of tokens.
    postings: Option<RecordBatch>,
}

/// Builds, caches and costs the candidates for one table.
pub(super) struct Evaluator<'a> {
    pub sample: Sample,
    pub session: &'a SessionState,
    columns: TableColumns,
    hypothetical: &'a Snapshot,
    candidates: HashMap<Design, Option<Arc<Candidate>>>,
}

impl<'a> Evaluator<'a> {
    pub fn new(columns: TableColumns, hypothetical: &'a Snapshot, sample: Sample, session: &'a SessionState) -> Self {
        Self { sample, session, columns, hypothetical, candidates: HashMap::new() }
    }

    pub fn table_bytes(&self) -> f64 {
        self.hypothetical.average_file.bytes * self.hypothetical.listing.files.len() as f64
    }

    /// The candidate for `design`, or `None` if no such index could be created.
    pub async fn candidate(&mut self, design: Design) -> Option<Arc<Candidate>> {
        if !self.candidates.contains_key(&design) {
            let built = self.build_candidate(&design).await.ok().flatten();
            self.candidates.insert(design.clone(), built.map(Arc::new));
        }
        self.candidates[&design].clone()
    }

    async fn build_candidate(&self, design: &Design) -> Result<Option<Candidate>> {
        let spec = self.to_spec(design)?;
        let definition = Definition::try_new(&spec, &find_kind(design.kind)?, &self.columns, self.session)?;
        let bound = bind(definition, &self.columns, self.session)?;
        let every_row = Some(vec![true; self.sample.rows]);
        let Some(has_row) = bound.predicate.as_ref().map_or(every_row, |predicate| self.sample.passing(predicate))
        else {
            return Ok(None);
        };
        let entries = self.sorted_entries(&bound).await?;
        let bytes = encoded_bytes(&entries, &bound)? as f64;
        let postings =
            bound.definition.has_postings().then(|| entries.column(entries.num_columns() - 1).as_binary::<i32>());
        let granules = postings.and_then(|postings| Granules::decode(postings.iter().next()??, None));
        Ok(Some(Candidate {
            design: design.clone(),
            spec,
            bytes: bytes * self.sample.scale(),
            entries: entries.num_rows().max(1) as f64 * self.sample.scale(),
            granule_rows: granules.map_or(1.0, |granules| granules.granule_rows().into()),
            has_row,
            postings: postings.map(|_| entries.clone()),
            index: self.hypothetical.hypothetical_index(bound)?,
        }))
    }

    /// Converts a design to a spec. Each expression is printed and parsed again, so that the estimate is for exactly
    /// what the suggested SQL would create.
    fn to_spec(&self, design: &Design) -> Result<IndexSpec> {
        let schema = DFSchema::try_from(self.columns.schema.clone())?;
        let clause = |expr: &Expr| {
            let Clause { sql, .. } = expr.clone().into();
            Result::<_>::Ok(Clause { expr: self.session.create_logical_expr(&sql, &schema)?, sql })
        };
        let in_table_order = self.columns.schema.fields().iter().map(|field| field.name());
        Ok(IndexSpec {
            kind: design.kind,
            keys: design
                .keys
                .iter()
                .map(|key| clause(key).map(|key| KeySpec { key, descending: false }))
                .try_collect()?,
            include: in_table_order.filter(|name| design.include.contains(*name)).cloned().collect(),
            predicate: design.predicate.as_ref().map(clause).transpose()?,
            layout: if design.is_btree { IndexLayout::BTree } else { IndexLayout::Hash },
            ..IndexSpec::new("suggested")
        })
    }

    async fn sorted_entries(&self, index: &BoundIndex) -> Result<RecordBatch> {
        let mut batches = self.sample.batches.clone();
        if index.definition.has_postings() {
            batches = renumber_as_one_file(batches)?;
        }
        let rows = MemorySourceConfig::try_new_exec(&[batches], self.sample.schema.clone(), None)?;
        let entries =
            collect(rows_to_entries(rows, index, 1, self.session.execution_props())?, self.session.task_ctx()).await?;
        let entries = concat_batches(&index.entry_schema, &entries)?;
        let keys = entries.columns()[..index.file_id_position() + 2].iter();
        let keys = keys.map(|key| SortColumn { values: key.clone(), options: None }).collect_vec();
        Ok(take_record_batch(&entries, &lexsort_to_indices(&keys, None)?)?)
    }

    /// Estimates `scan` with `candidate`. `None` unless the candidate would serve it, and gain enough.
    pub fn estimate(&mut self, candidate: &Candidate, scan: &SlowScan) -> Result<Option<WhatIfEstimate>> {
        let sample = &mut self.sample;
        let table_rows = sample.table_rows;
        let found = |lookup: &Lookup| {
            let rows = match candidate.index.kind.is_ordered() {
                true => candidate.estimate_key_rows(lookup, scan, sample)?,
                false => candidate.estimate_token_rows(&scan.what_if.request, sample)?,
            };
            let is_ordered = lookup.first.is_some_and(|first| first.order.is_some());
            (rows <= MAX_LOOKUP_SELECTIVITY * table_rows || is_ordered).then_some(SampledLookup {
                rows,
                table_rows,
                index_entries: candidate.entries,
                entry_bytes: candidate.bytes / candidate.entries,
                granule_rows: candidate.granule_rows,
            })
        };
        let weighed = scan.what_if.estimate(&candidate.index, self.session.execution_props(), found)?;
        Ok(weighed.filter(|estimate| {
            estimate.milliseconds_before >= MIN_SPEEDUP * estimate.milliseconds.max(FAST_ENOUGH_MILLIS)
        }))
    }
}

impl Candidate {
    /// Estimates the rows that `lookup` finds. It uses each leading key with listed values, and the range of the next.
    fn estimate_key_rows(&self, lookup: &Lookup, scan: &SlowScan, sample: &mut Sample) -> Option<f64> {
        let listed = lookup.key_sets.iter().map_while(count_values).collect_vec();
        let searched = self.index.bound.keys().iter().take(listed.len() + 1);
        let keys: Vec<_> = searched.map(|key| sample.values_of(key)).collect::<Option<_>>()?;
        let rows = || self.has_row.iter().positions(|has| *has);
        let is_hit = |row: &usize| keys.iter().zip(&lookup.key_sets).all(|(values, set)| set.contains(&values[*row]));
        let rare = || match listed.len() {
            0 => sample.scale(),
            count => {
                let key_at = |row: usize| keys[..count].iter().map(|values| &values[row]).collect_vec();
                sample.estimate_rare_key_rows(rows().map(key_at))
                    * listed.iter().map(|count| *count as f64).product::<f64>()
            }
        };
        // A key that was drawn from the sample has one hit there for certain, which stands for no other row.
        let is_made_up = scan.made_up_filters.iter().any(|filter| contains(filter, &self.design.keys[0]));
        let drawn = listed.first().copied().filter(|_| is_made_up).unwrap_or(0);
        let hits = rows().filter(is_hit).count();
        Some(sample.estimate_rows(hits.saturating_sub(drawn), rare).max(hits as f64))
    }

    /// Estimates the rows that a token search finds. Each matching granule counts as one row, even if none passes.
    fn estimate_token_rows(&self, request: &BoundRequest, sample: &Sample) -> Option<f64> {
        let tokenizer = self.index.kind.tokenizer()?;
        let key = &self.index.bound.keys()[0];
        let token_queries = request
            .row_filters
            .iter()
            .map(|filter| TokenFilter::of(filter, key, tokenizer, &request.schema).token_query);
        let rows = matching_rows(&TokenQuery::all(token_queries), self.postings.as_ref()?, sample.rows as u32);
        // For tokens that the sample lacks, guess midway between one row and the most that the sample could miss.
        let granules =
            sample.estimate_rows((rows.len() as f64 / self.granule_rows).ceil() as usize, || sample.scale().sqrt());
        // Once most granules have the tokens, their count no longer tells how many rows do.
        Some(if 2 * rows.len() as usize > sample.rows { sample.table_rows } else { granules })
    }
}

/// The sample's rows whose granules match the token query.
fn matching_rows(token_query: &TokenQuery, entries: &RecordBatch, rows: u32) -> RoaringBitmap {
    let of = |part| matching_rows(part, entries, rows);
    let mut found = RoaringBitmap::new();
    match token_query {
        TokenQuery::All(parts) => {
            found.insert_range(0..rows);
            parts.iter().for_each(|part| found &= of(part));
        }
        TokenQuery::Any(parts) => parts.iter().for_each(|part| found |= of(part)),
        TokenQuery::Token(token) => {
            let [tokens, postings] = [0, 3].map(|column| entries.column(column).as_binary::<i32>());
            let first = partition_point(0, entries.num_rows(), |entry| tokens.value(entry) < token.as_slice());
            for entry in (first..entries.num_rows()).take_while(|entry| tokens.value(*entry) == token.as_slice()) {
                let start = entries.column(2).as_primitive::<Int64Type>().value(entry) as u32;
                for span in Granules::decode(postings.value(entry), None).iter().flat_map(Granules::rows) {
                    found.insert_range(start + span.start as u32..start + span.end as u32);
                }
            }
        }
    }
    found
}

/// Renumbers the rows as if they were consecutive in one file, so that row spans are as long as a real table's.
fn renumber_as_one_file(batches: Vec<RecordBatch>) -> Result<Vec<RecordBatch>> {
    let mut next = 0;
    let renumbered = |batch: RecordBatch| {
        let numbers = next..next + batch.num_rows() as i64;
        next = numbers.end;
        let lineage: [ArrayRef; 2] =
            [Arc::new(UInt32Array::from_value(0, batch.num_rows())), Arc::new(Int64Array::from_iter_values(numbers))];
        Ok(RecordBatch::try_new(batch.schema(), [&batch.columns()[..batch.num_columns() - 2], &lineage].concat())?)
    };
    batches.into_iter().map(renumbered).collect()
}
