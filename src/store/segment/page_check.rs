//! Checking the counts that a page claims, before the parquet crate allocates memory for them.
//!
//! Its decoders of delta-encoded byte arrays reserve room for as many lengths as a header states. A failed allocation
//! aborts the process, so it must be prevented. Only block headers are read here, about one for each 128 values.

use datafusion::parquet::basic::Encoding;
use datafusion::parquet::column::page::Page;
use datafusion::parquet::schema::types::ColumnDescriptor;

/// The most values in one block of the delta encoding. Writers use 128.
const MAX_DELTA_BLOCK_VALUES: u64 = 1_024;

/// Whether the counts in an uncompressed `page` fit both its bytes and a block of `entries`.
pub(super) fn has_plausible_counts(page: &Page, column: &ColumnDescriptor, entries: u32) -> bool {
    let Page::DataPage { buf, num_values, encoding, def_level_encoding, rep_level_encoding, .. } = page else {
        return false;
    };
    let length_lists = match encoding {
        Encoding::DELTA_LENGTH_BYTE_ARRAY => 1,
        // The lengths of the prefixes, and of the suffixes.
        Encoding::DELTA_BYTE_ARRAY => 2,
        _ => 0,
    };
    let walk = || {
        let mut rest = buf.as_ref();
        for (max_level, encoding) in
            [(column.max_rep_level(), rep_level_encoding), (column.max_def_level(), def_level_encoding)]
        {
            if max_level > 0 {
                let (length, levels) = rest.split_first_chunk().filter(|_| *encoding == Encoding::RLE)?;
                rest = levels.get(u32::from_le_bytes(*length) as usize..)?;
            }
        }
        (0..length_lists).try_for_each(|_| skip_delta_integers(&mut rest, (*num_values).into()))
    };
    (column.max_rep_level() > 0 || *num_values <= entries) && walk().is_some()
}

/// Skips a `DELTA_BINARY_PACKED` list. `None` if it claims over `max_count` values, or more than its bytes hold.
fn skip_delta_integers(bytes: &mut &[u8], max_count: u64) -> Option<()> {
    let block_values = read_varint(bytes).filter(|values| (1..=MAX_DELTA_BLOCK_VALUES).contains(values))?;
    let miniblocks = read_varint(bytes).filter(|count| (1..=block_values).contains(count))?;
    let count = read_varint(bytes).filter(|count| *count <= max_count)?;
    let _first_value = read_varint(bytes)?;
    let miniblock_values = block_values / miniblocks;
    let mut left = count.saturating_sub(1);
    while left > 0 {
        let _min_delta = read_varint(bytes)?;
        let bit_widths = bytes.split_off(..miniblocks as usize)?;
        // Miniblocks past the last value have a width, but no bytes.
        for width in bit_widths.iter().take(left.div_ceil(miniblock_values) as usize) {
            bytes.split_off(..usize::from(*width) * miniblock_values as usize / 8)?;
        }
        left = left.saturating_sub(block_values);
    }
    Some(())
}

fn read_varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| *byte < 0x80)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_must_have_the_bytes_for_the_count_that_it_claims() {
        // Blocks of 128 values in 4 miniblocks, the count, the first value, and one block of equal values.
        let list = |count: &[u8]| [&[0x80, 1, 4], count, &[0], &[0; 5]].concat();
        let is_accepted = |bytes: Vec<u8>, max_count| skip_delta_integers(&mut bytes.as_slice(), max_count).is_some();
        assert!(is_accepted(list(&[0x81, 1]), 129));
        assert!(!is_accepted(list(&[0x81, 1]), 128));
        assert!(!is_accepted(list(&[0x82, 1]), u64::MAX));
        assert!(!is_accepted(list(&[0xff, 0xff, 0xff, 0xff, 0x7f]), u64::MAX));
    }
}
