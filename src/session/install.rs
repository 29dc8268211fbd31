//! Putting the settings, runtime, rules, table formats, functions and planner into a session.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::TableProviderFactory;
use datafusion::execution::SessionStateBuilder;
use datafusion::optimizer::{AnalyzerRule, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_optimizer::sanity_checker::SanityCheckPlan;
use datafusion::prelude::SessionConfig;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::auto_refresh::AutoRefresh;
use super::builtin_rules::Install;
use super::frame_cache::{CachedPlans, FRAME_CACHE};
use crate::config::IndexConfig;
use crate::dialect;
use crate::error::cause;
use crate::maintain::Maintainer;
use crate::planner::{
    AfterInsert, GuardFilters, IndexPlanner, IndexScans, Inserted, KeepEveryRow, PermissiveColumns, ProbeJoins,
    QueryHistory, RefuseBlowUps, SmallLookups, TimeLiterals,
};
use crate::runtime::IndexRuntime;
use crate::sql::table_functions;
use crate::table::{FORMATS, OnIndexFolder};

/// Adds to `builder` whichever of these it lacks.
pub(super) fn install(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let runtime = add_to_config(builder.config().get_or_insert_default());
    add_logical_rules(&mut builder, &runtime);
    add_physical_rules(&mut builder.physical_optimizers().get_or_insert_default().rules);
    if builder.query_planner().as_deref().and_then(IndexPlanner::downcast).is_some() {
        return builder;
    }
    builder.config().get_or_insert_default().set_extension(Arc::<AutoRefresh>::default());
    builder.config().get_or_insert_default().set_extension(Arc::<QueryHistory>::default());
    dialect::add_to(&mut builder);
    add_formats(builder.table_factories().get_or_insert_default(), &runtime);
    builder.table_functions().get_or_insert_default().extend(table_functions(&runtime));
    let planner = IndexPlanner::new(builder.query_planner().take(), runtime);
    builder.with_query_planner(Arc::new(planner))
}

fn add_to_config(config: &mut SessionConfig) -> Arc<IndexRuntime> {
    let extensions = &mut config.options_mut().extensions;
    if extensions.get::<IndexConfig>().is_none() {
        extensions.insert(IndexConfig::default());
    }
    let runtime = config.get_extension().unwrap_or_else(IndexRuntime::sized_by_config);
    config.set_extension(runtime.clone());
    config.set_extension(Arc::new(AfterInsert(refresh)));
    config.set_extension(Arc::new(FRAME_CACHE));
    config.set_extension(Arc::new(Install(install)));
    runtime
}

fn add_logical_rules(builder: &mut SessionStateBuilder, runtime: &Arc<IndexRuntime>) {
    let analyzers = &mut builder.analyzer().get_or_insert_default().rules;
    for ours in [Arc::new(PermissiveColumns) as Arc<dyn AnalyzerRule + Send + Sync>, Arc::new(RefuseBlowUps)] {
        if !analyzers.iter().any(|rule| rule.name() == ours.name()) {
            analyzers.insert(0, ours);
        }
    }
    if !analyzers.iter().any(|rule| rule.name() == TimeLiterals.name()) {
        analyzers.push(Arc::new(TimeLiterals));
    }
    let rules = &mut builder.optimizer().get_or_insert_default().rules;
    if !rules.iter().any(|rule| rule.name() == IndexScans.name()) {
        rules.insert(0, Arc::new(IndexScans));
    }
    if !rules.iter().any(|rule| rule.name() == CachedPlans::Last.name()) {
        rules.insert(0, Arc::new(CachedPlans::First(runtime.clone())));
        rules.push(Arc::new(CachedPlans::Last));
    }
}

fn add_physical_rules(rules: &mut Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>>) {
    // DataFusion identifies a rule only by its name.
    let position_of = |rules: &[Arc<dyn PhysicalOptimizerRule + Send + Sync>], wanted: &dyn PhysicalOptimizerRule| {
        rules.iter().position(|rule| rule.name() == wanted.name())
    };
    if position_of(rules, &ProbeJoins).is_none()
        && let Some(sides_chosen) = position_of(rules, &JoinSelection::new())
    {
        rules.insert(sides_chosen + 1, Arc::new(ProbeJoins));
    }
    if position_of(rules, &SmallLookups).is_none() {
        let checks_the_plan = position_of(rules, &SanityCheckPlan::new());
        rules.insert(checks_the_plan.unwrap_or(rules.len()), Arc::new(SmallLookups));
    }
    if position_of(rules, &KeepEveryRow).is_none() {
        rules.insert(0, Arc::new(KeepEveryRow));
    }
    if position_of(rules, &GuardFilters).is_none() {
        rules.push(Arc::new(GuardFilters));
    }
}

fn add_formats(factories: &mut HashMap<String, Arc<dyn TableProviderFactory>>, runtime: &Arc<IndexRuntime>) {
    let runtime = runtime.clone();
    let on_index_folder: OnIndexFolder =
        Arc::new(move |url, session| runtime.for_session(session).read_ahead(url, session).boxed());
    for format in FORMATS {
        if let Some(factory) = format.factory(factories.get(format.name()).cloned(), on_index_folder.clone()) {
            factories.insert(format.name().into(), factory);
        }
    }
}

/// Refreshes a table's indexes after an `INSERT`. The rows are already written, so a failure only warns.
fn refresh(Inserted { session, runtime, table, name }: Inserted) -> BoxFuture<'static, ()> {
    async move {
        for error in
            Maintainer::new(session, runtime, table, name).refresh_all(false).await.into_iter().filter_map(Result::err)
        {
            log::warn!("the rows are written, and queries will find them, but {}", cause(&error));
        }
    }
    .boxed()
}
