//! Checking an index's files, and then its entries against the data, both ways.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, UInt64Type};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::union::UnionExec;
use futures::TryStreamExt;
use futures::future::try_join_all;
use itertools::{EitherOrBoth, Itertools, izip};
use twox_hash::XxHash64;

use super::progress::ProgressTracker;
use super::seek_maps::damaged_maps;
use super::sort::{SortOrder, Sorter};
use super::stored_entries::read_entries;
use super::{Maintainer, Verification, spawn_task};
use crate::batch::{Batches, map_batches};
use crate::definition::BoundIndex;
use crate::error::{ErrorKind, bail, cause};
use crate::kind::EntryScan;
use crate::runtime::{OpenIndex, Snapshot};
use crate::store::{Lineage, Manifest, RowAddress, Segment};
use crate::table::DataReader;

impl Maintainer {
    pub async fn verify(&self, name: &str) -> Result<Verification> {
        let mut current = self.clone();
        let snapshot = current.snapshot_with_current_columns().await?;
        let slot = self.slot(&snapshot, name)?;
        let corrupt = snapshot.log.corrupt_files(&snapshot.head).await?;
        let problems = snapshot.head.problems.iter().chain(corrupt.iter().map(|file| &file.problem));
        let damage = problems.map(ToString::to_string).unique().collect();
        let mut report = Verification { index: name.into(), damage, ..Default::default() };
        let (index, record) = match (&slot.open, &slot.record) {
            (Ok(index), Some(record)) => (index, record),
            (Err(problem), Some(_)) if problem.kind() == ErrorKind::Damaged => {
                report.damage.push(problem.to_string());
                return Ok(report);
            }
            _ => return self.open(&snapshot, name, "verify").map(|_| report),
        };

        // The snapshot may have come from the cache, but it is the stored files that must be checked.
        let folder = &snapshot.log.folder;
        let mut note = |read: Result<()>| read.map_err(|error| report.damage.push(cause(&error))).is_ok();
        note(folder.read_uncached::<Manifest>(&record.manifest).await.map(drop));
        if let Some(lineage) = &snapshot.head.commit.lineage {
            note(folder.read_uncached::<Lineage>(lineage).await.map(drop));
        }
        let mut intact = Vec::new();
        for segment in &index.manifest.segments {
            if note(index.segments.verify(segment).await) {
                intact.push(segment.clone());
            }
        }
        report.damage.extend(damaged_maps(&snapshot, index).await);
        current
            .compare(&snapshot, index, &intact, &mut report)
            .await
            .map_err(|error| self.cannot("verify", name, error))?;
        Ok(report)
    }

    pub async fn verify_strict(&self, name: &str) -> Result<Verification> {
        let report = self.verify(name).await?;
        if !report.is_ok() {
            let Verification { missing, extra, wrong, damage, .. } = report;
            let counts = format!("{missing} entries are missing, {extra} extra and {wrong} wrong");
            let findings = damage.into_iter().chain((missing + extra + wrong > 0).then_some(counts)).join("; ");
            bail!(Damaged, "index {name} on {} is damaged ({findings}): run REFRESH INDEX … FULL", self.table_name);
        }
        Ok(report)
    }

    /// Sorts digests of the stored and the expected entries together, by file and row.
    async fn compare(
        &self,
        snapshot: &Snapshot,
        index: &Arc<OpenIndex>,
        segments: &[Segment],
        report: &mut Verification,
    ) -> Result<()> {
        let files = snapshot.listed(&index.live_files);
        report.files_checked = files.len() as u64;
        let rows = files.iter().filter_map(|file| snapshot.source(file.position)).map(|source| source.rows).sum();
        let sorter = Sorter::new(&self.session);
        let tracker = ProgressTracker::new(index.bound.name(), rows, &self.listener);
        let reader = DataReader::try_new(&self.table, &snapshot.listing).await?;
        let partitions = sorter.lanes.div_ceil(2);
        let lineage = &snapshot.lineage;
        let scan = EntryScan { reader: &reader, index: &index.bound, files, lineage, partitions, changed: None };
        let expected = scan.plan(self.session.execution_props(), move |rows| tracker.note_read(rows))?;
        let stored = read_entries(&index.segments, segments, index.live_files.clone(), partitions, |_| {})?;
        let both =
            UnionExec::try_new(vec![digests(expected, &index.bound, false)?, digests(stored, &index.bound, true)?])?;
        let by_file = sorter.sort(both, SortOrder { columns: 3, group: Some(0) }).await?;
        for counted in try_join_all(by_file.into_iter().map(|sorted| spawn_task(count_differences(sorted)))).await? {
            report.entries_checked += counted.entries_checked;
            report.missing += counted.missing;
            report.extra += counted.extra;
            report.wrong += counted.wrong;
        }
        Ok(())
    }
}

async fn count_differences(mut sorted: Batches) -> Result<Verification> {
    let mut tally = Tally::default();
    while let Some(batch) = sorted.try_next().await? {
        let digests = batch.column(3).as_primitive::<UInt64Type>().values();
        let sides = batch.column(2).as_boolean().values();
        for (row, digest, is_stored) in izip!(RowAddress::all_in(&batch, 0), digests, sides) {
            tally.add(row, *digest, is_stored);
        }
    }
    tally.end_row();
    Ok(tally.counted)
}

/// Pairs the stored entries of each row with the expected ones. The first row of a row span has many.
#[derive(Default)]
struct Tally {
    counted: Verification,
    row: Option<RowAddress>,
    /// The digests of this row's entries.
    expected: Vec<u64>,
    stored: Vec<u64>,
}

impl Tally {
    fn add(&mut self, row: RowAddress, digest: u64, is_stored: bool) {
        if self.row.replace(row) != Some(row) {
            self.end_row();
        }
        if is_stored { &mut self.stored } else { &mut self.expected }.push(digest);
    }

    /// Counts the current row. A missing entry and an extra one for the same row count as one wrong entry.
    fn end_row(&mut self) {
        self.expected.sort_unstable();
        self.stored.sort_unstable();
        let pairs = self.expected.iter().merge_join_by(&self.stored, |a, b| a.cmp(b));
        let right = pairs.filter(EitherOrBoth::is_both).count();
        let wrong = self.expected.len().min(self.stored.len()) - right;
        self.counted.entries_checked += self.stored.len() as u64;
        self.counted.wrong += wrong as u64;
        self.counted.missing += (self.expected.len() - right - wrong) as u64;
        self.counted.extra += (self.stored.len() - right - wrong) as u64;
        self.expected.clear();
        self.stored.clear();
    }
}

/// Maps each entry to `(file_id, row_number, is_stored, digest)`.
fn digests(entries: Arc<dyn ExecutionPlan>, index: &BoundIndex, is_stored: bool) -> Result<Arc<dyn ExecutionPlan>> {
    let extra = [Field::new("is_stored", DataType::Boolean, false), Field::new("digest", DataType::UInt64, false)];
    let schema = Arc::new(Schema::new([BoundIndex::lineage_fields(), extra].concat()));
    let converter = RowConverter::new(
        index.entry_schema.fields().iter().map(|field| SortField::new(field.data_type().clone())).collect_vec(),
    )?;
    let file_id = index.file_id_position();
    map_batches(entries, schema.clone(), move |batch| {
        let rows = converter.convert_columns(batch.columns())?;
        let digests = UInt64Array::from_iter_values(rows.iter().map(|row| XxHash64::oneshot(0, row.as_ref())));
        let sides = BooleanArray::from(vec![is_stored; batch.num_rows()]);
        let columns =
            vec![batch.column(file_id).clone(), batch.column(file_id + 1).clone(), Arc::new(sides), Arc::new(digests)];
        Ok(RecordBatch::try_new(schema.clone(), columns)?)
    })
}
