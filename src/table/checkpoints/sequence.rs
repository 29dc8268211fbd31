//! What the three codecs have in common: some literals, and then a match.

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Sequence {
    /// The offset of its first byte in the stream's output.
    pub start: u32,
    /// Where its literals are: among a zstd block's literals, or else in the block's stored bytes.
    pub literal_start: u32,
    pub literal_length: u32,
    pub match_length: u32,
    /// How far back the match's source is.
    pub distance: u32,
}

impl Sequence {
    #[inline]
    pub fn match_start(&self) -> usize {
        self.start as usize + self.literal_length as usize
    }

    #[inline]
    pub fn end(&self) -> usize {
        self.match_start() + self.match_length as usize
    }

    /// Whether it gives its part of `plain`, which is the library's output for the stream.
    #[inline(always)]
    pub(super) fn gives(&self, literals: &[u8], plain: &[u8]) -> bool {
        let source = self.match_start().wrapping_sub(self.distance as usize);
        are_alike(literals, self.literal_start as usize, plain, self.start as usize, self.literal_length)
            & are_alike(plain, source, plain, self.match_start(), self.match_length)
    }
}

/// Short runs of bytes are handled this many at a time, in one vector instruction.
pub(super) const LANES: usize = 16;

/// For each length, a byte of ones for each lane below it.
pub(super) static MASKS: [[u8; LANES]; LANES + 1] = {
    let mut masks = [[0; LANES]; LANES + 1];
    let mut at = 0;
    while at < LANES * LANES {
        masks[at / LANES + 1][at % LANES] = if at % LANES <= at / LANES { u8::MAX } else { 0 };
        at += 1;
    }
    masks
};

/// Whether `a` and `b` have the same `length` bytes, from their starts on.
#[inline(always)]
fn are_alike(a: &[u8], a_start: usize, b: &[u8], b_start: usize, length: u32) -> bool {
    let lanes = |bytes: &[u8], start: usize| Some(u128::from_le_bytes(*bytes.get(start..)?.first_chunk()?));
    match (lanes(a, a_start), lanes(b, b_start), MASKS.get(length as usize)) {
        (Some(a), Some(b), Some(mask)) => (a ^ b) & u128::from_le_bytes(*mask) == 0,
        _ => {
            a.get(a_start..).and_then(|a| Some(b.get(b_start..)?.starts_with(a.get(..length as usize)?))) == Some(true)
        }
    }
}
