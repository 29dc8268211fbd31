//! `SUGGEST INDEXES`, over all of a session's tables.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::catalog::{Registered, registered_tables};
use crate::advisor::{Advisor, Suggestion};
use crate::api::{TableIndexes, provider_of};
use crate::error::{bail, cause};
use crate::planner::{IndexPlanner, Indexable, scans_wanted_by};
use crate::runtime::SeenShape;

/// For `query`, which is not yet optimized, or else for those that the session has planned. The greatest saving comes first.
pub(crate) fn suggest(
    session: Arc<SessionState>,
    query: Option<LogicalPlan>,
) -> BoxFuture<'static, Result<Vec<Suggestion>>> {
    async move {
        let runtime = IndexPlanner::of(&session).await?.runtime_in(session.as_ref());
        let (shapes, tables) = match &query {
            None => (runtime.workload.shapes(session.session_id()), registered_tables(&session).await?),
            Some(query) => {
                if let Some(parameter) = query.get_parameter_names()?.into_iter().min() {
                    bail!(
                        Invalid,
                        "SUGGEST INDEXES goes by a query's values: write a typical one in place of {parameter}"
                    );
                }
                let example = scans_wanted_by(&session.optimize(query)?, &runtime, session.as_ref())?;
                (vec![SeenShape { queries: 1, examples: vec![example] }], tables_in(query, &session).await?)
            }
        };
        let mut places = Vec::new();
        let mut suggestions = Vec::new();
        for Registered { name, table } in tables {
            let TableIndexes(table) = TableIndexes::try_new(session.clone(), &name, table).await?;
            // Two names for one location are one table.
            let place = runtime.place_of_table(table.table.as_ref(), session.as_ref()).ok();
            if places.contains(&place) {
                continue;
            }
            places.push(place);
            let advisor =
                Advisor { session: &session, runtime: &runtime, table: &table.table, table_name: &table.table_name };
            match advisor.suggest(&shapes).await {
                Ok(own) => suggestions.extend(own),
                Err(error) if query.is_none() => log::warn!("cannot suggest indexes for {name}: {}", cause(&error)),
                Err(error) => return Err(error),
            }
        }
        suggestions.sort_by(|a, b| b.milliseconds_saved.total_cmp(&a.milliseconds_saved));
        Ok(suggestions)
    }
    .boxed()
}

/// Those of `query` that `CREATE INDEX` could name. Any other is worth a word, since no row will say why.
async fn tables_in(query: &LogicalPlan, session: &SessionState) -> Result<Vec<Registered>> {
    let mut scanned = Vec::new();
    query.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Ok(provider) = source_as_provider(&scan.source)
            && provider.get_logical_plan().is_none()
        {
            scanned.push((scan.table_name.clone(), Indexable::try_new(&provider)));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    let mut tables = Vec::new();
    for (name, table) in scanned {
        match table {
            Ok(table) if provider_of(session, &name).await.is_ok() => tables.push(Registered { name, table }),
            Ok(_) => log::warn!("{name} can have no index until it is registered under a name"),
            Err(reason) => log::warn!("{name} can have no index: {reason}"),
        }
    }
    Ok(tables)
}
