//! Where a new segment's bytes go: to the store, or to memory.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::resources_err;
use datafusion::error::Result;

use super::in_memory::InMemory;
use crate::store::{FileKind, NewFiles, RandomName, Upload};

#[derive(Clone)]
pub(crate) enum Destination {
    Store(Arc<NewFiles>),
    Memory { max_bytes: usize },
}

pub(super) enum Sink {
    Upload(Upload),
    Memory { bytes: Vec<u8>, max_bytes: usize },
}

impl Sink {
    pub fn open(destination: &Destination) -> Self {
        match destination {
            Destination::Store(files) => Self::Upload(files.upload(FileKind::Segment)),
            Destination::Memory { max_bytes } => Self::Memory { bytes: Vec::new(), max_bytes: *max_bytes },
        }
    }

    pub async fn write(&mut self, more: &[u8]) -> Result<()> {
        match self {
            Self::Upload(upload) => upload.write(more).await,
            Self::Memory { bytes, max_bytes } if bytes.len() + more.len() > *max_bytes => {
                resources_err!("its entries need more than {max_bytes} bytes of index.cache_size")
            }
            Self::Memory { bytes, .. } => {
                bytes.extend_from_slice(more);
                Ok(())
            }
        }
    }

    /// Returns the segment's name, and its bytes if it is in memory.
    pub async fn finish(self) -> Result<(RandomName, Option<Arc<InMemory>>)> {
        Ok(match self {
            Self::Upload(upload) => (upload.finish().await?, None),
            Self::Memory { bytes, .. } => {
                let memory = InMemory { bytes: bytes.into_boxed_slice().into(), stored_ids: HashMap::new() };
                (RandomName::new(), Some(Arc::new(memory)))
            }
        })
    }
}
