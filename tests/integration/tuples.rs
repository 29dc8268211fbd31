//! Comparisons of rows, as keyset pagination writes them.

use datafusion::common::ScalarValue;
use datafusion_index::SessionContextIndexExt;

use crate::support::{Fixture, Outcome, rows_of};

const ROWS: &str = "SELECT value AS id, value % 100 - 50 AS a, CAST(value % 1000 AS FLOAT) / 10 AS single, \
     value % 1000 * 0.1 AS double, CAST(CAST(value % 30 AS INT) AS DATE) AS day FROM range(20000)";

/// Checks `filter` against the twin's rows for `plain`, and that only a part of the index is read for it.
async fn looks_up(t: &Fixture, filter: &str, plain: &str, order: &str) {
    let query = |filter| format!("SELECT id FROM t WHERE {filter} ORDER BY {order} LIMIT 10");
    let outcome = Outcome::of(t.context.sql_with_indexes(&query(filter)).await.unwrap()).await.unwrap();
    t.check_outcome(&outcome, &query(plain)).await;
    assert!(!outcome.rows.is_empty(), "{filter}");
    assert!(outcome.reads_no_data_file() && outcome.indexes.len() == 1, "{filter}\n{}", outcome.plan);
}

#[tokio::test]
async fn a_row_can_have_negative_and_typed_literals_and_parameters() {
    let t = Fixture::on_disk().with(&[ROWS]).await;
    t.run("CREATE INDEX by_a ON t USING BTREE (a, id)").await;
    t.run("CREATE INDEX by_day ON t USING BTREE (day, id)").await;
    looks_up(&t, "(a, id) > (-7, 5000)", "a > -7 OR (a = -7 AND id > 5000)", "a, id").await;
    looks_up(&t, "(a, id) IN ((-7, 43), (7, 57))", "id IN (43, 57)", "id").await;
    let plain = "day > '1970-01-20' OR (day = '1970-01-20' AND id > 900)";
    looks_up(&t, "(day, id) > (DATE '1970-01-20', 900)", plain, "day, id").await;

    for (filter, ids) in [("(a, id) > ($1, $2)", ["143", "243"].as_slice()), ("(a, id) IN (($1, $2))", &["43"])] {
        let sql = format!("SELECT id FROM t WHERE {filter} ORDER BY a, id LIMIT 2");
        let values = || vec![ScalarValue::from(-7_i64), 43_i64.into()];
        let prepared = t.context.prepare_query(&sql).await.unwrap();
        assert_eq!(rows_of(&prepared.collect(values()).await.unwrap()), ids);
        let frame = t.context.sql_with_indexes(&sql).await.unwrap().with_param_values(values()).unwrap();
        let outcome = Outcome::of(frame).await.unwrap();
        assert!(outcome.rows == ids && outcome.indexes.contains("by_a"), "{outcome:?}");
    }
}

#[tokio::test]
async fn a_row_can_begin_with_a_float() {
    for column in ["single", "double"] {
        let t = Fixture::on_disk().with(&[ROWS]).await;
        t.run(&format!("CREATE INDEX i ON t USING BTREE ({column}, id)")).await;
        t.run("SET index.mode = 'auto'").await;
        for bound in ["90.0", "90.1", "-0.5"] {
            let plain = format!("{column} > {bound} OR ({column} = {bound} AND id > 5000)");
            looks_up(&t, &format!("({column}, id) > ({bound}, 5000)"), &plain, &format!("{column}, id")).await;
        }
    }
}
