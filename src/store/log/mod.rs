//! A table's commits.
//!
//! Each of these rules closes a race or a fault. The code refers to them by number.
//!
//! 1. Commit new file ids first, then build against them, write the files, and commit the index last.
//! 2. Each state of an index has a random token. Commit a change only if that token still stands,
//!    else redo it. Rebase over other commits, checking that your ids still name the same files.
//!    A rebuild or a rewrite that has only missed refreshes is refreshed itself, and not redone.
//! 3. A commit is a complete snapshot. Restore and abort are new commits; counters only rise.
//! 4. A lost log can repeat ids and numbers, so caches are keyed by random name or by the identity
//!    of a file. Writers number past a damaged commit.
//! 5. After creating a commit, check that the head descends from it: a cleaner may have freed its number.
//! 6. The cleaner commits first and deletes after. Files of expired commits go at once; files that
//!    no commit names wait a day, since a build may be under way. A longer build checks that
//!    its segments are still there.
//! 7. Verify a block before use. If it is damaged or gone, warn and get the entries not yet
//!    emitted from the data files.
//! 8. A purge lists the folder, commits, and deletes all that it listed and does not name. So work that
//!    began before that commit is redone, and never rebased over it.

mod commit;
mod create;
mod files;
mod manifest;
mod policy;

pub(crate) use commit::{Commit, IndexRecord, Operation};
pub(crate) use files::{Head, Log, LogListing};
pub(crate) use manifest::{CoveredFile, Manifest};
pub use policy::{CleanMode, CleanPolicy};
