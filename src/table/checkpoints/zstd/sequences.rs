//! Decodes a block's sequences, from any one whose bit position and states are known.

use serde::{Deserialize, Serialize};
use zrip_core::bitstream::reader::BitReader;
use zrip_core::fse::table_builder::{build_decode_rows, parse_fse_table_description};
use zrip_core::fse::{self, FseSeqDecodeEntry};

use super::bits::Bits;

const STATE_BITS: u32 = 9;
const STATES: usize = 1 << STATE_BITS;

/// What a block says about one of its three tables: for literal lengths, offsets and match lengths, in that order.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) enum TableDescription {
    #[default]
    Predefined,
    OneSymbol(u8),
    Probabilities(Vec<u8>),
}

struct Alphabet {
    max_symbol: u8,
    max_accuracy: u8,
    predefined: (&'static [i16], u8),
    /// A symbol's lowest value, and how many more bits are added to that.
    meaning: fn(usize) -> (u32, u8),
}

const ALPHABETS: [Alphabet; 3] = [
    Alphabet {
        max_symbol: fse::LL_MAX_SYMBOL,
        max_accuracy: fse::LL_MAX_ACCURACY_LOG,
        predefined: (&fse::LL_DEFAULT_DIST, fse::LL_DEFAULT_ACCURACY),
        meaning: |symbol| (fse::LL_BASELINE_TABLE[symbol], fse::LL_BITS_TABLE[symbol]),
    },
    Alphabet {
        max_symbol: fse::OF_MAX_SYMBOL,
        max_accuracy: fse::OF_MAX_ACCURACY_LOG,
        predefined: (&fse::OF_DEFAULT_DIST, fse::OF_DEFAULT_ACCURACY),
        meaning: |symbol| (1 << symbol, symbol as u8),
    },
    Alphabet {
        max_symbol: fse::ML_MAX_SYMBOL,
        max_accuracy: fse::ML_MAX_ACCURACY_LOG,
        predefined: (&fse::ML_DEFAULT_DIST, fse::ML_DEFAULT_ACCURACY),
        meaning: |symbol| (fse::ML_BASELINE_TABLE[symbol], fse::ML_BITS_TABLE[symbol]),
    },
];

impl TableDescription {
    /// Takes the probabilities of the table at `position` among the three from the start of `bytes`.
    pub(super) fn split_probabilities(position: usize, bytes: &mut &[u8]) -> Option<Self> {
        let mut reader = BitReader::new(bytes);
        parse_fse_table_description(&mut reader, ALPHABETS[position].max_symbol).ok()?;
        Some(Self::Probabilities(bytes.split_off(..reader.bytes_consumed())?.to_vec()))
    }

    /// Fills `table`, and returns the bits of its states.
    fn build(&self, alphabet: &Alphabet, table: &mut [FseSeqDecodeEntry; STATES]) -> Option<u8> {
        let mut meanings = [(0, 0); 64];
        for (symbol, meaning) in meanings[..=alphabet.max_symbol.into()].iter_mut().enumerate() {
            *meaning = (alphabet.meaning)(symbol);
        }
        let mut set = |state: usize, symbol: u8, base_line, num_bits| {
            let (baseline_value, extra_bits) = meanings[usize::from(symbol) % meanings.len()];
            table[state % STATES] = FseSeqDecodeEntry { base_line, num_bits, extra_bits, baseline_value };
        };
        let parsed;
        let (probabilities, accuracy) = match self {
            Self::OneSymbol(symbol) => {
                return (*symbol <= alphabet.max_symbol).then(|| set(0, *symbol, 0, 0)).map(|()| 0);
            }
            Self::Predefined => alphabet.predefined,
            Self::Probabilities(bytes) => {
                parsed = parse_fse_table_description(&mut BitReader::new(bytes), alphabet.max_symbol).ok()?;
                (parsed.0.as_slice(), Some(parsed.1).filter(|accuracy| *accuracy <= alphabet.max_accuracy)?)
            }
        };
        build_decode_rows(probabilities, accuracy, &mut [0; STATES], set).ok().map(|()| accuracy)
    }
}

pub(crate) struct SequenceTables {
    entries: Box<[[FseSeqDecodeEntry; STATES]; 3]>,
    accuracies: [u8; 3],
}

impl SequenceTables {
    pub fn new(descriptions: &[TableDescription; 3]) -> Option<Self> {
        let empty = FseSeqDecodeEntry { base_line: 0, num_bits: 0, extra_bits: 0, baseline_value: 0 };
        let mut tables = Self { entries: Box::new([[empty; STATES]; 3]), accuracies: [0; 3] };
        for (at, description) in descriptions.iter().enumerate() {
            tables.accuracies[at] = description.build(&ALPHABETS[at], &mut tables.entries[at])?;
        }
        Some(tables)
    }
}

/// A sequence as it is coded, before its offset is turned into a distance.
#[derive(Clone, Copy)]
pub(crate) struct Coded {
    pub literal_length: u32,
    pub match_length: u32,
    pub offset: u32,
}

pub(crate) struct SequenceDecoder<'a> {
    tables: &'a SequenceTables,
    bits: Bits<'a>,
    states: [u32; 3],
}

impl<'a> SequenceDecoder<'a> {
    /// The most bytes that one sequence can span.
    pub const LONGEST_SEQUENCE: usize = 13;

    /// Starts at the first sequence of the block that `bytes` holds.
    #[inline(always)]
    pub fn start(tables: &'a SequenceTables, bytes: &'a [u8]) -> Option<Self> {
        let mut bits = Bits::new(bytes, Bits::start(bytes, bytes.len())?);
        bits.refill();
        let [literals, offsets, matches] = tables.accuracies;
        Some(Self { tables, states: [bits.take(literals), bits.take(offsets), bits.take(matches)], bits })
    }

    /// Starts where another decoder had this [`position`](Self::position) and these [`states`](Self::states).
    #[inline(always)]
    pub fn resume(tables: &'a SequenceTables, bytes: &'a [u8], position: usize, states: usize) -> Self {
        let states = [states as u32, (states >> (2 * STATE_BITS)) as u32, (states >> STATE_BITS) as u32];
        Self { tables, bits: Bits::new(bytes, position), states }
    }

    pub fn position(&self) -> u32 {
        self.bits.position as u32
    }

    pub fn states(&self) -> u32 {
        let [literal_length, offset, match_length] = self.states;
        literal_length | match_length << STATE_BITS | offset << (2 * STATE_BITS)
    }

    #[inline(always)]
    pub fn next(&mut self) -> Coded {
        let Self { tables, bits, states } = self;
        let entry = |table: usize| tables.entries[table][states[table] as usize % STATES];
        let (literals, offsets, matches) = (entry(0), entry(1), entry(2));
        bits.refill();
        let offset = offsets.baseline_value + bits.take(offsets.extra_bits);
        let match_length = matches.baseline_value + bits.take(matches.extra_bits);
        // The new states take up to 26 bits.
        if offsets.extra_bits + matches.extra_bits + literals.extra_bits > 31 {
            bits.refill();
        }
        let literal_length = literals.baseline_value + bits.take(literals.extra_bits);
        states[0] = u32::from(literals.base_line) + bits.take(literals.num_bits);
        states[2] = u32::from(matches.base_line) + bits.take(matches.num_bits);
        states[1] = u32::from(offsets.base_line) + bits.take(offsets.num_bits);
        Coded { literal_length, match_length, offset }
    }
}

/// The three latest distances, to which the offsets 1 to 3 refer. Zero stands for one that is not known.
#[derive(Clone, Copy, Default)]
pub(crate) struct RepeatOffsets([u32; 3]);

impl RepeatOffsets {
    pub const AT_FRAME_START: Self = Self([1, 4, 8]);

    pub fn are_all_known(&self) -> bool {
        !self.0.contains(&0)
    }

    /// The distance of the next sequence's match. `unknown` supplies it if it repeats one that is not known.
    #[inline(always)]
    pub fn next(&mut self, coded: Coded, unknown: impl FnOnce() -> Option<u32>) -> Option<u32> {
        let [first, second, third] = self.0;
        self.0 = match coded.offset.checked_sub(4) {
            Some(_) => [coded.offset - 3, first, second],
            None => match coded.offset + u32::from(coded.literal_length == 0) {
                1 => [first, second, third],
                2 => [second, first, third],
                3 => [third, first, second],
                _ => [first.saturating_sub(1), first, second],
            },
        };
        if self.0[0] == 0 {
            self.0[0] = unknown()?;
        }
        Some(self.0[0])
    }
}
