//! Fetching a few rows from a local disk. Setting up a decoder for each row group would take longer than finding its
//! values, so the values of all files with the same column types are decoded together.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use itertools::Itertools;
use tokio::runtime::Handle;

use crate::error::join_error;
use crate::table::{ExtractedRows, WantedRows};

/// The microseconds that it takes to wake a thread, and so the least work that is worth one.
const THREAD_COST: usize = 60;
/// A row group's work is divided into jobs of about this, so that no thread is left to finish alone. Each job opens the
/// files again.
const JOB_COST: usize = 60;

struct Queue {
    row_groups: Vec<WantedRows>,
    jobs: Vec<Job>,
    next: AtomicUsize,
}

/// Some column chunks of one row group.
struct Job {
    group: usize,
    chunks: Range<usize>,
}

struct JobResult {
    job: usize,
    rows: Option<ExtractedRows>,
}

/// Extracts the encoded values of `row_groups`, in their order. `None` if any needs the chunk reader after all.
pub(super) async fn extract_values(row_groups: Vec<WantedRows>, cores: usize) -> Result<Option<Vec<ExtractedRows>>> {
    let threads = cores.min(row_groups.iter().map(WantedRows::cost).sum::<usize>() / THREAD_COST);
    let jobs_per_row_group = (8 * threads).div_ceil(row_groups.len().max(1));
    let jobs_of = |(group, wanted): (usize, &WantedRows)| {
        let count = wanted.chunks();
        let step =
            count.div_ceil(if threads > 1 { (wanted.cost() / JOB_COST).clamp(1, jobs_per_row_group) } else { 1 });
        (0..count).step_by(step).map(move |first| Job { group, chunks: first..count.min(first + step) })
    };
    let jobs = row_groups.iter().enumerate().flat_map(jobs_of).collect();
    let queue = Arc::new(Queue { row_groups, jobs, next: AtomicUsize::new(0) });

    // A plain task would wait for this thread to yield, and this thread has its own share to do.
    let help = |queue: Arc<Queue>| SpawnedTask::spawn_blocking(move || Handle::current().block_on(queue.work()));
    let helpers = (1..threads).map(|_| help(queue.clone())).collect_vec();
    let mut done = queue.work().await?;
    for helper in helpers {
        if done.len() < queue.jobs.len() {
            done.extend(helper.join_unwind().await.map_err(join_error)??);
        }
    }
    done.sort_unstable_by_key(|done| done.job);
    let by_row_group = done.into_iter().chunk_by(|done| queue.jobs[done.job].group);
    let whole =
        |parts: &mut dyn Iterator<Item = JobResult>| parts.map(|done| done.rows).reduce(|a, b| Some(a?.beside(b?)))?;
    let rows: Option<Vec<_>> = by_row_group.into_iter().map(|(_, mut parts)| whole(&mut parts)).collect();
    Ok(rows.map(ExtractedRows::joined))
}

impl Queue {
    async fn work(&self) -> Result<Vec<JobResult>> {
        let mut done = Vec::new();
        loop {
            let job = self.next.fetch_add(1, Ordering::Relaxed);
            let Some(Job { group, chunks }) = self.jobs.get(job) else {
                return Ok(done);
            };
            let wanted = &self.row_groups[*group];
            let rows = ExtractedRows::of(wanted, chunks.clone()).await;
            done.push(JobResult { job, rows: rows.map_err(|error| wanted.file.data_file().name_in_error(error))? });
        }
    }
}
