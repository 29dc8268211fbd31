//! Decodes a block's sequences, from any one whose bit position and states are known.

use serde::{Deserialize, Serialize};
use zrip_core::bitstream::reader::BitReader;
use zrip_core::fse;
use zrip_core::fse::table_builder::{build_decode_rows, parse_fse_table_description};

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
    /// For each symbol, its lowest value and how many more bits are added to that.
    baselines: &'static [u32],
    extra_bits: &'static [u8],
}

/// An offset's symbol is the position of its highest bit.
static OFFSET_SYMBOLS: ([u32; 32], [u8; 32]) = {
    let (mut baselines, mut extra_bits, mut symbol) = ([0; 32], [0; 32], 0);
    while symbol < 32 {
        (baselines[symbol], extra_bits[symbol]) = (1 << symbol, symbol as u8);
        symbol += 1;
    }
    (baselines, extra_bits)
};

static ALPHABETS: [Alphabet; 3] = [
    Alphabet {
        max_symbol: fse::LL_MAX_SYMBOL,
        max_accuracy: fse::LL_MAX_ACCURACY_LOG,
        predefined: (&fse::LL_DEFAULT_DIST, fse::LL_DEFAULT_ACCURACY),
        baselines: &fse::LL_BASELINE_TABLE,
        extra_bits: &fse::LL_BITS_TABLE,
    },
    Alphabet {
        max_symbol: fse::OF_MAX_SYMBOL,
        max_accuracy: fse::OF_MAX_ACCURACY_LOG,
        predefined: (&fse::OF_DEFAULT_DIST, fse::OF_DEFAULT_ACCURACY),
        baselines: &OFFSET_SYMBOLS.0,
        extra_bits: &OFFSET_SYMBOLS.1,
    },
    Alphabet {
        max_symbol: fse::ML_MAX_SYMBOL,
        max_accuracy: fse::ML_MAX_ACCURACY_LOG,
        predefined: (&fse::ML_DEFAULT_DIST, fse::ML_DEFAULT_ACCURACY),
        baselines: &fse::ML_BASELINE_TABLE,
        extra_bits: &fse::ML_BITS_TABLE,
    },
];

/// What one state of a table decodes to, and how the next state follows from it. In one word, so that a table is built
/// with few stores: from the lowest bits up, the fields are in the order of the methods.
#[derive(Clone, Copy)]
struct Entry(u64);

impl Entry {
    fn next_state(self) -> u32 {
        u32::from(self.0 as u16)
    }

    fn state_bits(self) -> u8 {
        (self.0 >> 16) as u8
    }

    fn extra_bits(self) -> u8 {
        (self.0 >> 24) as u8
    }

    fn baseline(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

impl TableDescription {
    /// Takes the probabilities of the table at `position` among the three from the start of `bytes`.
    pub(super) fn split_probabilities(position: usize, bytes: &mut &[u8]) -> Option<Self> {
        let mut reader = BitReader::new(bytes);
        parse_fse_table_description(&mut reader, ALPHABETS[position].max_symbol).ok()?;
        Some(Self::Probabilities(bytes.split_off(..reader.bytes_consumed())?.to_vec()))
    }

    /// Fills `table`, and returns the bits of its states.
    fn build(&self, alphabet: &Alphabet, table: &mut [u64; STATES]) -> Option<u8> {
        let mut symbols = [0; 64];
        for ((symbol, baseline), bits) in symbols.iter_mut().zip(alphabet.baselines).zip(alphabet.extra_bits) {
            *symbol = u64::from(*baseline) << 32 | u64::from(*bits) << 24;
        }
        let mut set = |state: usize, symbol: u8, next_state: u16, state_bits: u8| {
            let symbol = symbols[usize::from(symbol) % symbols.len()];
            table[state % STATES] = symbol | u64::from(state_bits) << 16 | u64::from(next_state);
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
    entries: Box<[[u64; STATES]; 3]>,
    accuracies: [u8; 3],
}

impl SequenceTables {
    pub fn new(descriptions: &[TableDescription; 3]) -> Option<Self> {
        let mut tables = Self { entries: vec![[0; STATES]; 3].try_into().ok()?, accuracies: [0; 3] };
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
        let entry = |table: usize| Entry(tables.entries[table][states[table] as usize % STATES]);
        let (literals, offsets, matches) = (entry(0), entry(1), entry(2));
        bits.refill();
        let offset = offsets.baseline() + bits.take(offsets.extra_bits());
        let match_length = matches.baseline() + bits.take(matches.extra_bits());
        // The new states take up to 26 bits.
        if offsets.extra_bits() + matches.extra_bits() + literals.extra_bits() > 31 {
            bits.refill();
        }
        let literal_length = literals.baseline() + bits.take(literals.extra_bits());
        states[0] = literals.next_state() + bits.take(literals.state_bits());
        states[2] = matches.next_state() + bits.take(matches.state_bits());
        states[1] = offsets.next_state() + bits.take(offsets.state_bits());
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
