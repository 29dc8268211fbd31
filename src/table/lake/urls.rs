//! The URLs of a table and its files.

use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;
use url::Url;

use crate::error::{bail, failure};
use crate::table::store_name;

/// Parses a table's location. It is never a glob, so `*` and `[` are parts of a name.
pub(super) fn parse_location(location: &str) -> Result<Url> {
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

/// A canonical name for a URL's store. Hadoop has its own schemes for S3.
pub(super) fn canonical_store_name(url: &Url) -> String {
    let name = store_name(url);
    match name.split_once("://") {
        Some(("s3a" | "s3n", bucket)) => format!("s3://{bucket}"),
        Some(("gcs", bucket)) => format!("gs://{bucket}"),
        _ => name,
    }
}

/// Fails if `file` is in another store than `table`, since a listing has only one.
pub(super) fn check_same_store(file: &Url, table: &Url) -> Result<()> {
    if canonical_store_name(file) != canonical_store_name(table) {
        bail!(
            Invalid,
            "the table at {table} has the file {file}, and files in another store or bucket are not supported"
        );
    }
    Ok(())
}
