//! All of a session that decides what a statement means, and whether any of that is the app's own.

use std::sync::{Arc, LazyLock};

use datafusion::config::ConfigOptions;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::ScalarUDF;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::planner::ExprPlanner;
use datafusion::optimizer::{AnalyzerRule, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;

use super::install::install;
use crate::cache::{Identity, is_same_type};
use crate::plan::{Distribution, InTableOrder, IndexPlanner};

/// It holds nothing of the session, which holds the cache that holds it.
#[derive(Debug)]
pub(super) struct Stamp {
    /// A change to a setting makes a new copy of them all.
    options: Identity<ConfigOptions>,
    runtime: Identity<RuntimeEnv>,
    planner: Identity<dyn QueryPlanner + Send + Sync>,
    expr_planners: Vec<Identity<dyn ExprPlanner>>,
    rewrites: Vec<Identity<dyn FunctionRewrite + Send + Sync>>,
    analyzers: Vec<Identity<dyn AnalyzerRule + Send + Sync>>,
    optimizers: Vec<Identity<dyn OptimizerRule + Send + Sync>>,
    physical_optimizers: Vec<Identity<dyn PhysicalOptimizerRule + Send + Sync>>,
    functions: Vec<NamedFunction>,
}

#[derive(Debug)]
struct NamedFunction {
    name: String,
    function: Option<Identity<ScalarUDF>>,
}

impl Stamp {
    pub fn of(state: &SessionState, functions: impl Iterator<Item = String>) -> Self {
        let named = |name| NamedFunction { function: state.scalar_functions().get(&name).map(Identity::of), name };
        Self {
            options: Identity::of(state.config_options()),
            runtime: Identity::of(state.runtime_env()),
            planner: Identity::of(state.query_planner()),
            expr_planners: state.expr_planners().iter().map(Identity::of).collect(),
            rewrites: state.analyzer().function_rewrites().iter().map(Identity::of).collect(),
            analyzers: state.analyzer().rules.iter().map(Identity::of).collect(),
            optimizers: state.optimizers().iter().map(Identity::of).collect(),
            physical_optimizers: state.physical_optimizers().iter().map(Identity::of).collect(),
            functions: functions.map(named).collect(),
        }
    }

    pub fn holds_for(&self, state: &SessionState) -> bool {
        let is_unchanged =
            |own: &NamedFunction| own.function == state.scalar_functions().get(&own.name).map(Identity::of);
        self.options.is(state.config_options())
            && self.runtime.is(state.runtime_env())
            && self.planner.is(state.query_planner())
            && are(&self.expr_planners, state.expr_planners())
            && are(&self.rewrites, state.analyzer().function_rewrites())
            && are(&self.analyzers, &state.analyzer().rules)
            && are(&self.optimizers, state.optimizers())
            && are(&self.physical_optimizers, state.physical_optimizers())
            && self.functions.iter().all(is_unchanged)
    }
}

fn are<T: ?Sized>(known: &[Identity<T>], objects: &[Arc<T>]) -> bool {
    known.len() == objects.len() && known.iter().zip(objects).all(|(own, object)| own.is(object))
}

/// Whether the session has none of the hooks that a stock one lacks altogether.
pub(super) fn has_no_further_hooks(state: &SessionState) -> bool {
    state.relation_planners().is_empty()
        && !state.config_options().optimizer.expand_views_at_output
        && state.config().get_extension::<Distribution>().is_none()
        && state.config().get_extension::<InTableOrder>().is_none()
}

/// Whether each of its rules and planners is DataFusion's or ours. A shortcut knows what those do.
pub(super) fn has_only_stock_rules(state: &SessionState) -> bool {
    static STOCK: LazyLock<SessionState> = LazyLock::new(|| {
        let plain = SessionStateBuilder::new_with_default_features();
        install(SessionStateBuilder::new_from_existing(plain.build())).build()
    });
    let wrapped =
        |state: &SessionState| Some(IndexPlanner::downcast(state.query_planner().as_ref())?.wrapped().cloned());
    wrapped(state).is_some_and(|own| are_among(own.as_slice(), wrapped(&STOCK).flatten().as_slice()))
        && are_among(state.expr_planners(), STOCK.expr_planners())
        && are_among(state.analyzer().function_rewrites(), STOCK.analyzer().function_rewrites())
        && are_among(&state.analyzer().rules, &STOCK.analyzer().rules)
        && are_among(state.optimizers(), STOCK.optimizers())
        && are_among(state.physical_optimizers(), STOCK.physical_optimizers())
}

fn are_among<T: ?Sized>(objects: &[Arc<T>], stock: &[Arc<T>]) -> bool {
    objects.iter().all(|object| stock.iter().any(|own| is_same_type(own, object)))
}
