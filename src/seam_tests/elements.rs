//! `USING ELEMENTS (list)`: an entry for each item of a list, to serve `array_has`.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;

use super::Fixture;
use crate::SessionContextIndexExt;
use crate::definition::{IndexSpec, KeyRules};
use crate::error::bail;
use crate::key::{KeyType, Value};
use crate::kind::{IndexKind, Search};
use crate::predicate::Premise;

#[derive(Debug)]
pub(crate) struct Elements;

impl KeyRules for Elements {
    fn entry_type(&self, key: &DataType) -> Result<DataType, &'static str> {
        match key {
            DataType::List(item) if *item.data_type() == DataType::Int64 => Ok(DataType::Int64),
            _ => Err("which is not a list of BIGINT"),
        }
    }

    fn check(&self, spec: &IndexSpec) -> Result<()> {
        if spec.keys.len() > 1 {
            bail!(Invalid, "ELEMENTS takes one key");
        }
        Ok(())
    }
}

impl IndexKind for Elements {
    fn name(&self) -> &'static str {
        "elements"
    }

    fn is_exact(&self) -> bool {
        false
    }

    fn entries(&self, rows: RecordBatch, entry_schema: &SchemaRef) -> Result<RecordBatch> {
        let lists = rows.column(0).as_list::<i32>();
        let owners = lists.offsets().lengths().zip(0..).flat_map(|(length, row)| std::iter::repeat_n(row, length));
        let owners = UInt32Array::from_iter_values(owners);
        let mut columns = vec![Arc::new(lists.values().slice(lists.offsets()[0] as usize, owners.len())) as _];
        for column in &rows.columns()[1..] {
            columns.push(take(column, &owners, None)?);
        }
        Ok(RecordBatch::try_new(entry_schema.clone(), columns)?)
    }

    fn searches<'a>(&self, keys: &'a [Expr], conditions: &[&'a Expr], _: &mut Premise<'a>) -> Vec<Search> {
        let search = |condition: &&Expr| {
            let Expr::ScalarFunction(call) = condition else { return None };
            let [list, item] = &call.args[..] else { return None };
            let item = Value::of(item.as_literal()?).filter(|_| call.name() == "array_has" && *list == keys[0])?;
            Some(Search { key_sets: vec![KeyType::of(&DataType::Int64)?.set_of([item])] })
        };
        conditions.iter().filter_map(search).collect()
    }
}

/// Lists that repeat an item, and some that are empty or NULL.
fn rows(ids: &str) -> String {
    format!(
        "SELECT value AS id, CASE value % 50 WHEN 0 THEN NULL WHEN 1 THEN CAST([] AS BIGINT[]) \
         ELSE [value % 7, value % 11, value % 7] END AS tags FROM range({ids})"
    )
}

async fn table() -> Fixture {
    let t = Fixture::new().await;
    t.write("0.parquet", &rows("1000")).await;
    t.expect(&rows("1000")).await;
    t.run(&format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{}'", t.folder())).await;
    t
}

#[tokio::test]
async fn a_new_kind_finds_each_row_once_through_all_upkeep() {
    let t = table().await;
    let definition = "CREATE INDEX e ON t USING ELEMENTS (tags) WITH (file_groups = 2) WHERE id >= 0";
    t.run(definition).await;
    assert_eq!(t.column("SHOW INDEXES", "definition").await, [definition]);
    t.write("1.parquet", &rows("1000, 2000")).await;
    t.expect(&rows("2000")).await;
    for upkeep in ["SELECT 1", "REFRESH INDEX e", "OPTIMIZE INDEX e", "ALTER INDEX e SET (file_groups = 3)"] {
        t.run(upkeep).await;
        assert_eq!(t.column("VERIFY INDEX e", "status").await, ["ok"]);
        t.uses(&["e"], "SELECT * FROM t WHERE id >= 0 AND array_has(tags, 3) AND array_has(tags, 9) ORDER BY id").await;
    }
    t.uses(&["e"], "SELECT count(*) FROM t WHERE id >= 0 AND array_has(tags, 3)").await;
    t.uses(&["e"], "SELECT id FROM t WHERE id >= 0 AND array_has(tags, 3) ORDER BY id DESC LIMIT 2").await;
    // Rows with no entry pass these.
    t.uses(&[], "SELECT count(*) FROM t WHERE id >= 0").await;
    t.uses(&[], "SELECT count(*) FROM t WHERE id >= 0 AND NOT array_has(tags, 3)").await;

    std::fs::remove_dir_all(t.folder() + "_indexes/segments").unwrap();
    t.uses(&["e"], "SELECT count(*) FROM t WHERE id >= 0 AND array_has(tags, 3)").await;
}

#[tokio::test]
async fn a_new_kind_joins_other_indexes_in_an_or() {
    let t = table().await;
    t.run("CREATE INDEX e ON t USING ELEMENTS (tags)").await;
    t.run("CREATE INDEX ids ON t (id)").await;
    t.uses(&["e", "ids"], "SELECT id FROM t WHERE array_has(tags, 10) OR id < 12 ORDER BY id").await;
}

#[tokio::test]
async fn a_new_kind_has_its_own_rules_and_a_version_that_release_1_skips() {
    let t = table().await;
    for (keys, problem) in [("id", "has type Int64, which is not a list"), ("tags, id", "takes one key")] {
        let error =
            t.context.sql_with_indexes(&format!("CREATE INDEX e ON t USING ELEMENTS ({keys})")).await.unwrap_err();
        assert!(error.to_string().contains(problem), "{error}");
    }
    t.run("CREATE INDEX e ON t USING ELEMENTS (tags)").await;
    let commit = std::fs::read_to_string(format!("{}_indexes/log/{:020}.json", t.folder(), 2)).unwrap();
    assert!(commit.contains(r#""indexType":"elements""#) && commit.contains(r#""version":"elements:V2""#), "{commit}");
}
