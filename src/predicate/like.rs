//! What a `LIKE` pattern says about the start of a string.

use crate::key::{Value, ValueSet};

/// A set that holds every match of `pattern`, and whether it holds nothing else.
/// `'ab%'` gives exactly `['ab', 'ac')`; `'ab_'` gives the same range, inexactly.
pub(super) fn matching_range(pattern: &str) -> (ValueSet, bool) {
    let mut prefix = String::new();
    let mut rest = pattern.chars();
    while let Some(next) = rest.next() {
        match next {
            '%' => return (starting_with(prefix), rest.all(|next| next == '%')),
            '_' => return (starting_with(prefix), false),
            '\\' => match rest.next() {
                Some(escaped @ ('%' | '_' | '\\')) => prefix.push(escaped),
                _ => return (starting_with(prefix), false),
            },
            plain => prefix.push(plain),
        }
    }
    let whole = Value::bytes(prefix);
    (ValueSet::range(whole.clone(), Some(whole.successor())), true)
}

/// The range of strings that start with `prefix`. Its end steps by characters, not bytes, to stay valid UTF-8.
fn starting_with(prefix: String) -> ValueSet {
    let mut end = prefix.clone();
    while let Some(last) = end.pop() {
        if let Some(next) = (last..=char::MAX).nth(1) {
            end.push(next);
            return ValueSet::range(Value::bytes(prefix), Some(Value::bytes(end)));
        }
    }
    ValueSet::range(Value::bytes(prefix), None)
}
