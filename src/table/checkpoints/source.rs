//! Where a reader gets its bytes: records with a checksum, and parts of a block as they turn out to be needed.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The least that is read at once.
const SHORTEST_READ: usize = 1 << 10;

/// The estimated nanoseconds of reading `bytes` of a file that the operating system has cached.
pub(crate) fn read_cost(bytes: usize) -> usize {
    600 + bytes / 10
}

/// A local file, or bytes in memory.
pub(crate) trait ReadAt {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Option<()>;

    /// Called when a record fails its checksum.
    fn note_damage(&self) {}
}

impl ReadAt for &[u8] {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Option<()> {
        buffer.copy_from_slice(self.get(usize::try_from(offset).ok()?..)?.get(..buffer.len())?);
        Some(())
    }
}

/// The place and checksum of a record.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Extent {
    offset: u32,
    length: u32,
    #[serde(with = "postcard::fixint::le")]
    checksum: u32,
}

impl Extent {
    /// No writer makes a longer record.
    const MAX_LENGTH: usize = 1 << 20;
    /// Zeros after a record's bytes, so that any of its bits can be loaded as part of a word.
    pub const PADDING: usize = 8;

    /// Appends a record of a `header` and a `body` to `records`.
    pub fn append(header: &impl Serialize, body: &[u8], records: &mut Vec<u8>) -> Option<Self> {
        let record = [postcard::to_allocvec(header).ok()?.as_slice(), body].concat();
        let offset = records.len().try_into().ok().filter(|_| record.len() <= Self::MAX_LENGTH)?;
        records.extend_from_slice(&record);
        Some(Self { offset, length: record.len() as u32, checksum: crc32fast::hash(&record) })
    }

    /// Reads the record's header and its padded body.
    pub fn read<Header: for<'a> Deserialize<'a>>(&self, records: &dyn ReadAt) -> Option<(Header, Vec<u8>)> {
        let length = Some(self.length as usize).filter(|length| *length <= Self::MAX_LENGTH)?;
        let mut bytes = vec![0; length + Self::PADDING];
        let is_read = records.read_at(self.offset.into(), &mut bytes[..length]).is_some();
        if !is_read || crc32fast::hash(&bytes[..length]) != self.checksum {
            records.note_damage();
            return None;
        }
        let (header, body) = postcard::take_from_bytes(&bytes[..length]).ok()?;
        bytes.drain(..length - body.len());
        Some((header, bytes))
    }

    pub fn length(&self) -> usize {
        self.length as usize
    }
}

/// The stored bytes of one block.
pub(super) trait StoredBytes {
    /// The bytes from the start of `range` on: all of the range that lies in the block, and maybe more.
    fn bytes_from(&mut self, range: Range<usize>) -> Option<&[u8]>;
}

impl StoredBytes for &[u8] {
    #[inline]
    fn bytes_from(&mut self, range: Range<usize>) -> Option<&[u8]> {
        self.get(range.start..)
    }
}

/// Reads a block in small parts, until those have taken about as long as reading all of it would.
pub(super) struct LazyBytes<'a> {
    file: &'a dyn ReadAt,
    block: Range<usize>,
    /// The last part that was read, and its offset in the block.
    part: Vec<u8>,
    part_start: usize,
    /// The estimated nanoseconds of the reads so far.
    pub cost: usize,
}

impl<'a> LazyBytes<'a> {
    pub fn new(file: &'a dyn ReadAt, block: Range<usize>) -> Self {
        Self { file, block, part: Vec::new(), part_start: 0, cost: 0 }
    }

    #[cold]
    fn read(&mut self, range: Range<usize>) -> Option<()> {
        let length = self.block.len();
        let margin = SHORTEST_READ.saturating_sub(range.len()) / 2;
        let part = match 2 * (self.cost + read_cost(range.len())) >= read_cost(length) {
            true => 0..length,
            false => range.start.saturating_sub(margin)..length.min(range.end + margin),
        };
        self.cost += read_cost(part.len());
        self.part_start = part.start;
        self.part = vec![0; part.len()];
        let read = self.file.read_at((self.block.start + part.start) as u64, &mut self.part);
        read.or_else(|| {
            self.part.clear();
            None
        })
    }
}

impl StoredBytes for LazyBytes<'_> {
    #[inline]
    fn bytes_from(&mut self, range: Range<usize>) -> Option<&[u8]> {
        let end = range.end.min(self.block.len());
        if range.start < self.part_start || end > self.part_start + self.part.len() {
            self.read(range.start..end)?;
        }
        self.part.get(range.start.checked_sub(self.part_start)?..)
    }
}
