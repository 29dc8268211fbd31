//! The encoding of postings, which say which granules of a row span have a token. `docs/format.md` describes it.
//!
//! Gaps are Rice-coded, which takes about five bits for a gram where a Roaring bitmap takes sixteen.

use std::ops::Range;

use roaring::RoaringBitmap;

/// How a row span is divided into granules.
#[derive(Debug, Clone, Copy)]
pub(super) struct SpanLayout {
    pub granule_rows: u8,
    /// The span's last row, counted from its first.
    pub last_row: u16,
}

/// A set of granules of one row span.
#[derive(Debug, Clone)]
pub(crate) struct Granules {
    layout: SpanLayout,
    pub numbers: RoaringBitmap,
}

impl SpanLayout {
    /// Appends the postings of `granules`, which ascend.
    pub fn encode(self, granules: &[u16], bytes: &mut Vec<u8>) {
        let skipped = granules.last().map_or(0, |last| usize::from(*last) + 1 - granules.len());
        let low_bits = (skipped / granules.len().max(1)).max(1).ilog2();
        bytes.extend([self.granule_rows, low_bits as u8]);
        if self.granule_rows > 1 {
            bytes.extend(self.last_row.to_le_bytes());
        }
        let (mut word, mut filled, mut next) = (0_u64, 0, 0);
        for granule in granules.iter().copied().map(u32::from) {
            let gap = granule - next;
            next = granule + 1;
            filled += gap >> low_bits;
            while filled >= 32 {
                bytes.extend((word as u32).to_le_bytes());
                word >>= 32;
                filled -= 32;
            }
            word |= u64::from((gap & ((1 << low_bits) - 1)) << 1 | 1) << filled;
            filled += 1 + low_bits;
        }
        bytes.extend(&word.to_le_bytes()[..filled.div_ceil(8) as usize]);
    }
}

impl Granules {
    /// Decodes postings, and intersects them with `among` if it is given. `None` if `bytes` are malformed. Granules of
    /// several rows are only candidates, so a list that has nearly all of them is read as all, without decoding.
    pub fn decode(bytes: &[u8], among: Option<&Self>) -> Option<Self> {
        let (layout, low_bits, gaps) = match *bytes {
            [1, low_bits, ref gaps @ ..] => (SpanLayout { granule_rows: 1, last_row: u16::MAX }, low_bits, gaps),
            [granule_rows @ 2..=u8::MAX, low_bits, low, high, ref gaps @ ..] => {
                (SpanLayout { granule_rows, last_row: u16::from_le_bytes([low, high]) }, low_bits, gaps)
            }
            _ => return None,
        };
        let count = u32::from(layout.last_row) / u32::from(layout.granule_rows) + 1;
        let ones = || gaps.iter().map(|byte| byte.count_ones()).sum::<u32>();
        let is_nearly_all = layout.granule_rows > 1 && low_bits == 0 && ones() >= count - count / 8;
        let low_bits = Some(low_bits.into()).filter(|bits| *bits < 16)?;
        let numbers = match among {
            Some(among) if is_nearly_all => among.numbers.clone(),
            Some(among) => intersect(gaps, low_bits, &among.numbers)?,
            None if is_nearly_all => {
                let mut all = RoaringBitmap::new();
                all.insert_range(0..count);
                all
            }
            None => {
                let mut listed = Vec::with_capacity(2 * gaps.len());
                let is_within_span = decode_gaps(gaps, low_bits, count, |number| listed.push(number));
                RoaringBitmap::from_sorted_iter(listed).ok().filter(|_| is_within_span)?
            }
        };
        numbers.max().is_none_or(|last| last < count).then_some(Self { layout, numbers })
    }

    /// The rows of each granule, counted from the span's first row.
    pub fn rows(&self) -> impl Iterator<Item = Range<u64>> {
        let (size, end) = (u64::from(self.layout.granule_rows), u64::from(self.layout.last_row) + 1);
        let starts = self.numbers.iter().map(move |number| u64::from(number) * size);
        // Uniting the entries of a damaged index can leave granules past the span's end.
        starts.take_while(move |start| *start < end).map(move |start| start..end.min(start + size))
    }

    pub fn granule_rows(&self) -> u8 {
        self.layout.granule_rows
    }

    /// An upper bound on the number of rows, since the last granule may be short.
    pub fn most_rows(&self) -> u64 {
        (self.numbers.len() * u64::from(self.layout.granule_rows)).min(u64::from(self.layout.last_row) + 1)
    }
}

/// Intersects the numbers in `gaps` with `among`. Building a Roaring bitmap of them would take most of a search's time,
/// and few of them are wanted.
fn intersect(gaps: &[u8], low_bits: u32, among: &RoaringBitmap) -> Option<RoaringBitmap> {
    let end = among.max().map_or(0, |last| last + 1);
    let mut is_wanted = vec![0_u64; end.div_ceil(64) as usize];
    among.iter().for_each(|number| is_wanted[number as usize / 64] |= 1 << (number % 64));
    // Each number is written, and only a wanted one is kept: a branch would often be mispredicted.
    let (mut common, mut count) = (vec![0; among.len() as usize + 1], 0);
    decode_gaps(gaps, low_bits, end, |number| {
        common[count] = number;
        count += (is_wanted[number as usize / 64] >> (number % 64) & 1) as usize;
    });
    RoaringBitmap::from_sorted_iter(common[..count].iter().copied()).ok()
}

/// Calls `each` with the ascending numbers in `gaps` that are below `end`. Returns whether all of them are.
#[inline]
fn decode_gaps(gaps: &[u8], low_bits: u32, end: u32, mut each: impl FnMut(u32)) -> bool {
    /// The longest run of zeros to take from one read. It leaves room for the low bits at any offset within a byte.
    const UNARY_BITS: u32 = 40;
    const WORD_BITS: u32 = u64::BITS - u8::BITS;
    let (mut bit, mut next) = (0, 0_u64);
    while let Some(rest) = gaps.get(bit / 8..) {
        let short = || rest.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte));
        let mut word = rest.first_chunk().map_or_else(short, |bytes| u64::from_le_bytes(*bytes)) >> (bit % 8);
        let mut zeros = word.trailing_zeros();
        if zeros >= UNARY_BITS {
            (bit, next) = (bit + UNARY_BITS as usize, next + (u64::from(UNARY_BITS) << low_bits));
            continue;
        }
        // One read serves many gaps.
        let mut used = 0;
        while used + zeros + 1 + low_bits <= WORD_BITS {
            let number = next + (u64::from(zeros) << low_bits | (word >> (zeros + 1)) & ((1 << low_bits) - 1));
            if number >= u64::from(end) {
                return false;
            }
            each(number as u32);
            next = number + 1;
            word >>= zeros + 1 + low_bits;
            used += zeros + 1 + low_bits;
            zeros = word.trailing_zeros();
        }
        bit += used as usize;
    }
    true
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::fuzz::{corrupt, for_each_seed};

    fn encoded(granule_rows: u8, last_row: u16, granules: &[u16]) -> Vec<u8> {
        let mut bytes = Vec::new();
        SpanLayout { granule_rows, last_row }.encode(granules, &mut bytes);
        bytes
    }

    #[test]
    fn single_rows_come_back_as_they_were_however_they_lie() {
        let rng = &mut StdRng::seed_from_u64(1);
        for _ in 0..500 {
            let (end, count) = (1 << rng.random_range(0..=16), 1 << rng.random_range(0..10));
            let mut rows = (0..count).map(|_| rng.random_range(0..end) as u16).collect_vec();
            rows.extend(rng.random_bool(0.3).then_some(u16::MAX));
            let rows = rows.into_iter().sorted().dedup().collect_vec();
            let decoded = Granules::decode(&encoded(1, u16::MAX, &rows), None).unwrap();
            assert_eq!(decoded.rows().flatten().map(|row| row as u16).collect_vec(), rows);
            let among = Granules { numbers: (0..count).map(|_| rng.random_range(0..end)).collect(), ..decoded };
            let common = Granules::decode(&encoded(1, u16::MAX, &rows), Some(&among)).unwrap();
            assert_eq!(common.numbers, among.numbers & decoded.numbers);
        }
    }

    /// Stored indexes depend on these bytes.
    #[test]
    fn the_encoding_is_fixed_and_the_last_granule_ends_with_its_span() {
        let bytes = encoded(32, 329, &[1, 10]);
        assert_eq!(bytes, [32, 2, 73, 1, 0b0010_0011]);
        assert_eq!(Granules::decode(&bytes, None).unwrap().rows().collect_vec(), [32..64, 320..330]);
    }

    #[test]
    fn fuzzed_postings_give_rows_of_their_span_or_are_refused() {
        for_each_seed(3_000, |rng| {
            let (granule_rows, last_row) =
                (1 << rng.random_range(0..6), rng.random::<u16>() >> rng.random_range(0..16));
            let last = last_row / u16::from(granule_rows);
            let granules = (0..1 << rng.random_range(0..8)).map(|_| rng.random_range(0..=last));
            let granules = granules.sorted().dedup().collect_vec();
            let bytes = encoded(granule_rows, last_row, &granules);
            let valid = Granules::decode(&bytes, None).unwrap();
            let is_all = granule_rows > 1 && valid.numbers.len() == u64::from(last) + 1;
            assert!(is_all || valid.numbers.iter().eq(granules.into_iter().map(u32::from)));

            let bytes = corrupt(&bytes, rng);
            for among in [None, Some(&valid)] {
                let Some(mut decoded) = Granules::decode(&bytes, among) else { continue };
                // A granule takes a bit, and a list of seven in eight is read as all.
                assert!(decoded.numbers.len() <= 10 * bytes.len() as u64 || among.is_some(), "{bytes:?}");
                assert!(among.is_none_or(|among| decoded.numbers.is_subset(&among.numbers)), "{bytes:?}");
                // A search unites the entries of a span, even if they disagree on its layout.
                decoded.numbers |= &valid.numbers;
                assert!(decoded.rows().all(|rows| !rows.is_empty() && rows.end <= 1 << 16), "{bytes:?}");
            }
        });
    }
}
