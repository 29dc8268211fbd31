//! How large a lookup may be before it has to be costed again.

use parking_lot::RwLock;

use super::access::POINT_LOOKUP_ROWS;
use crate::lookup::{Size, Sizes};

/// A lookup that is little larger than one that beat the scan will beat it too, or nearly.
const SLACK: f64 = 1.25;

/// The most that a lookup has been costed at, and accepted. Other values within it need no costing.
#[derive(Debug, Default)]
pub(crate) struct Budget(RwLock<Option<Size>>);

impl Budget {
    pub fn allows(&self, sizes: &Sizes) -> bool {
        self.0.read().is_some_and(|most| blocks_of(sizes) <= most.blocks && sizes.worst.entries <= most.entries)
    }

    /// Notes that a lookup of `sizes` has beaten the scan. If another column may prune the scan, only a brief lookup
    /// counts: a long one may lose once other values prune more.
    pub fn raise_to(&self, sizes: &Sizes, scan_may_prune: bool) {
        if scan_may_prune && !sizes.is_brief() {
            return;
        }
        let mut budget = self.0.write();
        let most = budget.get_or_insert_default();
        // A key that lies in one block has neighbours that lie in two.
        most.blocks = most.blocks.max(SLACK * blocks_of(sizes) + 1.0);
        most.entries = most.entries.max(SLACK * sizes.worst.entries + POINT_LOOKUP_ROWS as f64);
    }
}

/// Each unmerged refresh adds a block, whatever the values.
fn blocks_of(sizes: &Sizes) -> f64 {
    (sizes.worst.blocks - sizes.deltas as f64).max(1.0)
}
