//! `SUGGEST INDEXES`, over all of a session's tables.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{Expr, LogicalPlan};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::catalog::{RegisteredTable, registered_tables};
use crate::advisor::{Advisor, Suggestion, with_typical_values};
use crate::api::{TableIndexes, provider_of};
use crate::error::{bail, cause};
use crate::parameter::{placeholder, rewrite_expressions};
use crate::planner::{IndexPlanner, Indexable, optimize_afresh, scans_wanted_by};
use crate::runtime::QueryPattern;

/// Suggests indexes for the unoptimized `query`, or else for the session's recorded queries, greatest saving first.
pub(crate) fn suggest(
    session: Arc<SessionState>,
    query: Option<LogicalPlan>,
) -> BoxFuture<'static, Result<Vec<Suggestion>>> {
    async move {
        let runtime = IndexPlanner::of(&session).await?.runtime_in(session.as_ref());
        let (patterns, tables) = match &query {
            None => {
                (runtime.workload.patterns(session.session_id()), registered_tables(&session, log::Level::Debug).await?)
            }
            Some(query) => {
                let query = &with_typed_parameters(query.clone())?;
                let example = scans_wanted_by(&optimize_afresh(query, &session)?, &runtime, session.as_ref())?;
                (vec![QueryPattern { queries: 1, examples: vec![example] }], tables_in(query, &session).await?)
            }
        };
        let sampled = tables.iter().map(|registered| registered.table.table.clone()).collect::<Vec<_>>();
        let patterns = with_typical_values(patterns, &sampled, &runtime, &session).await;
        let mut seen_keys = Vec::new();
        let mut suggestions = Vec::new();
        for RegisteredTable { name, table } in tables {
            let TableIndexes(table) = TableIndexes::try_new(session.clone(), &name, table).await?;
            // Two names for one location are one table.
            let key = runtime.table_key(table.table.as_ref(), session.as_ref()).ok();
            if seen_keys.contains(&key) {
                continue;
            }
            seen_keys.push(key);
            let advisor =
                Advisor { session: &session, runtime: &runtime, table: &table.table, table_name: &table.table_name };
            match advisor.suggest(&patterns).await {
                Ok(found) => suggestions.extend(found),
                Err(error) if query.is_none() => log::warn!("cannot suggest indexes for {name}: {}", cause(&error)),
                Err(error) => return Err(error),
            }
        }
        suggestions.sort_by(|a, b| b.milliseconds_saved.total_cmp(&a.milliseconds_saved));
        Ok(suggestions)
    }
    .boxed()
}

/// Makes each placeholder a parameter that can be pushed into a scan, with the type that DataFusion has inferred.
fn with_typed_parameters(query: LogicalPlan) -> Result<LogicalPlan> {
    let (types, mut count) = (query.get_parameter_types()?, 0);
    let mut replace = |part: Expr| {
        let Expr::Placeholder(Placeholder { id, .. }) = &part else {
            return Ok(Transformed::no(part));
        };
        let Some(Some(data_type)) = types.get(id) else {
            bail!(Invalid, "SUGGEST INDEXES cannot tell the type of {id}: write a typical value in its place");
        };
        count += 1;
        Ok(Transformed::yes(placeholder(count - 1, data_type.clone())))
    };
    query.transform_up_with_subqueries(|node| rewrite_expressions(node, |expr| expr.transform_up(&mut replace))).data()
}

/// Lists the tables of `query` that `CREATE INDEX` could name. Warns of any other, since no result row will say why.
async fn tables_in(query: &LogicalPlan, session: &SessionState) -> Result<Vec<RegisteredTable>> {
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
            Ok(table) if provider_of(session, &name).await.is_ok() => tables.push(RegisteredTable { name, table }),
            Ok(_) => log::warn!("{name} can have no index until it is registered under a name"),
            Err(reason) => log::warn!("{name} can have no index: {reason}"),
        }
    }
    Ok(tables)
}
