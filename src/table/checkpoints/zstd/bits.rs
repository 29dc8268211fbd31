//! Reads one of zstd's bit streams, which are written forwards and read backwards.

pub(super) struct Bits<'a> {
    bytes: &'a [u8],
    /// How many bits of `bytes` are unread. It wraps around if more are taken.
    pub position: usize,
    /// The next bits, from the highest down.
    pub word: u64,
}

impl<'a> Bits<'a> {
    pub fn new(bytes: &'a [u8], position: usize) -> Self {
        Self { bytes, position, word: 0 }
    }

    /// The position of the first bit of the stream that ends at `end`. A set bit pads the stream to a whole byte.
    pub fn start(bytes: &[u8], end: usize) -> Option<usize> {
        let last = end.checked_sub(1)?;
        Some(8 * last + bytes.get(last)?.checked_ilog2()? as usize)
    }

    /// Loads at least 57 bits. Those that lie outside the bytes are zeros.
    #[inline(always)]
    pub fn refill(&mut self) {
        let end = self.position.wrapping_add(7) / 8;
        let word = match self.bytes.get(..end).and_then(<[u8]>::last_chunk) {
            Some(word) => u64::from_le_bytes(*word),
            None => short_word(self.bytes.get(..end).unwrap_or_default()),
        };
        self.word = word << (self.position.wrapping_neg() % 8);
    }

    #[inline(always)]
    pub fn skip(&mut self, count: u8) {
        self.word = self.word.wrapping_shl(count.into());
        self.position = self.position.wrapping_sub(count.into());
    }

    #[inline(always)]
    pub fn take(&mut self, count: u8) -> u32 {
        let value = (self.word >> 1).wrapping_shr(u32::from(!count));
        self.skip(count);
        value as u32
    }
}

#[cold]
fn short_word(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |word, byte| word >> 8 | u64::from(*byte) << 56)
}
