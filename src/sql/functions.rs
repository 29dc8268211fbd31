//! The table functions `index_status`, `index_commits`, `index_lineage`, `index_queries`, `index_cache` and
//! `table_snapshot`.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::{TableFunction, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{ScalarValue, TableReference};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use futures::FutureExt;
use strum::VariantArray;

use super::catalog::parse_table_name;
use super::report_table::Report;
use crate::api::{indexable, provider_of};
use crate::error::{bail, failure};
use crate::planner::{Indexable, TableAtCommit};
use crate::runtime::IndexRuntime;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
enum Kind {
    IndexStatus,
    IndexCommits,
    IndexLineage,
    IndexQueries,
    IndexCache,
    TableSnapshot,
}

pub(crate) fn table_functions(runtime: &Arc<IndexRuntime>) -> impl Iterator<Item = (String, Arc<TableFunction>)> {
    Kind::VARIANTS.iter().map(|&kind| {
        let function = Function { kind, runtime: runtime.clone() };
        (kind.to_string(), Arc::new(TableFunction::new(kind.to_string(), Arc::new(function))))
    })
}

#[derive(Debug)]
struct Function {
    kind: Kind,
    runtime: Arc<IndexRuntime>,
}

impl TableFunctionImpl for Function {
    fn call_with_args(&self, arguments: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let function = self.kind;
        let optional = if self.kind == Kind::TableSnapshot { " [, commit_id]" } else { "" };
        let usage = || failure!(Invalid, "{function} takes constants: write {function}('table'{optional})");
        let runtime = self.runtime.for_session(arguments.session());
        let of_the_session = match self.kind {
            Kind::IndexStatus if arguments.exprs().is_empty() => Some(Report::Status(None)),
            Kind::IndexQueries => Some(Report::Queries),
            Kind::IndexCache => Some(Report::Cache(runtime.clone())),
            _ => None,
        };
        let (name, commit_id) = match arguments.exprs() {
            [] if let Some(report) = of_the_session => {
                return named_scan(format!("{function}()"), report.into_table()?);
            }
            _ if of_the_session.is_some() => bail!(Invalid, "{function} takes no argument: write {function}()"),
            [Expr::Literal(name, _)] => (name, None),
            [Expr::Literal(name, _), Expr::Literal(id, _)] if self.kind == Kind::TableSnapshot => {
                (name, Some(commit_id(id)?))
            }
            _ => return Err(usage()),
        };
        let name =
            parse_table_name(name.try_as_str().flatten().ok_or_else(usage)?, arguments.session().config_options());

        // Table functions are synchronous, and the columns are needed now.
        let session = arguments.session().as_any().downcast_ref::<SessionState>();
        let Some(provider) = session.and_then(|session| provider_of(session, &name).now_or_never()) else {
            bail!(
                Invalid,
                "{function} cannot wait for a remote catalog to find {name}: register the table in the session first"
            );
        };
        let Indexable { table, .. } = indexable(&name, &provider?)?;
        let provider: Arc<dyn TableProvider> = match self.kind {
            Kind::TableSnapshot => Arc::new(TableAtCommit::try_new(name.to_string(), table, runtime, commit_id)?),
            Kind::IndexCommits => Report::Commits(table, runtime).into_table()?,
            Kind::IndexLineage => Report::Lineage(table, runtime).into_table()?,
            _ => Report::Status(Some(name.clone())).into_table()?,
        };
        let commit = commit_id.map(|id| format!(", {id}")).unwrap_or_default();
        named_scan(format!("{function}({}{commit})", name.to_quoted_string()), provider)
    }
}

/// Wraps `provider` in a scan named `call`. DataFusion names every call's scan alike, and assumes that scans of one
/// name have the same rows.
fn named_scan(call: String, provider: Arc<dyn TableProvider>) -> Result<Arc<dyn TableProvider>> {
    let scan = LogicalPlanBuilder::scan(TableReference::bare(call), provider_as_source(provider), None)?;
    Ok(Arc::new(ViewTable::new(scan.build()?, None)))
}

fn commit_id(argument: &ScalarValue) -> Result<u64> {
    match argument.cast_to(&DataType::UInt64) {
        Ok(ScalarValue::UInt64(Some(id))) if argument.data_type().is_integer() => Ok(id),
        _ => bail!(Invalid, "{argument} is not the number of a commit: index_commits lists them"),
    }
}
