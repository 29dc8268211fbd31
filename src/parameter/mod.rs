//! A statement's parameters, as they appear in plans.
//!
//! | Stage | A parameter is |
//! |---|---|
//! | SQL planning and type coercion | the [call](call) of a function that has its type |
//! | The logical plans of the plan cache | a [`placeholder`], which the optimizer leaves alone |
//! | Their physical plans | an expression that reads a [`Slot`] |
//! | A planned query | a literal, from [`bind_plan`] |

mod bind;
mod call;
mod in_list;
mod placeholder;
mod slot;

pub(crate) use bind::{bind_expr, bind_plan, items_of, rewrite_expressions, spread_list};
pub(crate) use call::{FUNCTION_PREFIX, function, function_name};
pub(crate) use in_list::{as_in_list, in_list};
pub(crate) use placeholder::{has_parameter, placeholder, position_of, positions_in};
pub(crate) use slot::{Slot, bind_physical};

/// The functions whose literal arguments become parameters, as the operands of a comparison do.
pub(crate) const SEARCH_FUNCTIONS: [&str; 6] =
    ["array_has", "contains", "ends_with", "regexp_like", "starts_with", "strpos"];
