//! How one snapshot serves a form: the planner's choice, compiled once for all values that it holds for.

use std::sync::{Arc, Weak};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::filter::batch_filter;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::form::{Form, with_values};
use super::free_keys::FreeKey;
use crate::batch::{allowance, batch_of};
use crate::cache::Identity;
use crate::dialect::rewritten;
use crate::key::ValueSet;
use crate::lookup::{Lookup, Matches, PointFinder, RowFetcher};
use crate::plan::Intent;
use crate::plan::choose::{Access, NEEDLE_ROWS, Request, RowSource, obvious_access};
use crate::plan::provider::{exactly_applied, positions_in};
use crate::predicate::{compile, conjoin, guarded};
use crate::runtime::Snapshot;
use crate::table::DataReader;

/// A larger result is left to a plan, which streams it.
const LARGEST_RESULT: usize = 16 << 20;

/// It holds nothing of its snapshot, which it may outlast in the cache.
#[derive(Debug)]
pub(super) struct Recipe {
    snapshot: Identity<Snapshot>,
    /// Those that it was proved for.
    values: Vec<ScalarValue>,
    free_keys: Vec<FreeKey>,
    /// The index's position in the snapshot.
    slot: usize,
    files: RoaringBitmap,
    key_sets: Vec<ValueSet>,
    parts: Vec<Vec<ValueSet>>,
    matches: Option<Arc<Matches>>,
    finder: PointFinder,
    /// What entries give: the rows themselves, or their addresses and the columns to carry.
    outputs: Vec<Arc<dyn PhysicalExpr>>,
    output_schema: SchemaRef,
    fetch: Option<Fetch>,
    /// The table's columns that the rows have.
    columns: Vec<usize>,
    residual: Option<Arc<dyn PhysicalExpr>>,
}

#[derive(Debug)]
struct Fetch {
    data: Weak<DataReader>,
    fetched: Vec<usize>,
    outputs: Vec<usize>,
    schema: SchemaRef,
    /// A key with more rows must be weighed against the scan again.
    most_rows: usize,
    granule_rows: usize,
}

impl Recipe {
    /// `None` unless one tiny lookup is plainly the best way to all of the rows.
    pub async fn try_new(
        form: &Form,
        values: &[ScalarValue],
        snapshot: &Arc<Snapshot>,
        session: &dyn Session,
    ) -> Result<Option<Self>> {
        let table = form.table.columns();
        let schema = Arc::new(DFSchema::try_from(table.schema.clone())?);
        let filter = |own| exactly_applied(&rewritten(with_values(own, values)?, &schema, session)?, &schema, session);
        let filters = form.conditions.iter().map(filter);
        let Some(filters) = filters.collect::<Result<Option<Vec<_>>>>()? else {
            return Ok(None);
        };
        let request = Request::try_new(&table, snapshot, &filters, form.columns(), Intent::default())?;
        let request = request.in_wanted_partitions(&table, snapshot, session)?;
        let Some(access @ Access { source: RowSource::Lookup(sized), .. }) =
            &obvious_access(snapshot, &request, session).await?
        else {
            return Ok(None);
        };
        let mut lookup = sized.lookup.clone();
        let Some(slot) = snapshot.indexes.iter().position(|slot| slot.name == sized.index_name()) else {
            return Ok(None);
        };
        let free_keys = FreeKey::all_of(&lookup, &access.residual, form, values, &schema, session);
        let entry = DFSchema::try_from(lookup.index.bound.entry_schema.clone())?;
        let is_free = |name: &String| free_keys.iter().any(|free| entry.field(free.key).name() == name);
        lookup.entry_filters.retain(|filter| !filter.column_refs().iter().any(|column| is_free(&column.name)));

        let columns = request.columns_with(&access.residual);
        let rows = Arc::new(table.schema.project(&columns)?);
        let (outputs, fetch) = match access.fetched.is_empty() {
            true => (columns.iter().map(|column| access.supplied[column].clone()).collect(), None),
            false => {
                let whole = snapshot.data_reader(&form.table, session).await?;
                // Only a plan can leave out a struct's other fields, which may not even be readable.
                if whole.only(&request.used_fields()).is_some() {
                    return Ok(None);
                }
                let fetch = Fetch {
                    data: Arc::downgrade(&whole),
                    outputs: positions_in(
                        &access.supplied.keys().chain(&access.fetched).copied().collect_vec(),
                        &columns,
                    ),
                    fetched: access.fetched.clone(),
                    schema: rows.clone(),
                    most_rows: 2 * NEEDLE_ROWS.max(sized.sizes.expected.entries as usize),
                    granule_rows: lookup.granule_rows(),
                };
                (access.to_carry(), Some(fetch))
            }
        };
        let props = session.execution_props();
        let finder = PointFinder::try_new(&lookup, &outputs, snapshot, props)?;
        let field = |expr: &Expr| Result::<_>::Ok(Field::new("", expr.get_type(&entry)?, true));
        let residual = conjoin(access.residual.iter().cloned());
        Ok(Some(Self {
            snapshot: Identity::of(snapshot),
            values: values.to_vec(),
            output_schema: match fetch {
                Some(_) => Arc::new(Schema::new(outputs.iter().map(field).collect::<Result<Vec<_>>>()?)),
                None => rows.clone(),
            },
            outputs: outputs.iter().map(|expr| compile(expr, finder.schema(), props)).try_collect()?,
            residual: residual.map(|residual| guarded(compile(&residual, &rows, props)?)).transpose()?,
            files: lookup.files,
            key_sets: lookup.key_sets,
            parts: lookup.parts,
            matches: lookup.matches,
            free_keys,
            slot,
            finder,
            fetch,
            columns,
        }))
    }

    /// The lookup for `values`, unless they or the snapshot need a new recipe.
    pub fn lookup_for(&self, values: &[ScalarValue], snapshot: &Arc<Snapshot>) -> Option<Lookup> {
        let is_free = |parameter| self.free_keys.iter().any(|free| free.parameter == parameter);
        // Times of different zones are equal as values.
        let is_same =
            |at: usize| values[at] == self.values[at] && values[at].data_type() == self.values[at].data_type();
        let has_its_reader = self.fetch.as_ref().is_none_or(|fetch| fetch.data.strong_count() > 0);
        (self.snapshot.is(snapshot) && has_its_reader && (0..values.len()).all(|at| is_free(at) || is_same(at)))
            .then_some(())?;
        let index = snapshot.indexes[self.slot].open.as_ref().ok()?.clone();
        let mut key_sets = self.key_sets.clone();
        for free in &self.free_keys {
            key_sets[free.key] = index.bound.key_types[free.key].only(free.value_among(values)?);
        }
        let (files, parts, matches) = (self.files.clone(), self.parts.clone(), self.matches.clone());
        Some(Lookup { index, files, key_sets, parts, entry_filters: Vec::new(), first: None, matches })
    }

    /// `None` if there are more than it was weighed for. Its own values can have any number, unless a limit could
    /// spare their fetch.
    pub async fn entries(
        &self,
        lookup: &Lookup,
        form: &Form,
        snapshot: &Snapshot,
        is_new: bool,
    ) -> Result<Option<RecordBatch>> {
        let Some(mut entries) = self.finder.entries(lookup, snapshot).await? else {
            return Ok(None);
        };
        if let Some(limit) =
            form.unordered_limit().filter(|limit| self.residual.is_none() && *limit < entries.num_rows())
        {
            entries = entries.slice(0, limit);
        }
        let is_weighed = is_new && !form.has_limit();
        Ok(self
            .fetch
            .as_ref()
            .is_none_or(|fetch| is_weighed || entries.num_rows() <= fetch.most_rows)
            .then_some(entries))
    }

    /// The result. `None` if it is too large to be held.
    pub async fn rows(
        &self,
        entries: RecordBatch,
        form: &Form,
        snapshot: &Arc<Snapshot>,
        task: impl FnOnce() -> Arc<TaskContext>,
    ) -> Result<Option<Vec<RecordBatch>>> {
        let count = entries.num_rows();
        if count == 0 {
            return Ok(Some(Vec::new()));
        }
        let outputs = self.outputs.iter().map(|expr| expr.evaluate(&entries)?.into_array(count));
        let outputs = batch_of(self.output_schema.clone(), outputs.try_collect()?, count)?;
        let rows = match &self.fetch {
            Some(fetch) => Box::pin(fetch.rows(outputs, snapshot, task())).await?,
            None => Some(vec![outputs]),
        };
        let Some(mut rows) = rows else {
            return Ok(None);
        };
        if let Some(residual) = &self.residual {
            rows = rows.iter().map(|batch| batch_filter(batch, residual)).try_collect()?;
        }
        form.finish(rows, &self.columns).map(Some)
    }
}

impl Fetch {
    async fn rows(
        &self,
        entries: RecordBatch,
        snapshot: &Arc<Snapshot>,
        task: Arc<TaskContext>,
    ) -> Result<Option<Vec<RecordBatch>>> {
        let Some(data) = self.data.upgrade() else {
            return Ok(None);
        };
        let fetcher = Arc::new(RowFetcher {
            snapshot: snapshot.clone(),
            data,
            fetched: self.fetched.clone(),
            outputs: self.outputs.clone(),
            schema: self.schema.clone(),
            bounds: Vec::new(),
            granule_rows: self.granule_rows,
        });
        let mut room = LARGEST_RESULT.min(allowance(&task));
        let mut batches =
            fetcher.rows(stream::iter([Ok(entries)]).boxed(), None, task, &ExecutionPlanMetricsSet::new(), 0);
        let mut rows = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            let Some(left) = room.checked_sub(batch.get_array_memory_size()) else {
                return Ok(None);
            };
            room = left;
            rows.push(batch);
        }
        Ok(Some(rows))
    }
}
