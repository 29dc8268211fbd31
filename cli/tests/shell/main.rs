//! The shell, as real processes.

mod harness;

mod basics;
#[cfg(unix)]
mod crashes;
mod s3;
