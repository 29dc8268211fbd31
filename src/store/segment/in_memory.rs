//! Segments that only this process has. They are encoded as stored ones are, and read by the same code.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::datatypes::UInt32Type;
use datafusion::error::Result;

use super::Segment;
use crate::table::FileId;

#[derive(PartialEq)]
pub(super) struct InMemory {
    pub bytes: Bytes,
    /// Entries are written under temporary file ids. These are the stored ids that some files have been given since.
    pub stored_ids: HashMap<FileId, FileId>,
}

impl Segment {
    /// The group of a segment in memory, which is small, and so holds the keys of all groups. It sorts last.
    pub const ALL_GROUPS: u32 = u32::MAX;

    pub fn is_in_memory(&self) -> bool {
        self.memory.is_some()
    }

    /// The same segment in memory, with `stored_ids` in place of the temporary ids that they map.
    pub fn with_stored_ids(&self, stored_ids: HashMap<FileId, FileId>) -> Self {
        let memory = self.memory.as_ref().map(|memory| Arc::new(InMemory { bytes: memory.bytes.clone(), stored_ids }));
        Self { memory, ..self.clone() }
    }

    /// Translates the file ids of this segment's `entries`, which are in the column at `position`, if any.
    pub(super) fn translate_ids(&self, entries: RecordBatch, position: Option<usize>) -> Result<RecordBatch> {
        let Some((memory, position)) =
            self.memory.as_ref().filter(|memory| !memory.stored_ids.is_empty()).zip(position)
        else {
            return Ok(entries);
        };
        let (schema, mut columns, _) = entries.into_parts();
        let translate = |id| memory.stored_ids.get(&id).copied().unwrap_or(id);
        let translated: UInt32Array = columns[position].as_primitive::<UInt32Type>().unary(translate);
        columns[position] = Arc::new(translated);
        Ok(RecordBatch::try_new(schema, columns)?)
    }
}

impl fmt::Debug for InMemory {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "InMemory({} bytes)", self.bytes.len())
    }
}
