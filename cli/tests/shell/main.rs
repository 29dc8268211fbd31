//! The shell, as real processes.

mod harness;

mod basics;
#[cfg(unix)]
mod crashes;
mod exports;
mod http;
mod release_1;
mod s3;
