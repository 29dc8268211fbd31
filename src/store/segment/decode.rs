//! Decoding one block from its bytes, without the file's footer.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::parquet::arrow::arrow_reader::ArrowReaderMetadata;
use datafusion::parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels};
use datafusion::parquet::basic::{Compression, ConvertedType};
use datafusion::parquet::column::page::Page;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::Block;
use super::compress::{decompress_page, is_compressed};
use super::page_check::has_plausible_counts;
use crate::table::{Pages, decode_pages, read_pages};

#[derive(Debug)]
pub(super) struct BlockDecoder {
    /// Parquet metadata with the entries' schema and no row groups.
    file: ArrowReaderMetadata,
    schema: SchemaDescriptor,
    levels: FieldLevels,
    /// The levels of each single column, computed on first use.
    column_levels: Vec<OnceLock<FieldLevels>>,
}

impl BlockDecoder {
    pub fn try_new(empty_file: Bytes) -> Result<Self> {
        catch_panic(|| {
            let file = ArrowReaderMetadata::load(&empty_file, Default::default())?;
            let schema = strip_utf8_annotations(file.parquet_schema())?;
            Ok(Self {
                levels: parquet_to_arrow_field_levels(&schema, ProjectionMask::all(), Some(file.schema().fields()))?,
                column_levels: vec![OnceLock::new(); file.schema().fields().len()],
                schema,
                file,
            })
        })
    }

    pub fn columns(&self) -> usize {
        self.column_levels.len()
    }

    pub fn decode(&self, block: &Block, bytes: &Bytes) -> Result<RecordBatch> {
        self.decode_levels(&self.levels, block, bytes)
    }

    pub fn decode_column(&self, column: usize, block: &Block, bytes: &Bytes) -> Result<ArrayRef> {
        let known = &self.column_levels[column];
        let levels = match known.get() {
            Some(levels) => levels,
            None => {
                let alone = ProjectionMask::roots(&self.schema, [column]);
                let levels = parquet_to_arrow_field_levels(&self.schema, alone, Some(self.file.schema().fields()))?;
                known.get_or_init(|| levels)
            }
        };
        let alone = self.decode_levels(levels, block, bytes)?;
        alone.columns().first().cloned().ok_or_else(|| ParquetError::EOF("a block lacks a column".into()))
    }

    fn decode_levels(&self, levels: &FieldLevels, block: &Block, bytes: &Bytes) -> Result<RecordBatch> {
        let bytes = Arc::new(bytes.clone());
        self.decode_checked(levels, block.entries, |leaf| self.read_pages(leaf, block, &bytes))
    }

    /// Reads and decompresses the pages of one leaf column.
    fn read_pages(&self, leaf: usize, block: &Block, bytes: &Arc<Bytes>) -> Result<Vec<Page>> {
        let length = block.chunks.get(leaf).ok_or_else(|| ParquetError::EOF("a block lacks a column".into()))?;
        let start: usize = block.chunks[..leaf].iter().map(|length| *length as usize).sum();
        let column = self.file.parquet_schema().column(leaf);
        let stored = read_pages(bytes.clone(), start..start + *length as usize, column, Compression::UNCOMPRESSED)?;
        match is_compressed(leaf, block.first.len()) {
            true => stored.map(|page| decompress_page(page?)).collect(),
            false => stored.collect(),
        }
    }

    /// Decodes the pages that `read_pages` gives for each leaf column, which may hold any bytes.
    fn decode_checked(
        &self,
        levels: &FieldLevels,
        entries: u32,
        read_pages: impl Fn(usize) -> Result<Vec<Page>>,
    ) -> Result<RecordBatch> {
        catch_panic(|| {
            decode_pages(levels, self.file.metadata(), entries as usize, &|leaf| {
                let (pages, column) = (read_pages(leaf)?, &self.schema.columns()[leaf]);
                if !pages.iter().all(|page| has_plausible_counts(page, column, entries)) {
                    return Err(ParquetError::General("a page claims more values than it can hold".into()));
                }
                Ok(Box::new(Pages(pages.into())))
            })
        })
    }
}

/// Turns a panic into an error. The parquet and arrow crates panic on some malformed pages and schemas, and a damaged
/// index must not fail a query.
fn catch_panic<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(decode))
        .unwrap_or_else(|_| Err(ParquetError::General("a page or its schema is malformed".into())))
}

/// Removes the UTF-8 annotation from text columns, so that the Parquet reader does not validate them. DataFusion reads
/// a binary column as text without checking it, under `binary_as_string` or a declared type, and entries must give back
/// the same bytes.
fn strip_utf8_annotations(schema: &SchemaDescriptor) -> Result<SchemaDescriptor> {
    let unmarked = |field: &TypePtr| {
        let about = field.get_basic_info();
        if about.converted_type() != ConvertedType::UTF8 {
            return Ok(field.clone());
        }
        let bytes = Type::primitive_type_builder(about.name(), field.get_physical_type());
        bytes.with_repetition(about.repetition()).build().map(Arc::new)
    };
    let fields = schema.root_schema().get_fields().iter().map(unmarked).collect::<Result<_>>()?;
    Ok(SchemaDescriptor::new(Arc::new(Type::group_type_builder(schema.name()).with_fields(fields).build()?)))
}

/// These tests call the decoders directly, as a reader does once a checksum has matched.
#[cfg(test)]
mod tests {
    use datafusion::arrow::compute::cast;
    use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
    use datafusion::prelude::SessionContext;
    use rand::Rng;
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use serde_json::json;

    use super::super::directory::Directory;
    use super::super::reader::select;
    use super::super::{Extent, Segment};
    use super::*;
    use crate::SessionContextIndexExt;
    use crate::fuzz::{corrupt, for_each_seed};
    use crate::key::{Bounds, KeyRange, Value};
    use crate::store::Manifest;

    const KEY_PARTS: usize = 2;
    /// A valid block of the sample decodes to under a tenth of this.
    const MAX_DECODED_BYTES: usize = 8 << 20;

    /// A segment of two blocks, with every encoding, NULLs and a list.
    struct Sample {
        file: Bytes,
        segment: Segment,
        directory: Directory,
    }

    fn slice(file: &Bytes, extent: Extent) -> Bytes {
        file.slice(extent.offset as usize..extent.end() as usize)
    }

    impl Sample {
        async fn new() -> Self {
            let scratch = tempfile::tempdir().unwrap();
            let folder = scratch.path().display();
            let context = SessionContext::new().with_indexes();
            for sql in [
                &format!(
                    "COPY (SELECT 'key-' || (value % 300) AS s, value AS n, nullif(repeat('é', value % 5), '') AS text, \
                     value / 3.0 AS x, value % 2 = 0 AS flag, CAST(value AS DECIMAL(30, 2)) AS amount, \
                     ['a' || value, NULL] AS list FROM range(1100)) TO '{folder}/0.parquet'"
                ),
                &format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{folder}/'"),
                "CREATE INDEX i ON t (s, n) INCLUDE (text, x, flag, amount, list)",
            ] {
                context.sql_with_indexes(sql).await.unwrap().collect().await.unwrap();
            }
            let only_file = |kind| {
                let mut files = std::fs::read_dir(format!("{folder}/_indexes/{kind}")).unwrap();
                Bytes::from(std::fs::read(files.next().unwrap().unwrap().path()).unwrap())
            };
            let segment = serde_json::from_slice::<Manifest>(&only_file("manifests")).unwrap().segments.remove(0);
            let file = only_file("segments");
            Self { directory: Directory::decode(slice(&file, segment.directory), KEY_PARTS).unwrap(), file, segment }
        }

        /// Searches `directory` and decodes what it finds, as a lookup does.
        fn look_up(&self, directory: &Directory, rng: &mut StdRng) {
            let ranges = [random_range(rng)];
            let reads = directory.search(&ranges);
            assert!(reads.len() <= directory.blocks.len());
            assert!(directory.count_within(reads.iter(), 1 << 20) <= reads.len().max(1));
            assert!(directory.run_length(&reads, rng.random_range(1..=KEY_PARTS), 10.0).is_finite());
            for read in &reads {
                let block = &directory.blocks[read.block];
                assert!((0.0..=f64::from(block.entries)).contains(&directory.estimate(read, &ranges)));
                let stored = &self.directory.blocks[read.block.min(1)];
                check_block(&directory.decoder, block, &slice(&self.file, stored.extent), rng);
            }
        }
    }

    fn random_range(rng: &mut StdRng) -> KeyRange {
        let key = Value::bytes(format!("key-{}", rng.random_range(0..100)));
        match rng.random_range(0..4) {
            0 => KeyRange::all(),
            1 => KeyRange { prefix: vec![key], bounds: None },
            2 => KeyRange { prefix: Vec::new(), bounds: Some(Bounds { start: key, end: None }) },
            _ => KeyRange {
                prefix: vec![key],
                bounds: Some(Bounds { start: Value::int(5), end: Some(Value::int(700)) }),
            },
        }
    }

    fn check_size(columns: &[ArrayRef], entries: u32) {
        assert!(columns.iter().all(|column| column.len() == entries as usize));
        assert!(columns.iter().map(|column| column.get_array_memory_size()).sum::<usize>() <= MAX_DECODED_BYTES);
    }

    /// Decodes a block whole, and one column of it. Each may fail, but must otherwise have the stated size.
    fn check_block(decoder: &BlockDecoder, block: &Block, bytes: &Bytes, rng: &mut StdRng) {
        if let Ok(batch) = decoder.decode(block, bytes) {
            check_size(batch.columns(), block.entries);
            if batch.num_columns() >= KEY_PARTS {
                assert!(select(batch.columns(), &[random_range(rng)]).unwrap()[0].len() <= batch.num_rows());
            }
        }
        if decoder.columns() > 0
            && let Ok(column) = decoder.decode_column(rng.random_range(0..decoder.columns()), block, bytes)
        {
            check_size(&[column], block.entries);
        }
    }

    #[tokio::test]
    async fn blocks_and_their_single_columns_decode_as_a_parquet_reader_reads_them() {
        let Sample { file, directory, .. } = Sample::new().await;
        assert_eq!(directory.blocks.len(), 2);
        for (position, block) in directory.blocks.iter().enumerate() {
            let reader =
                ParquetRecordBatchReaderBuilder::try_new(file.clone()).unwrap().with_row_groups(vec![position]);
            let expected = reader.build().unwrap().next().unwrap().unwrap();
            let bytes = slice(&file, block.extent);
            let whole = directory.decoder.decode(block, &bytes).unwrap();
            for (column, expected) in expected.columns().iter().enumerate() {
                assert_eq!(&cast(whole.column(column), expected.data_type()).unwrap(), expected);
                assert_eq!(&directory.decoder.decode_column(column, block, &bytes).unwrap(), whole.column(column));
            }
        }
    }

    #[tokio::test]
    async fn fuzzed_blocks_are_decoded_or_refused() {
        let Sample { file, directory, .. } = Sample::new().await;
        for_each_seed(1_000, |rng| {
            let block = directory.blocks.choose(rng).unwrap();
            let mut bytes = slice(&file, block.extent).to_vec();
            let leaf = rng.random_range(0..block.chunks.len());
            let start = block.chunks[..leaf].iter().sum::<u32>() as usize;
            let chunk = &mut bytes[start..][..block.chunks[leaf] as usize];
            // The other chunks stay in their places.
            corrupt(chunk, rng).into_iter().zip(chunk).for_each(|(new, old)| *old = new);
            check_block(&directory.decoder, block, &bytes.into(), rng);
        });
    }

    /// Few mutations of a compressed page get past zstd, so these are made after it.
    #[tokio::test]
    async fn fuzzed_pages_are_decoded_or_refused() {
        let Sample { file, directory: Directory { blocks, decoder }, .. } = Sample::new().await;
        for_each_seed(2_000, |rng| {
            let block = blocks.choose(rng).unwrap();
            let bytes = Arc::new(slice(&file, block.extent));
            let mut chunks: Vec<_> =
                (0..block.chunks.len()).map(|leaf| decoder.read_pages(leaf, block, &bytes).unwrap()).collect();
            let Page::DataPage { buf, num_values, .. } = &mut chunks[rng.random_range(0..block.chunks.len())][0] else {
                panic!("a segment has only data pages");
            };
            if rng.random_ratio(1, 8) {
                *num_values = rng.random::<u32>() >> rng.random_range(0..32);
            }
            // Often past the levels, whose length comes first, to reach the header of the values.
            let levels = 4 + u32::from_le_bytes(*buf.first_chunk().unwrap()) as usize;
            let (kept, rest) = buf.split_at(if levels < buf.len() && rng.random() { levels } else { 0 });
            *buf = [kept, &corrupt(rest, rng)].concat().into();
            if let Ok(batch) = decoder.decode_checked(&decoder.levels, block.entries, |leaf| Ok(chunks[leaf].clone())) {
                check_size(batch.columns(), block.entries);
            }
        });
    }

    #[tokio::test]
    async fn fuzzed_directories_are_searched_or_refused() {
        let sample = Sample::new().await;
        let valid = slice(&sample.file, sample.segment.directory);
        let (head, blocks) = valid.split_at(4 + u32::from_le_bytes(*valid.first_chunk().unwrap()) as usize);
        let fields = [
            "entries",
            "chunks",
            "chunks/0",
            "chunks/2",
            "first",
            "first/0",
            "last/0",
            "last/1",
            "distinct",
            "distinct/0",
            "extent/length",
        ];
        let values = json!([0, 1, 65_536, u32::MAX, u64::MAX, null, [], "-1", "s:", "s:z", "x:ff", "9".repeat(76)]);
        for_each_seed(1_000, |rng| {
            let bytes = match rng.random_range(0..4) {
                0 => [head, &corrupt(blocks, rng)].concat(),
                1 => {
                    let mut bytes = valid.to_vec();
                    bytes[rng.random_range(0..head.len())] ^= 1 << rng.random_range(0..8);
                    bytes
                }
                _ => {
                    let mut blocks: serde_json::Value = serde_json::from_slice(blocks).unwrap();
                    let field = format!("/{}/{}", rng.random_range(0..2), fields.choose(rng).unwrap());
                    *blocks.pointer_mut(&field).unwrap() = values.as_array().unwrap().choose(rng).unwrap().clone();
                    [head, blocks.to_string().as_bytes()].concat()
                }
            };
            if let Ok(directory) = Directory::decode(bytes.into(), KEY_PARTS) {
                sample.look_up(&directory, rng);
            }
        });
    }
}
