//! The levels and values of some rows of one leaf column, and the tiny page that the parquet crate gets of them.

use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::column::page::Page;
use itertools::Itertools;

use super::map::{Leaf, Width, prefixed_end};
use super::runs::encode_levels;

pub(super) struct Extracted {
    leaf: Leaf,
    /// The number of levels, which is that of the values if the column has none.
    pub levels: usize,
    pub repetition: Vec<u8>,
    pub definition: Vec<u8>,
    /// As PLAIN encodes them, except that a boolean takes a byte.
    pub values: Vec<u8>,
    /// The values that have yet to be looked up in the dictionary.
    pub codes: Vec<Code>,
    max_bytes: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Code {
    /// Where the value belongs among the bytes of the others.
    pub offset: usize,
    pub entry: u32,
}

impl Extracted {
    pub fn new(leaf: Leaf, max_bytes: usize) -> Self {
        let (repetition, definition, values, codes) = <_>::default();
        Self { leaf, levels: 0, repetition, definition, values, codes, max_bytes }
    }

    /// `None` if `bytes` more would be too many.
    pub fn has_room(&self, bytes: usize) -> Option<()> {
        let used = self.definition.len() + self.values.len() + size_of_val(self.codes.as_slice());
        (used.saturating_add(bytes) <= self.max_bytes).then_some(())
    }

    /// The dictionary entries that the codes refer to, ascending and distinct.
    pub fn wanted_entries(&self) -> Vec<usize> {
        self.codes.iter().map(|code| code.entry as usize).sorted_unstable().dedup().collect()
    }

    /// Replaces each code with its value. `dictionary` has the values of the [`wanted_entries`](Self::wanted_entries).
    pub fn look_up(&mut self, entries: &[usize], dictionary: &[u8]) -> Option<()> {
        let mut starts = vec![0];
        for _ in entries {
            let start = starts[starts.len() - 1];
            starts.push(if let Width::Bytes(width) = self.leaf.width {
                start + width
            } else {
                prefixed_end(dictionary, start)?
            });
        }
        let (others, mut copied) = (std::mem::take(&mut self.values), 0);
        for Code { offset, entry } in std::mem::take(&mut self.codes) {
            let position = entries.binary_search(&(entry as usize)).ok()?;
            let value = dictionary.get(starts[position]..starts[position + 1])?;
            self.has_room(value.len())?;
            self.values.extend_from_slice(&others[copied..offset]);
            self.values.extend_from_slice(value);
            copied = offset;
        }
        self.values.extend_from_slice(&others[copied..]);
        Some(())
    }

    /// Appends later rows, whose codes must have been looked up.
    pub fn extend(&mut self, later: &Self) {
        self.levels += later.levels;
        self.repetition.extend(&later.repetition);
        self.definition.extend(&later.definition);
        self.values.extend(&later.values);
    }

    pub fn page(&self) -> Option<Page> {
        let mut body = Vec::with_capacity(self.values.len() + 32);
        for (max_level, levels) in
            [(self.leaf.max_repetition, &self.repetition), (self.leaf.max_definition, &self.definition)]
        {
            if max_level > 0 {
                levels.iter().all(|level| *level <= max_level).then(|| encode_levels(levels, &mut body))?;
            }
        }
        match self.leaf.width {
            Width::Bit => body.extend(self.values.iter().map(|value| *value == 1).collect::<BooleanBuffer>().values()),
            _ => body.extend(&self.values),
        }
        Some(Page::DataPage {
            buf: body.into(),
            num_values: self.levels.try_into().ok()?,
            encoding: Encoding::PLAIN,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })
    }
}
