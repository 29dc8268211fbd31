//! Reading an index's entries back from its segments.

use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use roaring::RoaringBitmap;

use crate::batch::{BatchSize, Batches, Plan, allowance, map_batches, streams};
use crate::key::KeyRange;
use crate::kind::of_files;
use crate::store::{BLOCKS_PER_READ, Segment, SegmentReader};

/// Plans a read of the entries of `segments` that belong to one of `files`.
pub(super) fn read_entries(
    reader: &SegmentReader,
    segments: &[Segment],
    files: RoaringBitmap,
    partitions: usize,
    on_entries: impl Fn(usize) + Send + Sync + 'static,
) -> Result<Plan> {
    let bound = reader.index.clone();
    let reader = reader.clone();
    let segments = segments.to_vec();
    let all = streams(bound.entry_schema.clone(), partitions, move |partition, context| {
        let assigned = segments.iter().skip(partition).step_by(partitions);
        let bytes = allowance(&context) / partitions;
        let reads = assigned.map(|segment| read_whole(reader.clone(), segment.clone(), bytes)).collect_vec();
        Ok(BatchSize::of(&context).split_each(stream::iter(reads).then(|read| read).try_flatten().boxed()))
    })?;
    map_batches(all, bound.entry_schema.clone(), move |entries| {
        on_entries(entries.num_rows());
        of_files(&entries, &bound, &files)
    })
}

/// Streams all of a segment's entries, decoding about `bytes` at a time.
async fn read_whole(reader: SegmentReader, segment: Segment, bytes: usize) -> Result<Batches> {
    let directory = reader.directory(&segment).await?;
    let blocks = directory.search(&[KeyRange::all()]);
    let mut rest = blocks.as_slice();
    let mut runs = Vec::new();
    while let Some(run) = rest.split_off(..directory.count_within(rest.iter().take(BLOCKS_PER_READ), bytes)) {
        runs.push(run.to_vec());
    }
    let read = move |run: Vec<_>| {
        let reader = reader.clone();
        let segment = segment.clone();
        let directory = directory.clone();
        async move { reader.entries(&segment, &directory, &run, &[KeyRange::all()]).await }
    };
    Ok(stream::iter(runs).then(read).boxed())
}
