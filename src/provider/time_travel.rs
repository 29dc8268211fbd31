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

use crate::batch::{batch_of, map_batches};
use crate::definition::BoundIndex;
use crate::error::{bail, failure};
use crate::exec::{LineageJoinExec, RowFetcher};
use crate::fetch::LineageScan;
use crate::key::{Value, ValueSet};
use crate::lineage::SourceFile;
use crate::log::{Registry, Snapshot};
use crate::predicate::Premise;
use crate::source::{DataReader, ParquetTable};

const ROW_ID: &str = "_row_id";
const FILE_ID: &str = "_file_id";
/// With more row ids than this, their files are scanned.
const MAX_FETCHED_ROWS: usize = 100_000;

#[derive(Debug)]
pub(crate) struct TableAtCommit {
    name: String,
    table: ParquetTable,
    registry: Arc<Registry>,
    /// `None` for the head.
    commit_id: Option<u64>,
    schema: SchemaRef,
}

impl TableAtCommit {
    pub fn try_new(name: String, table: ParquetTable, registry: Arc<Registry>, commit_id: Option<u64>) -> Result<Self> {
        let own = table.columns().schema;
        if let Some(taken) = [ROW_ID, FILE_ID].into_iter().find(|added| own.index_of(added).is_ok()) {
            bail!(
                Invalid,
                "table_snapshot adds a column {taken}, and {name} has one already: register the table without it"
            );
        }
        let added = [ROW_ID, FILE_ID].map(|name| Arc::new(Field::new(name, DataType::Int64, false)));
        Ok(Self {
            schema: Arc::new(Schema::new_with_metadata([&own.fields()[..], &added].concat(), own.metadata().clone())),
            name,
            table,
            registry,
            commit_id,
        })
    }

    async fn snapshot(&self, session: &dyn Session) -> Result<Arc<Snapshot>> {
        let (name, mut snapshot) = (&self.name, self.registry.current(&self.table, session).await?);
        snapshot.head.check_format()?;
        if let Some(id) = self.commit_id {
            let entry = snapshot.head.entries.iter().find(|(own, _)| *own == id);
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
        let (schema, ids) = (DFSchema::try_from(self.schema.clone())?, [ROW_ID, FILE_ID].map(ident));
        let mut premise = Premise::new(filters, &schema, session.execution_props());
        let (row_ids, file_ids) = (premise.values_of(&ids[0]), premise.values_of(&ids[1]));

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
                Some(position) => files.push((position, file, rows)),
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
        let own_columns = self.schema.fields().len() - ids.len();
        let read = columns.iter().copied().filter(|column| *column < own_columns).collect_vec();
        // Both plans have the two ids first, and then the columns that are read.
        let place = |column: &usize| {
            column.checked_sub(own_columns).or_else(|| Some(ids.len() + read.iter().position(|own| own == column)?))
        };
        let (outputs, schema) =
            (columns.iter().filter_map(place).collect_vec(), Arc::new(self.schema.project(&columns)?));
        let data = snapshot.data_reader(&self.table, session).await?;

        if let Some(entries) = (!row_ids.is_all()).then(|| entries_of(&files)).flatten() {
            let entries = MemorySourceConfig::try_new_exec(&[vec![entries.clone()]], entries.schema(), None)?;
            let fetcher = RowFetcher { snapshot: snapshot.clone(), data, fetched: read, outputs, schema };
            return Ok(Arc::new(LineageJoinExec::new(entries, Arc::new(fetcher), None)));
        }
        let scan = LineageScan {
            reader: DataReader::clone(&data),
            files: files.iter().map(|(position, file, _)| (*position, file.id)).collect(),
            columns: read.clone(),
            partitions: session.config().target_partitions().max(1),
            changed: None,
        };
        let lineage = snapshot.lineage.clone();
        map_batches(scan.plan()?, schema.clone(), move |batch| {
            let (values, ids) = batch.columns().split_at(read.len());
            let (files, rows) = (ids[0].as_primitive::<UInt32Type>(), ids[1].as_primitive::<Int64Type>());
            // A batch comes from one file.
            let first =
                files.values().first().and_then(|id| lineage.get(*id)).map_or(0, |file| file.first_row_id as i64);
            let ids: [ArrayRef; 2] = [
                Arc::new(rows.unary::<_, Int64Type>(|row| first + row)),
                Arc::new(files.unary::<_, Int64Type>(i64::from)),
            ];
            let available = [&ids, values].concat();
            batch_of(schema.clone(), outputs.iter().map(|&at| available[at].clone()).collect(), batch.num_rows())
        })
    }
}

/// `(file_id, row_number, _row_id, _file_id)` of the wanted rows, unless they are too many.
fn entries_of(files: &[(usize, &SourceFile, ValueSet)]) -> Option<RecordBatch> {
    let mut wanted = Vec::new();
    for (_, file, rows) in files {
        for row_id in rows.members(MAX_FETCHED_ROWS - wanted.len())? {
            if let Value::Int(row_id) = row_id {
                wanted.push((*file, row_id.as_i128() as i64));
            }
        }
    }
    let numbers = |number: fn(&(&SourceFile, i64)) -> i64| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(wanted.iter().map(number)))
    };
    let columns = [
        (
            BoundIndex::FILE_ID,
            Arc::new(UInt32Array::from_iter_values(wanted.iter().map(|(file, _)| file.id))) as ArrayRef,
        ),
        (BoundIndex::ROW_NUMBER, numbers(|(file, row_id)| row_id - file.first_row_id as i64)),
        (ROW_ID, numbers(|(_, row_id)| *row_id)),
        (FILE_ID, numbers(|(file, _)| file.id.into())),
    ];
    RecordBatch::try_from_iter(columns).ok()
}
