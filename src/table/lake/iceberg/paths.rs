//! Resolves the paths in a table's metadata to paths in its store.
//!
//! Metadata paths are absolute, and not URL-escaped. A table that was copied or moved still has its old ones.

use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;
use itertools::Itertools;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use url::Url;

use crate::error::failure;
use crate::table::Store;
use crate::table::lake::urls::{canonical_store_name, check_same_store};

pub(super) struct Paths<'a> {
    pub folder: &'a ListingTableUrl,
    pub store: &'a Store,
    /// The table's location according to its metadata, if that is not `folder`.
    old_folder: Option<ParsedPath<'a>>,
}

#[derive(PartialEq)]
struct ParsedPath<'a> {
    /// `None` for a relative path, which some test tables have.
    store: Option<Url>,
    names: Vec<&'a str>,
}

impl<'a> ParsedPath<'a> {
    fn of(text: &'a str) -> Self {
        let (store, path) = match text.split_once("://") {
            Some((scheme, rest)) => {
                let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
                (Some(format!("{scheme}://{authority}/")), path)
            }
            None => {
                let path = text.strip_prefix("file:").unwrap_or(text);
                (path.starts_with('/').then(|| "file:///".into()), path)
            }
        };
        let names = path.split('/').filter(|name| !name.is_empty() && *name != ".").collect();
        Self { store: store.and_then(|store| Url::parse(&store).ok()), names }
    }

    fn url(&self) -> Option<Url> {
        let mut url = self.store.clone()?;
        url.path_segments_mut().ok()?.clear().extend(&self.names);
        Some(url)
    }

    fn is_in_the_store_of(&self, other: &Self) -> bool {
        self.store.as_ref().map(canonical_store_name) == other.store.as_ref().map(canonical_store_name)
    }
}

pub(super) fn url_as_written(text: &str) -> Option<Url> {
    ParsedPath::of(text).url()
}

impl<'a> Paths<'a> {
    /// `location` is the metadata's table location, given if the table may have been moved from there.
    pub fn new(folder: &'a ListingTableUrl, location: Option<&'a str>, store: &'a Store) -> Self {
        let is_here = |old: &ParsedPath| {
            old.store.as_ref().map(canonical_store_name) == Some(canonical_store_name(folder.get_url()))
                && old.names.join("/") == folder.prefix().as_ref()
        };
        Self { folder, store, old_folder: location.map(ParsedPath::of).filter(|old| !is_here(old)) }
    }

    pub async fn resolve(&self, text: &str) -> Result<Path> {
        let written = ParsedPath::of(text);
        if let Some(old) = self.old_folder.as_ref().filter(|old| old.is_in_the_store_of(&written)) {
            let shared = old.names.iter().zip(&written.names).take_while(|(name, other)| name == other).count();
            let steps_up = old.names.len() - shared;
            let here = self.folder.prefix().as_ref().split('/').collect_vec();
            if let Some(kept) = here.len().checked_sub(steps_up) {
                let moved = Path::parse([&here[..kept], &written.names[shared..]].concat().join("/"))?;
                // A file outside the table's folder may have been left behind.
                if steps_up == 0 || self.store.head(&moved).await.is_ok() {
                    return Ok(moved);
                }
            }
        }
        let folder = self.folder;
        let url = written
            .url()
            .ok_or_else(|| failure!(NotFound, "the table at {folder} has the file {text}, which cannot be found"))?;
        check_same_store(&url, folder.get_url())?;
        Ok(Path::parse(written.names.join("/"))?)
    }
}
