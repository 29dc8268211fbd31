//! Cutting a file's rows into stretches, and making the entries of each.
//!
//! Where a stretch ends depends on the rows alone, and not on batches, cores or memory, so that `VERIFY` makes the
//! very same entries again.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryBuilder, Int64Array, RecordBatch, UInt32Array};
use datafusion::arrow::datatypes::{Int64Type, SchemaRef};
use datafusion::common::HashMap;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::postings::Grain;
use super::{Token, Tokenizer};
use crate::batch::{Batches, compact};
use crate::store::RowAddress;

/// A stretch is held in memory. A longer one would make fewer entries.
const STRETCH_BYTES: usize = 4 << 20;
/// Its postings and entries take as much again each.
const COPIES: usize = 3;
/// Fetching one row decodes many times this much around it anyway.
const GRANULE_BYTES: usize = 2 << 10;
/// Past this many distinct tokens, those so far are given out. A token can thus have several entries in a stretch.
const HELD_TOKENS: usize = 100_000;
const BATCH_ENTRIES: usize = 8_192;

/// Rows that follow each other in one file. Under a predicate, some between them are missing.
pub(crate) struct Stretch {
    first: RowAddress,
    grain: Grain,
    weight: usize,
    /// Each is `(key, file_id, row_number)`.
    parts: Vec<RecordBatch>,
}

/// A token, and the ascending granules that have it.
pub(crate) struct Posting {
    token: Token,
    granules: Vec<u16>,
}

pub(crate) type Postings = Box<dyn Iterator<Item = Posting> + Send>;

/// Takes the tokens of one row after another, in whatever form is quickest to hash.
pub(crate) struct Collector<T> {
    granule: u16,
    granules_of: HashMap<T, Vec<u16>>,
}

impl<T: Hash + Eq> Collector<T> {
    #[inline]
    pub fn post<Q: Hash + Eq + ToOwned<Owned = T> + ?Sized>(&mut self, token: &Q)
    where
        T: Borrow<Q>,
    {
        match self.granules_of.get_mut(token) {
            Some(granules) if granules.last() == Some(&self.granule) => {}
            Some(granules) => granules.push(self.granule),
            None => _ = self.granules_of.insert(token.to_owned(), vec![self.granule]),
        }
    }
}

impl Stretch {
    /// `post` is given each key in turn, and `spell` turns what it posts into tokens.
    pub fn postings<T: Hash + Eq + Send + 'static>(
        self,
        mut post: impl FnMut(&dyn Array, usize, &mut Collector<T>) + Send + 'static,
        spell: fn(T) -> Token,
    ) -> Postings {
        let Self { first, grain, parts, .. } = self;
        let mut rows = (0..parts.len()).flat_map({
            let lengths = parts.iter().map(RecordBatch::num_rows).collect_vec();
            move |part| std::iter::repeat(part).zip(0..lengths[part])
        });
        let next_tokens = move || {
            let mut collector = Collector { granule: 0, granules_of: HashMap::default() };
            while collector.granules_of.len() < HELD_TOKENS
                && let Some((part, row)) = rows.next()
            {
                let number = parts[part].column(2).as_primitive::<Int64Type>().value(row) as u64;
                collector.granule = (number - first.row) as u16 / u16::from(grain.granule_rows);
                post(parts[part].column(0), row, &mut collector);
            }
            Some(collector.granules_of).filter(|tokens| !tokens.is_empty())
        };
        let tokens = std::iter::from_fn(next_tokens).flatten();
        Box::new(tokens.map(move |(token, granules)| Posting { token: spell(token), granules }))
    }

    fn entries(
        mut self,
        tokenizer: &dyn Tokenizer,
        schema: SchemaRef,
    ) -> impl Iterator<Item = Result<RecordBatch>> + use<> {
        let fitting = GRANULE_BYTES * (usize::from(self.grain.last_row) + 1) / self.weight.max(1);
        self.grain.granule_rows = fitting.clamp(1, tokenizer.most_granule_rows().into()) as u8;
        let Self { first, grain, .. } = self;
        let mut postings = tokenizer.postings(self).fuse();
        std::iter::from_fn(move || {
            let (mut tokens, mut lists, mut bytes) = (BinaryBuilder::new(), BinaryBuilder::new(), Vec::new());
            for Posting { token, granules } in postings.by_ref().take(BATCH_ENTRIES) {
                bytes.clear();
                grain.encode(&granules, &mut bytes);
                tokens.append_value(token);
                lists.append_value(&bytes);
            }
            let tokens = Some(tokens.finish()).filter(|tokens| !tokens.is_empty())?;
            let files = UInt32Array::from_value(first.file, tokens.len());
            let rows = Int64Array::from_value(first.row as i64, tokens.len());
            let columns: [ArrayRef; 4] = [Arc::new(tokens), Arc::new(files), Arc::new(rows), Arc::new(lists.finish())];
            Some(RecordBatch::try_new(schema.clone(), columns.into()).map_err(Into::into))
        })
    }
}

/// The entries, of `schema`, of `rows`: those of whole files, in order. Up to `lanes` stretches are read at once.
pub(super) fn entries_of(
    rows: Batches,
    tokenizer: &'static dyn Tokenizer,
    schema: SchemaRef,
    lanes: usize,
    context: &TaskContext,
) -> Batches {
    // A stretch cannot be made shorter. If the pool has no room for it, the sort after it has little either, and spills.
    let memory = MemoryConsumer::new("IndexBuild stretches").register(context.memory_pool());
    let _ = memory.try_grow(lanes * COPIES * STRETCH_BYTES);
    let cut = move |open: &mut Option<Stretch>, batch: Option<Result<RecordBatch>>| {
        let ended = match batch {
            Some(batch) => batch.and_then(compact).map(|batch| extend(open, &batch, tokenizer)),
            None => Ok(open.take().into_iter().collect()),
        };
        std::future::ready(Some(ended.map(|ended| stream::iter(ended).map(Result::<_>::Ok))))
    };
    let start = move |stretch: Stretch| {
        let schema = schema.clone();
        let task = SpawnedTask::spawn(async move {
            let mut batches = stretch.entries(tokenizer, schema);
            batches.by_ref().take(HELD_TOKENS / BATCH_ENTRIES).collect_vec().into_iter().chain(batches)
        });
        async {
            task.join_unwind().await.map(stream::iter).map_err(|error| DataFusionError::ExecutionJoin(error.into()))
        }
    };
    let stretches = rows.map(Some).chain(stream::iter([None])).scan(None, cut).try_flatten();
    stretches.map_ok(start).try_buffered(lanes).try_flatten().inspect(move |_| _ = &memory).boxed()
}

/// Adds `rows` to the `open` stretch, and to new ones as each ends. Returns those that have.
fn extend(open: &mut Option<Stretch>, rows: &RecordBatch, tokenizer: &dyn Tokenizer) -> Vec<Stretch> {
    let mut ended = Vec::new();
    let mut start = 0;
    let mut take_up_to = |stretch: &mut Stretch, end: usize| {
        stretch.parts.extend((start < end).then(|| rows.slice(start, end - start)));
        start = end;
    };
    for (row, address) in RowAddress::all_in(rows, 1).enumerate() {
        let is_full = |own: &mut Stretch| {
            own.weight >= STRETCH_BYTES
                || own.first.file != address.file
                || address.row - own.first.row > u16::MAX.into()
        };
        if let Some(mut full) = open.take_if(is_full) {
            take_up_to(&mut full, row);
            ended.push(full);
        }
        let grain = Grain { granule_rows: 1, last_row: 0 };
        let stretch = open.get_or_insert_with(|| Stretch { first: address, grain, weight: 0, parts: Vec::new() });
        stretch.grain.last_row = (address.row - stretch.first.row) as u16;
        stretch.weight += tokenizer.weight(rows.column(0), row);
    }
    if let Some(stretch) = open {
        take_up_to(stretch, rows.num_rows());
    }
    ended
}
