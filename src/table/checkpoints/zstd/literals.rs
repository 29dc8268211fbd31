//! Decodes Huffman-coded literals, from any bit position.

use zrip_core::huffman::HuffmanDecodeEntry;
use zrip_core::huffman::weights::{build_huffman_decode_table_into, parse_huffman_weights};

use super::bits::Bits;

/// The longest code, in bits.
const LONGEST_CODE: u8 = 11;
const CODES_PER_REFILL: usize = 5;

pub(crate) struct HuffmanTable {
    entries: Box<[HuffmanDecodeEntry; 1 << LONGEST_CODE]>,
    /// How far to shift the next bits to get their entry.
    shift: u32,
}

impl HuffmanTable {
    pub fn new(description: &[u8]) -> Option<Self> {
        let (weights, _) = parse_huffman_weights(description).ok()?;
        let mut entries = Vec::new();
        let bits = build_huffman_decode_table_into(&weights, &mut entries, &mut Vec::with_capacity(256)).ok()?;
        Some(Self { entries: entries.try_into().ok()?, shift: 64 - u32::from(bits) })
    }

    /// The most bytes that `count` literals can span.
    pub fn most_bytes(count: usize) -> usize {
        count * usize::from(LONGEST_CODE) / 8 + 2
    }

    /// Fills each of `outputs`, which are equally long, from its bit position in `bytes`, and moves that on. Several
    /// streams take little longer than one, since each code waits for the one before it.
    pub fn decode<const N: usize>(&self, bytes: &[u8], positions: &mut [usize; N], outputs: [&mut [u8]; N]) {
        let (entries, shift) = (&*self.entries, self.shift);
        let fill = |position: &mut usize, output: &mut [u8]| {
            let mut bits = Bits::new(bytes, *position);
            bits.refill();
            for literal in output {
                let entry = entries[bits.word.wrapping_shr(shift) as usize % entries.len()];
                bits.skip(entry.num_bits);
                *literal = entry.symbol;
            }
            *position = bits.position;
        };
        let rounds = outputs[0].len() / CODES_PER_REFILL;
        for round in 0..rounds {
            for stream in 0..N {
                fill(&mut positions[stream], &mut outputs[stream][round * CODES_PER_REFILL..][..CODES_PER_REFILL]);
            }
        }
        for (position, output) in positions.iter_mut().zip(outputs) {
            fill(position, &mut output[rounds * CODES_PER_REFILL..]);
        }
    }
}
