//! From a demand for tokens to the rows that meet it.
//!
//! This runs while a query is planned. Postings take a small part of the time that their rows would, and only they can
//! tell how many rows several tokens leave.

use std::collections::btree_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::error::Result;
use futures::future::{BoxFuture, try_join_all};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::matches::{Found, Matches};
use super::schedule::CONCURRENT_REQUESTS;
use super::search::Lookup;
use crate::error::failure;
use crate::key::{KeyRange, Value};
use crate::kind::{Demand, Granules, Token};
use crate::store::{BLOCKS_PER_READ, BlockRead, Directory, EntryColumns, RowAddress, SegmentRead};

/// Where rows are checked anyway, more tokens than these seldom rule out any more.
const RAREST_TOKENS: usize = 24;
/// A token with more blocks than this in a segment is read in long runs, and not kept in the cache.
const CACHED_BLOCKS: usize = 8;

/// The blocks of one segment that may have a token.
struct Place {
    read: SegmentRead,
    directory: Arc<Directory>,
    blocks: Vec<BlockRead>,
}

struct Located {
    places: Vec<Place>,
    /// Set ahead on a remote store, where each request has a long wait.
    entries: OnceCell<Vec<RecordBatch>>,
}

struct TokenSearch<'a> {
    lookup: &'a Lookup,
    tokens: HashMap<Token, Located>,
    columns: EntryColumns,
    /// With so few granules left, no more tokens are read.
    enough: u64,
    /// The position of each segment that has been read, and the number of each of its blocks.
    blocks_read: Mutex<BTreeSet<[usize; 2]>>,
}

impl Lookup {
    /// The rows that meet `demand`, and others unless it is worth being exact. If need be it asks for fewer tokens, to
    /// read at most `budget` blocks. `None` if that leaves none.
    pub async fn search(&self, demand: Demand, wants_exact: bool, budget: usize) -> Result<Option<Matches>> {
        let locate = |token: &Token| {
            let token = token.clone();
            async move { self.locate(&token).await.map(|located| (token, located)) }
        };
        let located = demand.tokens().into_iter().unique().map(locate).collect_vec();
        let schema = self.index.bound.entry_schema.clone();
        let search = TokenSearch {
            lookup: self,
            tokens: stream::iter(located).buffer_unordered(CONCURRENT_REQUESTS).try_collect().await?,
            columns: EntryColumns { positions: (0..schema.fields().len()).collect(), schema },
            enough: (!wants_exact).into(),
            blocks_read: Mutex::default(),
        };
        let asked = demand.tokens().len();
        let demand = search.rarest_first(demand, if wants_exact { usize::MAX } else { RAREST_TOKENS });
        let demand =
            demand.within(budget, &|token| search.tokens[token].places.iter().map(|own| own.blocks.len()).sum());
        if demand.is_nothing() {
            return Ok(None);
        }
        if !self.index.segments.folder.is_local() {
            let reads = demand.tokens().into_iter().map(|token| search.read_ahead(token)).collect_vec();
            stream::iter(reads).buffer_unordered(CONCURRENT_REQUESTS).try_collect::<()>().await?;
        }
        let found = search.meeting(&demand, None).await?;
        let blocks_read = search.blocks_read.into_inner();
        let groups = blocks_read.iter().map(|[segment, _]| self.index.manifest.segments[*segment].group);
        Ok(Some(Matches {
            is_exact: wants_exact && demand.tokens().len() == asked,
            granules: granules_in(&found),
            rows: found.values().map(Granules::most_rows).sum(),
            file_groups_read: groups.dedup().count(),
            blocks_read: blocks_read.len(),
            found,
        }))
    }

    async fn locate(&self, token: &Token) -> Result<Located> {
        let (index, manifest) = (&self.index, &self.index.manifest);
        let range = KeyRange { prefix: vec![Value::bytes(token.clone())], bounds: None };
        let place = |read: SegmentRead| async move {
            let directory = index.segments.directory(&manifest.segments[read.segment]).await?;
            Result::<_>::Ok(Place { blocks: directory.search(read.ranges()), directory, read })
        };
        let reads = manifest.grouping.route(&index.bound, &manifest.segments, vec![range]);
        Ok(Located { places: try_join_all(reads.into_iter().map(place)).await?, entries: OnceCell::new() })
    }
}

impl TokenSearch<'_> {
    /// Of parts that must all be met, it keeps the `most` that have the shortest postings.
    fn rarest_first(&self, demand: Demand, most: usize) -> Demand {
        let each = |parts: Vec<Demand>| parts.into_iter().map(|part| self.rarest_first(part, most));
        match demand {
            Demand::Token(_) => demand,
            Demand::Any(parts) => Demand::Any(each(parts).collect()),
            Demand::All(parts) => {
                // Lengths are not negative, so their bits are in their order.
                Demand::All(each(parts).sorted_by_cached_key(|part| self.length(part).to_bits()).take(most).collect())
            }
        }
    }

    /// In blocks, which all hold about as many bytes.
    fn length(&self, demand: &Demand) -> f64 {
        let of_place = |Place { read, directory, blocks }: &Place| {
            let entries = |block: &BlockRead| f64::from(directory.blocks[block.block].entries);
            blocks.iter().map(|block| directory.estimate(block, read.ranges()) / entries(block)).fold(0.0, |a, b| a + b)
        };
        match demand {
            Demand::Token(token) => self.tokens[token].places.iter().map(of_place).fold(0.0, |a, b| a + b),
            Demand::Any(parts) => parts.iter().map(|part| self.length(part)).fold(0.0, |a, b| a + b),
            Demand::All(parts) => parts.iter().map(|part| self.length(part)).fold(f64::MAX, f64::min),
        }
    }

    /// Those of `among`, or of all granules, that meet `demand`.
    fn meeting<'a>(&'a self, demand: &'a Demand, among: Option<&'a Found>) -> BoxFuture<'a, Result<Found>> {
        async move {
            let mut found = Found::new();
            match demand {
                Demand::Token(token) => match self.tokens[token].entries.get() {
                    Some(entries) => self.decode(entries, among, &mut found)?,
                    None => self.decode(&self.entries(token).await?, among, &mut found)?,
                },
                Demand::Any(parts) => {
                    for part in parts {
                        self.meeting(part, among)
                            .await?
                            .into_iter()
                            .for_each(|(first, own)| unite(&mut found, first, own));
                    }
                }
                Demand::All(parts) => {
                    for (position, part) in parts.iter().enumerate() {
                        found = self.meeting(part, if position == 0 { among } else { Some(&found) }).await?;
                        if granules_in(&found) <= self.enough {
                            break;
                        }
                    }
                }
            }
            Ok(found)
        }
        .boxed()
    }

    fn decode(&self, entries: &[RecordBatch], among: Option<&Found>, found: &mut Found) -> Result<()> {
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

    async fn read_ahead(&self, token: &Token) -> Result<()> {
        self.tokens[token].entries.get_or_try_init(|| self.entries(token)).await.map(drop)
    }

    async fn entries(&self, token: &Token) -> Result<Vec<RecordBatch>> {
        let index = &self.lookup.index;
        let mut reads = Vec::new();
        for Place { read, directory, blocks } in &self.tokens[token].places {
            self.blocks_read.lock().extend(blocks.iter().map(|own| [read.segment, own.block]));
            let (reader, segment, ranges) = (&index.segments, &index.manifest.segments[read.segment], read.ranges());
            if blocks.len() <= CACHED_BLOCKS {
                reads.extend(
                    blocks.iter().map(|own| reader.few_entries(segment, directory, own, ranges, &self.columns).boxed()),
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

fn unite(found: &mut Found, first: RowAddress, granules: Granules) {
    match found.entry(first) {
        Entry::Occupied(mut known) => known.get_mut().numbers |= granules.numbers,
        Entry::Vacant(_) if granules.numbers.is_empty() => {}
        Entry::Vacant(room) => _ = room.insert(granules),
    }
}

fn granules_in(found: &Found) -> u64 {
    found.values().map(|granules| granules.numbers.len()).sum()
}
