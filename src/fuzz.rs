//! Seeds and inputs for the fuzz tests of the stored formats.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

/// Each of `FUZZ_SEEDS` seeds, or else `count`, from `FIRST_SEED` on, with its generator.
/// The seed is printed, so a failed test's output ends with the one to repeat.
pub(crate) fn seeds(count: u64) -> impl Iterator<Item = (u64, StdRng)> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seeds = (number("FIRST_SEED").unwrap_or(0)..).take(number("FUZZ_SEEDS").unwrap_or(count) as usize);
    seeds.inspect(|seed| println!("seed {seed}")).map(|seed| (seed, StdRng::seed_from_u64(seed)))
}

pub(crate) fn for_each_seed(count: u64, mut test: impl FnMut(&mut StdRng)) {
    seeds(count).for_each(|(_, mut rng)| test(&mut rng));
}

/// Returns `valid` with a few mutations or, one time in eight, random bytes.
pub(crate) fn corrupt(valid: &[u8], rng: &mut StdRng) -> Vec<u8> {
    if rng.random_ratio(1, 8) {
        return (0..rng.random_range(0..64)).map(|_| rng.random::<u8>() >> rng.random_range(0..8)).collect();
    }
    let mut bytes = valid.to_vec();
    for _ in 0..rng.random_range(1..4) {
        // Headers come first, and hold the lengths.
        let reach = if rng.random() { bytes.len().min(24) } else { bytes.len() };
        let at = rng.random_range(0..=reach);
        let one_byte = at..bytes.len().min(at + 1);
        match rng.random_range(0..8) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(one_byte)),
            // A varint of up to 63 bits.
            2 | 3 => drop(bytes.splice(
                one_byte,
                vec![0xff; rng.random_range(1..9)].into_iter().chain([[0x0f, 0x7f][rng.random_range(0..2)]]),
            )),
            4 => bytes[one_byte].fill([0, 0xff, rng.random()][rng.random_range(0..3)]),
            _ => bytes[one_byte].iter_mut().for_each(|byte| *byte ^= 1 << rng.random_range(0..8)),
        }
    }
    bytes
}
