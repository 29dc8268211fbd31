//! `USING DIGITS (number)`: a token is the last digit, to serve `number % 10 = digit`.

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, Operator, lit};

use super::Fixture;
use crate::SessionContextIndexExt;
use crate::kind::{Advice, Postings, RowSpan, Token, TokenFilter, TokenQuery, Tokenizer};

#[derive(Debug)]
pub(crate) struct Digits;

fn token(digit: i64) -> Token {
    digit.to_string().into()
}

impl Tokenizer for Digits {
    fn name(&self) -> &'static str {
        "digits"
    }

    fn check_type(&self, key: &DataType) -> Result<(), &'static str> {
        if *key == DataType::Int64 { Ok(()) } else { Err("which is not BIGINT") }
    }

    fn key_bytes(&self, _: &dyn Array, _: usize) -> usize {
        size_of::<i64>()
    }

    fn max_granule_rows(&self) -> u8 {
        1
    }

    fn postings(&self, span: RowSpan) -> Postings {
        span.postings(
            |keys, row, digits| {
                if keys.is_valid(row) {
                    digits.add(&(keys.as_primitive::<Int64Type>().value(row) % 10));
                }
            },
            token,
        )
    }

    fn read(&self, key: &Expr, test: &Expr, _: &DFSchema) -> Option<TokenFilter> {
        let Expr::BinaryExpr(test) = test else { return None };
        let ScalarValue::Int64(Some(digit)) = test.right.as_literal()? else { return None };
        (test.op == Operator::Eq && *test.left == key.clone() % lit(10_i64))
            .then(|| TokenFilter { token_query: TokenQuery::Token(token(*digit)), is_exact: true })
    }

    fn advice(&self) -> Advice {
        Advice { if_unsupported: "is not of the form key % 10 = digit", if_no_tokens: "names no digit" }
    }
}

fn rows(ids: &str) -> String {
    format!("SELECT value AS id, CASE WHEN value % 50 > 0 THEN value * 7 END AS n, 'x' AS s FROM range({ids})")
}

async fn table() -> Fixture {
    let t = Fixture::new().await;
    t.write("0.parquet", &rows("1000")).await;
    t.expect(&rows("1000")).await;
    t.run(&format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{}'", t.folder())).await;
    t
}

#[tokio::test]
async fn a_new_kind_finds_each_row_once_through_all_maintenance() {
    let t = table().await;
    let definition = "CREATE INDEX d ON t USING DIGITS (n) WITH (file_groups = 2) WHERE id >= 0";
    t.run(definition).await;
    assert_eq!(t.column("SHOW INDEXES", "definition").await, [definition]);
    t.write("1.parquet", &rows("1000, 2000")).await;
    t.expect(&rows("2000")).await;
    for statement in ["SELECT 1", "REFRESH INDEX d", "OPTIMIZE INDEX d", "ALTER INDEX d SET (file_groups = 3)"] {
        t.run(statement).await;
        assert_eq!(t.column("VERIFY INDEX d", "status").await, ["ok"]);
        t.uses(&["d"], "SELECT * FROM t WHERE id >= 0 AND (n % 10 = 3 OR n % 10 = 9) ORDER BY id").await;
    }
    t.uses(&["d"], "SELECT count(*) FROM t WHERE id >= 0 AND n % 10 = 3").await;
    t.uses(&["d"], "SELECT id FROM t WHERE id >= 0 AND n % 10 = 3 ORDER BY id DESC LIMIT 2").await;
    // Rows with no token pass these.
    t.uses(&[], "SELECT count(*) FROM t WHERE id >= 0").await;
    t.uses(&[], "SELECT count(*) FROM t WHERE id >= 0 AND n % 10 IS DISTINCT FROM 3").await;
}

#[tokio::test]
async fn a_new_kind_joins_other_indexes_in_an_or() {
    let t = table().await;
    t.run("CREATE INDEX d ON t USING DIGITS (n)").await;
    t.run("CREATE INDEX ids ON t (id)").await;
    t.uses(&["d", "ids"], "SELECT id FROM t WHERE n % 10 = 1 OR id < 12 ORDER BY id").await;
}

#[tokio::test]
async fn a_new_kind_has_its_own_rules_and_its_name_in_its_stored_version() {
    let t = table().await;
    for (keys, problem) in [("s", "has type Utf8, which is not BIGINT"), ("n, id", "takes one key")] {
        let error =
            t.context.sql_with_indexes(&format!("CREATE INDEX d ON t USING DIGITS ({keys})")).await.unwrap_err();
        assert!(error.to_string().contains(problem), "{error}");
    }
    t.run("CREATE INDEX d ON t USING DIGITS (n)").await;
    let commit = std::fs::read_to_string(format!("{}_indexes/log/{:020}.json", t.folder(), 2)).unwrap();
    assert!(commit.contains(r#""indexType":"digits""#) && commit.contains(r#""version":"digits:V2""#), "{commit}");
}
