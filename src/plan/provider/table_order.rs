//! The plan of a choice, for a caller that takes a table's rows to have an order, as Polars does.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::logical_expr::ident;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::projection::ProjectionExec;
use itertools::Itertools;

use super::physical::{Parts, Plan, PlanBuilder};
use crate::definition::BoundIndex;
use crate::plan::choose::{Access, Luck, RowSource};
use crate::plan::exec::{LineageJoinExec, ScannedRun, TableOrderExec};
use crate::table::{FileScan, LineageScan};

/// A lookup's rows are held to be sorted. One that may have more than these is left to the scan.
const MOST_ROWS: f64 = (1 << 20) as f64;
const MOST_STORED_BYTES: f64 = (128 << 20) as f64;

/// In the config of a session whose lookups are to give their rows in the order of a scan.
#[derive(Debug)]
pub(crate) struct InTableOrder;

impl PlanBuilder<'_> {
    /// A sort or a join above, as in a view, leaves no order to keep.
    pub(super) fn keeps_table_order(&self) -> bool {
        self.session.config().get_extension::<InTableOrder>().is_some()
            && self.choice.probes.is_empty()
            && !self.choice.access.as_ref().is_some_and(Access::stops_early)
    }

    pub(super) async fn rows_in_table_order(&self) -> Result<Plan> {
        let wanted = &self.request.files.positions;
        let Some(access) = self.choice.access.as_ref().filter(|access| self.can_hold(access)) else {
            return self.scan(FileScan::of(&self.snapshot.listing, wanted.to_vec())).await;
        };
        let mut runs = Vec::new();
        if access.files.len() as usize != wanted.len() {
            let path = |position: usize| &self.snapshot.file(position).meta.location;
            let by_path = wanted.iter().copied().sorted_by_key(|position| path(*position)).collect_vec();
            let is_served = |position: &usize| self.serves(access, *position);
            for files in by_path.chunk_by(|a, b| is_served(a) == is_served(b)) {
                if !is_served(&files[0]) {
                    let scan =
                        FileScan { wants_statistics: false, ..FileScan::of(&self.snapshot.listing, files.into()) };
                    runs.push(ScannedRun { first: path(files[0]).clone(), plan: self.scan(scan).await? });
                }
            }
        }
        Ok(Arc::new(TableOrderExec::try_new(self.with_addresses(access)?, runs, self.snapshot.clone())?))
    }

    fn can_hold(&self, access: &Access) -> bool {
        let file = self.snapshot.average_file;
        let rows = access.source.entries(file.rows * self.request.files.positions.len() as f64, Luck::Worst);
        rows <= MOST_ROWS && rows * file.bytes / file.rows.max(1.0) <= MOST_STORED_BYTES
    }

    /// The rows that `access` finds, each followed by its file id and row number.
    fn with_addresses(&self, access: &Access) -> Result<Plan> {
        let parts = Parts { access, late: &[], trial: None };
        let columns = self.columns_for(&access.residual);
        let schema = followed_by_address(&self.request.schema.as_arrow().project(&columns)?);
        let rows = match &access.source {
            RowSource::Lookup(lookup) if access.fetched.is_empty() => {
                let outputs = columns.iter().map(|column| access.supplied[column].clone());
                let outputs = outputs.chain([BoundIndex::FILE_ID, BoundIndex::ROW_NUMBER].map(ident)).collect_vec();
                self.lookup(&parts, lookup, None, &outputs, schema)?
            }
            source => {
                // The join drops the address that it goes by, so a copy is carried, under numbers that no column has.
                let address = [usize::MAX - 1, usize::MAX];
                let carried = access.supplied.keys().copied().chain(address).collect_vec();
                let outputs = [&columns[..], &address].concat();
                let fetcher = Arc::new(self.fetcher_of(&carried, &access.fetched, &outputs, schema));
                let entries = with_a_copy_of_the_address(self.entries(&parts, source, None)?)?;
                Arc::new(LineageJoinExec::new(entries, fetcher, None, None))
            }
        };
        self.filtered(rows, &columns, &access.residual)
    }
}

fn followed_by_address(columns: &Schema) -> SchemaRef {
    let [file_id, row_number] = BoundIndex::lineage_fields();
    let address = [file_id.with_name(LineageScan::FILE_ID), row_number.with_name(LineageScan::ROW_NUMBER)];
    Arc::new(Schema::new(columns.fields().iter().cloned().chain(address.map(Arc::new)).collect_vec()))
}

fn with_a_copy_of_the_address(entries: Plan) -> Result<Plan> {
    let schema = entries.schema();
    let sources = (0..schema.fields().len()).chain([0, 1]);
    let named = followed_by_address(&schema);
    let outputs = sources.zip(named.fields()).map(|(source, output)| {
        (Arc::new(Column::new(schema.field(source).name(), source)) as Arc<dyn PhysicalExpr>, output.name().clone())
    });
    Ok(Arc::new(ProjectionExec::try_new(outputs, entries)?))
}
