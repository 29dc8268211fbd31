//! What `SQLOptions` allow of index statements.
//!
//! Their fields are private, so each permission is tested by having them verify a dummy plan.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::datasource::file_format::format_as_file_type;
use datafusion::datasource::file_format::parquet::ParquetFormatFactory;
use datafusion::error::Result;
use datafusion::logical_expr::dml::CopyTo;
use datafusion::logical_expr::{DdlStatement, DropTable, LogicalPlan, ResetVariable, Statement};
use datafusion::prelude::SQLOptions;

use crate::error::bail;

/// Requires both DDL and DML: a write changes which indexes a table has, or what they hold, and puts files in
/// its store.
pub(crate) fn check_write(options: &SQLOptions) -> Result<()> {
    let ddl = DropTable { name: "".into(), if_exists: true, schema: DFSchema::empty().into() };
    let parquet = format_as_file_type(Arc::new(ParquetFormatFactory::new()));
    let dml = CopyTo::new(Arc::default(), String::new(), Vec::new(), parquet, Default::default());
    for (what, plan) in [("DDL", LogicalPlan::Ddl(DdlStatement::DropTable(ddl))), ("DML", LogicalPlan::Copy(dml))] {
        if options.verify_plan(&plan).is_err() {
            bail!(
                Invalid,
                "{what} not supported: this statement writes to a table's indexes, so run it where DDL and DML are both allowed"
            );
        }
    }
    Ok(())
}

pub(super) fn check_reset(options: &SQLOptions, variable: &str) -> Result<()> {
    options.verify_plan(&LogicalPlan::Statement(Statement::ResetVariable(ResetVariable { variable: variable.into() })))
}
