//! Splitting lines of text into statements and backslash commands.

use datafusion::sql::sqlparser::dialect::Dialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use datafusion_index::bindings::{Offsets, without_bom};

#[derive(Debug, PartialEq, Eq)]
pub enum Item {
    Sql(String),
    /// A backslash command, without its backslash.
    Command(String),
}

/// Holds the part of a statement that has not yet ended.
#[derive(Debug, Default)]
pub struct Script {
    pending: String,
}

impl Script {
    /// Adds `line`, and returns the items that it completes.
    pub fn push(&mut self, line: &str, dialect: &dyn Dialect) -> Vec<Item> {
        let line = if self.pending.is_empty() { without_bom(line) } else { line };
        if (line.trim_start().starts_with('\\') || line.starts_with("#!")) && self.is_between_statements(dialect) {
            self.pending.clear();
            let command = line.trim().strip_prefix('\\');
            return command.map(|command| Item::Command(command.trim_end_matches(';').into())).into_iter().collect();
        }
        self.pending.push_str(line);
        self.pending.push('\n');
        if !line.contains(';') {
            return Vec::new();
        }

        // The tokenizer knows which semicolons are inside strings, quoted names and comments.
        let mut tokens = Vec::new();
        let outcome = Tokenizer::new(dialect, &self.pending).tokenize_with_location_into_buf(&mut tokens);
        let mut offsets = Offsets::new(&self.pending);
        let mut items = Vec::new();
        let mut start = None;
        let mut done = 0;
        for token in tokens {
            match token.token {
                Token::Whitespace(_) => {}
                Token::SemiColon => {
                    done = offsets.of(token.span.start) + 1;
                    items.extend(start.take().map(|start| Item::Sql(self.pending[start..done].into())));
                }
                _ => start = start.or_else(|| Some(offsets.of(token.span.start))),
            }
        }
        self.pending.drain(..done);
        // More text can end a string or comment, but not mend any other error: let the parser report it.
        if outcome.is_err_and(|error| !["Unterminated", "EOF"].iter().any(|sign| error.message.contains(sign))) {
            items.push(Item::Sql(std::mem::take(&mut self.pending)));
        }
        items
    }

    /// Whether nothing but space and comments is pending.
    pub fn is_between_statements(&self, dialect: &dyn Dialect) -> bool {
        Tokenizer::new(dialect, &self.pending)
            .tokenize()
            .is_ok_and(|tokens| tokens.iter().all(|token| matches!(token, Token::Whitespace(_))))
    }

    /// Returns the last statement, if it lacks its semicolon.
    pub fn finish(self, dialect: &dyn Dialect) -> Option<Item> {
        (!self.is_between_statements(dialect)).then_some(Item::Sql(self.pending))
    }
}

#[cfg(test)]
mod tests {
    use datafusion::sql::sqlparser::dialect::GenericDialect;

    use super::*;

    fn items(text: &str) -> Vec<String> {
        let mut script = Script::default();
        let mut items: Vec<_> = text.split('\n').flat_map(|line| script.push(line, &GenericDialect)).collect();
        items.extend(script.finish(&GenericDialect));
        let text = |item| match item {
            Item::Sql(sql) => sql.trim().to_owned(),
            Item::Command(command) => format!("\\{command}"),
        };
        items.into_iter().map(text).collect()
    }

    #[test]
    fn only_a_bare_semicolon_ends_a_statement() {
        let text = "select 'é;\n\\q', \"a;\nb\"; -- it's; fine\nselect /* ;\n; */ 2;;select $$;\n$$; -- end";
        assert_eq!(items(text), ["select 'é;\n\\q', \"a;\nb\";", "select /* ;\n; */ 2;", "select $$;\n$$;"]);
    }

    #[test]
    fn a_saved_script_may_have_a_mark_crlf_commands_and_no_last_semicolon() {
        assert_eq!(
            items("\u{feff}#!/bin/dfindex\r\n-- note\r\n\\d t\r\nselect 1;\r\nselect 2\r\n"),
            ["\\d t", "select 1;", "select 2"]
        );
    }
}
