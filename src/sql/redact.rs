//! A statement's text without its values, for the query history and the log.

use std::sync::Arc;

use datafusion::config::SqlParserOptions;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::normalize::Normalized;
use super::tokens::{keyword_of, tokenize};

const MAX_BYTES: usize = 2_000;

impl Normalized {
    pub fn redacted(&self, options: &SqlParserOptions) -> Arc<str> {
        redact(&self.text, self.literals.is_empty(), options)
    }
}

/// `sql` on one line, with `?` for each literal and with no comments. A long text is cut short.
pub(crate) fn redact(sql: &str, keeps_placeholders: bool, options: &SqlParserOptions) -> Arc<str> {
    redact_also(sql, |token| !keeps_placeholders && matches!(token, Token::Placeholder(_)), options)
}

/// For a statement that could not be read, where a name in double quotes may have been meant as a string.
pub(crate) fn redact_with_quoted_names(sql: &str, options: &SqlParserOptions) -> Arc<str> {
    redact_also(sql, |token| matches!(token, Token::Word(word) if word.quote_style.is_some()), options)
}

fn redact_also(sql: &str, is_a_value: impl Fn(&Token) -> bool, options: &SqlParserOptions) -> Arc<str> {
    let tokens = tokenize(sql, options).unwrap_or_default();
    let mut text = String::new();
    for (at, token) in tokens.iter().enumerate().filter(|(_, token)| token.token != Token::SemiColon) {
        let before = at.checked_sub(1).map(|before| &tokens[before]);
        let written = token.token.to_string();
        let is_kept = match &token.token {
            other if is_a_value(other) => false,
            // DataFusion reads `1_000` as a number and an alias.
            Token::Word(word)
                if word.value.starts_with('_')
                    && before
                        .is_some_and(|before| matches!(before.token, Token::Number(..) | Token::Placeholder(_))) =>
            {
                continue;
            }
            Token::Word(word) if matches!(word.keyword, Keyword::TRUE | Keyword::FALSE) => {
                before.is_some_and(|before| matches!(keyword_of(&before.token), Keyword::IS | Keyword::NOT))
            }
            Token::Word(_) | Token::Placeholder(_) => true,
            // Literals come in many kinds, so this goes by what an operator looks like.
            _ => written.chars().all(|letter| letter.is_ascii_punctuation() && !"'\"$".contains(letter)),
        };
        text.extend(before.is_some_and(|before| before.span.end != token.span.start).then_some(' '));
        text += if is_kept { &written } else { "?" };
        if text.len() > MAX_BYTES {
            text.truncate(text.floor_char_boundary(MAX_BYTES));
            text.push('…');
            break;
        }
    }
    if text.is_empty() { "?".into() } else { text.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_kind_of_literal_or_comment_is_left() {
        let sql = "SELECT \"a b\", 1.5e3, 4_111, X'FF', E'a\\n', $$-$$, N'n', ''\n FROM t -- ann\n\
                   WHERE k>=-7 /* bob */ AND b = true AND c IS NOT FALSE AND d = $1;";
        assert_eq!(
            &*redact(sql, true, &SqlParserOptions::default()),
            "SELECT \"a b\", ?, ?, ?, ?, ?, ?, ? FROM t WHERE k>=-? AND b = ? AND c IS NOT FALSE AND d = $1"
        );
        assert_eq!(&*redact("SELECT 'unterminated", true, &SqlParserOptions::default()), "?");
        assert!(redact(&"é ".repeat(5_000), true, &SqlParserOptions::default()).len() < MAX_BYTES + 4);
    }
}
