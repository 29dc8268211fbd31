//! What a distributed engine needs to run index builds and lookups. For Apache Ballista, the
//! `dfindex-cluster` package does all of this.
//!
//! A task is part of a scan or of a build. It names its table, commit and files, so its result is right
//! whatever has happened since. It may run more than once: all that it writes has a new random name, or
//! always the same content.

mod adopted;
mod attach;
mod build;
mod build_tasks;
mod cluster;
mod notes;
mod scan;
mod small_sides;
mod task;
mod worker;

pub use attach::attach;
pub use cluster::{Cluster, Tasks};
pub use worker::Worker;
