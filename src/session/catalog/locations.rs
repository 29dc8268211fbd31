//! Paths and URLs as a catalog file has them: with no secret, and with relative paths starting from the file's folder.

use std::collections::HashSet;
use std::path::{MAIN_SEPARATOR, Path};

use datafusion::config::SqlParserOptions;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::Token;
use itertools::Itertools;
use url::Url;

use crate::error::bail;
use crate::session::paths::{GLOB_CHARACTERS, expand_home, literal_location};
use crate::spelling::quote_text;
use crate::sql::{keyword_of, parse_statement, replace_spans, tokenize};

fn is_relative(location: &str) -> bool {
    !location.contains("://") && !location.starts_with('~') && Path::new(location).is_relative()
}

/// A `location` of the file, as a session in any folder can open it.
pub(super) fn resolve(location: &str, folder: &Path) -> String {
    if !is_relative(location) {
        return location.into();
    }
    let path = folder.join(location);
    match (folder.to_str().filter(|folder| !folder.contains(GLOB_CHARACTERS)), Url::from_directory_path(folder)) {
        // In a URL, the folder's name is not taken for a glob.
        (None, Ok(url)) if !path.exists() => format!("{url}{location}"),
        _ => literal_location(&path),
    }
}

/// A session's `location` as the file has it. A relative path stays relative if it lies under `folder`.
pub(super) fn to_stored(location: &str, folder: &Path) -> Result<String> {
    if !is_relative(location) {
        return Ok(without_secrets(location));
    }
    let current = std::env::current_dir()?;
    Ok(match current.strip_prefix(folder).ok().map(|inside| inside.join(location)).as_deref().and_then(Path::to_str) {
        Some(relative) if !relative.starts_with('~') => relative.replace(MAIN_SEPARATOR, "/"),
        _ => match current.join(location).strip_prefix(folder).ok().and_then(Path::to_str) {
            Some(relative) => {
                format!("./{relative}{}", if location.ends_with('/') && !relative.is_empty() { "/" } else { "" })
            }
            None => resolve(location, &current),
        },
    })
}

/// `text` without the user, password and query that it has, if it is a URL. A warning says so.
pub(super) fn without_secrets(text: &str) -> String {
    let Some(mut url) = Url::parse(text).ok().filter(|url| url.has_host() && url.scheme() != "file") else {
        return text.into();
    };
    if url.username().is_empty() && url.password().is_none() && url.query().is_none() {
        return text.into();
    }
    let _has_a_host = (url.set_username(""), url.set_password(None));
    url.set_query(None);
    log::warn!("the catalog has {url} without its user, password or query, which may be secret");
    url.into()
}

/// `view`, with `change` applied to each quoted path that it reads as a table.
pub(super) fn change_paths(
    view: &str,
    session: &SessionState,
    change: impl Fn(&str) -> Result<String>,
) -> Result<String> {
    let names = session.resolve_table_references(&parse_statement(view, session)?)?;
    let is_registered = |name: &str| session.schema_for_ref(name).is_ok_and(|tables| tables.table_exist(name));
    let bare = names.iter().filter(|name| name.schema().is_none()).map(|name| name.table());
    let paths: HashSet<&str> = bare.filter(|name| name.contains(['/', '.', '*']) && !is_registered(name)).collect();
    let (mut spans, mut changed) = (Vec::new(), Vec::new());
    for (before, token) in tokenize(view, &SqlParserOptions::default())?.iter().tuple_windows() {
        let path = match &token.token {
            Token::SingleQuotedString(text) => text,
            Token::Word(word) if word.quote_style.is_some() => &word.value,
            _ => continue,
        };
        let names_a_table =
            matches!(keyword_of(&before.token), Keyword::FROM | Keyword::JOIN) || before.token == Token::Comma;
        if names_a_table && paths.contains(path.as_str()) {
            spans.push(token.span);
            changed.push(quote_text(&change(path)?));
        }
    }
    Ok(replace_spans(view, &spans, |text, at| *text += &changed[at]))
}

/// Fails if `location` is a local path that does not exist. A table that declares its columns would open, and be empty.
pub(super) fn check_exists(location: &str) -> Result<()> {
    if !location.contains("://") && !location.contains(GLOB_CHARACTERS) && !Path::new(&expand_home(location)).exists() {
        bail!(NotFound, "there is no such file or folder as '{location}': create it, or correct the location");
    }
    Ok(())
}
