//! Where a table and its files are.

use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;
use url::Url;

use crate::error::{bail, failure};
use crate::table::store_name;

/// A table is never a glob, so `*` and `[` are parts of a name.
pub(super) fn url_of(location: &str) -> Result<Url> {
    let refused = || failure!(Invalid, "the location '{location}' is neither a path nor a URL");
    let mut url = match Url::parse(location) {
        Ok(url) if !std::path::Path::new(location).is_absolute() => url,
        _ => {
            let url = std::path::absolute(location).ok().and_then(|path| Url::from_file_path(path).ok());
            // Parsing resolves `..`.
            url.and_then(|url| Url::parse(url.as_str()).ok()).ok_or_else(refused)?
        }
    };
    url.path_segments_mut().map_err(|()| refused())?.pop_if_empty();
    Ok(url)
}

/// The folder at `url`.
pub(super) fn as_folder(mut url: Url) -> Result<ListingTableUrl> {
    if let Ok(mut names) = url.path_segments_mut() {
        names.pop_if_empty().push("");
    }
    ListingTableUrl::try_new(url, None)
}

/// What tells a URL's store from others. Hadoop has its own names for S3.
pub(super) fn store_of(url: &Url) -> String {
    let name = store_name(url);
    match name.split_once("://") {
        Some(("s3a" | "s3n", bucket)) => format!("s3://{bucket}"),
        Some(("gcs", bucket)) => format!("gs://{bucket}"),
        _ => name,
    }
}

/// A listing has one store.
pub(super) fn check_same_store(file: &Url, table: &Url) -> Result<()> {
    if store_of(file) != store_of(table) {
        bail!(
            Invalid,
            "the table at {table} has the file {file}, and files in another store or bucket are not supported"
        );
    }
    Ok(())
}
