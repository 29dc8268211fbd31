//! Parquet files whose metadata or bytes are not what they claim, and that a plain scan still reads.

use bytes::Bytes;
use datafusion::parquet::file::metadata::{ParquetMetaDataReader, ParquetMetaDataWriter};
use datafusion::parquet::file::properties::WriterProperties;

use crate::support::{Fixture, parquet_bytes, select, take_warnings};

const TABLE: &str = "STORED AS PARQUET LOCATION '{}'";

/// Three row groups of 100 rows that all have the ordinal 0, as when files are pasted together.
async fn with_repeated_ordinals() -> Vec<u8> {
    let rows = select("SELECT value AS id, 'row-' || value AS v FROM range(300)").await;
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(100)).set_offset_index_disabled(true);
    let file = Bytes::from(parquet_bytes(&rows, properties.build()));
    let mut metadata = ParquetMetaDataReader::new().parse_and_finish(&file).unwrap().into_builder();
    let groups =
        metadata.take_row_groups().into_iter().map(|group| group.into_builder().set_ordinal(0).build().unwrap());
    let metadata = metadata.set_row_groups(groups.collect()).build();
    // The old footer stays, as bytes that nothing points to.
    let mut bytes = file.to_vec();
    ParquetMetaDataWriter::new(&mut bytes, &metadata).finish().unwrap();
    bytes
}

#[tokio::test]
async fn rows_are_numbered_by_counting_and_not_by_ordinals() {
    let mut t = Fixture::on_disk();
    let file = Bytes::from(with_repeated_ordinals().await);
    assert_eq!(ParquetMetaDataReader::new().parse_and_finish(&file).unwrap().row_group(2).ordinal(), Some(0));
    t.put("0.parquet", file).await;
    t.register(TABLE).await;
    t.run("CREATE INDEX i ON t (id)").await;
    assert_eq!(t.uses("i", "SELECT v FROM t WHERE id IN (5, 205)").await.rows, ["row-205", "row-5"]);
    assert_eq!(t.run("SELECT count(*) FROM table_snapshot('t') WHERE id = _row_id").await, ["300"]);
    assert_eq!(t.get("VERIFY INDEX i", "status").await, ["ok"]);
    assert_eq!(take_warnings(), "");
}

#[tokio::test]
async fn a_footer_that_counts_no_rows_is_not_believed_over_its_row_groups() {
    let mut bytes = parquet_bytes(&select("SELECT value AS id FROM range(6)").await, Default::default());
    // In Thrift: the file's count of rows, and then the start of its list of one row group.
    let at = bytes.windows(4).rposition(|window| window == [0x16, 2 * 6, 0x19, 0x1c]).unwrap();
    bytes[at + 1] = 0;
    let mut t = Fixture::on_disk();
    t.put("0.parquet", bytes).await;
    t.register(TABLE).await;
    assert_eq!(t.run("SELECT count(*) FROM t").await, ["6"]);
    assert_eq!(t.get("CREATE INDEX i ON t (id)", "entries_added").await, ["6"]);
    let outcome = t.query("SELECT id FROM t WHERE id = 5").await;
    assert!(outcome.rows == ["5"] && outcome.indexes.contains("i"), "{outcome:?}");
}

/// A file of pages of 100 rows. The offset index of `v` says that its fourth page begins at `claimed`.
async fn with_a_wrong_offset_index(claimed: u16) -> Vec<u8> {
    let rows = select("SELECT value AS id, md5('' || value) || value AS v FROM range(4000)").await;
    let properties = WriterProperties::builder().set_write_batch_size(100).set_data_page_row_count_limit(100);
    let mut bytes = parquet_bytes(&rows, properties.set_dictionary_enabled(false).build());
    let metadata = ParquetMetaDataReader::new().parse_and_finish(&Bytes::from(bytes.clone())).unwrap();
    let index = &mut bytes[metadata.row_group(0).column(1).offset_index_offset().unwrap() as usize..];
    // Thrift's field header, a zigzag number of two bytes, and the end of the page's entry.
    let encoded = |row: u16| [0x16, (2 * row) as u8 | 0x80, ((2 * row) >> 7) as u8, 0];
    let at = index.windows(4).position(|window| window == encoded(300)).unwrap();
    index[at..at + 4].copy_from_slice(&encoded(claimed));
    bytes
}

#[tokio::test]
async fn an_offset_index_is_not_believed_when_switched_off_or_impossible() {
    for (claimed, options) in [(297, "OPTIONS ('enable_page_index' 'false')"), (5000, "")] {
        let mut t = Fixture::on_disk();
        t.put("0.parquet", with_a_wrong_offset_index(claimed).await).await;
        t.register(&format!("{TABLE} {options}")).await;
        t.run("CREATE INDEX i ON t (id) WITH (seek_map = false)").await;
        assert!(t.uses("i", "SELECT v FROM t WHERE id = 350").await.rows[0].ends_with("350"));
    }
}

#[tokio::test]
async fn text_that_is_not_utf8_is_stored_as_the_scan_reads_it() {
    let binary_as_text =
        [format!("{TABLE} OPTIONS ('binary_as_string' 'true')"), format!("(k BIGINT, b VARCHAR) {TABLE}")];
    for table in binary_as_text {
        let mut t = Fixture::on_disk();
        t.write("0.parquet", "SELECT column1 AS k, column2 AS b FROM (VALUES (1, x'6869'), (2, x'fffe00'))").await;
        t.register(&table).await;
        t.run("CREATE INDEX i ON t (b) INCLUDE (k)").await;
        assert_eq!(t.get("VERIFY INDEX i", "status, entries_checked").await, ["ok|2"]);
        assert_eq!(t.uses("i", "SELECT k, octet_length(b) FROM t WHERE b > 'hi'").await.rows, ["2|3"]);
        assert_eq!(take_warnings(), "");
    }
}
