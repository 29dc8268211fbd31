//! A run: the entries of some data files, in one segment that is only in memory.

use std::sync::{Arc, OnceLock};

use crate::cache::Cached;
use crate::store::{Segment, SourceFile};
use crate::table::{ContentHash, DataFile, SeekMap};

/// One version of a data file, which all the runs that cover it share.
#[derive(Debug)]
pub(crate) struct MemoryFile {
    pub listed: DataFile,
    /// Its record, under a temporary id.
    pub source: SourceFile,
    pub seek_map: OnceLock<Arc<SeekMap>>,
    pub hash: OnceLock<ContentHash>,
}

/// One index's entries of some files.
#[derive(Debug)]
pub(crate) struct Run {
    /// `None` if the files have no entries.
    pub segment: Option<Segment>,
    /// Each file, and how many entries it has.
    pub files: Vec<(Arc<MemoryFile>, u64)>,
}

impl Run {
    pub fn bytes(&self) -> usize {
        const FILE_BYTES: usize = 1024;
        let maps = self.files.iter().filter_map(|(file, _)| file.seek_map.get());
        let segment = self.segment.as_ref().map_or(0, |segment| segment.whole.length as usize);
        segment + FILE_BYTES * self.files.len() + maps.map(|map| map.bytes()).sum::<usize>()
    }
}

/// A run, and those of its files that a snapshot needs it for. Its other entries are dead.
#[derive(Debug)]
pub(crate) struct LiveRun {
    pub run: Arc<Run>,
    pub files: Vec<LiveFile>,
}

#[derive(Debug)]
pub(crate) struct LiveFile {
    /// The file's position in the snapshot's listing.
    pub position: usize,
    pub file: Arc<MemoryFile>,
    pub entries: u64,
}

impl LiveRun {
    pub fn entries(&self) -> u64 {
        self.files.iter().map(|file| file.entries).sum()
    }
}
