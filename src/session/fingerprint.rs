//! The parts of a session that planning reads.

use std::fmt::Debug;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::planner::ExprPlanner;
use datafusion::logical_expr::{AggregateUDF, Expr, HigherOrderUDF, LogicalPlan, ScalarUDF, WindowUDF};
use datafusion::optimizer::{AnalyzerRule, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use itertools::Itertools;

use crate::cache::{Identity, are};
use crate::parameter::position_of;
use crate::planner::{Distribution, InFileOrder};

/// Identifies each part by a weak reference, so a part that is replaced never matches again.
#[derive(Debug)]
pub(super) struct Fingerprint {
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
    scalar: Option<Identity<ScalarUDF>>,
    higher_order: Option<Identity<HigherOrderUDF>>,
    aggregate: Option<Identity<AggregateUDF>>,
    window: Option<Identity<WindowUDF>>,
}

impl NamedFunction {
    fn of(name: String, state: &SessionState) -> Self {
        Self {
            scalar: state.scalar_functions().get(&name).map(Identity::of),
            higher_order: state.higher_order_functions().get(&name).map(Identity::of),
            aggregate: state.aggregate_functions().get(&name).map(Identity::of),
            window: state.window_functions().get(&name).map(Identity::of),
            name,
        }
    }

    fn matches(&self, state: &SessionState) -> bool {
        fn is<T>(known: &Option<Identity<T>>, function: Option<&Arc<T>>) -> bool {
            are(known.as_slice(), function.map(std::slice::from_ref).unwrap_or_default())
        }
        // The SQL planner looks for a scalar function first.
        is(&self.scalar, state.scalar_functions().get(&self.name))
            && (self.scalar.is_some()
                || is(&self.higher_order, state.higher_order_functions().get(&self.name))
                    && is(&self.aggregate, state.aggregate_functions().get(&self.name))
                    && is(&self.window, state.window_functions().get(&self.name)))
    }
}

impl Fingerprint {
    pub fn of(state: &SessionState, functions: impl IntoIterator<Item = String>) -> Self {
        Self {
            options: Identity::of(state.config_options()),
            runtime: Identity::of(state.runtime_env()),
            planner: Identity::of(state.query_planner()),
            expr_planners: state.expr_planners().iter().map(Identity::of).collect(),
            rewrites: state.analyzer().function_rewrites().iter().map(Identity::of).collect(),
            analyzers: state.analyzer().rules.iter().map(Identity::of).collect(),
            optimizers: state.optimizers().iter().map(Identity::of).collect(),
            physical_optimizers: state.physical_optimizers().iter().map(Identity::of).collect(),
            functions: functions.into_iter().unique().map(|name| NamedFunction::of(name, state)).collect(),
        }
    }

    pub fn has_options(&self, options: &Arc<ConfigOptions>) -> bool {
        self.options.is(options)
    }

    pub fn matches(&self, state: &SessionState) -> bool {
        self.options.is(state.config_options())
            && self.runtime.is(state.runtime_env())
            && self.planner.is(state.query_planner())
            && are(&self.expr_planners, state.expr_planners())
            && are(&self.rewrites, state.analyzer().function_rewrites())
            && are(&self.analyzers, &state.analyzer().rules)
            && are(&self.optimizers, state.optimizers())
            && are(&self.physical_optimizers, state.physical_optimizers())
            && self.functions.iter().all(|function| function.matches(state))
    }
}

/// Whether the session is free of the hooks that DataFusion has none of by default.
pub(super) fn has_no_extra_hooks(state: &SessionState) -> bool {
    state.relation_planners().is_empty()
        && !state.config_options().optimizer.expand_views_at_output
        && state.config().get_extension::<Distribution>().is_none()
        && state.config().get_extension::<InFileOrder>().is_none()
}

/// The names of the functions that `plan` calls.
pub(super) fn functions_in(plan: &LogicalPlan) -> Vec<String> {
    let mut names = Vec::new();
    let mut note = |part: &Expr| {
        let name = match part {
            Expr::ScalarFunction(call) if position_of(part).is_none() => Some(call.name()),
            Expr::AggregateFunction(call) => Some(call.func.name()),
            Expr::WindowFunction(call) => Some(call.fun.name()),
            _ => None,
        };
        names.extend(name.map(String::from));
        Ok(TreeNodeRecursion::Continue)
    };
    let _infallible = plan.apply_with_subqueries(|node| node.apply_expressions(|expr| expr.apply(&mut note)));
    names
}
