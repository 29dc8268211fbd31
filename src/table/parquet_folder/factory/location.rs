//! Lists the locations that a `CREATE EXTERNAL TABLE` names.

use datafusion::catalog::Session;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;

use crate::error::external;
use crate::table::parquet_folder::membership::{FileSelector, NameKind, has_parquet_magic};
use crate::table::parquet_folder::object::Object;
use crate::table::parquet_folder::unfinished::take_unfinished;
use crate::table::{DataFile, INDEX_FOLDER, Location};

/// One of a statement's locations, with its data files.
pub(super) struct ListedLocation {
    pub url: ListingTableUrl,
    pub location: Location,
    pub files: Vec<Object>,
    pub unfinished: Vec<Object>,
    pub has_index_files: bool,
}

impl ListedLocation {
    pub async fn read(written: &str, session: &dyn Session) -> Result<Self> {
        let selector = FileSelector::new(&parse_location(written)?, "");
        let location = selector.locate(session).await?;
        if location.file.is_some() {
            let mut files = selector.list(&location, session).await?;
            let unfinished = take_unfinished(&mut files, &location.store, |_| true).await?;
            return Ok(Self { url: selector.url, location, files, unfinished, has_index_files: false });
        }
        let objects = selector.objects_in(&location.folder, &location.store).await?;
        let index_folder = location.folder.clone().join(INDEX_FOLDER);
        let has_index_files = objects.iter().any(|object| object.meta.location.prefix_matches(&index_folder));
        let mut files = selector.members(objects, &location, session).await?;
        let unfinished = take_unfinished(&mut files, &location.store, |_| false).await?;
        let mut url = selector.url;
        // With its final slash, no query has to ask again whether it is a folder.
        if !url.is_collection() && !files.is_empty() {
            url = ListingTableUrl::try_new(format!("{}/", url.as_str()).parse().map_err(external)?, None)?;
        }
        Ok(Self { url, location, files, unfinished, has_index_files })
    }

    /// Its files, with no partition values.
    pub fn data_files(&self) -> impl Iterator<Item = DataFile> {
        self.files.iter().map(|file| file.clone().into_data_file(&self.location))
    }
}

/// Parses a location, treating `*` as a glob even in a URL, where DataFusion takes it for part of a name.
fn parse_location(written: &str) -> Result<ListingTableUrl> {
    let url = ListingTableUrl::parse(written)?;
    let is_named_so = || url.get_url().to_file_path().is_ok_and(|path| path.exists());
    let star = written.find('*').filter(|_| url.get_glob().is_none() && !is_named_so());
    match star.and_then(|star| written[..star].rfind('/')) {
        Some(slash) => ListingTableUrl::parse(&written[..=slash])?.with_glob(&written[slash + 1..]),
        None => Ok(url),
    }
}

/// Whether `location` is a Parquet file, or a folder or glob that has one.
pub(in crate::table::parquet_folder) async fn holds_parquet(location: &str, session: &dyn Session) -> Result<bool> {
    let name_kind = NameKind::of(location.rsplit('/').next().unwrap_or_default());
    if name_kind != NameKind::Unknown {
        return Ok(name_kind == NameKind::Parquet);
    }
    let ListedLocation { location, files, .. } = ListedLocation::read(location, session).await?;
    match &location.file {
        Some(file) => has_parquet_magic(file, &location.store).await,
        None => Ok(!files.is_empty()),
    }
}
