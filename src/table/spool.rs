//! Keeps what one statement has read of new data files, so that each of its indexes need not read them again.

use std::collections::HashMap;
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SpillFile, SpillWriter, TaskContext};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use object_store::Result;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::data_file::{DataFile, FileIdentity};
use super::storage::{Allocator, Store, read_file};
use crate::batch::allowance;
use crate::cache::StoreId;

/// A file is fetched in blocks of this size, each when it is first needed.
const BLOCK_BYTES: u64 = 4 << 20;
const CONCURRENT_RANGES: usize = 4;
const MAX_DISK_BYTES: u64 = 8 << 30;

/// A statement's copy of data files: in memory up to a small share of the pool, and then in one temporary file.
pub(crate) struct Spool {
    context: Arc<TaskContext>,
    files: Mutex<Files>,
    memory: MemoryReservation,
    /// `None` until a block is written.
    disk: Mutex<Option<Disk>>,
}

struct Files {
    by_identity: HashMap<FileIdentity, Arc<SpooledFile>>,
    memory_left: u64,
    disk_left: u64,
}

pub(super) struct SpooledFile {
    size: u64,
    is_in_memory: bool,
    blocks: Vec<OnceCell<Block>>,
}

enum Block {
    InMemory(Bytes),
    OnDisk {
        path: PathBuf,
        offset: u64,
    },
    /// The disk had no room for the block.
    Lost,
}

struct Disk {
    file: Arc<dyn SpillFile>,
    /// `None` after a failed write.
    writer: Option<Box<dyn SpillWriter>>,
    length: u64,
}

impl Spool {
    pub fn new(context: Arc<TaskContext>) -> Self {
        let disks = &context.runtime_env().disk_manager;
        // The sorts spill under the same limit.
        let disk_left =
            if disks.tmp_files_enabled() { MAX_DISK_BYTES.min(disks.max_temp_directory_size() / 4) } else { 0 };
        let files = Files { by_identity: HashMap::new(), memory_left: allowance(&context) as u64, disk_left };
        let memory = MemoryConsumer::new("IndexSpool").register(context.memory_pool());
        Self { context, files: Mutex::new(files), memory, disk: Mutex::default() }
    }

    /// Registers the `wanted` files of `store` for spooling, as far as there is room.
    pub fn admit<'a>(&self, store: &Store, wanted: impl Iterator<Item = &'a DataFile>) {
        // Copying a local file to disk gains nothing, as the system caches the original too.
        let gains_by_disk = store.id() != StoreId::PlainDisk;
        let mut files = self.files.lock();
        for DataFile { identity, meta, .. } in wanted {
            if files.by_identity.contains_key(identity) {
                continue;
            }
            let size = meta.size;
            let is_in_memory = size <= files.memory_left && self.memory.try_grow(size as usize).is_ok();
            if is_in_memory {
                files.memory_left -= size;
            } else if gains_by_disk && size <= files.disk_left {
                files.disk_left -= size;
            } else {
                continue;
            }
            let blocks = (0..size.div_ceil(BLOCK_BYTES)).map(|_| OnceCell::new()).collect();
            files.by_identity.insert(identity.clone(), Arc::new(SpooledFile { size, is_in_memory, blocks }));
        }
    }

    /// The spooled copy of `file`. `None` if there is none, or if a range is invalid, which the store must report.
    pub(super) fn file(&self, file: &DataFile, ranges: &[Range<u64>]) -> Option<Arc<SpooledFile>> {
        let are_within = ranges.iter().all(|range| range.start < range.end && range.end <= file.meta.size);
        self.files.lock().by_identity.get(&file.identity).filter(|_| are_within).cloned()
    }

    /// Reads `ranges` of `file`, calling `fetch` for whatever must come from the store.
    pub(super) async fn read<F: Future<Output = Result<Bytes>>>(
        &self,
        file: &SpooledFile,
        ranges: &[Range<u64>],
        fetch: impl Fn(Range<u64>) -> F,
    ) -> Result<Vec<Bytes>> {
        let mut reads = Vec::new();
        for range in ranges {
            let numbers = range.start / BLOCK_BYTES..range.end.div_ceil(BLOCK_BYTES);
            reads
                .push(try_join_all(numbers.map(|number| self.part(file, number, range.clone(), &fetch)).collect_vec()));
        }
        let parts: Vec<Vec<Bytes>> = stream::iter(reads).buffered(CONCURRENT_RANGES).try_collect().await?;
        let joined = |parts: Vec<Bytes>| if let [only] = &parts[..] { only.clone() } else { parts.concat().into() };
        Ok(parts.into_iter().map(joined).collect())
    }

    /// Reads the part of `range` that lies in block `number`.
    async fn part<F: Future<Output = Result<Bytes>>>(
        &self,
        file: &SpooledFile,
        number: u64,
        range: Range<u64>,
        fetch: &impl Fn(Range<u64>) -> F,
    ) -> Result<Bytes> {
        let whole = number * BLOCK_BYTES..file.size.min((number + 1) * BLOCK_BYTES);
        let keep = || async {
            let bytes = fetch(whole.clone()).await?;
            Result::<_>::Ok(if file.is_in_memory {
                Block::InMemory(bytes)
            } else {
                self.write(&bytes).unwrap_or(Block::Lost)
            })
        };
        let wanted = range.start.max(whole.start)..range.end.min(whole.end);
        let within = wanted.start - whole.start..wanted.end - whole.start;
        let kept = match file.blocks[number as usize].get_or_try_init(keep).await? {
            Block::InMemory(bytes) => {
                (within.end <= bytes.len() as u64).then(|| bytes.slice(within.start as usize..within.end as usize))
            }
            Block::OnDisk { path, offset } => {
                let stored = offset + within.start..offset + within.end;
                read_file(path, &[stored], Allocator::Caller).await.and_then(|(mut bytes, _)| bytes.pop())
            }
            Block::Lost => None,
        };
        match kept {
            Some(bytes) => Ok(bytes),
            None => fetch(wanted).await,
        }
    }

    fn write(&self, bytes: &[u8]) -> Option<Block> {
        let mut disk = self.disk.lock();
        if disk.is_none() {
            let file = self.context.runtime_env().disk_manager.create_tmp_file("IndexSpool").ok()?;
            *disk = Some(Disk { writer: file.open_writer().ok(), file, length: 0 });
        }
        let disk = disk.as_mut()?;
        let block = Block::OnDisk { path: disk.file.path()?.into(), offset: disk.length };
        let mut writer = disk.writer.take()?;
        writer.write_all(bytes).and_then(|()| writer.flush()).ok()?;
        disk.writer = Some(writer);
        disk.length += bytes.len() as u64;
        Some(block)
    }
}
