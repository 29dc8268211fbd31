//! Finishing a lookup from the data files, when a block turns out to be damaged or gone (rule 7 of the log).

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::UInt32Type;
use datafusion::common::HashMap;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;

use super::entry_stream::EntryReader;
use super::search::Lookup;
use super::spawn::CONCURRENT_REQUESTS;
use crate::batch::{Batches, flatten};
use crate::error::{ErrorKind, bail, cause};
use crate::key::Value;
use crate::runtime::{OpenIndex, Snapshot};
use crate::store::{BLOCK_ENTRIES, RowAddress};
use crate::table::{FileId, ListedFile};

/// Streams `entries`. If the index proves damaged, continues with the entries of `rescan` that were not yet emitted.
pub(super) fn with_recovery(entries: Batches, reader: Arc<EntryReader>, rescan: Batches) -> Batches {
    let emitted = Emitted::new(reader.lookup.index.bound.file_id_position(), reader.allowance);
    stream::try_unfold(Some(Recovering { entries, emitted, rescan, reader }), Recovering::next).try_flatten().boxed()
}

struct Recovering {
    entries: Batches,
    emitted: Emitted,
    rescan: Batches,
    reader: Arc<EntryReader>,
}

impl Recovering {
    /// The next entries, and the state to go on with, which is `None` once the rescan has taken over.
    async fn next(this: Option<Self>) -> Result<Option<(Batches, Option<Self>)>> {
        let Some(mut this) = this else {
            return Ok(None);
        };
        match this.entries.try_next().await {
            Ok(None) => Ok(None),
            Ok(Some(batch)) => {
                if this.reader.selection.has_addresses {
                    this.emitted.add(&batch)?;
                }
                Ok(Some((stream::iter([Ok(batch)]).boxed(), Some(this))))
            }
            Err(error) if ErrorKind::Damaged.caused(&error) => {
                let name = this.reader.lookup.index.bound.name();
                log::warn!(
                    "scanning the data files in place of index {name}: {}: run REFRESH INDEX … FULL",
                    cause(&error)
                );
                Ok(Some((this.continue_from_data_files(), None)))
            }
            Err(error) => Err(error),
        }
    }

    fn continue_from_data_files(self) -> Batches {
        let Self { mut emitted, rescan, reader, .. } = self;
        emitted.fold_recent();
        let wanted = move |entries: RecordBatch| {
            reader.filtered(reader.selected(&with_wanted_keys(&emitted.without(&entries)?, &reader.lookup)?)?)
        };
        flatten(rescan.map(move |entries| wanted(entries?)))
    }
}

/// Does the work of the key search, on which a cached plan relies.
fn with_wanted_keys(entries: &RecordBatch, lookup: &Lookup) -> Result<RecordBatch> {
    let keys = || lookup.key_sets.iter().zip(entries.columns()).filter(|(set, _)| !set.is_all());
    let is_wanted = |row| keys().all(|(set, key)| set.contains(&Value::at(key, row)));
    Ok(filter_record_batch(entries, &(0..entries.num_rows()).map(is_wanted).collect::<Vec<_>>().into())?)
}

/// Streams `entries`, and fails as damaged at any whose row number an older writer got wrong. Only the file's footer
/// shows that, and the fetch is about to need it anyway.
pub(super) fn with_row_number_check(entries: Batches, reader: Arc<EntryReader>) -> Batches {
    let check = move |batch: RecordBatch| {
        let reader = reader.clone();
        async move { check_row_numbers(&batch, &reader.lookup.index, &reader.snapshot).await.map(|()| batch) }
    };
    entries.and_then(check).boxed()
}

async fn check_row_numbers(entries: &RecordBatch, index: &OpenIndex, snapshot: &Snapshot) -> Result<()> {
    let files = entries.column(index.bound.file_id_position()).as_primitive::<UInt32Type>().values();
    let suspects = files.iter().copied().filter(|file| index.manifest.may_misnumber(*file)).collect();
    let check_file = |ListedFile { position, .. }| async move {
        // A footer that cannot be read is no fault of the index, and the fetch will report it.
        if snapshot.footer(position).await.is_ok_and(|footer| footer.repeats_ordinals()) {
            bail!(Damaged, "it misnumbers the rows of {}", snapshot.file(position).name());
        }
        Ok(())
    };
    let checks = snapshot.listed(&suspects).into_iter().map(check_file).collect::<Vec<_>>();
    stream::iter(checks).buffer_unordered(CONCURRENT_REQUESTS).try_collect().await
}

/// The set of rows that a lookup has emitted. It takes at most about a bit for each row of the table.
struct Emitted {
    file_id_position: usize,
    /// The `file_id` and `row_number` columns, kept as they came until there are many, so that most lookups pay
    /// nothing.
    recent: Vec<RecordBatch>,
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

    fn add(&mut self, entries: &RecordBatch) -> Result<()> {
        self.recent.push(entries.project(&[self.file_id_position, self.file_id_position + 1])?);
        // A slice of a block keeps the whole block.
        self.recent_rows += entries.num_rows().max(BLOCK_ENTRIES);
        if self.recent_rows > self.max_recent_rows {
            self.fold_recent();
        }
        Ok(())
    }

    fn fold_recent(&mut self) {
        for batch in self.recent.drain(..) {
            for RowAddress { file, row } in RowAddress::all_in(&batch, 0) {
                self.rows.entry(file).or_default().insert(row);
            }
        }
        self.recent_rows = 0;
    }

    fn without(&self, entries: &RecordBatch) -> Result<RecordBatch> {
        let is_new = |RowAddress { file, row }| !self.rows.get(&file).is_some_and(|rows| rows.contains(row));
        let new: Vec<bool> = RowAddress::all_in(entries, self.file_id_position).map(is_new).collect();
        Ok(filter_record_batch(entries, &BooleanArray::from(new))?)
    }
}
