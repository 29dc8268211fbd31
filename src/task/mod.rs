//! Work that another process can do: part of a scan, or part of a build.
//!
//! A task names its table, commit and files, so its result is right whatever has happened since. It
//! may run more than once: all that it writes has a new random name, or always the same content.

mod cluster;
mod table;
mod work;

pub(crate) use cluster::cluster_of;
pub use cluster::{Cluster, Tasks, attach};
pub(crate) use work::{Mapping, Scan, Source, Task, Work};
