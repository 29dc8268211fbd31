//! `EXPLAIN INDEXES`: a scan plan in words.

pub(super) mod advice;
pub(super) mod log;
pub(super) mod verdicts;
