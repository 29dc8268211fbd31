//! Reads the seek maps of stored formats 1 and 2, which cover only flat columns and have no checkpoints.
//!
//! They store positions as lengths to be added up, and have no marks within levels.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::directory::{ChunkId, SeekMap};
use super::map::{self, Mark};

/// No Snappy element but a literal gives more bytes.
const LONGEST_COPY: u32 = 64;

#[derive(Deserialize)]
struct Chunk {
    dictionary: Option<Page>,
    pages: Vec<Page>,
}

#[derive(Deserialize)]
struct Page {
    header_length: u32,
    stored_length: u32,
    storage: Storage,
    coding: Coding,
    /// The offset and length of the definition levels, if the page has a NULL.
    levels: Option<(u32, u32)>,
    values_start: u32,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
enum Storage {
    Uncompressed,
    Snappy { prefix: u32, cuts: Vec<Cut> },
    Whole,
    Zstd { prefix: u32 },
}

#[derive(Deserialize)]
struct Cut {
    stored: u32,
    plain: u32,
    is_restart: bool,
}

#[derive(Deserialize)]
enum Coding {
    Plain,
    Runs(u8),
}

#[derive(Deserialize)]
struct Step {
    rows: u32,
    length: u32,
}

impl SeekMap {
    pub fn from_version_1(bytes: &[u8]) -> postcard::Result<Self> {
        let chunks: BTreeMap<ChunkId, Chunk> = postcard::from_bytes(bytes)?;
        Ok(Self::of(chunks.into_iter().filter_map(|(id, chunk)| Some((id, chunk.migrate()?, Vec::new())))))
    }
}

impl Chunk {
    fn migrate(self) -> Option<map::ChunkMap> {
        let mut chunk = map::ChunkMap::default();
        if let Some(dictionary) = self.dictionary {
            chunk.dictionary = Some(dictionary.migrate(0, 0)?);
        }
        let mut first_row = 0_u32;
        for page in self.pages {
            let offset = chunk.pages.last().or(chunk.dictionary.as_ref()).map_or(0, |last| last.body().end);
            let page = page.migrate(offset.try_into().ok()?, first_row)?;
            first_row = first_row.checked_add(page.rows() as u32)?;
            chunk.pages.push(page);
        }
        Some(chunk)
    }
}

impl Page {
    fn migrate(self, offset: u32, first_row: u32) -> Option<map::PageMap> {
        let Self { header_length, stored_length, levels, .. } = self;
        let (mut steps, mut marks, mut step_starts) = (Vec::new(), Vec::new(), Vec::new());
        let (mut row, mut start) = (0_u32, self.values_start);
        for Step { rows, length } in self.steps {
            marks.extend(levels.map(|(start, length)| Mark { start, length, skip: row, state: 0 }));
            marks.push(Mark { start, length, ..Mark::default() });
            (row, start) = (row.checked_add(rows)?, start.checked_add(length)?);
            steps.push(map::Step { end_row: row, levels: 0 });
            step_starts.push(start);
        }
        let (prefix, storage) = match self.storage {
            Storage::Uncompressed => (0, map::Storage::Uncompressed),
            Storage::Snappy { prefix, cuts } => {
                (prefix, map::Storage::Snappy(migrate_cuts(&cuts, prefix, &step_starts)?))
            }
            Storage::Whole => (0, map::Storage::Whole),
            Storage::Zstd { prefix } => (prefix, map::Storage::Zstd),
        };
        Some(map::PageMap {
            offset,
            header_length,
            stored_length,
            plain_length: start,
            prefix,
            first_row,
            storage,
            coding: match self.coding {
                Coding::Plain => map::Coding::Plain,
                Coding::Runs(bits) => map::Coding::Runs(bits),
            },
            has_definition: levels.is_some(),
            steps,
            marks,
            ..<_>::default()
        })
    }
}

/// The first boundary at or after each of `step_starts` is a cut. So one element runs from such a start to the next cut.
fn migrate_cuts(cuts: &[Cut], prefix: u32, step_starts: &[u32]) -> Option<Vec<map::Cut>> {
    let mut last = map::Cut { stored: prefix, plain: prefix, literal: 0, is_restart: false };
    let migrate = |cut: &Cut| {
        let (stored, plain) = (last.stored.checked_add(cut.stored)?, last.plain.checked_add(cut.plain)?);
        let step_start = step_starts.get(step_starts.partition_point(|start| *start <= last.plain));
        let literal = step_start.and_then(|start| plain.checked_sub(*start)).filter(|length| *length > LONGEST_COPY);
        last = map::Cut { stored, plain, literal: literal.unwrap_or(0), is_restart: cut.is_restart };
        Some(last)
    };
    cuts.iter().map(migrate).collect()
}
