//! Sorting by abbreviated keys, as PostgreSQL does: integers that order most rows without a look at their values.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::error::Result;
use itertools::Itertools;

use super::merge::SortKey;

/// An abbreviated key has the row's position in its lowest bits.
const POSITION_BITS: u32 = 32;

/// Returns the positions of the rows in sorted order.
pub(super) fn sort_indices(entries: &RecordBatch, key: &SortKey) -> Result<UInt32Array> {
    let mut keys = Keys { values: (0..entries.num_rows() as u128).collect(), free_bits: u128::BITS - POSITION_BITS };
    let is_exact = key.0.iter().all(|&column| keys.append(entries.column(column)));
    let mut sorted = keys.values;
    sorted.sort_unstable();
    if !is_exact {
        break_ties(&mut sorted, entries, key)?;
    }
    Ok(UInt32Array::from_iter_values(sorted.into_iter().map(|key| key as u32)))
}

/// Orders the rows whose abbreviated keys are equal by their whole keys.
fn break_ties(sorted: &mut [u128], entries: &RecordBatch, key: &SortKey) -> Result<()> {
    let are_tied = |a: &u128, b: &u128| a >> POSITION_BITS == b >> POSITION_BITS;
    let tied = sorted.chunk_by(are_tied).filter(|ties| ties.len() > 1).flatten().map(|key| *key as u32);
    let tied = UInt32Array::from_iter_values(tied);
    let columns = take_record_batch(&entries.project(&key.0)?, &tied)?;
    let key = SortKey((0..columns.num_columns()).collect());
    let whole_keys = key.of(&columns, &key.converter(&columns)?)?;
    let mut rows = whole_keys.iter().zip(tied.values());
    let mut run = Vec::new();
    for ties in sorted.chunk_by_mut(are_tied).filter(|ties| ties.len() > 1) {
        run.extend(rows.by_ref().take(ties.len()));
        run.sort_unstable();
        for (key, (_, position)) in ties.iter_mut().zip(run.drain(..)) {
            *key = *key >> POSITION_BITS << POSITION_BITS | u128::from(*position);
        }
    }
    Ok(())
}

/// Abbreviated keys, which are filled from their highest bits down.
struct Keys {
    values: Vec<u128>,
    free_bits: u32,
}

impl Keys {
    /// Appends as much of `column` as fits. Returns whether that was all of it.
    fn append(&mut self, column: &ArrayRef) -> bool {
        use DataType::*;
        let rows = 0..column.len();
        if column.null_count() > 0 && !self.append_bits(1, rows.clone().map(|row| column.is_valid(row).into())) {
            return false;
        }
        match column.data_type() {
            Boolean => self.append_integers(column, |row| column.as_boolean().value(row).into()),
            Utf8 => self.append_bytes(column.as_string::<i32>().iter().map(|text| text.map(str::as_bytes))),
            LargeUtf8 => self.append_bytes(column.as_string::<i64>().iter().map(|text| text.map(str::as_bytes))),
            Utf8View => self.append_bytes(column.as_string_view().iter().map(|text| text.map(str::as_bytes))),
            Binary => self.append_bytes(column.as_binary::<i32>().iter()),
            LargeBinary => self.append_bytes(column.as_binary::<i64>().iter()),
            BinaryView => self.append_bytes(column.as_binary_view().iter()),
            FixedSizeBinary(_) => self.append_bytes(column.as_fixed_size_binary().iter()),
            other => match (other.primitive_width(), other.is_unsigned_integer()) {
                (Some(1), false) => self.append_numbers::<i8>(column),
                (Some(2), false) => self.append_numbers::<i16>(column),
                (Some(4), false) => self.append_numbers::<i32>(column),
                (Some(8), false) => self.append_numbers::<i64>(column),
                (Some(16), false) => self.append_numbers::<i128>(column),
                (Some(1), true) => self.append_numbers::<u8>(column),
                (Some(2), true) => self.append_numbers::<u16>(column),
                (Some(4), true) => self.append_numbers::<u32>(column),
                (Some(8), true) => self.append_numbers::<u64>(column),
                _ => false,
            },
        }
    }

    fn append_numbers<T: ArrowNativeType + Into<i128>>(&mut self, column: &ArrayRef) -> bool {
        let data = column.to_data();
        let values = data.buffer::<T>(0);
        // Read as integers, the negative floats are in reverse order.
        let reversed =
            if column.data_type().is_floating() { i128::MAX >> (i128::BITS - 8 * size_of::<T>() as u32) } else { 0 };
        self.append_integers(column, |row| {
            let bits: i128 = values[row].into();
            if bits < 0 { bits ^ reversed } else { bits }
        })
    }

    /// Appends each value's distance from the least, in as many bits as the greatest needs.
    fn append_integers(&mut self, column: &ArrayRef, value: impl Fn(usize) -> i128) -> bool {
        let nulls = column.nulls();
        let values = (0..column.len()).map(|row| nulls.is_none_or(|nulls| nulls.is_valid(row)).then(|| value(row)));
        let (least, greatest) = values
            .clone()
            .flatten()
            .fold((i128::MAX, i128::MIN), |(least, greatest), value| (least.min(value), greatest.max(value)));
        let bits = if least < greatest { u128::BITS - greatest.abs_diff(least).leading_zeros() } else { 0 };
        self.append_bits(bits, values.map(|value| value.map_or(0, |value| value.abs_diff(least))))
    }

    /// Appends the bytes after those that all values share. If they all fit, the length follows, since zeros pad them.
    fn append_bytes<'a>(&mut self, values: impl Iterator<Item = Option<&'a [u8]>> + Clone) -> bool {
        const MOST: usize = size_of::<u128>();
        let first = values.clone().flatten().next().unwrap_or_default();
        let (shared, longest) = values.clone().flatten().fold((first.len(), 0), |(shared, longest), value| {
            (first[..shared].iter().zip(value).take_while(|(a, b)| a == b).count(), value.len().max(longest))
        });
        let width = (longest - shared).min(MOST);
        let rest = values.map(|value| value.map_or(&[][..], |value| &value[shared..]));
        let leading = |bytes: &[u8]| {
            let padded = bytes.first_chunk().copied().unwrap_or_else(|| {
                let mut padded = [0; MOST];
                padded[..bytes.len()].copy_from_slice(bytes);
                padded
            });
            u128::from_be_bytes(padded).checked_shr(8 * (MOST - width) as u32).unwrap_or(0)
        };
        self.append_bits(8 * width as u32, rest.clone().map(leading))
            && self.append_bits(usize::BITS - width.leading_zeros(), rest.map(|bytes| bytes.len() as u128))
    }

    /// Appends the leading bits of `values`, which each have `bits`. Returns whether all of those fit.
    fn append_bits(&mut self, bits: u32, values: impl Iterator<Item = u128>) -> bool {
        let kept = bits.min(self.free_bits);
        self.free_bits -= kept;
        if kept > 0 {
            let (dropped, place) = (bits - kept, self.free_bits + POSITION_BITS);
            self.values.iter_mut().zip_eq(values).for_each(|(key, value)| *key |= value >> dropped << place);
        }
        kept == bits
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::{Float64Array, Int64Array, StringArray};
    use datafusion::arrow::compute::{cast, take};
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn random_column(rows: usize, rng: &mut StdRng) -> ArrayRef {
        let integers = [0, 1, -1, 2, 127, -128, 255, 70_000, i64::MAX, i64::MIN, i64::MAX - 1];
        let floats = [0.0, -0.0, 1.5, -1.5, -2.0, f64::NAN, -f64::NAN, f64::INFINITY, f64::MIN, f64::MIN_POSITIVE];
        let texts = [
            "a",
            "a\0",
            "a\0\0",
            "ab",
            "",
            "é",
            "abcdefghijk",
            "abcdefghijkl",
            "abcdefghijklmnopqrs",
            "abcdefghijklmnopqrt",
        ];
        let (values, types): (ArrayRef, &[&str]) = match rng.random_range(0..3) {
            0 => (
                Arc::new(Int64Array::from(integers.to_vec())),
                &[
                    "Int8",
                    "Int16",
                    "Int64",
                    "UInt8",
                    "UInt32",
                    "UInt64",
                    "Boolean",
                    "Timestamp(s)",
                    "Decimal128(38, 18)",
                    "Decimal256(50, 2)",
                ],
            ),
            1 => (Arc::new(Float64Array::from(floats.to_vec())), &["Float16", "Float32", "Float64"]),
            _ => (
                Arc::new(StringArray::from(texts.to_vec())),
                &["Utf8", "Utf8View", "LargeUtf8", "Binary", "BinaryView"],
            ),
        };
        let values = cast(&values, &types[rng.random_range(0..types.len())].parse().unwrap()).unwrap();
        let first = rng.random_range(0..values.len() as u32);
        let (last, nulls) =
            (rng.random_range(first..values.len() as u32), [0.0, 0.0, 0.3, 1.0][rng.random_range(0..4)]);
        let picks = (0..=rows).map(|_| (!rng.random_bool(nulls)).then(|| rng.random_range(first..=last)));
        take(&values, &UInt32Array::from_iter(picks), None).unwrap().slice(1, rows)
    }

    #[test]
    fn rows_come_in_the_order_of_their_whole_keys() {
        for seed in 0..2_000 {
            let rng = &mut StdRng::seed_from_u64(seed);
            let (rows, columns) = (rng.random_range(1..60), rng.random_range(1..5));
            let entries =
                RecordBatch::try_from_iter((0..columns).map(|at| (at.to_string(), random_column(rows, rng)))).unwrap();
            let key = SortKey((0..columns).rev().collect());
            let order = sort_indices(&entries, &key).unwrap();
            let whole_keys = key.of(&entries, &key.converter(&entries).unwrap()).unwrap();
            assert!(order.values().iter().map(|&row| whole_keys.row(row as usize)).is_sorted(), "seed {seed}");
            assert!(order.values().iter().copied().sorted().eq(0..rows as u32), "seed {seed}");
        }
    }
}
