//! The two files that a fetch on a local disk reads as it goes: the data file, and its seek map's records.

use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use datafusion::error::Result;

use crate::table::PinnedStore;
use crate::table::checkpoints::ReadAt;
use crate::table::fetch::WantedRows;
use crate::table::storage::{is_short_read, read_at};

/// Where a seek map's records are.
#[derive(Debug, Default)]
pub(crate) enum Records {
    /// It has none, or they are on a remote store, where a request takes far longer than they could save.
    #[default]
    Unavailable,
    InMemory(Bytes),
    OnDisk {
        path: PathBuf,
        start: u64,
        is_damaged: AtomicBool,
    },
}

impl Records {
    pub fn are_readable(&self) -> bool {
        match self {
            Self::Unavailable => false,
            Self::InMemory(bytes) => !bytes.is_empty(),
            Self::OnDisk { is_damaged, .. } => !is_damaged.load(Ordering::Relaxed),
        }
    }

    pub fn in_memory(&self) -> &[u8] {
        if let Self::InMemory(bytes) = self { bytes } else { &[] }
    }
}

/// A data file and its map's records, as checkpoints read them.
#[derive(Clone, Copy)]
pub(super) struct Sources<'a> {
    pub data: &'a dyn ReadAt,
    pub records: &'a dyn ReadAt,
}

/// The bytes of a source from an offset on.
pub(super) struct Offset<'a>(pub &'a dyn ReadAt, pub u64);

impl ReadAt for Offset<'_> {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Option<()> {
        self.0.read_at(self.1.checked_add(offset)?, buffer)
    }

    fn note_damage(&self) {
        self.0.note_damage();
    }
}

/// Reads the data file of some rows. If it is on disk, it is opened once, and only when it is needed.
pub(super) struct DataReads<'a> {
    wanted: &'a WantedRows,
    path: Option<PathBuf>,
    file: OnceLock<Option<File>>,
    /// Whether bytes have been read since the file was last seen to be the listed one.
    is_unchecked: AtomicBool,
}

impl<'a> DataReads<'a> {
    pub fn new(wanted: &'a WantedRows) -> Self {
        let path = wanted.file.listing.store.on_disk(&wanted.file.data_file().meta.location);
        Self { wanted, path, file: OnceLock::new(), is_unchecked: AtomicBool::new(false) }
    }

    pub fn is_on_disk(&self) -> bool {
        self.path.is_some()
    }

    pub async fn fetch(&self, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        let read = |range: &Range<u64>| {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            self.read_at(range.start, &mut bytes).map(|()| bytes.into())
        };
        if self.is_on_disk()
            && is_short_read(&ranges)
            && let Some(fetched) = ranges.iter().map(read).collect()
        {
            return self.check_unchanged().map(|()| fetched);
        }
        // The store reads them, or says why it cannot.
        Box::pin(self.wanted.fetch(ranges)).await
    }

    /// Fails if the file is no longer the listed one. Call it before anything that was read is returned or cached.
    pub fn check_unchanged(&self) -> Result<()> {
        if let (true, Some(Some(opened))) = (self.is_unchecked.swap(false, Ordering::Relaxed), self.file.get()) {
            let file = &self.wanted.file;
            PinnedStore::new(file.listing.clone()).check_on_disk(file.data_file(), &opened.metadata()?)?;
        }
        Ok(())
    }
}

impl ReadAt for DataReads<'_> {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Option<()> {
        let file = self.file.get_or_init(|| File::open(self.path.as_ref()?).ok()).as_ref()?;
        self.is_unchecked.store(true, Ordering::Relaxed);
        self.wanted.metrics.bytes_read.add(buffer.len());
        read_at(file, offset, buffer).ok()
    }
}

/// Reads a map's records. Their file is opened once, and only when it is needed.
pub(super) struct RecordReads<'a> {
    records: &'a Records,
    file: OnceLock<Option<File>>,
}

impl<'a> RecordReads<'a> {
    pub fn new(records: &'a Records) -> Self {
        Self { records, file: OnceLock::new() }
    }
}

impl ReadAt for RecordReads<'_> {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Option<()> {
        let Records::OnDisk { path, start, .. } = self.records else {
            return self.records.in_memory().read_at(offset, buffer);
        };
        read_at(self.file.get_or_init(|| File::open(path).ok()).as_ref()?, start.checked_add(offset)?, buffer).ok()
    }

    fn note_damage(&self) {
        // A file that cannot be opened need not be damaged: the cleaner deletes the map of a file that is gone.
        if let (Records::OnDisk { path, is_damaged, .. }, Some(Some(_))) = (self.records, self.file.get())
            && !is_damaged.swap(true, Ordering::Relaxed)
        {
            log::warn!(
                "the seek map {} is damaged, so whole pages are decompressed: run REFRESH INDEX … FULL",
                path.display()
            );
        }
    }
}
