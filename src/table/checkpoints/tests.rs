//! Checkpoints against the codecs' libraries, on valid and corrupt streams. `FUZZ_SEEDS` and `FIRST_SEED` choose the seeds.

use std::ops::Range;

use ::zstd::zstd_safe::CParameter;
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::*;
use crate::fuzz::{corrupt, seeds};

/// Stretches of noise, text, ascending numbers, one byte, and repeats of earlier bytes.
pub(crate) fn sample_bytes(length: usize, rng: &mut StdRng) -> Vec<u8> {
    let words: Vec<String> = (0..300).map(|word| format!("{:x} ", rng.random::<u64>() >> (word % 56))).collect();
    let longest = *[30, 3_000, 300_000].choose(rng).unwrap();
    let mut bytes = vec![0];
    while bytes.len() < length {
        let (count, from) = (rng.random_range(1..longest), rng.random_range(0..bytes.len()));
        match rng.random_range(0..6) {
            0 => bytes.extend((0..count).map(|_| rng.random::<u8>())),
            1 => bytes.extend((0..count).map(|_| rng.random_range(0..4_u8))),
            2 => (0..count / 8).for_each(|_| bytes.extend(words.choose(rng).unwrap().bytes())),
            3 => bytes.extend((0..count / 8).flat_map(|number| (from * 1_000_000 + number * 777).to_le_bytes())),
            4 => bytes.extend(std::iter::repeat_n(from as u8, count)),
            _ => bytes.extend_from_within(from..bytes.len().min(from + count)),
        }
    }
    bytes.truncate(length);
    bytes
}

/// LZ4 is tested through Parquet files, since only the parquet crate has its compressor.
fn compress(plain: &[u8], rng: &mut StdRng) -> (Codec, Vec<u8>) {
    if rng.random_ratio(1, 4) {
        return (Codec::Snappy, snap::raw::Encoder::new().compress_vec(plain).unwrap());
    }
    let mut compressor = ::zstd::bulk::Compressor::new(*[-5, 1, 1, 3, 3, 6, 12, 19].choose(rng).unwrap()).unwrap();
    // Small blocks reuse the tables of earlier ones.
    let window = CParameter::WindowLog(*[10, 14, 20].choose(rng).unwrap());
    for parameter in [window, CParameter::ChecksumFlag(rng.random()), CParameter::ContentSizeFlag(rng.random())] {
        compressor.set_parameter(parameter).unwrap();
    }
    (Codec::Zstd, compressor.compress(plain).unwrap())
}

fn build(codec: Codec, stream: &[u8], plain: &[u8], budget: usize) -> Option<(Checkpoints, Vec<u8>)> {
    let (mut batch, mut scratch, mut records) = (Batch::default(), Scratch::default(), Vec::new());
    let (mut parser, mut writer) = (Parser::new(codec, stream, plain)?, CheckpointWriter::new(stream, plain, budget));
    while !parser.is_done() {
        parser.next(&mut batch)?;
        writer.write(&batch, &mut scratch, &mut records)?;
    }
    Some((writer.finish(8, &records)?, records))
}

fn read(checkpoints: &Checkpoints, stream: &[u8], records: &[u8], ranges: &[Range<usize>]) -> Option<Vec<u8>> {
    let (mut reader, mut bytes) = (CheckpointReader::new(checkpoints, &stream, stream.len(), &records), Vec::new());
    ranges.iter().try_for_each(|range| reader.read(range.clone(), &mut bytes)).map(|()| bytes)
}

/// One or two ranges within `length`, and the bytes of `plain` in them.
fn random_ranges(plain: &[u8], rng: &mut StdRng) -> (Vec<Range<usize>>, Vec<u8>) {
    let range = |rng: &mut StdRng| {
        let start = rng.random_range(0..plain.len());
        start..plain.len().min(start + *[1, 8, 40, 400].choose(rng).unwrap())
    };
    let ranges: Vec<_> = (0..rng.random_range(1..3)).map(|_| range(rng)).collect();
    let bytes = ranges.iter().flat_map(|range| &plain[range.clone()]).copied().collect();
    (ranges, bytes)
}

#[test]
fn any_range_of_a_stream_is_the_librarys() {
    for (seed, mut rng) in seeds(60) {
        // Now and then a stream of several batches.
        let length = if seed % 30 == 7 { 2_500_000 } else { *[1, 300, 20_000, 300_000].choose(&mut rng).unwrap() };
        let plain = sample_bytes(length, &mut rng);
        let (codec, stream) = compress(&plain, &mut rng);
        let (checkpoints, records) = build(codec, &stream, &plain, 300_000.max(plain.len() / 2)).unwrap();
        for _ in 0..200 {
            let (ranges, expected) = random_ranges(&plain, &mut rng);
            assert_eq!(read(&checkpoints, &stream, &records, &ranges), Some(expected), "{codec:?} {ranges:?}");
        }
        assert_eq!(read(&checkpoints, &stream, &records, &[0..1, plain.len()..plain.len() + 1]), None);
    }
}

#[test]
fn anchors_end_a_long_chain_of_matches_within_the_budget() {
    let plain: Vec<u8> =
        (0..100_000_u64).flat_map(|number| (1_767_225_600_000_000 + number * 1_001).to_le_bytes()).collect();
    let stream = ::zstd::bulk::compress(&plain, 3).unwrap();
    let cost = |budget: usize| {
        let (checkpoints, records) = build(Codec::Zstd, &stream, &plain, budget)?;
        assert!(records.len() <= budget.max(3_000) * 11 / 10, "{} of {budget}", records.len());
        Some(checkpoints.cost_of(1) as f64 / f64::from(checkpoints.stream_cost))
    };
    assert!(cost(stream.len() / 12).unwrap() < 0.1);
    assert!(cost(0).is_none_or(|share| share > 0.2));
}

#[test]
fn a_corrupt_stream_is_refused_or_gives_the_checked_bytes() {
    for (_, mut rng) in seeds(1_500) {
        let plain = sample_bytes(rng.random_range(1..3_000), &mut rng);
        let (codec, valid) = compress(&plain, &mut rng);
        let (stream, (ranges, expected)) = (corrupt(&valid, &mut rng), random_ranges(&plain, &mut rng));
        for codec in [codec, Codec::Lz4] {
            if let Some((checkpoints, records)) = build(codec, &stream, &plain, 1_000) {
                assert!(read(&checkpoints, &stream, &records, &ranges).is_none_or(|bytes| bytes == expected));
            }
        }
        // The file is damaged after it was mapped.
        let (checkpoints, records) = build(codec, &valid, &plain, 1_000).unwrap();
        assert!(read(&checkpoints, &stream, &records, &ranges).is_none_or(|bytes| bytes.len() == expected.len()));
    }
}

#[test]
fn a_damaged_record_is_refused_and_a_forged_one_gives_no_more_than_was_asked() {
    for (_, mut rng) in seeds(100) {
        let plain = sample_bytes(rng.random_range(1..6_000), &mut rng);
        let (codec, stream) = compress(&plain, &mut rng);
        let (mut checkpoints, valid) = build(codec, &stream, &plain, 600).unwrap();
        let first = checkpoints.blocks[0].record;
        for _ in 0..100 {
            let (ranges, expected) = random_ranges(&plain, &mut rng);
            checkpoints.blocks[0].record = first;
            let damaged = corrupt(&valid, &mut rng);
            assert!(read(&checkpoints, &stream, &damaged, &ranges).is_none_or(|bytes| bytes == expected));

            let (mut forged, record) = (valid.clone(), corrupt(&valid[..first.length()], &mut rng));
            checkpoints.blocks[0].record = Extent::append(&(), &record, &mut forged).unwrap();
            assert!(read(&checkpoints, &stream, &forged, &ranges).is_none_or(|bytes| bytes.len() == expected.len()));
        }
    }
}

#[test]
fn a_packed_list_gives_its_numbers_back() {
    for (_, mut rng) in seeds(500) {
        let (slope, noise) = (rng.random::<u32>() >> rng.random_range(0..32), rng.random_range(0..32));
        let number = |at: u32| at.wrapping_mul(slope).wrapping_add(rng.random::<u32>() >> noise);
        let (numbers, mut body): (Vec<u32>, _) = ((0..noise * 3).map(number).collect(), vec![7]);
        let packed = Packed::write(&numbers, &mut body);
        body.extend([0; Extent::PADDING]);
        assert!(numbers.iter().enumerate().all(|(at, number)| packed.get(&body, at) == Some(*number as usize)));
    }
}
