//! The parts of a session that planning reads, and whether any of them is the app's own.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::fmt::Debug;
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
use itertools::Itertools;

use super::install::install;
use crate::cache::Identity;
use crate::planner::{Distribution, InFileOrder, IndexPlanner};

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
    function: Option<Identity<ScalarUDF>>,
}

impl Fingerprint {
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

    pub fn matches(&self, state: &SessionState) -> bool {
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

/// Whether the session is free of the hooks that DataFusion has none of by default.
pub(super) fn has_no_extra_hooks(state: &SessionState) -> bool {
    state.relation_planners().is_empty()
        && !state.config_options().optimizer.expand_views_at_output
        && state.config().get_extension::<Distribution>().is_none()
        && state.config().get_extension::<InFileOrder>().is_none()
}

/// Whether each of the session's rules and planners is DataFusion's or ours. Any other may depend on a statement's
/// values or on outside state, as row security does, and so must see every statement.
pub(super) fn has_only_builtin_rules(state: &SessionState) -> bool {
    static BUILTIN: LazyLock<HashMap<RuleKind, usize>> =
        LazyLock::new(|| count_rules(&install(SessionStateBuilder::new_with_default_features()).build()));
    IndexPlanner::downcast(state.query_planner().as_ref()).is_some_and(IndexPlanner::wraps_the_default_planner)
        && count_rules(state).iter().all(|(kind, count)| BUILTIN.get(kind).is_some_and(|builtin| count <= builtin))
}

/// What tells one rule from another.
#[derive(PartialEq, Eq, Hash)]
enum RuleKind {
    Physical(TypeId),
    /// These traits allow no downcast, and a rule can take any `name()`. So a rule is known by its size and how it prints,
    /// which are only compared with those of a live built-in rule.
    Logical {
        size: usize,
        printed: String,
    },
}

fn count_rules(state: &SessionState) -> HashMap<RuleKind, usize> {
    fn logical<T: ?Sized + Debug>(rules: &[Arc<T>]) -> impl Iterator<Item = RuleKind> {
        rules.iter().map(|rule| RuleKind::Logical { size: size_of_val(rule.as_ref()), printed: format!("{rule:?}") })
    }
    let physical =
        state.physical_optimizers().iter().map(|rule| RuleKind::Physical((rule.as_ref() as &dyn Any).type_id()));
    physical
        .chain(logical(state.expr_planners()))
        .chain(logical(state.analyzer().function_rewrites()))
        .chain(logical(&state.analyzer().rules))
        .chain(logical(state.optimizers()))
        .counts()
}
