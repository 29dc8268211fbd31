//! Wraps the session's store for the kernel, which needs sorted listings. No store promises those.

use std::fmt;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use crate::table::Store;

type Objects = BoxStream<'static, Result<ObjectMeta>>;

/// A read-only store whose listings are sorted by path.
#[derive(Debug)]
pub(super) struct OrderedStore(pub Store);

fn in_order(listing: Objects) -> Objects {
    let sorted = listing.try_collect().map_ok(|mut files: Vec<ObjectMeta>| {
        files.sort_unstable_by(|a, b| a.location.cmp(&b.location));
        stream::iter(files).map(escaped)
    });
    sorted.try_flatten_stream().boxed()
}

/// The kernel makes a URL of a listed path without escaping it, and unescapes that to read the file.
fn escaped(file: ObjectMeta) -> Result<ObjectMeta> {
    Ok(ObjectMeta { location: Path::parse(file.location.as_ref().replace('%', "%25"))?, ..file })
}

fn read_only() -> Error {
    Error::NotSupported { source: "a Delta table's log is only read".into() }
}

impl fmt::Display for OrderedStore {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Ordered({})", *self.0)
    }
}

#[async_trait]
impl ObjectStore for OrderedStore {
    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.0.get_opts(location, options).await
    }

    fn list(&self, prefix: Option<&Path>) -> Objects {
        in_order(self.0.list(prefix))
    }

    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> Objects {
        in_order(self.0.list_with_offset(prefix, offset))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.0.list_with_delimiter(prefix).await
    }

    async fn put_opts(&self, _: &Path, _: PutPayload, _: PutOptions) -> Result<PutResult> {
        Err(read_only())
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        Err(read_only())
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        locations.map(|_| Err(read_only())).boxed()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        Err(read_only())
    }
}
