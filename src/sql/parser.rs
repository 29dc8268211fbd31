//! Parsing index statements. DataFusion's planner drops `WHERE`, `INCLUDE` and `WITH` from
//! `CREATE INDEX` and has no statement hook, so they are taken from the tokens before it sees them.

use datafusion::common::TableReference;
use datafusion::config::SqlParserOptions;
use datafusion::error::Result;
use datafusion::sql::parser::{DFParser, DFParserBuilder, Statement};
use datafusion::sql::planner::{IdentNormalizer, object_name_to_table_reference};
use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::chains::check_chains;
use super::command::{Action, Argument, Command, Create, IndexName, Target};
use super::limits::{check_index_expression, parse_balanced};
use super::nesting::check_nesting;
use super::tokens::{dialect_of, keyword_of};
use crate::definition::{Definition, IndexLayout, IndexOptions, IndexSpec, KeySpec};
use crate::error::bail;
use crate::kind::token_kind_names;

pub(super) enum Parsed {
    Command(Command),
    /// Any other SQL, valid or not, and its first word. DataFusion will parse it, and report its errors.
    Other {
        verb: Keyword,
    },
}

/// Parses an index statement. Other SQL is refused here only if it would overflow DataFusion's stack.
pub(super) fn parse_command(sql: &str, options: &SqlParserOptions) -> Result<Parsed> {
    let dialect = dialect_of(options);
    let builder = DFParserBuilder::new(sql).with_dialect(dialect.as_ref());
    let Ok(inner) = builder.with_recursion_limit(options.recursion_limit.get()).build() else {
        return Ok(Parsed::Other { verb: Keyword::NoKeyword });
    };
    let mut parser =
        Parser { inner, normalize: options.enable_ident_normalization, max_depth: options.recursion_limit.get() };
    check_nesting(parser.tokens(), parser.max_depth)?;
    let verb = keyword_of(&parser.inner.parser.peek_token_ref().token);
    match parser.command()? {
        Some(command) => parser.end().map(|()| Parsed::Command(command)),
        None => check_chains(parser.tokens()).map(|()| Parsed::Other { verb }),
    }
}

struct Parser<'a> {
    inner: DFParser<'a>,
    normalize: bool,
    max_depth: usize,
}

impl Parser<'_> {
    fn command(&mut self) -> Result<Option<Command>> {
        while self.token(Token::SemiColon) {}
        Ok(Some(if let Some(create) = self.create()? {
            create
        } else if self.parse_words("DROP INDEX") {
            self.drop()?
        } else if let Some(target) = self.target("REFRESH")? {
            Command::Maintain(target, Action::Refresh { full: self.parse_words("FULL") })
        } else if let Some(target) = self.target("OPTIMIZE")? {
            Command::Maintain(target, Action::Optimize)
        } else if let Some(target) = self.target("VERIFY")? {
            Command::Maintain(target, Action::Verify { strict: self.parse_words("STRICT") })
        } else if self.parse_words("REINDEX") {
            Command::Maintain(self.reindex_target()?, Action::Refresh { full: true })
        } else if self.parse_words("ALTER INDEX") {
            let index = self.index()?;
            self.expect("SET")?;
            Command::Alter(index, self.options()?)
        } else if self.parse_words("SHOW INDEXES") || self.show_index() {
            let has_table = self.parse_words("FROM") || self.parse_words("ON") || self.parse_words("IN");
            Command::Show(has_table.then(|| self.table()).transpose()?)
        } else if self.parse_words("EXPLAIN INDEXES") {
            Command::Explain(self.query()?)
        } else if self.parse_words("SUGGEST") {
            if !self.parse_words("INDEX") {
                self.expect("INDEXES")?;
            }
            Command::Suggest(self.parse_words("FOR").then(|| self.query()).transpose()?)
        } else if self.parse_words("EXPLAIN CREATE INDEX") || self.parse_words("EXPLAIN ANALYZE CREATE INDEX") {
            bail!(Invalid, "CREATE INDEX has no plan to explain: leave out EXPLAIN");
        } else if self.parse_words("RESET INDEX") {
            self.inner.parser.expect_token(&Token::Period)?;
            Command::Reset(self.name()?)
        } else if self.parse_words("CALL") {
            self.call()?
        } else {
            return Ok(None);
        }))
    }

    fn query(&mut self) -> Result<Box<Statement>> {
        check_chains(self.tokens())?;
        Ok(self.inner.parse_statement()?.into())
    }

    /// Consumes `SHOW INDEX`, but not DataFusion's `SHOW index.mode`.
    fn show_index(&mut self) -> bool {
        self.inner.parser.peek_nth_token_ref(2).token != Token::Period && self.parse_words("SHOW INDEX")
    }

    /// Parses `CREATE [OR REPLACE] [LOCAL] INDEX …`, if that comes next.
    fn create(&mut self) -> Result<Option<Command>> {
        if keyword_of(&self.inner.parser.peek_token_ref().token) != Keyword::CREATE {
            return Ok(None);
        }
        for (verb, or_replace) in [("CREATE", false), ("CREATE OR REPLACE", true)] {
            for scope in ["", " LOCAL", " UNIQUE", " UNIQUE LOCAL", " LOCAL UNIQUE"] {
                if !self.parse_words(&format!("{verb}{scope} INDEX")) {
                    continue;
                }
                if scope.contains("UNIQUE") {
                    bail!(
                        Invalid,
                        "UNIQUE cannot be enforced, because any program can add files to the table: leave it out"
                    );
                }
                return self.index_definition(!scope.is_empty(), or_replace).map(Some);
            }
        }
        Ok(None)
    }

    fn index_definition(&mut self, is_local: bool, or_replace: bool) -> Result<Command> {
        self.parse_words("CONCURRENTLY");
        let if_not_exists = self.parse_words("IF NOT EXISTS");
        let mut spec = IndexSpec::unnamed();
        if !self.parse_words("ON") {
            spec = IndexSpec::new(self.name()?);
            self.expect("ON")?;
        }
        spec = spec.with_if_not_exists(if_not_exists).with_or_replace(or_replace);
        let table = self.table()?;
        if self.parse_words("USING") {
            self.method(&mut spec)?;
            if is_local && spec.kind == Definition::ORDERED {
                bail!(Invalid, "a LOCAL index is grouped by data file, and sorted within each: leave out USING")
            }
        }
        if is_local {
            spec.layout = IndexLayout::Local;
        }
        let keys = self.list(|parser| {
            let key = parser.expression()?;
            let descending = !parser.parse_words("ASC") && parser.parse_words("DESC");
            // An index serves both.
            let _ = parser.parse_words("NULLS FIRST") || parser.parse_words("NULLS LAST");
            Ok(KeySpec { key, descending })
        })?;
        if self.parse_words("INCLUDE") {
            let columns = self.list(|parser| (!parser.token(Token::Mul)).then(|| parser.name()).transpose())?;
            spec.includes_all = columns.contains(&None);
            spec.include = columns.into_iter().flatten().collect();
        }
        if self.parse_words("WITH") {
            spec.options = self.options()?;
        }
        let predicate = self.parse_words("WHERE").then(|| self.expression()).transpose()?;
        Ok(Command::Create(Box::new(Create { table, spec, keys, predicate })))
    }

    /// Parses what follows `USING`: a layout of ordered keys, or another index kind.
    fn method(&mut self, spec: &mut IndexSpec) -> Result<()> {
        if self.parse_words("BTREE") {
            spec.layout = IndexLayout::BTree;
        } else if let Some(kind) = token_kind_names().find(|kind| self.parse_words(kind)) {
            spec.kind = kind;
        } else if !self.parse_words("HASH") {
            let others: String = token_kind_names().map(|kind| format!(" or {}", kind.to_uppercase())).collect();
            return self.expected(&format!("HASH or BTREE{others}"));
        }
        Ok(())
    }

    fn expression(&mut self) -> Result<Expr> {
        check_index_expression(self.tokens(), self.max_depth)?;
        parse_balanced(|| Ok(self.inner.parser.parse_expr()?))
    }

    /// The remaining tokens, followed by `EOF` without end.
    fn tokens(&self) -> impl Iterator<Item = &Token> {
        (self.inner.parser.index()..).map(|position| &self.inner.parser.token_at(position).token)
    }

    /// Skips `CONCURRENTLY`, since nothing blocks readers or writers anyway.
    /// If no name follows, it is the index's name.
    fn skip_concurrently(&mut self) {
        let is_a_name =
            matches!(&self.inner.parser.peek_nth_token_ref(1).token, Token::Word(next) if next.keyword != Keyword::ON);
        let _ = is_a_name && self.parse_words("CONCURRENTLY");
    }

    fn drop(&mut self) -> Result<Command> {
        self.skip_concurrently();
        let if_exists = self.parse_words("IF EXISTS");
        let names = self.comma_separated(Self::name)?;
        let table = self.on_table()?;
        // Nothing depends on an index.
        let _ = self.parse_words("CASCADE") || self.parse_words("RESTRICT");
        Ok(Command::Drop { names, table, if_exists })
    }

    /// Parses `verb INDEX name [ON t]` or `verb INDEXES [ON t]`, if either comes next.
    fn target(&mut self, verb: &str) -> Result<Option<Target>> {
        if self.parse_words(&format!("{verb} INDEXES")) {
            return Ok(Some(self.on_table()?.map_or(Target::AllTables, Target::AllOf)));
        }
        self.parse_words(&format!("{verb} INDEX")).then(|| self.index().map(Target::Index)).transpose()
    }

    fn reindex_target(&mut self) -> Result<Target> {
        let is_table = self.parse_words("TABLE");
        if !is_table && !self.parse_words("INDEX") {
            return self.expected("INDEX or TABLE");
        }
        self.skip_concurrently();
        if is_table { self.table().map(Target::AllOf) } else { self.index().map(Target::Index) }
    }

    fn index(&mut self) -> Result<IndexName> {
        Ok(IndexName { name: self.name()?, table: self.on_table()? })
    }

    fn on_table(&mut self) -> Result<Option<TableReference>> {
        self.parse_words("ON").then(|| self.table()).transpose()
    }

    fn options(&mut self) -> Result<IndexOptions> {
        let mut options = IndexOptions::new();
        self.list(|parser| {
            let name = parser.literal()?.to_lowercase();
            parser.inner.parser.expect_token(&Token::Eq)?;
            options.set(&name, &parser.literal()?)
        })?;
        Ok(options)
    }

    fn call(&mut self) -> Result<Command> {
        let procedure = self.name()?.to_lowercase();
        let arguments = self.list(|parser| {
            let first = parser.literal()?;
            Ok(match parser.token(Token::RArrow) {
                true => Argument { name: Some(first.to_lowercase()), value: parser.literal()? },
                false => Argument { name: None, value: first },
            })
        })?;
        Ok(Command::Call { procedure, arguments })
    }

    /// Parses a word, string or number as text.
    fn literal(&mut self) -> Result<String> {
        let sign = if self.token(Token::Minus) { "-" } else { "" };
        let text = match &self.inner.parser.peek_token_ref().token {
            Token::Word(word) => word.value.clone(),
            Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) | Token::Number(text, _) => text.clone(),
            _ => return self.expected("a name, string or number"),
        };
        self.inner.parser.advance_token();
        Ok(format!("{sign}{text}"))
    }

    fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.inner.parser.expect_token(&Token::LParen)?;
        let items = self.comma_separated(item)?;
        self.inner.parser.expect_token(&Token::RParen)?;
        Ok(items)
    }

    fn comma_separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.token(Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn name(&mut self) -> Result<String> {
        Ok(IdentNormalizer::new(self.normalize).normalize(self.inner.parser.parse_identifier()?))
    }

    fn table(&mut self) -> Result<TableReference> {
        object_name_to_table_reference(self.inner.parser.parse_object_name(false)?, self.normalize)
    }

    /// Consumes the given words, in upper or lower case, if all of them come next.
    fn parse_words(&mut self, words: &str) -> bool {
        let is_next = |(ahead, wanted): (usize, &str)| matches!(&self.inner.parser.peek_nth_token_ref(ahead).token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted));
        let found = words.split(' ').enumerate().all(is_next);
        if found {
            words.split(' ').for_each(|_| self.inner.parser.advance_token());
        }
        found
    }

    fn token(&mut self, token: Token) -> bool {
        self.inner.parser.consume_token(&token)
    }

    fn expect(&mut self, words: &str) -> Result<()> {
        if self.parse_words(words) { Ok(()) } else { self.expected(words) }
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        Ok(self.inner.parser.expected_ref(what, self.inner.parser.peek_token_ref())?)
    }

    fn end(&mut self) -> Result<()> {
        let mut has_ended = false;
        while self.token(Token::SemiColon) {
            has_ended = true;
        }
        match self.inner.parser.peek_token_ref().token {
            Token::EOF => Ok(()),
            _ if has_ended => bail!(Invalid, "the text holds more than one statement: run them one at a time"),
            _ => self.expected("the end of the statement"),
        }
    }
}
