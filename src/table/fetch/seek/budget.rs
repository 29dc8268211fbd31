//! How many bytes a seek map may take, and how they are shared among a file's pages.

/// In thousandths of the data file: the whole map, its directory, and what its records aim for.
const MAP_SHARE: u64 = 80;
const DIRECTORY_SHARE: u64 = 20;
const RECORDS_SHARE: u64 = 73;

/// The most bytes of a map's file, and of the part of it that is always read.
pub(super) fn max_map_bytes(data_bytes: u64) -> u64 {
    data_bytes / 1_000 * MAP_SHARE
}

pub(crate) fn max_directory_bytes(data_bytes: u64) -> u64 {
    data_bytes / 1_000 * DIRECTORY_SHARE
}

/// The bytes that are left for records. What one page does not use goes to the later ones.
#[derive(Default)]
pub(super) struct Budget {
    bytes: u64,
    /// The sum of the later pages' [`need`].
    need: u64,
}

/// A measure of the records that some compressed bytes need. Those are mostly for matches, which are also what makes
/// compressed bytes fewer. A very few matches can save a great many bytes, though.
pub(super) fn need(stored: u64, plain: u64) -> u64 {
    plain.saturating_sub(stored).min(3 * stored) + stored / 16
}

impl Budget {
    pub fn new(data_bytes: u64, max_bytes: u64, need: u64) -> Self {
        Self { bytes: max_bytes.min(data_bytes / 1_000 * RECORDS_SHARE), need }
    }

    /// The share of the next page.
    pub fn allot(&mut self, need: u64) -> usize {
        let share = u128::from(self.bytes) * u128::from(need) / u128::from(self.need.max(need).max(1));
        self.need = self.need.saturating_sub(need);
        share as usize
    }

    pub fn spend(&mut self, bytes: usize) {
        self.bytes = self.bytes.saturating_sub(bytes as u64);
    }
}
