//! Cutting a file's rows into row spans, and making the entries of each.
//!
//! Where a span ends depends only on the rows, and not on batches, cores or memory, so that `VERIFY` makes exactly the
//! same entries again.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryBuilder, Int64Array, RecordBatch, UInt32Array};
use datafusion::arrow::datatypes::{Int64Type, SchemaRef};
use datafusion::common::HashMap;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::postings::SpanLayout;
use super::{Token, Tokenizer};
use crate::batch::{Batches, compact};
use crate::error::join_error;
use crate::store::RowAddress;

/// The key bytes at which a span ends. A span is held in memory, but longer ones make fewer entries.
const SPAN_BYTES: usize = 4 << 20;
/// A span's postings and its entries each take as much memory again.
const COPIES: usize = 3;
/// The key bytes in a granule. Fetching one row decodes many times this much around it anyway.
const GRANULE_BYTES: usize = 2 << 10;
/// Postings are flushed at this many distinct tokens, so a token can have several entries in a span.
const MAX_BUFFERED_TOKENS: usize = 100_000;
const BATCH_ENTRIES: usize = 8_192;

/// Up to 65,536 consecutive rows of one file. A partial index leaves out those that fail its predicate.
pub(crate) struct RowSpan {
    first: RowAddress,
    layout: SpanLayout,
    key_bytes: usize,
    /// Batches of `(key, file_id, row_number)`.
    parts: Vec<RecordBatch>,
}

/// A token, and the ascending granules that have it.
pub(crate) struct Posting {
    token: Token,
    granules: Vec<u16>,
}

pub(crate) type Postings = Box<dyn Iterator<Item = Posting> + Send>;

/// Collects the tokens of one row after another. `T` is whichever form of a token is quickest to hash.
pub(crate) struct TokenCollector<T> {
    granule: u16,
    granules_by_token: HashMap<T, Vec<u16>>,
}

impl<T: Hash + Eq> TokenCollector<T> {
    #[inline]
    pub fn add<Q: Hash + Eq + ToOwned<Owned = T> + ?Sized>(&mut self, token: &Q)
    where
        T: Borrow<Q>,
    {
        match self.granules_by_token.get_mut(token) {
            Some(granules) if granules.last() == Some(&self.granule) => {}
            Some(granules) => granules.push(self.granule),
            None => _ = self.granules_by_token.insert(token.to_owned(), vec![self.granule]),
        }
    }
}

impl RowSpan {
    /// Builds the span's postings. `tokenize` is given each key in turn, and `to_token` encodes what it collects.
    pub fn postings<T: Hash + Eq + Send + 'static>(
        self,
        mut tokenize: impl FnMut(&dyn Array, usize, &mut TokenCollector<T>) + Send + 'static,
        to_token: fn(T) -> Token,
    ) -> Postings {
        let Self { first, layout, parts, .. } = self;
        let lengths = parts.iter().map(RecordBatch::num_rows).collect_vec();
        let mut rows = (0..parts.len()).flat_map(move |part| std::iter::repeat(part).zip(0..lengths[part]));
        let next_tokens = move || {
            let mut collector = TokenCollector { granule: 0, granules_by_token: HashMap::default() };
            while collector.granules_by_token.len() < MAX_BUFFERED_TOKENS
                && let Some((part, row)) = rows.next()
            {
                let number = parts[part].column(2).as_primitive::<Int64Type>().value(row) as u64;
                collector.granule = (number - first.row) as u16 / u16::from(layout.granule_rows);
                tokenize(parts[part].column(0), row, &mut collector);
            }
            Some(collector.granules_by_token).filter(|tokens| !tokens.is_empty())
        };
        let tokens = std::iter::from_fn(next_tokens).flatten();
        Box::new(tokens.map(move |(token, granules)| Posting { token: to_token(token), granules }))
    }

    fn entries(
        mut self,
        tokenizer: &dyn Tokenizer,
        schema: SchemaRef,
    ) -> impl Iterator<Item = Result<RecordBatch>> + use<> {
        let fitting = GRANULE_BYTES * (usize::from(self.layout.last_row) + 1) / self.key_bytes.max(1);
        self.layout.granule_rows = fitting.clamp(1, tokenizer.max_granule_rows().into()) as u8;
        let Self { first, layout, .. } = self;
        let mut postings = tokenizer.postings(self).fuse();
        std::iter::from_fn(move || {
            let (mut tokens, mut lists, mut bytes) = (BinaryBuilder::new(), BinaryBuilder::new(), Vec::new());
            for Posting { token, granules } in postings.by_ref().take(BATCH_ENTRIES) {
                bytes.clear();
                layout.encode(&granules, &mut bytes);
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

/// Turns `rows`, which are whole files in order, into entries of `schema`. Up to `lanes` spans are tokenized at once.
pub(super) fn tokenize_rows(
    rows: Batches,
    tokenizer: &'static dyn Tokenizer,
    schema: SchemaRef,
    lanes: usize,
    context: &TaskContext,
) -> Batches {
    // A span cannot be made shorter, so go on even if the pool has no room. The sort that follows then spills.
    let memory = MemoryConsumer::new("IndexBuild stretches").register(context.memory_pool());
    let _ = memory.try_grow(lanes * COPIES * SPAN_BYTES);
    let cut = move |open: &mut Option<RowSpan>, batch: Option<Result<RecordBatch>>| {
        let ended = match batch {
            Some(batch) => batch.and_then(compact).map(|batch| extend(open, &batch, tokenizer)),
            None => Ok(open.take().into_iter().collect()),
        };
        std::future::ready(Some(ended.map(|ended| stream::iter(ended).map(Result::<_>::Ok))))
    };
    let start = move |span: RowSpan| {
        let schema = schema.clone();
        let task = SpawnedTask::spawn(async move {
            let mut batches = span.entries(tokenizer, schema);
            batches.by_ref().take(MAX_BUFFERED_TOKENS / BATCH_ENTRIES).collect_vec().into_iter().chain(batches)
        });
        async { task.join_unwind().await.map(stream::iter).map_err(join_error) }
    };
    let spans = rows.map(Some).chain(stream::iter([None])).scan(None, cut).try_flatten();
    spans.map_ok(start).try_buffered(lanes).try_flatten().inspect(move |_| _ = &memory).boxed()
}

/// Adds `rows` to the `open` span, starting a new one whenever it is full. Returns the finished spans.
fn extend(open: &mut Option<RowSpan>, rows: &RecordBatch, tokenizer: &dyn Tokenizer) -> Vec<RowSpan> {
    let mut ended = Vec::new();
    let mut start = 0;
    let mut take_up_to = |span: &mut RowSpan, end: usize| {
        span.parts.extend((start < end).then(|| rows.slice(start, end - start)));
        start = end;
    };
    for (row, address) in RowAddress::all_in(rows, 1).enumerate() {
        let is_full = |span: &mut RowSpan| {
            span.key_bytes >= SPAN_BYTES
                || span.first.file != address.file
                || address.row - span.first.row > u16::MAX.into()
        };
        if let Some(mut full) = open.take_if(is_full) {
            take_up_to(&mut full, row);
            ended.push(full);
        }
        let layout = SpanLayout { granule_rows: 1, last_row: 0 };
        let span = open.get_or_insert_with(|| RowSpan { first: address, layout, key_bytes: 0, parts: Vec::new() });
        span.layout.last_row = (address.row - span.first.row) as u16;
        span.key_bytes += tokenizer.key_bytes(rows.column(0), row);
    }
    if let Some(span) = open {
        take_up_to(span, rows.num_rows());
    }
    ended
}
