//! Each proof, counterexample and dropped filter, held against DataFusion's own evaluation.

use std::collections::BTreeSet;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use datafusion::prelude::SessionContext;
use datafusion_index::{Implication, prove_implication};
use itertools::Itertools;

use crate::support::random::{COLUMNS, Dice};
use crate::support::{Fixture, seeds, select};

/// A row for each combination of the values of the columns in play.
fn grid(dice: &Dice) -> String {
    let (mut combinations, mut columns) = (1, Vec::new());
    for (_, column) in dice.subjects.iter().unique_by(|(_, column)| column.name) {
        columns.push(format!("{} AS {}", column.value_at(&format!("value / {combinations}")), column.name));
        combinations *= column.values.len() + 1;
    }
    let tag = if dice.subjects.iter().any(|(_, column)| column.name == "i16") {
        ", named_struct('a', i16) AS tag"
    } else {
        ""
    };
    format!("SELECT * {tag} FROM (SELECT value AS id, {} FROM range({combinations}))", columns.join(", "))
}

fn rows_where(context: &SessionContext, condition: &Expr, rows: &RecordBatch) -> BTreeSet<usize> {
    let physical =
        context.create_physical_expr(condition.clone(), &DFSchema::try_from(rows.schema()).unwrap()).unwrap();
    let results = physical.evaluate(rows).unwrap().into_array(rows.num_rows()).unwrap();
    results.as_boolean_opt().into_iter().flatten().positions(|result| result == Some(true)).collect()
}

/// The grid's first row, with the counterexample's values.
fn row_with(values: &[(Expr, datafusion::scalar::ScalarValue)], rows: &RecordBatch) -> RecordBatch {
    let mut columns = rows.slice(0, 1).columns().to_vec();
    for (column, value) in values {
        columns[rows.schema().index_of(&column.try_as_col().unwrap().name).unwrap()] = value.to_array().unwrap();
    }
    RecordBatch::try_new(rows.schema(), columns).unwrap()
}

#[tokio::test]
async fn proofs_and_counterexamples_agree_with_evaluation() {
    let (context, mut proved, mut refuted) = (SessionContext::new(), 0, 0);
    for seed in seeds("PROPERTY_SEEDS", COLUMNS.len() as u64 + 4) {
        let mut dice = Dice { lists_hold_nulls: true, ..Dice::new(seed) };
        let rows = select(&grid(&dice)).await;
        let (schema, state) = (DFSchema::try_from(rows.schema()).unwrap(), context.state());
        // `arrow_cast` exists only until it is simplified.
        let parse = |sql: &str| {
            use datafusion::common::tree_node::{Transformed, TreeNode};
            let with_casts = state.create_logical_expr(sql, &schema).unwrap().transform_up(|expr| match &expr {
                Expr::ScalarFunction(call) if call.name() == "arrow_cast" => {
                    let [text, data_type] = [0, 1].map(|at| call.args[at].as_literal().unwrap());
                    Ok(Transformed::yes(Expr::Literal(text.cast_to(&data_type.to_string().parse()?)?, None)))
                }
                _ => Ok(Transformed::no(expr)),
            });
            with_casts.unwrap().data
        };
        // The prover is complete on plain columns, floats apart.
        let is_complete =
            dice.subjects.iter().all(|(expr, column)| *expr == column.name && !["f32", "f64", "s"].contains(expr));
        for _ in 0..150 {
            let (filter_sql, predicate_sql) = (dice.condition(2), dice.condition(2));
            let (filter, predicate) = (parse(&filter_sql), parse(&predicate_sql));
            let case = format!("seed {seed}: {filter_sql} ⇒ {predicate_sql}");
            let holds_on =
                |rows| rows_where(&context, &filter, rows).is_subset(&rows_where(&context, &predicate, rows));
            match prove_implication(&filter, &predicate, &rows.schema()).unwrap() {
                Implication::Proved => {
                    assert!(holds_on(&rows), "{case}");
                    proved += 1;
                }
                Implication::Refuted(row) => {
                    assert!(!holds_on(&row_with(row.values(), &rows)), "{case}: {row}");
                    refuted += 1;
                }
                undecided => assert!(!is_complete || case.contains('.'), "{case}: {undecided:?}"),
            }
        }
    }
    assert!(proved > 200 && refuted > 200, "{proved} proved, {refuted} refuted");
}

#[tokio::test]
async fn a_dropped_filter_or_column_never_changes_the_rows() {
    let mut covered = 0;
    for seed in seeds("PROPERTY_SEEDS", 11) {
        let mut dice = Dice::new(seed);
        let t = Fixture::remote().with(&[&grid(&dice)]).await;
        for _ in 0..6 {
            let predicate = dice.condition(1);
            t.run(&format!("CREATE INDEX i ON t (id) WHERE {predicate}")).await;
            for _ in 0..6 {
                let (subject, extra) = (dice.subject().0, dice.condition(1));
                let (columns, extra) = (dice.pick(&["id", subject]), dice.pick(&["true", &extra]));
                let outcome =
                    t.check(&format!("SELECT {columns} FROM t WHERE id >= 0 AND ({predicate}) AND ({extra})")).await;
                assert!(
                    outcome.indexes.contains("i") || outcome.rows.is_empty(),
                    "seed {seed}: {predicate} AND {extra}"
                );
                covered += usize::from(outcome.indexes.contains("i") && outcome.reads_no_data_file());
            }
            t.run("DROP INDEX i").await;
        }
    }
    assert!(covered > 50, "{covered}");
}
