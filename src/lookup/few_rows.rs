//! Fetching a few rows from the disk. Setting up a decoder for each row group would take longer than finding its
//! values, so those of all like files are decoded together.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use itertools::Itertools;
use tokio::runtime::Handle;

use crate::table::{CutRows, WantedRows};

/// Fewer values are cut from Snappy in the time that it takes to wake a thread.
const CHUNKS_PER_THREAD: usize = 12;
/// With fewer pieces than this for each thread, one thread would be left to finish alone.
const PIECES_PER_THREAD: usize = 4;

struct Queue {
    pieces: Vec<WantedRows>,
    jobs: Vec<Job>,
    next: AtomicUsize,
}

/// Some column chunks of one piece.
struct Job {
    piece: usize,
    chunks: Range<usize>,
}

struct Done {
    job: usize,
    rows: Option<CutRows>,
}

/// The rows of `pieces`, in their order. `None` if some need the chunk reader after all.
pub(super) async fn cut_out(pieces: Vec<WantedRows>, cores: usize) -> Result<Option<Vec<CutRows>>> {
    let are_cheap = pieces.iter().all(|piece| piece.file.seeks_within_pages());
    let chunks: usize = pieces.iter().map(WantedRows::chunks).sum();
    let threads = cores.min(if are_cheap { chunks / CHUNKS_PER_THREAD } else { chunks });
    let goes_by_chunk = threads > 1 && (!are_cheap || pieces.len() < PIECES_PER_THREAD * threads);
    let jobs_of = |(piece, wanted): (usize, &WantedRows)| {
        let step = if goes_by_chunk { 1 } else { wanted.chunks() };
        (0..wanted.chunks()).step_by(step).map(move |first| Job { piece, chunks: first..first + step })
    };
    let jobs = pieces.iter().enumerate().flat_map(jobs_of).collect();
    let queue = Arc::new(Queue { pieces, jobs, next: AtomicUsize::new(0) });

    // A plain task would wait for this thread to yield, and this thread has its own share to do.
    let help = |queue: Arc<Queue>| SpawnedTask::spawn_blocking(move || Handle::current().block_on(queue.work()));
    let helpers = (1..threads).map(|_| help(queue.clone())).collect_vec();
    let mut done = queue.work().await?;
    for helper in helpers {
        if done.len() < queue.jobs.len() {
            done.extend(helper.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(error.into()))??);
        }
    }
    done.sort_unstable_by_key(|own| own.job);
    let by_piece = done.into_iter().chunk_by(|own| queue.jobs[own.job].piece);
    let whole = |parts: &mut dyn Iterator<Item = Done>| parts.map(|own| own.rows).reduce(|a, b| Some(a?.beside(b?)))?;
    let rows: Option<Vec<_>> = by_piece.into_iter().map(|(_, mut parts)| whole(&mut parts)).collect();
    Ok(rows.map(CutRows::joined))
}

impl Queue {
    async fn work(&self) -> Result<Vec<Done>> {
        let mut done = Vec::new();
        loop {
            let job = self.next.fetch_add(1, Ordering::Relaxed);
            let Some(Job { piece, chunks }) = self.jobs.get(job) else {
                return Ok(done);
            };
            let wanted = &self.pieces[*piece];
            let rows = CutRows::of(wanted, chunks.clone()).await;
            done.push(Done { job, rows: rows.map_err(|error| wanted.file.data_file().blame(error))? });
        }
    }
}
