//! Gets the plain bytes that some rows of a page need, in the cheaper of two ways: through checkpoints, or as windows.

use std::ops::Range;

use bytes::Bytes;

use super::column::Chunk;
use super::extracted::Extracted;
use super::files::{Offset, Sources};
use super::map::PageMap;
use super::plain::{CachePolicy, PlainBytes, WindowReader};
use super::selection::Selection;
use super::window::{Window, windows};
use crate::table::checkpoints::{CheckpointReader, Checkpoints, ReadAt, read_cost};

pub(super) struct PageRead<'a> {
    selection: Selection<'a>,
    method: Method<'a>,
}

enum Method<'a> {
    Checkpoints(&'a Checkpoints),
    Windows(WindowReader<'a>),
}

impl<'a> PageRead<'a> {
    pub fn plan(
        selection: Selection<'a>,
        chunk: &Chunk<'a>,
        policy: CachePolicy,
        uses_checkpoints: bool,
    ) -> Option<Self> {
        let page = selection.page;
        let windows = windows(page, chunk.start, selection.needed_ranges()?)?;
        let is_cheaper = |checkpoints: &&Checkpoints| {
            let cost = |window: &Window| window_cost(window, page, checkpoints);
            checkpoints.cost_of(selection.reads()) as usize <= windows.iter().map(cost).sum()
        };
        let method = match page.checkpoints.as_ref().filter(|_| uses_checkpoints).filter(is_cheaper) {
            Some(checkpoints) => Method::Checkpoints(checkpoints),
            None => Method::Windows(WindowReader::new(chunk.open_file(), page, chunk.start, windows, policy)),
        };
        Some(Self { selection, method })
    }

    /// The file ranges that must be fetched first.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        let windows = if let Method::Windows(reader) = &self.method { Some(reader) } else { None };
        windows.into_iter().flat_map(WindowReader::ranges)
    }

    /// Appends the rows to `output`, taking the bytes of each of [`Self::ranges`] from `fetched`.
    pub fn extract(
        self,
        chunk: &Chunk,
        fetched: &mut impl Iterator<Item = Bytes>,
        sources: Sources,
        output: &mut Extracted,
    ) -> Option<()> {
        let Self { selection, method } = self;
        match method {
            Method::Windows(reader) => {
                selection.extract(&mut PageBytes::Decoded(&reader.decode(chunk.metadata, fetched)?), output)
            }
            Method::Checkpoints(checkpoints) => {
                let page = selection.page;
                let body = Offset(sources.data, chunk.start + page.body().start);
                let (stream, records) =
                    (Offset(&body, page.prefix.into()), Offset(sources.records, chunk.records_start));
                let reader = CheckpointReader::new(checkpoints, &stream, page.stored_length as usize, &records);
                selection.extract(&mut PageBytes::Seeking { page, body: &body, records: &records, reader }, output)
            }
        }
    }
}

/// The estimated nanoseconds that the library takes for `window`.
fn window_cost(window: &Window, page: &PageMap, checkpoints: &Checkpoints) -> usize {
    let share = checkpoints.stream_cost as usize * window.plain.len() / page.plain_length.max(1) as usize;
    read_cost((window.stored.end - window.stored.start) as usize) + if window.is_verbatim { 0 } else { share }
}

/// The plain bytes of a page, of which any that a [`Selection`] needs can be read.
#[expect(clippy::large_enum_variant, reason = "there is one at a time, on the stack")]
pub(super) enum PageBytes<'a> {
    Decoded(&'a PlainBytes),
    Seeking { page: &'a PageMap, body: &'a dyn ReadAt, records: &'a dyn ReadAt, reader: CheckpointReader<'a> },
}

impl PageBytes<'_> {
    pub fn append(&mut self, range: Range<usize>, output: &mut Vec<u8>) -> Option<()> {
        match self {
            _ if range.is_empty() => {}
            Self::Decoded(plain) => output.extend_from_slice(plain.slice(range)?),
            Self::Seeking { page, body, reader, .. } => match range.start.checked_sub(page.prefix as usize) {
                Some(start) => reader.read(start..start + range.len(), output)?,
                None => {
                    let first =
                        Some(output.len()).filter(|_| range.end <= page.prefix.min(page.stored_length) as usize)?;
                    output.resize(first + range.len(), 0);
                    body.read_at(range.start as u64, &mut output[first..])?;
                }
            },
        }
        Some(())
    }

    pub fn get(&mut self, range: Range<usize>) -> Option<Bytes> {
        if let Self::Decoded(plain) = self {
            return plain.get(range);
        }
        let mut bytes = Vec::new();
        self.append(range, &mut bytes).map(|()| bytes.into())
    }

    /// The chunk's records, if the page is read through them.
    pub fn records(&self) -> Option<&dyn ReadAt> {
        if let Self::Seeking { records, .. } = self { Some(*records) } else { None }
    }
}
