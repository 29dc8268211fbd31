//! From a token query to the rows that match it.
//!
//! This runs while a query is planned. Reading postings takes a small part of the time that fetching their rows would,
//! and only they can tell how many rows several tokens have in common.

use std::collections::btree_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::error::Result;
use futures::future::{BoxFuture, try_join_all};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::matches::{MatchedGranules, Matches};
use super::search::Lookup;
use super::spawn::CONCURRENT_REQUESTS;
use crate::error::failure;
use crate::key::{KeyRange, Value};
use crate::kind::{Granules, Token, TokenQuery};
use crate::store::{BLOCKS_PER_READ, BlockRead, Directory, EntryColumns, RowAddress, SegmentRead};

/// Where rows are rechecked anyway, more tokens than this seldom rule out any more rows.
const RAREST_TOKENS: usize = 24;
/// A token with more blocks than this in a segment is read in long runs, and not kept in the cache.
const CACHED_BLOCKS: usize = 8;

/// The blocks of one segment that may hold a token.
struct SegmentBlocks {
    read: SegmentRead,
    directory: Arc<Directory>,
    blocks: Vec<BlockRead>,
}

struct TokenLocation {
    segments: Vec<SegmentBlocks>,
    /// Prefetched on a remote store, where each request has a long wait.
    entries: OnceCell<Vec<RecordBatch>>,
}

struct TokenSearch<'a> {
    lookup: &'a Lookup,
    tokens: HashMap<Token, TokenLocation>,
    columns: EntryColumns,
    /// With so few granules left, no more tokens are read.
    enough_granules: u64,
    /// The position of each segment that has been read, and the number of each of its blocks.
    blocks_read: Mutex<BTreeSet<[usize; 2]>>,
}

impl Lookup {
    /// Finds the rows that match `token_query`, or a superset unless `wants_exact`. Drops tokens if needed to read at
    /// most `budget` blocks, and returns `None` if that leaves no token.
    pub async fn search(&self, token_query: TokenQuery, wants_exact: bool, budget: usize) -> Result<Option<Matches>> {
        let started = Instant::now();
        let locate = |token: &Token| {
            let token = token.clone();
            async move { self.locate(&token).await.map(|located| (token, located)) }
        };
        let located = token_query.tokens().into_iter().unique().map(locate).collect_vec();
        let schema = self.index.bound.entry_schema.clone();
        let search = TokenSearch {
            lookup: self,
            tokens: stream::iter(located).buffer_unordered(CONCURRENT_REQUESTS).try_collect().await?,
            columns: EntryColumns { positions: (0..schema.fields().len()).collect(), schema },
            enough_granules: (!wants_exact).into(),
            blocks_read: Mutex::default(),
        };
        let asked = token_query.tokens().len();
        let token_query = search.rarest_first(token_query, if wants_exact { usize::MAX } else { RAREST_TOKENS });
        let token_query = token_query
            .within(budget, &|token| search.tokens[token].segments.iter().map(|segment| segment.blocks.len()).sum());
        if token_query.matches_all() {
            return Ok(None);
        }
        if !self.index.segments.folder.is_local() {
            let reads = token_query.tokens().into_iter().map(|token| search.prefetch(token)).collect_vec();
            stream::iter(reads).buffer_unordered(CONCURRENT_REQUESTS).try_collect::<()>().await?;
        }
        let found = search.evaluate(&token_query, None).await?;
        let blocks_read = search.blocks_read.into_inner();
        let segments = blocks_read.iter().map(|[segment, _]| &self.index.manifest.segments[*segment]);
        let groups = segments.filter(|segment| !segment.is_in_memory()).map(|segment| segment.group);
        Ok(Some(Matches {
            is_exact: wants_exact && token_query.tokens().len() == asked,
            granules: granules_in(&found),
            rows: found.values().map(Granules::most_rows).sum(),
            file_groups_read: groups.dedup().count(),
            blocks_read: blocks_read.len(),
            search_time: started.elapsed(),
            found,
        }))
    }

    async fn locate(&self, token: &Token) -> Result<TokenLocation> {
        let (index, manifest) = (&self.index, &self.index.manifest);
        let range = KeyRange { prefix: vec![Value::bytes(token.clone())], bounds: None };
        let search_segment = |read: SegmentRead| async move {
            let directory = index.segments.directory(&manifest.segments[read.segment]).await?;
            Result::<_>::Ok(SegmentBlocks { blocks: directory.search(read.ranges()), directory, read })
        };
        let reads = manifest.grouping.route(&index.bound, &manifest.segments, vec![range]);
        Ok(TokenLocation {
            segments: try_join_all(reads.into_iter().map(search_segment)).await?,
            entries: OnceCell::new(),
        })
    }
}

impl TokenSearch<'_> {
    /// Sorts the parts of each `AND` by the length of their postings, and keeps the `most` shortest.
    fn rarest_first(&self, token_query: TokenQuery, most: usize) -> TokenQuery {
        let each = |parts: Vec<TokenQuery>| parts.into_iter().map(|part| self.rarest_first(part, most));
        match token_query {
            TokenQuery::Token(_) => token_query,
            TokenQuery::Any(parts) => TokenQuery::Any(each(parts).collect()),
            TokenQuery::All(parts) => {
                // Lengths are not negative, so their bits sort as they do.
                let sorted = each(parts).sorted_by_cached_key(|part| self.postings_length(part).to_bits());
                TokenQuery::All(sorted.take(most).collect())
            }
        }
    }

    /// Estimates the length of the postings in blocks, which all hold about as many bytes.
    fn postings_length(&self, token_query: &TokenQuery) -> f64 {
        let segment_length = |SegmentBlocks { read, directory, blocks }: &SegmentBlocks| {
            let entries = |block: &BlockRead| f64::from(directory.blocks[block.block].entries);
            blocks.iter().map(|block| directory.estimate(block, read.ranges()) / entries(block)).fold(0.0, |a, b| a + b)
        };
        match token_query {
            TokenQuery::Token(token) => self.tokens[token].segments.iter().map(segment_length).fold(0.0, |a, b| a + b),
            TokenQuery::Any(parts) => parts.iter().map(|part| self.postings_length(part)).fold(0.0, |a, b| a + b),
            TokenQuery::All(parts) => parts.iter().map(|part| self.postings_length(part)).fold(f64::MAX, f64::min),
        }
    }

    /// Finds the granules that match `token_query`, within `among` if that is given.
    fn evaluate<'a>(
        &'a self,
        token_query: &'a TokenQuery,
        among: Option<&'a MatchedGranules>,
    ) -> BoxFuture<'a, Result<MatchedGranules>> {
        async move {
            let mut found = MatchedGranules::new();
            match token_query {
                TokenQuery::Token(token) => match self.tokens[token].entries.get() {
                    Some(entries) => self.decode(entries, among, &mut found)?,
                    None => self.decode(&self.entries(token).await?, among, &mut found)?,
                },
                TokenQuery::Any(parts) => {
                    for part in parts {
                        self.evaluate(part, among)
                            .await?
                            .into_iter()
                            .for_each(|(first, granules)| unite(&mut found, first, granules));
                    }
                }
                TokenQuery::All(parts) => {
                    for (position, part) in parts.iter().enumerate() {
                        found = self.evaluate(part, if position == 0 { among } else { Some(&found) }).await?;
                        if granules_in(&found) <= self.enough_granules {
                            break;
                        }
                    }
                }
            }
            Ok(found)
        }
        .boxed()
    }

    fn decode(
        &self,
        entries: &[RecordBatch],
        among: Option<&MatchedGranules>,
        found: &mut MatchedGranules,
    ) -> Result<()> {
        for batch in entries {
            for (first, postings) in RowAddress::all_in(batch, 1).zip(batch.column(3).as_binary::<i32>()) {
                let left = among.map(|among| among.get(&first));
                if matches!(left, Some(None)) || !self.lookup.files.contains(first.file) {
                    continue;
                }
                let granules = postings
                    .and_then(|bytes| Granules::decode(bytes, left.flatten()))
                    .ok_or_else(|| failure!(Damaged, "it has malformed postings"))?;
                unite(found, first, granules);
            }
        }
        Ok(())
    }

    async fn prefetch(&self, token: &Token) -> Result<()> {
        self.tokens[token].entries.get_or_try_init(|| self.entries(token)).await.map(drop)
    }

    async fn entries(&self, token: &Token) -> Result<Vec<RecordBatch>> {
        let index = &self.lookup.index;
        let mut reads = Vec::new();
        for SegmentBlocks { read, directory, blocks } in &self.tokens[token].segments {
            self.blocks_read.lock().extend(blocks.iter().map(|block| [read.segment, block.block]));
            let (reader, segment, ranges) = (&index.segments, &index.manifest.segments[read.segment], read.ranges());
            if blocks.len() <= CACHED_BLOCKS {
                reads.extend(
                    blocks
                        .iter()
                        .map(|block| reader.cached_entries(segment, directory, block, ranges, &self.columns).boxed()),
                );
            } else {
                reads.extend(
                    blocks.chunks(BLOCKS_PER_READ).map(|run| reader.entries(segment, directory, run, ranges).boxed()),
                );
            }
        }
        try_join_all(reads).await
    }
}

fn unite(found: &mut MatchedGranules, first: RowAddress, granules: Granules) {
    match found.entry(first) {
        Entry::Occupied(mut known) => known.get_mut().numbers |= granules.numbers,
        Entry::Vacant(_) if granules.numbers.is_empty() => {}
        Entry::Vacant(room) => _ = room.insert(granules),
    }
}

fn granules_in(found: &MatchedGranules) -> u64 {
    found.values().map(|granules| granules.numbers.len()).sum()
}
