//! The amount that a lookup reads and returns.

/// The most blocks that a small lookup reads, besides one in each delta segment.
pub(crate) const SMALL_LOOKUP_BLOCKS: usize = 2;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Size {
    pub requests: f64,
    pub blocks: f64,
    pub block_bytes: f64,
    pub entries: f64,
    /// The entries whose rows the lookup itself reads, to test a residual filter.
    pub checked: f64,
    /// The entries that the lookup would return with no limit.
    pub matches: f64,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Sizes {
    pub expected: Size,
    /// The size if everything that the directories do not show turns out badly.
    pub worst: Size,
    /// How many segments the lookup reads beyond the first in each file group.
    pub deltas: usize,
}

impl Sizes {
    /// Whether the lookup reads a block or two, or takes a few entries from each of some more, as a list of keys does.
    pub fn is_brief(&self) -> bool {
        const MAX_BLOCKS: f64 = 128.0;
        const MAX_BYTES: f64 = (2 << 20) as f64;
        const MAX_MATCHES_PER_BLOCK: f64 = 64.0;
        let Size { blocks, block_bytes, matches, .. } = self.worst;
        blocks <= (SMALL_LOOKUP_BLOCKS + self.deltas) as f64
            || (blocks <= MAX_BLOCKS && block_bytes <= MAX_BYTES && matches <= MAX_MATCHES_PER_BLOCK * blocks)
    }
}

impl Size {
    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            requests: self.requests + other.requests,
            blocks: self.blocks + other.blocks,
            block_bytes: self.block_bytes + other.block_bytes,
            entries: self.entries + other.entries,
            ..self
        }
    }

    /// Scales the requests and bytes to a read of `blocks` blocks.
    pub fn with_blocks(self, blocks: f64) -> Self {
        let requests = if blocks < self.blocks { self.requests } else { self.requests * blocks / self.blocks.max(1.0) };
        Self {
            requests: requests.min(blocks),
            block_bytes: self.block_bytes * blocks / self.blocks.max(1.0),
            blocks,
            ..self
        }
    }
}
