//! `STORED AS LISTED`: a folder whose `files.json` names the table's files, each with its deleted rows.

use std::collections::BTreeMap;
use std::hash::DefaultHasher;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::config::TableParquetOptions;
use datafusion::datasource::listing::{ListingTableUrl, PartitionedFile};
use datafusion::datasource::physical_plan::parquet::{DefaultParquetFileReaderFactory, ParquetRowSelection};
use datafusion::datasource::physical_plan::{FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::logical_expr::{CreateExternalTable, Expr, TableType};
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use datafusion::physical_expr_adapter::{DefaultPhysicalExprAdapterFactory, PhysicalExprAdapterFactory};
use object_store::ObjectStoreExt;

use super::{Fixture, Plan};
use crate::definition::TableColumns;
use crate::error::external;
use crate::table::{
    DataFile, DataFiles, FileIdentity, FileScan, Listing, Location, OnIndexFolder, PinnedStore, Store, Table,
    TableFormat, read_footer,
};

#[derive(Debug)]
pub(crate) struct ListedFilesFormat;

impl TableFormat for ListedFilesFormat {
    fn name(&self) -> &'static str {
        "LISTED"
    }

    fn factory(
        &self,
        _: Option<Arc<dyn TableProviderFactory>>,
        _: OnIndexFolder,
    ) -> Option<Arc<dyn TableProviderFactory>> {
        Some(Arc::new(Self))
    }

    fn open(&self, provider: &Arc<dyn TableProvider>) -> Option<Result<Arc<dyn Table>, &'static str>> {
        let inner = provider.downcast_ref::<Provider>()?.clone();
        Some(Ok(Arc::new(ListedFiles { provider: provider.clone(), inner })))
    }
}

#[async_trait]
impl TableProviderFactory for ListedFilesFormat {
    async fn create(&self, _: &dyn Session, statement: &CreateExternalTable) -> Result<Arc<dyn TableProvider>> {
        let url = ListingTableUrl::parse(&statement.locations[0])?;
        Ok(Arc::new(Provider { url, schema: statement.schema.inner().clone(), options: Default::default() }))
    }
}

#[derive(Debug, Clone)]
struct Provider {
    url: ListingTableUrl,
    schema: SchemaRef,
    options: TableParquetOptions,
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let table: Arc<dyn Table> = Arc::new(ListedFiles { provider: Arc::new(self.clone()), inner: self.clone() });
        let listing = Arc::new(Listing::read(&table, &table.locate(session).await?, session).await?);
        table.scan(FileScan { projection, ..FileScan::of_all(&listing) }, session).await
    }
}

#[derive(Debug)]
struct ListedFiles {
    provider: Arc<dyn TableProvider>,
    inner: Provider,
}

#[async_trait]
impl Table for ListedFiles {
    fn provider(&self) -> &Arc<dyn TableProvider> {
        &self.provider
    }

    fn url(&self) -> &ListingTableUrl {
        &self.inner.url
    }

    fn columns(&self) -> TableColumns {
        TableColumns { schema: self.inner.schema(), partitions: Vec::new(), ids: None, coerce_int96: None }
    }

    fn parquet_options(&self) -> &TableParquetOptions {
        &self.inner.options
    }

    fn hash_selection(&self, _: &dyn Session, state: &mut DefaultHasher) {
        std::hash::Hash::hash(&self.columns(), state);
    }

    async fn locate(&self, session: &dyn Session) -> Result<Location> {
        let store = Store::of(self.url(), session)?;
        Ok(Location { store, folder: self.url().prefix().clone(), selector: Some("files.json".into()), file: None })
    }

    async fn files(&self, Location { store, folder, .. }: &Location, _: &dyn Session) -> Result<DataFiles> {
        let json = store.get(&folder.clone().join("files.json")).await?.bytes().await?;
        let mut files = Vec::new();
        for (path, deleted) in serde_json::from_slice::<BTreeMap<String, Vec<u64>>>(&json).map_err(external)? {
            let meta = store.head(&folder.clone().join(path.as_str())).await?;
            let etag = meta.e_tag.clone().filter(|_| !store.is_local());
            let identity = FileIdentity { path, size: meta.size, modified: meta.last_modified, etag };
            let deleted_rows = (!deleted.is_empty()).then(|| Arc::new(deleted.into_iter().collect()));
            files.push(DataFile {
                meta,
                identity,
                stamp: None,
                is_local: store.is_local(),
                partition_values: Vec::new(),
                deleted_rows,
                format_data: None,
            });
        }
        Ok(files.into())
    }

    async fn column_mapping(&self, _: &Arc<Listing>) -> Result<Arc<dyn PhysicalExprAdapterFactory>> {
        Ok(Arc::new(DefaultPhysicalExprAdapterFactory))
    }

    async fn scan(&self, scan: FileScan<'_>, _: &dyn Session) -> Result<Plan> {
        let adapter = scan.adapter.unwrap_or(self.column_mapping(scan.listing).await?);
        let readers = DefaultParquetFileReaderFactory::new(Arc::new(PinnedStore::new(scan.listing.clone())));
        let source = ParquetSource::new(self.inner.schema()).with_parquet_file_reader_factory(Arc::new(readers));
        let mut config = FileScanConfigBuilder::new(self.url().object_store(), Arc::new(source))
            .with_projection_indices(scan.projection.cloned())?
            .with_expr_adapter(Some(adapter));
        for position in scan.positions {
            let file = &scan.listing.files[position];
            let rows = read_footer(scan.listing, file).await?.metadata.file_metadata().num_rows() as usize;
            let kept =
                (0..rows).filter(|row| file.deleted_rows.as_ref().is_none_or(|deleted| !deleted.contains(*row as u64)));
            let kept = RowSelection::from_consecutive_ranges(kept.map(|row| row..row + 1), rows);
            config = config.with_file(
                PartitionedFile::new_from_meta(file.meta.clone()).with_extension(ParquetRowSelection::new(kept)),
            );
        }
        Ok(DataSourceExec::from_data_source(config.build()))
    }
}

#[tokio::test]
async fn a_new_format_gets_indexes_and_its_deleted_rows_never_show() {
    let rows = |ids: &str| format!("SELECT value AS id, value % 100 AS k, value * 2 AS v FROM range({ids})");
    let t = Fixture::new().await;
    let commit = async |files: &str, ids: &str, deleted_ids: &str| {
        std::fs::write(t.folder() + "files.json", files).unwrap();
        t.expect(&format!("{} WHERE value NOT IN ({deleted_ids})", rows(ids))).await;
    };
    let check = async || {
        t.uses(&["i"], "SELECT * FROM t WHERE k = 7 ORDER BY id").await;
        t.uses(&["i"], "SELECT count(*), min(id) AS least FROM t WHERE k = 7").await;
        let first = t.uses(&["i"], "SELECT id FROM t WHERE k = 7 ORDER BY id LIMIT 2").await;
        assert!(first.contains("first=2"), "{first}");
        t.uses(&["i"], "SELECT v FROM (VALUES (7)) AS w (n) JOIN t ON k = n ORDER BY v").await;
        t.uses(&[], "SELECT count(*), sum(v) AS total FROM t WHERE v < 3000").await;
    };
    t.write("a.parquet", &rows("1000")).await;
    t.write("b.parquet", &rows("1000, 2000")).await;
    commit(r#"{"a.parquet": [7]}"#, "1000", "7").await;
    t.run(&format!(
        "CREATE EXTERNAL TABLE t (id BIGINT, k BIGINT, v BIGINT) STORED AS LISTED LOCATION '{}'",
        t.folder()
    ))
    .await;
    t.uses(&[], "SELECT id FROM t WHERE k = 7 ORDER BY id").await;
    t.run("CREATE INDEX i ON t (k, id)").await;
    check().await;

    // A deleted row comes back, and others go. That costs the index nothing.
    commit(r#"{"a.parquet": [107, 207]}"#, "1000", "107, 207").await;
    assert_eq!(t.column("REFRESH INDEX i", "status").await, ["skipped"]);
    check().await;

    commit(r#"{"a.parquet": [7, 207], "b.parquet": [907]}"#, "2000", "7, 207, 1907").await;
    check().await;
    assert_eq!(t.column("REFRESH INDEX i", "files_indexed").await, ["1"]);
    assert_eq!(t.column("VERIFY INDEX i", "status").await, ["ok"]);
    check().await;
    for (filter, count) in [("true", "1997"), ("_row_id IN (7, 8)", "1")] {
        assert_eq!(
            t.column(&format!("SELECT count(v) AS n FROM table_snapshot('t') WHERE {filter}"), "n").await,
            [count]
        );
    }

    // Deleted rows also stay hidden when the lookup falls back on the data files.
    let indexes = std::fs::read_dir(t.folder() + "_indexes/tables").unwrap().next().unwrap().unwrap().path();
    std::fs::remove_dir_all(indexes.join("segments")).unwrap();
    check().await;
}

#[tokio::test]
async fn a_purge_erases_what_a_seek_map_holds_of_deleted_rows() {
    const DELETED: usize = 10_000;
    let rows = format!(
        "SELECT value AS id, CASE WHEN value < {DELETED} THEN 'qxz-secret-' ELSE 'ordinary-' END || md5('' || value) AS v \
         FROM range(20000)"
    );
    // Anchors hold some of the first file's bytes, and the prefixes of steps some of the second's.
    for encoding in ["plain", "delta_byte_array"] {
        let t = Fixture::new().await;
        let options = format!("'dictionary_enabled' false, 'encoding::v' '{encoding}'");
        t.run(&format!("COPY ({rows}) TO '{}a.parquet' OPTIONS ({options})", t.folder())).await;
        std::fs::write(t.folder() + "files.json", r#"{"a.parquet": []}"#).unwrap();
        t.run(&format!("CREATE EXTERNAL TABLE t (id BIGINT, v TEXT) STORED AS LISTED LOCATION '{}'", t.folder())).await;
        t.run("CREATE INDEX i ON t (id)").await;
        let maps_have_the_secret = || {
            let maps = glob::glob(&(t.folder() + "_indexes/**/*.dfs")).unwrap();
            let has_it = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).contains("qxz-secret");
            maps.map(|path| has_it(std::fs::read(path.unwrap()).unwrap())).collect::<Vec<_>>()
        };
        assert_eq!(maps_have_the_secret(), [true], "{encoding}");

        std::fs::write(t.folder() + "files.json", format!(r#"{{"a.parquet": {:?}}}"#, Vec::from_iter(0..DELETED)))
            .unwrap();
        t.expect(&format!("{rows} WHERE value >= {DELETED}")).await;
        for statement in ["CALL purge('t')", "REFRESH INDEX i FULL"] {
            t.run(statement).await;
            assert_eq!(maps_have_the_secret(), [false], "{encoding}: {statement}");
            t.uses(&["i"], "SELECT * FROM t WHERE id IN (5, 15000)").await;
        }
    }
}
