//! Paths such as `'$.user.tags[0]'` after `->` and `->>`, as DuckDB, MySQL and SQLite take them.

use datafusion::error::Result;
use datafusion::logical_expr::{Expr, lit};

use crate::error::failure;

/// The keys and positions of the path `text`. `None` if it is an ordinary key, as `$ref` is.
pub(super) fn parse_path(text: &str) -> Result<Option<Vec<Expr>>> {
    let Some(mut rest) = text.strip_prefix('$').filter(|rest| rest.starts_with(['.', '['])) else {
        return Ok(None);
    };
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let (step, after) = first_step(rest).ok_or_else(|| {
            failure!(
                Invalid,
                "'{text:.80}' is no JSON path: write steps such as .key, .\"odd key\" and [0], with no wildcard"
            )
        })?;
        steps.push(step);
        rest = after;
    }
    Ok(Some(steps))
}

fn first_step(path: &str) -> Option<(Expr, &str)> {
    for (open, close) in [(".\"", "\""), ("[\"", "\"]"), ("['", "']")] {
        if let Some(quoted) = path.strip_prefix(open) {
            return quoted.split_once(close).filter(|(key, _)| !key.contains('\\')).map(|(key, rest)| (lit(key), rest));
        }
    }
    if let Some(bracketed) = path.strip_prefix('[') {
        let (position, rest) = bracketed.split_once(']')?;
        return Some((lit(position.parse::<i64>().ok().filter(|position| *position >= 0)?), rest));
    }
    let dotted = path.strip_prefix('.')?;
    let (key, rest) = dotted.split_at(dotted.find(['.', '[']).unwrap_or(dotted.len()));
    (!key.is_empty() && !key.starts_with('*')).then(|| (lit(key), rest))
}
