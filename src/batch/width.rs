//! Measures the bytes of a batch's values, as opposed to the buffers that hold them.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, OffsetSizeTrait, RecordBatch, UInt32Array, make_array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use itertools::Itertools;

use super::util::batch_of;

/// The bytes that each row would take in a batch with nothing shared.
pub(crate) fn row_widths(batch: &RecordBatch) -> Vec<usize> {
    let mut widths = vec![0; batch.num_rows()];
    batch.columns().iter().for_each(|column| add_widths(column, &mut widths));
    widths
}

/// The sum of [`row_widths`].
pub(crate) fn total_width(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| width_of(column)).sum()
}

fn width_of(array: &dyn Array) -> usize {
    array.data_type().primitive_width().map_or_else(|| widths_of(array).iter().sum(), |width| width * array.len())
}

fn widths_of(array: &dyn Array) -> Vec<usize> {
    let mut widths = vec![0; array.len()];
    add_widths(array, &mut widths);
    widths
}

fn add_widths(array: &dyn Array, widths: &mut [usize]) {
    use DataType::*;
    /// A view begins with its value's length.
    fn of_views(views: &[u128]) -> impl Iterator<Item = usize> {
        views.iter().map(|view| size_of::<u128>() + *view as u32 as usize)
    }
    match array.data_type() {
        Utf8View => add(widths, of_views(array.as_string_view().views())),
        BinaryView => add(widths, of_views(array.as_binary_view().views())),
        Utf8 => add_lengths(widths, array.as_string::<i32>().offsets()),
        LargeUtf8 => add_lengths(widths, array.as_string::<i64>().offsets()),
        Binary => add_lengths(widths, array.as_binary::<i32>().offsets()),
        LargeBinary => add_lengths(widths, array.as_binary::<i64>().offsets()),
        List(_) => add_items(widths, array.as_list::<i32>().offsets(), array.as_list::<i32>().values()),
        LargeList(_) => add_items(widths, array.as_list::<i64>().offsets(), array.as_list::<i64>().values()),
        Map(..) => add_items(widths, array.as_map().offsets(), array.as_map().entries()),
        FixedSizeList(_, size) => {
            let items = widths_of(array.as_fixed_size_list().values());
            add(widths, items.chunks((*size).max(1) as usize).map(|list| list.iter().sum()));
        }
        Struct(_) => array.as_struct().columns().iter().for_each(|field| add_widths(field, widths)),
        Dictionary(..) if !array.as_any_dictionary().values().is_empty() => {
            let dictionary = array.as_any_dictionary();
            let values = widths_of(dictionary.values());
            add(widths, dictionary.normalized_keys().into_iter().map(|key| values[key]));
        }
        FixedSizeBinary(size) => add(widths, std::iter::repeat(*size as usize)),
        Boolean => add(widths, std::iter::repeat(1)),
        other => {
            let average = || array.get_buffer_memory_size() / array.len().max(1);
            add(widths, std::iter::repeat(other.primitive_width().unwrap_or_else(average)));
        }
    }
}

fn add(widths: &mut [usize], more: impl Iterator<Item = usize>) {
    widths.iter_mut().zip(more).for_each(|(width, more)| *width += more);
}

fn add_lengths<O: OffsetSizeTrait>(widths: &mut [usize], offsets: &[O]) {
    add(widths, offsets.array_windows().map(|[start, end]| size_of::<O>() + (*end - *start).as_usize()));
}

fn add_items<O: OffsetSizeTrait>(widths: &mut [usize], offsets: &[O], items: &dyn Array) {
    let first = offsets[0].as_usize();
    let items = widths_of(&items.slice(first, offsets[offsets.len() - 1].as_usize() - first));
    let of_row = |[start, end]: &[O; 2]| items[start.as_usize() - first..end.as_usize() - first].iter().sum::<usize>();
    add(widths, offsets.array_windows().map(|bounds| size_of::<O>() + of_row(bounds)));
}

/// Copies each column that keeps far more memory alive than its values take. A slice keeps its whole array alive, and a
/// view the whole decompressed page.
pub(crate) fn compact(batch: RecordBatch) -> Result<RecordBatch> {
    const SLACK: usize = 4 << 10;
    let compacted = |column: &ArrayRef| {
        let held = column.get_buffer_memory_size();
        if held <= SLACK || held <= SLACK + width_of(column) * 3 / 2 {
            return Ok(column.clone());
        }
        compact_views(take(column, &UInt32Array::from_iter_values(0..column.len() as u32), None)?)
    };
    batch_of(batch.schema(), batch.columns().iter().map(compacted).try_collect()?, batch.num_rows())
}

/// Copies the strings that views point to, in the order of their rows.
pub(crate) fn compact_views(array: ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        nested if nested.is_nested() => {
            let data = array.to_data();
            let children =
                data.child_data().iter().map(|child| Ok(compact_views(make_array(child.clone()))?.to_data()));
            let children = children.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => array,
    })
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{Int32Array, ListBuilder, StringViewBuilder};

    use super::*;

    #[test]
    fn a_slice_is_measured_and_copied_by_its_own_values() {
        let mut lists = ListBuilder::new(StringViewBuilder::new());
        for length in [100_000, 20, 30, 100_000] {
            lists.append_value([Some("x".repeat(length)), None]);
        }
        let columns: [(_, ArrayRef); 2] =
            [("n", Arc::new(Int32Array::from(vec![1, 2, 3, 4]))), ("l", Arc::new(lists.finish()))];
        let slice = RecordBatch::try_from_iter(columns).unwrap().slice(1, 2);
        assert_eq!(row_widths(&slice), [60, 70]);
        let copy = compact(slice.clone()).unwrap();
        assert!(copy == slice && copy.get_array_memory_size() < 2_000);
    }
}
