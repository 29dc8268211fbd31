//! The shell, as real processes.

mod harness;
#[path = "../../../tests/conformance/script.rs"]
mod script;
#[path = "../../../tests/conformance/suite.rs"]
mod suite;

mod basics;
mod conformance;
#[cfg(unix)]
mod crashes;
mod daily;
mod exports;
mod http;
mod maintain;
mod s3;
