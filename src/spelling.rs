//! Small jobs on text: suggestions for misspelt names, and quoting.

/// Returns `" (did you mean x?)"`, or nothing if none of `known` is near.
pub(crate) fn did_you_mean(name: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    /// Edit distance takes quadratic time, so longer names get no suggestion.
    const LONGEST: usize = 256;
    if name.len() > LONGEST {
        return String::new();
    }
    let name = name.to_lowercase();
    let edits_to = |other: &str| strsim::osa_distance(&name, &other.to_lowercase());
    let best = known.into_iter().min_by_key(|other| edits_to(other.as_ref()));
    let best = best.filter(|best| edits_to(best.as_ref()) <= name.chars().count() / 3);
    best.map_or(String::new(), |best| format!(" (did you mean {}?)", best.as_ref()))
}

/// `text` as a string literal. `sqlparser` leaves a quote as it is if another quote or a backslash comes before it.
pub(crate) fn quote_text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// How deep the parentheses of `text` nest.
pub(crate) fn bracket_depth(text: &str) -> usize {
    let step = |depth: &mut usize, letter| {
        *depth = (*depth + usize::from(letter == '(')).saturating_sub(usize::from(letter == ')'));
        Some(*depth)
    };
    text.chars().scan(0, step).max().unwrap_or(0)
}
