//! What the tests share: a table with an in-memory twin, a store that can misbehave, and random SQL.

mod fixture;
mod order;
pub mod random;
mod sales;
mod store;
mod warnings;

pub use fixture::{Fixture, Outcome, Session, parquet_bytes, rows_of, select};
pub use sales::Sales;
pub use store::{Fault, Kind, Request, TestStore};
pub use warnings::{take_warnings, take_warnings_and_notices};

/// `count` seeds, or the number that the environment variable `name` asks for.
pub fn seeds(name: &str, count: u64) -> std::ops::Range<u64> {
    let number = |name: &str| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let first = number("FIRST_SEED").unwrap_or(0);
    first..first + number(name).unwrap_or(count)
}

/// Waits until `is_done`, for work that goes on in the background.
pub async fn eventually(what: &str, mut is_done: impl AsyncFnMut() -> bool) {
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(120);
    while !is_done().await {
        assert!(std::time::Instant::now() < deadline, "waited in vain until {what}");
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in: {text}");
    }
}
