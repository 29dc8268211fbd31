//! Limiting the length of operator chains in statements other than `CREATE INDEX`.
//!
//! The parser limits how deep brackets nest, but `a OR b OR …` makes a tree as deep as it is long.
//! That overflows the stack even when it is only dropped, so the check is on tokens.

use datafusion::error::Result;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::limits::MAX_TERMS;
use super::tokens::keyword_of;
use crate::error::bail;

/// The chains that are open at one level of brackets, from the loosest binding to the tightest.
#[derive(Default)]
struct Level {
    /// `CASE` and `END` count as brackets.
    is_case: bool,
    /// `UNION`, `JOIN` and the like.
    relations: usize,
    ors: usize,
    ands: usize,
    /// Any other operator.
    others: usize,
    /// The greatest height so far: a chain, and the chains in the brackets that it holds.
    tallest: usize,
    tallest_inside: usize,
}

pub(super) fn check_chains<'a>(tokens: impl Iterator<Item = &'a Token>) -> Result<()> {
    let mut level = Level::default();
    let mut outer: Vec<Level> = Vec::new();
    for token in tokens {
        let keyword = keyword_of(token);
        match (token, keyword) {
            (Token::EOF, _) => break,
            (Token::LParen | Token::LBracket | Token::LBrace, _) => {
                level.others += usize::from(*token == Token::LBracket);
                outer.push(std::mem::take(&mut level));
            }
            (_, Keyword::CASE) => {
                outer.push(std::mem::replace(&mut level, Level { is_case: true, ..Level::default() }))
            }
            (_, Keyword::END) if !level.is_case => {}
            (Token::RParen | Token::RBracket | Token::RBrace, _) | (_, Keyword::END) => {
                let inner = std::mem::replace(&mut level, outer.pop().unwrap_or_default());
                level.tallest_inside = level.tallest_inside.max(inner.tallest);
            }
            (_, Keyword::UNION | Keyword::EXCEPT | Keyword::INTERSECT | Keyword::JOIN) => {
                level = Level { relations: level.relations + 1, tallest: level.tallest, ..Level::default() };
            }
            (Token::Comma | Token::SemiColon, _) | (_, Keyword::WHEN | Keyword::THEN) => {
                level = Level { ors: 0, ands: 0, others: 0, tallest_inside: 0, ..level };
            }
            (_, Keyword::OR) => level = Level { ors: level.ors + 1, ands: 0, others: 0, tallest_inside: 0, ..level },
            (_, Keyword::AND) => level = Level { ands: level.ands + 1, others: 0, tallest_inside: 0, ..level },
            (_, Keyword::IS | Keyword::IN | Keyword::LIKE | Keyword::ILIKE | Keyword::AT | Keyword::XOR) => {
                level.others += 1
            }
            (Token::Word(_) | Token::Number(..) | Token::SingleQuotedString(_) | Token::Whitespace(_), _) => {}
            _ => level.others += 1,
        }
        let longest = level.relations.max(level.ors).max(level.ands).max(level.others);
        level.tallest = level.tallest.max(longest + level.tallest_inside);
        if level.tallest > MAX_TERMS {
            bail!(
                Invalid,
                "the statement chains more than the limit of {MAX_TERMS} operators, such as OR or UNION: \
                 use an IN list, or join to a table of the values"
            );
        }
    }
    Ok(())
}
