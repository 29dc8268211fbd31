//! Judging a query's rows against the twin's, in order if the query has an `ORDER BY`.

use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::DataFrame;
use itertools::Itertools;

use super::rows_of;

/// Says how `found` differs from the result of `twin`. Rows whose sort keys tie may come in any order.
pub async fn compare_rows(found: &[String], twin: DataFrame) -> Result<(), String> {
    let expected = rows_of(&twin.clone().collect().await.unwrap());
    if found == expected {
        return Ok(());
    }
    compare_unordered(found, &expected)?;
    let (state, plan) = twin.into_parts();
    let Some(keys) = select_sort_keys(&plan) else { return Ok(()) };
    let keys = rows_of(&DataFrame::new(state, keys).collect().await.unwrap());
    assert_eq!(keys.len(), expected.len());
    let mut start = 0;
    for tied in keys.chunk_by(|a, b| a == b) {
        let rows = start..start + tied.len();
        compare_unordered(&found[rows.clone()], &expected[rows.clone()])
            .map_err(|difference| format!("wrong order: rows {rows:?}, of the sort key {}, {difference}", tied[0]))?;
        start = rows.end;
    }
    Ok(())
}

fn compare_unordered(found: &[String], expected: &[String]) -> Result<(), String> {
    let [found, expected] = [found, expected].map(|rows| rows.iter().sorted().collect_vec());
    if found == expected {
        return Ok(());
    }
    let only_in =
        |a: &[&String], b: &[&String]| a.iter().filter(|row| b.binary_search(row).is_err()).take(5).join("\n");
    let (extra, missing) = (only_in(&found, &expected), only_in(&expected, &found));
    Err(format!("gave {} rows for {}\nextra:\n{extra:.2000}\nmissing:\n{missing:.2000}", found.len(), expected.len()))
}

/// A plan that gives the sort keys of each row of an unoptimized `plan`, if that has a top-level `ORDER BY`.
fn select_sort_keys(plan: &LogicalPlan) -> Option<LogicalPlan> {
    let sort = match plan {
        LogicalPlan::Limit(limit) => {
            return Some(plan.with_new_exprs(plan.expressions(), vec![select_sort_keys(&limit.input)?]).unwrap());
        }
        // This drops the sort keys that are not selected.
        LogicalPlan::Projection(projection) => projection.input.as_ref(),
        other => other,
    };
    let LogicalPlan::Sort(node) = sort else { return None };
    let keys = node.expr.iter().enumerate().map(|(number, key)| key.expr.clone().alias(format!("sort key {number}")));
    Some(LogicalPlanBuilder::from(sort.clone()).project(keys).unwrap().build().unwrap())
}

#[tokio::test]
async fn a_wrong_order_is_caught_and_ties_may_come_in_any() {
    let twin = datafusion::prelude::SessionContext::new();
    twin.sql("CREATE TABLE t (id INT, k INT) AS VALUES (1, 20), (2, 10), (3, 10), (4, NULL)").await.unwrap();
    for (sql, right, wrong) in [
        ("SELECT id FROM t ORDER BY id DESC", &["4 3 2 1"][..], &["1 2 3 4", "4 3 1 2"][..]),
        ("SELECT id FROM t ORDER BY k", &["2 3 1 4", "3 2 1 4"], &["2 1 3 4", "4 2 3 1"]),
        ("SELECT id FROM t ORDER BY -k NULLS FIRST LIMIT 3 OFFSET 1", &["1 2 3", "1 3 2"], &["2 1 3", "4 1 2"]),
        ("SELECT max(id) FROM t GROUP BY k ORDER BY count(*) DESC", &["3 1 4", "3 4 1"], &["1 3 4"]),
        ("SELECT DISTINCT k FROM t ORDER BY 1", &["10 20 NULL"], &["NULL 10 20"]),
        ("SELECT id FROM t WHERE k = 10 UNION ALL SELECT 0 ORDER BY id", &["0 2 3"], &["2 3 0"]),
        ("SELECT id FROM (SELECT * FROM t ORDER BY id LIMIT 2)", &["1 2", "2 1"], &["1 3"]),
        ("SELECT k FROM t WHERE id < 4", &["10 20 10", "10 10 20"], &["10 20 20", "10 20"]),
    ] {
        for rows in right.iter().chain(wrong) {
            let found = rows.split(' ').map(String::from).collect_vec();
            let verdict = compare_rows(&found, twin.sql(sql).await.unwrap()).await;
            assert_eq!(verdict.is_ok(), right.contains(rows), "{sql} with {rows}: {verdict:?}");
        }
    }
}
