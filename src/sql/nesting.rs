//! Limiting the nesting that the parser's own recursion limit does not count. It would overflow the stack while the
//! statement is parsed, so the check is on tokens.

use datafusion::error::Result;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::tokens::keyword_of;
use crate::error::bail;

/// How deep brackets of any kind may nest, unless the parser's recursion limit is set higher.
pub(super) const MAX_NESTING: usize = 100;

pub(super) fn check_nesting<'a>(tokens: impl Iterator<Item = &'a Token>, recursion_limit: usize) -> Result<()> {
    let limit = MAX_NESTING.max(recursion_limit);
    // For each open bracket, the subscripts that had come in a row before it, as in `INT[][]`.
    let mut brackets: Vec<usize> = Vec::new();
    let mut subscripts = 0;
    // As in `ARRAY<ARRAY<INT>>`.
    let mut angle_brackets = 0_usize;
    let mut intervals = 0;
    // `EXPLAIN`, `PREPARE` and the like, before the statement that they wrap.
    let (mut wrappers, mut has_begun) = (0, false);
    let mut before = Keyword::NoKeyword;
    for token in tokens.take_while(|token| **token != Token::EOF).filter(|token| !matches!(token, Token::Whitespace(_)))
    {
        let keyword = keyword_of(token);
        subscripts = match token {
            Token::LParen | Token::LBracket | Token::LBrace => {
                brackets.push(if *token == Token::LBracket { subscripts + 1 } else { 0 });
                0
            }
            Token::RParen | Token::RBracket | Token::RBrace => brackets.pop().unwrap_or(0),
            _ => 0,
        };
        angle_brackets = match token {
            Token::Lt if matches!(before, Keyword::ARRAY | Keyword::STRUCT | Keyword::MAP) => angle_brackets + 1,
            Token::Gt => angle_brackets.saturating_sub(1),
            Token::ShiftRight => angle_brackets.saturating_sub(2),
            _ => angle_brackets,
        };
        intervals = if keyword == Keyword::INTERVAL { intervals + 1 } else { 0 };
        has_begun = *token != Token::SemiColon && (has_begun || matches!(keyword, Keyword::SELECT | Keyword::VALUES));
        wrappers +=
            usize::from(!has_begun && matches!(keyword, Keyword::EXPLAIN | Keyword::PREPARE | Keyword::DESCRIBE));
        if (brackets.len() + angle_brackets + subscripts).max(intervals).max(wrappers) > limit {
            bail!(
                Invalid,
                "brackets, types, INTERVAL or EXPLAIN are nested deeper than the limit of {limit} levels: simplify the statement"
            );
        }
        before = keyword;
    }
    Ok(())
}
