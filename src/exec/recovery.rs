//! Finishing a lookup from the data files, when a block turns out to be damaged or gone (rule 7).

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray, Int64Array, RecordBatch, UInt32Array};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::UInt32Type;
use datafusion::common::HashMap;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;

use super::entry_stream::EntryReader;
use super::schedule::CONCURRENT_REQUESTS;
use crate::batch::{Batches, flatten};
use crate::error::{ErrorKind, bail, cause};
use crate::lineage::FileId;
use crate::log::Snapshot;
use crate::segment::BLOCK_ENTRIES;

/// `entries`, and after a failure to read them, those of `rescan` that have not yet been given.
pub(super) fn recovering(entries: Batches, reader: Arc<EntryReader>, rescan: Batches) -> Batches {
    let emitted = Emitted::new(reader.index.bound.file_id_position(), reader.allowance);
    let next = move |state: Option<(Batches, Emitted, Batches)>| {
        let reader = reader.clone();
        async move {
            let Some((mut entries, mut emitted, rescan)) = state else {
                return Ok(None);
            };
            match entries.try_next().await {
                Ok(None) => Ok(None),
                Ok(Some(batch)) => {
                    emitted.add(&batch);
                    Ok(Some((stream::iter([Ok(batch)]).boxed(), Some((entries, emitted, rescan)))))
                }
                Err(error) if ErrorKind::Damaged.caused(&error) => {
                    log::warn!(
                        "scanning the data files in place of index {}: {}: run REFRESH INDEX … FULL",
                        reader.index.bound.name(),
                        cause(&error)
                    );
                    emitted.fold_recent();
                    let rest = rescan.map(move |batch| reader.filtered(&emitted.without(&batch?)?));
                    Ok(Some((flatten(rest), None)))
                }
                Err(error) => Err(error),
            }
        }
    };
    stream::try_unfold(Some((entries, emitted, rescan)), next).try_flatten().boxed()
}

/// `entries`, failing as damaged at any that release 1 has misnumbered. Only its file's footer shows
/// that, and the fetch is about to need it anyway.
pub(super) fn checking_numbers(entries: Batches, reader: Arc<EntryReader>, snapshot: Arc<Snapshot>) -> Batches {
    let check = move |batch: RecordBatch| {
        let index = &reader.index;
        let files = batch.column(index.bound.file_id_position()).as_primitive::<UInt32Type>().values();
        let suspects = files.iter().copied().filter(|file| index.manifest.may_misnumber(*file)).collect();
        let snapshot = snapshot.clone();
        async move {
            let check_file = |(position, _)| {
                let snapshot = &snapshot;
                async move {
                    // A footer that cannot be read is no fault of the index, and the fetch will report it.
                    if snapshot.footer(position).await.is_ok_and(|footer| footer.repeats_ordinals()) {
                        bail!(Damaged, "it misnumbers the rows of {}", snapshot.file(position).meta.location);
                    }
                    Ok(())
                }
            };
            let checks = snapshot.positions_of(&suspects).into_iter().map(check_file).collect::<Vec<_>>();
            stream::iter(checks).buffer_unordered(CONCURRENT_REQUESTS).try_collect::<()>().await?;
            Ok(batch)
        }
    };
    entries.and_then(check).boxed()
}

/// The rows that a lookup has given. It takes at most about a bit for each row of the table.
struct Emitted {
    file_id_position: usize,
    /// Kept as they came until there are many, so that most lookups pay nothing.
    recent: Vec<(UInt32Array, Int64Array)>,
    recent_rows: usize,
    max_recent_rows: usize,
    rows: HashMap<FileId, RoaringTreemap>,
}

impl Emitted {
    fn new(file_id_position: usize, allowance: usize) -> Self {
        const BYTES_PER_ROW: usize = 32;
        Self {
            file_id_position,
            recent: Vec::new(),
            recent_rows: 0,
            max_recent_rows: allowance / BYTES_PER_ROW,
            rows: HashMap::new(),
        }
    }

    fn lineage<'a>(&self, entries: &'a RecordBatch) -> (&'a UInt32Array, &'a Int64Array) {
        (entries.column(self.file_id_position).as_primitive(), entries.column(self.file_id_position + 1).as_primitive())
    }

    fn add(&mut self, entries: &RecordBatch) {
        let (files, rows) = self.lineage(entries);
        self.recent.push((files.clone(), rows.clone()));
        // A slice of a block keeps the whole block.
        self.recent_rows += rows.len().max(BLOCK_ENTRIES);
        if self.recent_rows > self.max_recent_rows {
            self.fold_recent();
        }
    }

    fn fold_recent(&mut self) {
        for (files, rows) in self.recent.drain(..) {
            for (file, row) in files.values().iter().zip(rows.values()) {
                self.rows.entry(*file).or_default().insert(*row as u64);
            }
        }
        self.recent_rows = 0;
    }

    fn without(&self, entries: &RecordBatch) -> Result<RecordBatch> {
        let (files, rows) = self.lineage(entries);
        let is_new = |(file, row): (&u32, &i64)| !self.rows.get(file).is_some_and(|rows| rows.contains(*row as u64));
        let new: Vec<bool> = files.values().iter().zip(rows.values()).map(is_new).collect();
        Ok(filter_record_batch(entries, &BooleanArray::from(new))?)
    }
}
