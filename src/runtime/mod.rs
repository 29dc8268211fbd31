//! What outlasts a query: the cache, and each table's latest snapshot.

mod cached_snapshot;
mod catch_up;
mod file_check;
mod hypothetical;
mod index_runtime;
mod loader;
mod memory_index;
mod open_files;
mod overlay;
mod per_snapshot;
mod readers;
mod resolve;
mod run;
mod snapshot;
mod table_key;
mod table_memory;
mod usage;
mod view;
mod workload;

pub(crate) use catch_up::ListFolder;
pub(crate) use file_check::{Hashes, content_hash};
pub use index_runtime::IndexRuntime;
pub(crate) use memory_index::NoMemoryIndexing;
pub(crate) use per_snapshot::PerSnapshot;
pub(crate) use readers::empty_caches_of;
pub(crate) use run::{LiveRun, MemoryFile, Run};
pub(crate) use snapshot::{AverageFile, FileSet, IndexSlot, OpenIndex, Snapshot};
pub(crate) use table_key::TableKey;
pub(crate) use table_memory::TableMemory;
pub(crate) use usage::TableUsage;
pub(crate) use workload::{QueryPattern, RecordedJoin, RecordedQuery, RecordedScan};
