//! Watching one run of a statement: its timeout, its row of `index_queries()`, and the slow-statement log.
//!
//! A [`statement::Monitor`] is task-local while its statement is polled, so the planner can report to it with no argument passed
//! down. It writes its record when it is dropped, however the statement has ended.

mod clock;
pub(super) mod frames;
pub(super) mod history;
pub(super) mod planning;
mod polling;
pub(super) mod reads;
pub(super) mod statement;
