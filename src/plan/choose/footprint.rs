//! How much of each data file a scan would have to read.

use datafusion::arrow::array::Array;
use datafusion::error::Result;
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::basic::Compression;
use futures::{StreamExt, TryStreamExt, stream};

use super::Request;
use crate::key::{Value, ValueSet, share_a_key_domain};
use crate::predicate::Premise;
use crate::runtime::{AverageFile, Snapshot};
use crate::table::{FileId, Footer};

/// The row groups of one file that min/max pruning leaves.
#[derive(Debug)]
pub(super) struct Footprint {
    pub files: Files,
    pub row_groups: f64,
    pub rows: f64,
    /// The rows of the row groups that were pruned.
    pub pruned_rows: f64,
    /// Whether the scan can also prune pages, and a fetch request single ones.
    pub has_page_index: bool,
    /// Decompressed bytes, for each column of the table.
    pub column_bytes: Vec<f64>,
    pub seeking: Seeking,
    /// What decompressing a byte costs, against Snappy.
    pub decode_cost: f64,
}

/// The files that a footprint stands for.
#[derive(Debug, Clone, Copy)]
pub(super) enum Files {
    One(Option<FileId>),
    Alike(f64),
}

/// How little of a column chunk a seek map lets a fetch decode.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Seeking {
    None,
    ToPages,
    WithinPages,
}

/// What the filters leave of a column.
struct ColumnBound {
    column: usize,
    set: ValueSet,
}

impl ColumnBound {
    /// Statistics leave NULLs out, so they cannot prune for a column that may be NULL.
    fn all<'a>(request: &'a Request, premise: &mut Premise<'a>) -> Vec<Self> {
        let filtered = request.columns_in(&request.row_filters).into_iter();
        let bounds = filtered.map(|column| Self { column, set: premise.values_of(&request.column_exprs[column]) });
        bounds.filter(|bound| !bound.set.contains(&Value::Null)).collect()
    }
}

impl Footprint {
    /// The average file, good enough to rank indexes against each other.
    pub fn rough(snapshot: &Snapshot, request: &Request) -> Self {
        let columns = request.schema.fields().len();
        let AverageFile { rows, bytes } = snapshot.average_file;
        Self {
            files: Files::Alike(request.files.positions.len() as f64),
            row_groups: (rows / f64::from(1 << 20)).ceil(),
            rows,
            pruned_rows: 0.0,
            has_page_index: false,
            seeking: if request.files.positions.first().is_some_and(|&first| snapshot.expects_seek_map(first)) {
                Seeking::WithinPages
            } else {
                Seeking::None
            },
            column_bytes: vec![bytes / columns as f64; columns],
            decode_cost: 1.0,
        }
    }

    /// Reads the footers, which a scan would need anyway.
    pub async fn pruned<'a>(snapshot: &Snapshot, request: &'a Request, premise: &mut Premise<'a>) -> Result<Vec<Self>> {
        let bounds = &ColumnBound::all(request, premise);
        const CONCURRENT_READS: usize = 32;
        let mut footprints = Vec::new();
        for &position in request.files.positions.iter() {
            footprints.push(async move {
                Ok(Self::of(&*snapshot.footer(position).await?, snapshot, position, request, bounds))
            });
        }
        stream::iter(footprints).buffered(CONCURRENT_READS).try_collect().await
    }

    fn of(footer: &Footer, snapshot: &Snapshot, position: usize, request: &Request, bounds: &[ColumnBound]) -> Self {
        let groups = footer.metadata.row_groups();
        let leaves = footer.metadata.file_metadata().schema_descr();
        let mut is_left = vec![true; groups.len()];
        for ColumnBound { column, set } in bounds {
            let field = request.schema.field(*column);
            let converter = StatisticsConverter::try_new(field.name(), &footer.schema, leaves).ok();
            let limits = converter.and_then(|converter| {
                converter.row_group_mins(groups).ok().zip(converter.row_group_maxes(groups).ok())
            });
            if let Some((mins, maxes)) =
                limits.filter(|(mins, _)| share_a_key_domain(mins.data_type(), field.data_type()))
            {
                for (group, is_left) in is_left.iter_mut().enumerate() {
                    let min = Value::at(&mins, group);
                    let max = Value::at(&maxes, group);
                    *is_left &= min == Value::Null || max == Value::Null || set.touches(&min, &max);
                }
            }
        }

        let codec = groups.first().and_then(|group| group.columns().first()).map(|chunk| chunk.compression());
        let is_light = matches!(codec, None | Some(Compression::UNCOMPRESSED | Compression::SNAPPY));
        let mut footprint = Self {
            files: Files::One(snapshot.file_ids[position]),
            seeking: match snapshot.expects_seek_map(position) {
                true if is_light => Seeking::WithinPages,
                true => Seeking::ToPages,
                false => Seeking::None,
            },
            decode_cost: if is_light { 1.0 } else { 2.0 },
            row_groups: 0.0,
            rows: 0.0,
            pruned_rows: 0.0,
            has_page_index: footer.metadata.offset_index().is_some(),
            column_bytes: vec![0.0; request.schema.fields().len()],
        };
        let column_of = |leaf| request.schema.index_of_column_by_name(None, leaves.get_column_root(leaf).name());
        let columns: Vec<_> =
            if is_left.contains(&true) { (0..leaves.num_columns()).map(column_of).collect() } else { Vec::new() };
        for (group, is_left) in groups.iter().zip(is_left) {
            if !is_left {
                footprint.pruned_rows += group.num_rows() as f64;
                continue;
            }
            footprint.row_groups += 1.0;
            footprint.rows += group.num_rows() as f64;
            for (chunk, column) in group.columns().iter().zip(&columns) {
                if let Some(column) = column {
                    footprint.column_bytes[*column] += chunk.uncompressed_size() as f64;
                }
            }
        }
        footprint
    }
}
