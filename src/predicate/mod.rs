//! Reasoning about filters: implication, residual filters, and the values that a key can take.
//!
//! The rules of the proof:
//!
//! 1. A filter implies a predicate if no row makes the filter TRUE and the predicate FALSE or NULL.
//!    With `k` NULL, `k IS DISTINCT FROM 5` is TRUE and `k IS NOT NULL` is not, so there is no proof.
//! 2. `lower` turns both conditions into one `Formula` of ANDs and ORs over "this term lies in this
//!    set". A formula may admit rows that cannot exist, and never leaves out one that can.
//! 3. `search` looks for values that satisfy the formula. Finding none is the proof.
//! 4. An expression that is not understood is a term of its own, like a column. Equal immutable
//!    expressions are one term: `lower(s) = 'a'` implies `lower(s) < 'b'`. `random()` is never
//!    the same term twice.
//!
//! Nothing here does I/O. Expressions are type-coerced, and their columns are unqualified.

mod alternatives;
mod cast;
mod expr;
mod fields;
mod formula;
mod guard;
mod implication;
mod like;
mod lower;
mod monotone;
mod premise;
mod residual;
mod search;
mod terms;
mod tuple;
mod witness;

pub(crate) use alternatives::{MAX_BRANCHES, branches, or_splits};
pub(crate) use expr::{
    coerced_filter, compile, conjoin, contains, find_mutable_part, has_float_zero_in_list, is_row_local,
    may_equate_signed_zeros, operands, unqualified,
};
pub(crate) use fields::{UsedFields, field_path};
pub(crate) use guard::{cannot_fail, guarded, needs_guarding};
pub use implication::{Counterexample, Implication};
pub(crate) use monotone::key_values;
pub(crate) use premise::Premise;
pub use premise::prove_implication;
pub(crate) use residual::Guarantee;
