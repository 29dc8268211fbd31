//! Whether a session has only DataFusion's rules and ours. Any other may depend on a statement's values or on outside
//! state, as row security does, and so must see every statement.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::{Arc, OnceLock};

use datafusion::execution::{SessionState, SessionStateBuilder};
use itertools::Itertools;

use crate::planner::IndexPlanner;

/// The config extension that makes a session with only the built-in rules, to compare with.
pub(super) struct Install(pub fn(SessionStateBuilder) -> SessionStateBuilder);

/// Whether this holds for all that turns SQL into an analyzed plan.
pub(super) fn has_only_builtin_analysis(state: &SessionState) -> bool {
    let rules = |state: &SessionState| {
        let analyzer = state.analyzer();
        logical(state.expr_planners())
            .chain(logical(analyzer.function_rewrites()))
            .chain(logical(&analyzer.rules))
            .counts()
    };
    static BUILTIN: OnceLock<Counts> = OnceLock::new();
    state.relation_planners().is_empty() && are_builtin(state, rules, &BUILTIN)
}

/// Whether this holds for all that turns an analyzed plan into operators.
pub(super) fn has_only_builtin_optimization(state: &SessionState) -> bool {
    let rules = |state: &SessionState| {
        let physical = state.physical_optimizers().iter().map(|rule| (rule.as_ref() as &dyn Any).type_id());
        physical.map(RuleKind::Physical).chain(logical(state.optimizers())).counts()
    };
    static BUILTIN: OnceLock<Counts> = OnceLock::new();
    IndexPlanner::downcast(state.query_planner().as_ref()).is_some_and(IndexPlanner::wraps_the_default_planner)
        && are_builtin(state, rules, &BUILTIN)
}

type Counts = HashMap<RuleKind, usize>;

fn are_builtin(state: &SessionState, rules: impl Fn(&SessionState) -> Counts, builtin: &OnceLock<Counts>) -> bool {
    let Some(install) = state.config().get_extension::<Install>() else {
        return false;
    };
    let builtin = builtin.get_or_init(|| rules(&install.0(SessionStateBuilder::new_with_default_features()).build()));
    rules(state).iter().all(|(kind, count)| builtin.get(kind).is_some_and(|builtin| count <= builtin))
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

fn logical<T: ?Sized + Debug>(rules: &[Arc<T>]) -> impl Iterator<Item = RuleKind> {
    rules.iter().map(|rule| RuleKind::Logical { size: size_of_val(rule.as_ref()), printed: format!("{rule:?}") })
}
