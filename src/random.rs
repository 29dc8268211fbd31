//! Random numbers that differ between a process and its forks.

/// Draws from the operating system on every call. A generator in our own memory would be copied by `fork`, and two
/// children would then draw the same file names and commit tokens.
pub(crate) fn random() -> u128 {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the operating system has random numbers");
    u128::from_le_bytes(bytes)
}
