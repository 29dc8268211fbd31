//! Prunes row groups by their min/max statistics.

use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};

use crate::key::{KeyType, Value, ValueSet, share_a_key_domain};

/// The values that a column can have in a wanted row. NULL is never among them, as statistics leave it out.
#[derive(Debug, Clone)]
pub(crate) struct ColumnBound {
    /// The column's position in the table's schema.
    pub column: usize,
    pub set: ValueSet,
    /// Whether NaN is wanted, which statistics leave out too. DataFusion's scan prunes anyway, but a fetch must not.
    pub may_hold_nan: bool,
}

/// The minimum and maximum of a column in one row group or file.
#[derive(Debug, Clone)]
pub(crate) struct Limits {
    pub min: Value<'static>,
    pub max: Value<'static>,
}

impl Limits {
    /// `None` if a writer's `min` and `max` cannot be trusted.
    pub fn try_new(min: Value<'static>, max: Value<'static>, key_type: KeyType) -> Option<Self> {
        if !key_type.is_float() {
            return (min <= max).then_some(Self { min, max });
        }
        // A bound of zero may have either sign, and some writers let NaN in.
        let range = ValueSet::range(key_type.equal_to(min).0, Some(key_type.equal_to(max).1));
        (!key_type.may_hold_nan(&range)).then_some(Self { min: range.lowest()?, max: range.highest()? })
    }
}

impl ColumnBound {
    /// `None` if `set` gives nothing to prune by.
    pub fn try_new(column: usize, field: &Field, set: ValueSet) -> Option<Self> {
        let key_type = KeyType::of(field.data_type()).filter(|_| !set.contains(&Value::Null))?;
        Some(Self { column, may_hold_nan: key_type.may_hold_nan(&set), set })
    }

    pub fn rules_out(&self, limits: Option<&Limits>) -> bool {
        limits.is_some_and(|limits| !self.set.touches(&limits.min, &limits.max))
    }
}

/// Reads the trustworthy minimum and maximum of the column `field` in each of `groups`. `schema` is the file's.
pub(crate) fn row_group_limits(
    field: &Field,
    schema: &Schema,
    metadata: &ParquetMetaData,
    groups: &[&RowGroupMetaData],
) -> Option<Vec<Option<Limits>>> {
    let converter = StatisticsConverter::try_new(field.name(), schema, metadata.file_metadata().schema_descr()).ok()?;
    let leaf = converter.parquet_column_index()?;
    let mins = converter.row_group_mins(groups.iter().copied()).ok()?;
    let maxes = converter.row_group_maxes(groups.iter().copied()).ok()?;
    let key_type = KeyType::of(mins.data_type()).filter(|_| share_a_key_domain(mins.data_type(), field.data_type()))?;
    let min_max = |(at, group): (usize, &&RowGroupMetaData)| {
        // Old writers ordered bytes and unsigned numbers as if they had signs.
        let is_trusted = !group.column(leaf).statistics()?.is_min_max_deprecated();
        (is_trusted && mins.is_valid(at) && maxes.is_valid(at)).then_some(())?;
        Limits::try_new(Value::at(&mins, at).into_owned(), Value::at(&maxes, at).into_owned(), key_type)
    };
    Some(groups.iter().enumerate().map(min_max).collect())
}
