//! Converting reports to the rows that statements return.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use datafusion::error::Result;
use itertools::Itertools;

use crate::advisor::Suggestion;
use crate::api::{CommitInfo, FileInfo, IndexInfo, IndexStatus};
use crate::cache::CacheUsage;
use crate::maintain::{Adoption, CleanReport, IndexChange, PurgeReport, Status, Verification};
use crate::planner::QueryRecord;
use crate::scan::IndexVerdict;
use crate::store::{CleanMode, CleanPolicy};
use crate::trace::milliseconds;

/// Builds a batch a column at a time, from one item for each row.
struct Rows<'a, T> {
    items: &'a [T],
    columns: Vec<(&'static str, ArrayRef)>,
}

impl<'a, T> Rows<'a, T> {
    fn of(items: &'a [T]) -> Self {
        Self { items, columns: Vec::new() }
    }

    fn one(item: &'a T) -> Self {
        Self::of(std::slice::from_ref(item))
    }

    fn column(mut self, name: &'static str, values: impl Array + 'static) -> Self {
        self.columns.push((name, Arc::new(values)));
        self
    }

    fn text<V: ToString>(self, name: &'static str, value: impl Fn(&'a T) -> V) -> Self {
        self.maybe_text(name, |item| Some(value(item)))
    }

    fn maybe_text<V: ToString>(self, name: &'static str, value: impl Fn(&'a T) -> Option<V>) -> Self {
        let texts = self.items.iter().map(|item| value(item).map(|value| value.to_string()));
        self.column(name, StringArray::from_iter(texts))
    }

    fn count<V: Into<Option<u64>>>(self, name: &'static str, value: impl Fn(&'a T) -> V) -> Self {
        let counts = self.items.iter().map(|item| value(item).into().map(|count| count as i64));
        self.column(name, Int64Array::from_iter(counts))
    }

    fn number(self, name: &'static str, value: impl Fn(&'a T) -> f64) -> Self {
        let numbers = self.items.iter().map(value);
        self.column(name, Float64Array::from_iter_values(numbers))
    }

    fn flag(self, name: &'static str, value: impl Fn(&'a T) -> bool) -> Self {
        let flags = self.items.iter().map(|item| Some(value(item)));
        self.column(name, BooleanArray::from_iter(flags))
    }

    fn time<V: Into<Option<DateTime<Utc>>>>(self, name: &'static str, value: impl Fn(&'a T) -> V) -> Self {
        let times = self.items.iter().map(|item| value(item).into().map(|time| time.timestamp_micros()));
        self.column(name, TimestampMicrosecondArray::from_iter(times).with_timezone_utc())
    }

    fn finish(self) -> Result<RecordBatch> {
        let nullable = self.columns.into_iter().map(|(name, values)| (name, values, true));
        Ok(RecordBatch::try_from_iter_with_nullable(nullable)?)
    }
}

pub(super) fn changes(changes: &[IndexChange]) -> Result<RecordBatch> {
    Rows::of(changes)
        .text("index_name", |change| &change.index)
        .text("status", |change| change.status)
        .count("files_indexed", |change| change.files_indexed)
        .count("files_removed", |change| change.files_removed)
        .count("entries_added", |change| change.entries_added)
        .count("entries_removed", |change| change.entries_removed)
        .count("index_files_written", |change| change.index_files_written)
        .count("index_files_replaced", |change| change.index_files_replaced)
        .count("bytes_written", |change| change.bytes_written)
        .count("commit_id", |change| change.commit_id)
        .finish()
}

/// Puts a `table_name` column before those of `rows`.
pub(super) fn with_table_name(table: &str, rows: RecordBatch) -> Result<RecordBatch> {
    let names: ArrayRef = Arc::new(StringArray::new_repeated(table, rows.num_rows()));
    let others = rows.schema_ref().fields().iter().zip(rows.columns());
    let others = others.map(|(field, values)| (field.name().as_str(), values.clone(), true));
    Ok(RecordBatch::try_from_iter_with_nullable([("table_name", names, true)].into_iter().chain(others))?)
}

/// An index or a savepoint, and the commit that changed it, if any did.
pub(super) struct Committed {
    pub name: String,
    pub commit_id: Option<u64>,
}

/// Rows that show `status` where a commit was made, and otherwise `skipped`.
pub(super) fn committed(column: &'static str, rows: &[Committed], status: Status) -> Result<RecordBatch> {
    Rows::of(rows)
        .text(column, |row| &row.name)
        .text("status", |row| row.commit_id.map_or(Status::Skipped, |_| status))
        .count("commit_id", |row| row.commit_id)
        .finish()
}

pub(super) fn verifications(reports: &[Verification]) -> Result<RecordBatch> {
    Rows::of(reports)
        .text("index_name", |report| &report.index)
        .text("status", |report| if report.is_ok() { "ok" } else { "damaged" })
        .count("files_checked", |report| report.files_checked)
        .count("entries_checked", |report| report.entries_checked)
        .count("missing", |report| report.missing)
        .count("extra", |report| report.extra)
        .count("wrong", |report| report.wrong)
        .count("damaged_files", |report| report.damage.len() as u64)
        .text("detail", |report| report.damage.join("; "))
        .finish()
}

pub(super) fn indexes(indexes: &[IndexInfo]) -> Result<RecordBatch> {
    index_columns(indexes).finish()
}

pub(super) fn statuses(statuses: &[IndexStatus]) -> Result<RecordBatch> {
    let indexes = statuses.iter().map(|status| status.info.clone()).collect_vec();
    Rows { items: statuses, columns: index_columns(&indexes).columns }
        .count("lookups", |status| status.lookups)
        .time("last_used", |status| status.last_used)
        .time("last_refreshed", |status| status.last_refreshed)
        .maybe_text("advice", |status| (!status.advice.is_empty()).then(|| status.advice.iter().join("; ")))
        .count("files_in_memory", |status| status.files_in_memory)
        .maybe_text("maintenance_error", |status| status.maintenance_error.as_ref())
        .count("retained_bytes", |status| status.retained_bytes)
        .finish()
}

fn index_columns(indexes: &[IndexInfo]) -> Rows<'_, IndexInfo> {
    Rows::of(indexes)
        .text("table_name", |index| &index.table)
        .text("index_name", |index| &index.name)
        .maybe_text("definition", |index| index.definition.as_ref())
        .maybe_text("version", |index| index.version)
        .count("file_groups", |index| index.file_groups)
        .count("entries", |index| index.entries)
        .count("bytes", |index| index.bytes)
        .number("coverage", |index| index.coverage)
        .maybe_text("layout", |index| index.layout)
        .count("files", |index| index.files)
        .text("status", |index| index.problem.as_deref().unwrap_or("ok"))
}

pub(super) fn verdicts(verdicts: &[IndexVerdict]) -> Result<RecordBatch> {
    Rows::of(verdicts)
        .text("table_name", |verdict| &verdict.table)
        .text("index_name", |verdict| &verdict.index)
        .flag("usable", |verdict| verdict.usable)
        .flag("chosen", |verdict| verdict.chosen)
        .text("reason", |verdict| &verdict.reason)
        .finish()
}

pub(super) fn suggestions(suggestions: &[Suggestion]) -> Result<RecordBatch> {
    Rows::of(suggestions)
        .text("table_name", |suggestion| &suggestion.table)
        .text("definition", |suggestion| &suggestion.definition)
        .count("queries", |suggestion| suggestion.queries)
        .number("estimated_speedup", |suggestion| suggestion.estimated_speedup)
        .count("estimated_bytes", |suggestion| suggestion.estimated_bytes)
        .text("reason", |suggestion| &suggestion.reason)
        .finish()
}

pub(super) fn adoption(table: &str, adoption: &Adoption) -> Result<RecordBatch> {
    Rows::one(adoption)
        .text("table_name", |_| table)
        .text("status", |adoption| adoption.status)
        .count("files_adopted", |adoption| adoption.files_adopted)
        .count("rows_adopted", |adoption| adoption.rows_adopted)
        .count("files_removed", |adoption| adoption.files_removed)
        .count("commit_id", |adoption| adoption.commit_id)
        .finish()
}

pub(super) fn cleaned(table: &str, report: &CleanReport) -> Result<RecordBatch> {
    Rows::one(report)
        .text("table_name", |_| table)
        .text("status", |report| report.status)
        .text("policy", |report| report.policy.name())
        .count("retain", |report| u64::from(report.policy.retain()))
        .count("files", |report| report.files.len() as u64)
        .count("bytes", |report| report.files.iter().map(|(_, bytes)| bytes).sum::<u64>())
        .count("commit_id", |report| report.commit_id)
        .finish()
}

pub(super) fn purged(table: &str, report: &PurgeReport) -> Result<RecordBatch> {
    Rows::one(report)
        .text("table_name", |_| table)
        .text("status", |report| report.status)
        .text("indexes_rewritten", |report| report.indexes_rewritten.join(", "))
        .text("savepoints_dropped", |report| report.savepoints_dropped.join(", "))
        .count("files", |report| report.files)
        .count("bytes", |report| report.bytes)
        .count("commit_id", |report| report.commit_id)
        .finish()
}

pub(super) fn files_to_clean(report: &CleanReport) -> Result<RecordBatch> {
    Rows::of(&report.files).text("path", |(path, _)| path).count("bytes", |(_, bytes)| *bytes).finish()
}

pub(super) fn clean_policy(
    table: &str,
    policy: CleanPolicy,
    mode: CleanMode,
    commit_id: Option<u64>,
) -> Result<RecordBatch> {
    Rows::one(&commit_id)
        .text("table_name", |_| table)
        .text("status", |commit_id| commit_id.map_or(Status::Skipped, |_| Status::Altered))
        .text("policy", |_| policy.name())
        .count("retain", |_| u64::from(policy.retain()))
        .text("mode", |_| mode)
        .count("commit_id", |commit_id| *commit_id)
        .finish()
}

pub(super) fn commits(commits: &[CommitInfo]) -> Result<RecordBatch> {
    Rows::of(commits)
        .count("commit_id", |commit| commit.id)
        .time("time", |commit| commit.time)
        .text("operation", |commit| &commit.operation)
        .text("savepoints", |commit| commit.savepoints.join(", "))
        .text("detail", |commit| &commit.detail)
        .text("indexes", |commit| commit.indexes.join(", "))
        .finish()
}

pub(super) fn lineage(files: &[FileInfo]) -> Result<RecordBatch> {
    Rows::of(files)
        .count("file_id", |file| file.id)
        .text("path", |file| &file.path)
        .count("size", |file| file.size)
        .time("modified", |file| file.modified)
        .count("first_row_id", |file| file.first_row_id)
        .count("rows", |file| file.rows)
        .flag("present", |file| file.is_present)
        .finish()
}

pub(super) fn queries(queries: &[QueryRecord]) -> Result<RecordBatch> {
    Rows::of(queries)
        .maybe_text("statement", |query| query.statement.as_ref())
        .time("started", |query| DateTime::<Utc>::from(query.started))
        .number("elapsed_ms", |query| milliseconds(query.elapsed))
        .number("planning_ms", |query| milliseconds(query.planning))
        .flag("plan_reused", |query| query.plan_reused)
        .count("rows", |query| query.rows)
        .text("indexes", |query| query.indexes.join(", "))
        .count("files_scanned", |query| query.files_scanned)
        .count("bytes_read", |query| query.bytes_read)
        .maybe_text("reason", |query| query.reason.as_ref())
        .finish()
}

pub(super) fn cache_usage(kinds: &[CacheUsage]) -> Result<RecordBatch> {
    Rows::of(kinds)
        .text("kind", |usage| usage.kind)
        .count("entries", |usage| usage.entries)
        .count("bytes", |usage| usage.bytes)
        .count("hits", |usage| usage.hits)
        .count("misses", |usage| usage.misses)
        .finish()
}
