//! Lists no more of a folder than DataFusion would, with help from the last listing.

use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use futures::future::{Either, ready, select, try_join_all};
use futures::{FutureExt, StreamExt, TryStreamExt};
use itertools::Itertools;
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta};

use super::list::partition_values;
use super::object::{Logged, Object};
use super::registration::ParquetFolder;
use crate::predicate::operands;
use crate::table::{INDEX_FOLDER, Listing, Location, Table, WantedFiles};

/// About as many files as DataFusion reads the footers of, before it sees that a limit is reached.
const FEW_FILES: usize = 32;
/// From this many data files on, their seek maps add a page to a remote listing.
const MANY_FILES: usize = 500;
/// The stores whose listings are sorted. S3's directory buckets are not, so the order is checked too.
const ORDERED_SCHEMES: [&str; 3] = ["s3", "s3a", "gs"];
/// This many of our randomly named files do not come in order by chance.
const PROOF_OF_ORDER: usize = 64;

impl ParquetFolder {
    /// Lists at least the `wanted` files of the folder.
    pub(super) async fn relist_objects(
        &self,
        last: &Listing,
        wanted: WantedFiles<'_>,
        location: &Location,
    ) -> Result<Vec<Object>> {
        let Location { store, folder, .. } = location;
        let selector = &self.registration.selectors[0];
        let listed =
            |objects: Vec<ObjectMeta>| objects.into_iter().map(|object| Object::listed_by(store, object)).collect();
        // A partial listing would miss the log that says which files count.
        let has_a_log =
            last.files.iter().any(|file| file.format_data.as_ref().is_some_and(|facts| facts.is::<Logged>()));
        match (if has_a_log { WantedFiles::All } else { wanted }, last.files.first()) {
            (WantedFiles::Passing(filters), _)
                if let Some(folders) = self.partition_folders(filters, last, location).await? =>
            {
                let listings = folders.iter().map(|folder| selector.objects_in(folder, store));
                Ok(try_join_all(listings.collect_vec()).await?.into_iter().flatten().collect())
            }
            // Starting among the data files skips the index folder, if that comes first.
            (WantedFiles::Few, Some(first)) if store.on_disk(folder).is_none() => {
                let objects = store.list_with_offset(Some(folder), &first.meta.location);
                let data = objects.try_filter(|object| ready(!is_index_file(object, folder)));
                Ok(listed(data.take(FEW_FILES).try_collect().await?))
            }
            // In a flat folder, one request returns every data file and no index file.
            (_, Some(_)) if !last.is_local && last.is_flat() => {
                let ListResult { objects, common_prefixes } = store.list_with_delimiter(Some(folder)).await?;
                if common_prefixes.iter().all(|subfolder| subfolder.filename() == Some(INDEX_FOLDER)) {
                    return Ok(listed(objects));
                }
                last.note_subfolders();
                selector.objects_in(folder, store).await
            }
            _ if last.files.len() >= MANY_FILES && ORDERED_SCHEMES.contains(&self.url().scheme()) => {
                list_past_indexes(location).await.map(listed)
            }
            _ => selector.objects_in(folder, store).await,
        }
    }

    /// The folders of the leading partition columns that `filters` fix to one value.
    async fn partition_folders(
        &self,
        filters: &[Expr],
        last: &Listing,
        location: &Location,
    ) -> Result<Option<Vec<Path>>> {
        let columns = self.registration.partition_columns();
        let mut folders = None;
        for (depth, (name, data_type)) in columns.iter().enumerate() {
            let value = equality_literal(name, filters)
                .filter(|value| value.data_type() == *data_type && !data_type.is_floating());
            let Some(value) = value else {
                break;
            };
            let mut inner = Vec::new();
            for outer in folders.unwrap_or_else(|| vec![location.folder.clone()]) {
                if let Some(only) = only_spelling(&outer, name, value).filter(|folder| last.has_folder(folder)) {
                    inner.push(only);
                    continue;
                }
                // `month = 1` is also the folder `month=01`.
                for folder in location.store.list_with_delimiter(Some(&outer)).await?.common_prefixes {
                    let values = partition_values(self.url(), &columns[..=depth], &folder);
                    // An unparsable name is an error only if the folder proves to hold a data file.
                    let may_match = values.map_or(true, |values| values.is_some_and(|values| values[depth] == *value));
                    inner.extend(may_match.then_some(folder));
                }
            }
            folders = Some(inner);
        }
        Ok(folders)
    }
}

/// The literal that one of `filters` sets the column `name` equal to.
fn equality_literal<'a>(name: &str, filters: &'a [Expr]) -> Option<&'a ScalarValue> {
    filters.iter().flat_map(|filter| operands(filter, Operator::And)).find_map(|test| match test {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if left.try_as_col()?.name == name => {
            right.as_literal()
        }
        _ => None,
    })
}

/// The partition folder for a text value that no writer escapes, and that therefore has only one spelling.
fn only_spelling(outer: &Path, name: &str, value: &ScalarValue) -> Option<Path> {
    let is_plain = |text: &&str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    Path::parse(format!("{outer}/{name}={}", value.try_as_str()?.filter(is_plain)?)).ok()
}

fn is_index_file(object: &ObjectMeta, folder: &Path) -> bool {
    let first = object.location.prefix_match(folder).and_then(|mut parts| parts.next());
    first.is_some_and(|part| part.as_ref() == INDEX_FOLDER)
}

/// Lists what comes before the index folder, and at the same time what comes after it.
async fn list_past_indexes(Location { store, folder, .. }: &Location) -> Result<Vec<ObjectMeta>> {
    // The names in the index folder begin with letters.
    let past = Path::parse(format!("{folder}/{INDEX_FOLDER}/~"))?;
    let after = store.list_with_offset(Some(folder), &past).try_collect::<Vec<_>>();
    let before = async {
        let mut objects = store.list(Some(folder));
        let mut listed: Vec<ObjectMeta> = Vec::new();
        let (mut ascends, mut index_files) = (true, 0);
        while let Some(object) = objects.try_next().await? {
            ascends &= listed.last().is_none_or(|last| last.location < object.location);
            index_files += usize::from(is_index_file(&object, folder));
            listed.push(object);
            if ascends && index_files >= PROOF_OF_ORDER {
                return Ok(FirstPart::UpToIndexes(listed));
            }
        }
        Result::<_>::Ok(FirstPart::Everything(listed))
    };
    let (before, after) = match select(before.boxed(), after).await {
        Either::Left((before, after)) => (before?, after.left_future()),
        Either::Right((after, before)) => (before.await?, ready(after).right_future()),
    };
    Ok(match before {
        FirstPart::Everything(all) => all,
        FirstPart::UpToIndexes(mut before) => {
            before.retain(|object| !is_index_file(object, folder));
            before.into_iter().chain(after.await?).unique_by(|object| object.location.clone()).collect()
        }
    })
}

enum FirstPart {
    UpToIndexes(Vec<ObjectMeta>),
    Everything(Vec<ObjectMeta>),
}
