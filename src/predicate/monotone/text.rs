//! Bounds through a string's prefix: `left(s, 3)` and `substr(s, 1, 3)`.

use datafusion::functions::unicode::left::LeftFunc;
use datafusion::functions::unicode::substr::SubstrFunc;
use datafusion::logical_expr::Expr;

use super::bound::Bound;
use crate::key::{Value, ValueSet};
use crate::predicate::expr::constant;

pub(super) fn bound_argument<'a>(wrapper: &'a Expr, results: &ValueSet) -> Option<Bound<'a>> {
    let Expr::ScalarFunction(call) = wrapper else {
        return None;
    };
    let function = call.func.inner();
    let (argument, length) = match &call.args[..] {
        [text, length] if function.is::<LeftFunc>() => (text, count(length)?),
        [text, start, length] if function.is::<SubstrFunc>() && count(start)? == 1 => (text, count(length)?),
        _ => return None,
    };
    // A string is never below its prefix, so only the ends move.
    let past_the_prefix = |end: &Value| match end {
        Value::Bytes(end) => Value::bytes([first_characters(end, length), &[ABOVE_ALL_TEXT]].concat()),
        other => other.clone().into_owned(),
    };
    let ranges = results.ranges().map(|(start, end)| (start.clone(), end.map(past_the_prefix)));
    Some(Bound { argument, values: ValueSet::from_ranges(ranges) })
}

/// No UTF-8 holds this byte.
const ABOVE_ALL_TEXT: u8 = 0xff;

fn count(literal: &Expr) -> Option<usize> {
    match Value::of(&constant(literal).filter(|value| value.data_type().is_integer())?)? {
        Value::Int(count) => count.to_i128()?.try_into().ok(),
        _ => None,
    }
}

/// An edge need not be valid UTF-8, so characters are counted by their first bytes.
fn first_characters(text: &[u8], count: usize) -> &[u8] {
    let mut starts = (0..text.len()).filter(|&at| text[at] & 0xc0 != 0x80);
    &text[..starts.nth(count).unwrap_or(text.len())]
}
