//! The interactive prompt.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::error::{DataFusionError, Result};
use datafusion_cli::helper::CliHelper;
use datafusion_index::bindings::dialect_of;
use rustyline::completion::{Completer, Pair};
use rustyline::error::ReadlineError;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::Hinter;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Editor, Helper};

use crate::script::Script;
use crate::shell::{Flow, OnError, Shell};

pub async fn interact(shell: &mut Shell) -> Result<()> {
    let failed = |error: ReadlineError| DataFusionError::External(error.into());
    let history = std::env::home_dir().unwrap_or_default().join(".dfindex_history");
    let mut editor = Editor::new().map_err(failed)?;
    // There is no history on the first run.
    let _ = editor.load_history(&history);
    loop {
        let options = shell.options();
        let inner = CliHelper::new(&options.sql_parser.dialect, shell.output.options.color);
        editor.set_helper(Some(IndexHelper { inner, options }));
        let text = match editor.readline("> ") {
            Ok(text) => text,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(failed(error)),
        };
        if editor.add_history_entry(text.trim()).map_err(failed)?
            && let Err(error) = editor.append_history(&history)
        {
            log::debug!("cannot save the history in {}: {error}", history.display());
        }
        tokio::select! {
            flow = shell.run_text(&text, OnError::Continue) => if flow? == Flow::Quit {
                return Ok(());
            },
            _ = tokio::signal::ctrl_c() => {
                eprintln!("\nCancelled.");
                shell.reset();
            }
        }
    }
}

/// datafusion-cli's helper, except for its validator, which would reject index statements.
struct IndexHelper {
    inner: CliHelper,
    options: Arc<ConfigOptions>,
}

impl Validator for IndexHelper {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let mut script = Script::default();
        let dialect = dialect_of(&self.options.sql_parser);
        for line in context.input().lines() {
            script.push(line, dialect.as_ref());
        }
        Ok(match script.is_between_statements(dialect.as_ref()) {
            true => ValidationResult::Valid(None),
            false => ValidationResult::Incomplete,
        })
    }
}

impl Completer for IndexHelper {
    type Candidate = Pair;

    fn complete(&self, line: &str, position: usize, context: &Context) -> rustyline::Result<(usize, Vec<Pair>)> {
        self.inner.complete(line, position, context)
    }
}

impl Hinter for IndexHelper {
    type Hint = String;

    fn hint(&self, line: &str, position: usize, context: &Context) -> Option<String> {
        self.inner.hint(line, position, context)
    }
}

impl Highlighter for IndexHelper {
    fn highlight<'l>(&self, line: &'l str, position: usize) -> Cow<'l, str> {
        self.inner.highlight(line, position)
    }

    fn highlight_char(&self, line: &str, position: usize, kind: CmdKind) -> bool {
        self.inner.highlight_char(line, position, kind)
    }

    fn highlight_hint<'h>(&self, hint: &'h str) -> Cow<'h, str> {
        self.inner.highlight_hint(hint)
    }
}

impl Helper for IndexHelper {}
