//! The hash of a data file's whole content, which identifies copies of the file.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::error::Result;
use hex::{FromHex, FromHexError};
use object_store::ObjectStoreExt;
use serde::{Deserialize, Serialize};

use super::data_file::DataFile;
use super::listing::Listing;
use super::pinned::PinnedStore;

const BYTES_PER_READ: u64 = 4 << 20;

/// The first 128 bits of BLAKE3.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct ContentHash([u8; 16]);

impl From<ContentHash> for String {
    fn from(hash: ContentHash) -> Self {
        hex::encode(hash.0)
    }
}

impl TryFrom<String> for ContentHash {
    type Error = FromHexError;

    fn try_from(digits: String) -> Result<Self, FromHexError> {
        FromHex::from_hex(digits).map(Self)
    }
}

/// Hashes a file from its start, and lets the caller reuse the bytes that it reads.
pub(crate) struct ContentHasher<'a> {
    store: PinnedStore,
    file: &'a DataFile,
    hasher: Box<blake3::Hasher>,
}

impl<'a> ContentHasher<'a> {
    pub fn new(listing: &Arc<Listing>, file: &'a DataFile) -> Self {
        Self { store: PinnedStore::new(listing.clone()), file, hasher: Box::default() }
    }

    /// Returns the bytes of `range`, hashing up to its end. If the ranges ascend, no byte is read twice.
    pub(super) async fn read(&mut self, range: Range<u64>) -> Result<Bytes> {
        self.hash_up_to(range.start).await?;
        let bytes = self.fetch(range.clone()).await?;
        let hashed = self.hasher.count() - range.start;
        self.hasher.update(bytes.get(hashed as usize..).unwrap_or_default());
        Ok(bytes)
    }

    pub async fn finish(mut self) -> Result<ContentHash> {
        self.hash_up_to(self.file.meta.size).await?;
        let mut hash = [0; 16];
        self.hasher.finalize_xof().fill(&mut hash);
        Ok(ContentHash(hash))
    }

    async fn hash_up_to(&mut self, end: u64) -> Result<()> {
        for start in (self.hasher.count()..end).step_by(BYTES_PER_READ as usize) {
            let bytes = self.fetch(start..end.min(start + BYTES_PER_READ)).await?;
            self.hasher.update(&bytes);
        }
        Ok(())
    }

    async fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        let read = self.store.get_range(&self.file.meta.location, range).await;
        read.map_err(|error| self.file.name_in_error(error.into()))
    }
}
