//! `table_snapshot`: the files of one commit, with each row's `_row_id` and `_file_id`.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, UInt32Type};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchema;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType, ident};
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;

use super::exec::index_read::LineageJoinExec;
use crate::batch::{batch_of, map_batches};
use crate::definition::BoundIndex;
use crate::error::{bail, failure};
use crate::key::{Value, ValueSet};
use crate::lookup::RowFetcher;
use crate::predicate::Premise;
use crate::runtime::{IndexRuntime, Snapshot};
use crate::scan::FetchStep;
use crate::store::SourceFile;
use crate::table::{DataReader, LineageScan, ListedFile, Table};

const ROW_ID: &str = "_row_id";
const FILE_ID: &str = "_file_id";
/// With more row ids than this, their files are scanned.
const MAX_FETCHED_ROWS: usize = 100_000;

#[derive(Debug)]
pub(crate) struct TableAtCommit {
    name: String,
    table: Arc<dyn Table>,
    runtime: Arc<IndexRuntime>,
    /// `None` for the head.
    commit_id: Option<u64>,
    schema: SchemaRef,
}

impl TableAtCommit {
    pub fn try_new(
        name: String,
        table: Arc<dyn Table>,
        runtime: Arc<IndexRuntime>,
        commit_id: Option<u64>,
    ) -> Result<Self> {
        let base = table.columns().schema;
        if let Some(taken) = [ROW_ID, FILE_ID].into_iter().find(|added| base.index_of(added).is_ok()) {
            bail!(
                Invalid,
                "table_snapshot adds a column {taken}, and {name} has one already: register the table without it"
            );
        }
        let added = [ROW_ID, FILE_ID].map(|name| Arc::new(Field::new(name, DataType::Int64, false)));
        Ok(Self {
            schema: Arc::new(Schema::new_with_metadata([&base.fields()[..], &added].concat(), base.metadata().clone())),
            name,
            table,
            runtime,
            commit_id,
        })
    }

    async fn snapshot(&self, session: &dyn Session) -> Result<Arc<Snapshot>> {
        let name = &self.name;
        let mut snapshot = self.runtime.current(&self.table, session).await?;
        snapshot.head.check_format()?;
        if let Some(id) = self.commit_id {
            let entry = snapshot.head.file_of(id);
            let entry = entry.ok_or_else(|| failure!(NotFound, "table {name} has no commit {id}, or it was cleaned: index_commits('{name}') lists those that it has"))?;
            snapshot = Arc::new(snapshot.at(snapshot.log.read(entry).await?, &self.table.columns(), session).await);
        }
        if snapshot.head.commit.lineage.is_none() {
            bail!(
                NotFound,
                "table {name} is not adopted{}, so its rows have no ids: CALL adopt('{name}')",
                self.commit_id.map_or(String::new(), |id| format!(" as of commit {id}"))
            );
        }
        snapshot.lineage_problem.clone().map_or(Ok(snapshot), |problem| Err(problem.into()))
    }
}

#[async_trait]
impl TableProvider for TableAtCommit {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let snapshot = self.snapshot(session).await?;
        let schema = DFSchema::try_from(self.schema.clone())?;
        let ids = [ROW_ID, FILE_ID].map(ident);
        let mut premise = Premise::new(filters, &schema, session.execution_props());
        let row_ids = premise.values_of(&ids[0]);
        let file_ids = premise.values_of(&ids[1]);

        let wanted_rows = |file: &SourceFile| {
            row_ids.intersect(&ValueSet::range(
                Value::int(file.first_row_id),
                Some(Value::int(file.first_row_id + file.rows)),
            ))
        };
        let mut files = Vec::new();
        for file in snapshot.lineage.files.iter().filter(|file| file_ids.contains(&Value::int(file.id))) {
            let rows = wanted_rows(file);
            match snapshot.position(file.id) {
                _ if rows.is_empty() => {}
                Some(position) => files.push(WantedFile { position, source: file, row_ids: rows }),
                None => bail!(
                    NotFound,
                    "cannot read {} as of commit {}: its file {} has since been changed or removed",
                    self.name,
                    snapshot.head.commit.id,
                    file.identity.path
                ),
            }
        }

        let columns = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let width = self.schema.fields().len() - ids.len();
        let read = columns.iter().copied().filter(|column| *column < width).collect_vec();
        // Both plans have the two ids first, and then the columns that are read.
        let position_of = |column: &usize| {
            column.checked_sub(width).or_else(|| Some(ids.len() + read.iter().position(|other| other == column)?))
        };
        let outputs = columns.iter().filter_map(position_of).collect_vec();
        let schema = Arc::new(self.schema.project(&columns)?);
        let data = snapshot.data_reader(&self.table).await?;

        if let Some(entries) = (!row_ids.is_all()).then(|| entries_of(&files)).flatten() {
            let entries = snapshot.without_deleted_rows(entries, 0)?;
            let entries = MemorySourceConfig::try_new_exec(&[vec![entries.clone()]], entries.schema(), None)?;
            let fetcher = RowFetcher {
                snapshot: snapshot.clone(),
                data,
                fetched: read,
                // An entry begins with its row's address.
                outputs: outputs.iter().map(|at| at + 2).collect(),
                schema,
                bounds: Vec::new(),
                granule_rows: 1,
            };
            let step = FetchStep { fetcher: Arc::new(fetcher), residual: None, limit: None, trial: None };
            return Ok(LineageJoinExec::plan(step, vec![entries]));
        }
        let scan = LineageScan {
            splits_files: true,
            reader: DataReader::clone(&data),
            files: files.iter().map(|file| ListedFile { position: file.position, id: file.source.id }).collect(),
            columns: read.clone(),
            partitions: session.config().target_partitions().max(1),
            changed: None,
        };
        map_batches(scan.plan()?, schema.clone(), move |batch| {
            let batch = snapshot.without_deleted_rows(batch, read.len())?;
            let (values, ids) = batch.columns().split_at(read.len());
            let files = ids[0].as_primitive::<UInt32Type>();
            let rows = ids[1].as_primitive::<Int64Type>();
            // A batch comes from one file.
            let first = files
                .values()
                .first()
                .and_then(|id| snapshot.lineage.get(*id))
                .map_or(0, |file| file.first_row_id as i64);
            let ids: [ArrayRef; 2] = [
                Arc::new(rows.unary::<_, Int64Type>(|row| first + row)),
                Arc::new(files.unary::<_, Int64Type>(i64::from)),
            ];
            let available = [&ids, values].concat();
            batch_of(schema.clone(), outputs.iter().map(|&at| available[at].clone()).collect(), batch.num_rows())
        })
    }
}

struct WantedFile<'a> {
    position: usize,
    source: &'a SourceFile,
    row_ids: ValueSet,
}

/// Builds `(file_id, row_number, _row_id, _file_id)` for the wanted rows. `None` if they are too many.
fn entries_of(files: &[WantedFile]) -> Option<RecordBatch> {
    let mut file_ids = Vec::new();
    let mut row_numbers = Vec::new();
    let mut row_ids = Vec::new();
    for file in files {
        for row_id in file.row_ids.members(MAX_FETCHED_ROWS - row_ids.len())? {
            if let Value::Int(row_id) = row_id {
                let row_id = row_id.as_i128() as i64;
                file_ids.push(file.source.id);
                row_numbers.push(row_id - file.source.first_row_id as i64);
                row_ids.push(row_id);
            }
        }
    }
    let wide_file_ids = Int64Array::from_iter_values(file_ids.iter().copied().map(i64::from));
    let columns: [(_, ArrayRef); 4] = [
        (BoundIndex::FILE_ID, Arc::new(UInt32Array::from(file_ids))),
        (BoundIndex::ROW_NUMBER, Arc::new(Int64Array::from(row_numbers))),
        (ROW_ID, Arc::new(Int64Array::from(row_ids))),
        (FILE_ID, Arc::new(wide_file_ids)),
    ];
    RecordBatch::try_from_iter(columns).ok()
}
