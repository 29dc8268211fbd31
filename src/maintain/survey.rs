//! What an adoption reads from the data files.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::parquet::basic::Type;
use object_store::path::Path;

use crate::store::{Evidence, SourceFile};
use crate::table::{ChangeStamp, ContentHash, DataFile, FileIdentity, Listing, RawFooter, read_footer};

/// What the lineage records of a file's footer.
#[derive(Clone, Copy)]
pub(super) struct FooterSummary {
    pub rows: u64,
    pub checksum: u32,
    pub has_int96: bool,
    pub mapped_fields: Option<u64>,
    /// The file's inode and change time when the footer was read.
    pub stamp: Option<ChangeStamp>,
}

/// What an adoption has read, over all its rounds.
#[derive(Default)]
pub(super) struct Survey {
    pub footers: HashMap<FileIdentity, FooterSummary>,
    /// The content hashes of the files that might be copies.
    pub hashes: HashMap<FileIdentity, ContentHash>,
    pub skipped: HashSet<FileIdentity>,
    /// Each path that was read, and why that failed if it did.
    pub tried: HashMap<Path, Option<String>>,
}

impl FooterSummary {
    pub fn of(file: &SourceFile) -> Self {
        let Evidence { mapped_fields, stamp, .. } = file.evidence;
        Self { rows: file.rows, checksum: file.footer_checksum, has_int96: file.has_int96, mapped_fields, stamp }
    }

    pub async fn read(listing: &Arc<Listing>, file: &DataFile) -> Result<Self> {
        let RawFooter { metadata, checksum, mapped_fields } = read_footer(listing, file).await?;
        let leaves = metadata.file_metadata().schema_descr().columns();
        Ok(Self {
            rows: metadata.row_groups().iter().map(|group| group.num_rows().max(0) as u64).sum(),
            checksum,
            has_int96: leaves.iter().any(|leaf| leaf.physical_type() == Type::INT96),
            mapped_fields,
            stamp: file.stamp,
        })
    }
}
