//! The conformance cases, through a shell on a cluster.

use std::collections::BTreeSet;

use crate::cluster;
use crate::script::run_script;
use crate::suite::{Answer, Table, cases};

/// The indexes in a result of `EXPLAIN ANALYZE`. `index_status` would leave out what executors read.
fn indexes_in(plan: &Answer) -> Vec<String> {
    let plan = plan.rows.join("\n");
    let names = plan.split(" index=").skip(1).map(|rest| rest.split('|').next().unwrap().to_owned());
    let names: BTreeSet<_> = names.collect();
    assert!(names.is_empty() || plan.contains("file_groups_read="), "{plan}");
    names.into_iter().collect()
}

#[tokio::test]
async fn a_cluster_conforms() {
    let (shell, _scheduler, _executors) = cluster();
    let cases = cases();
    let runs: Vec<_> = cases.iter().flat_map(|case| case.runs()).collect();
    let statements: Vec<_> =
        runs.iter().flat_map(|run| [run.sql(), format!("EXPLAIN ANALYZE {}", run.sql())]).collect();
    for table in Table::fresh_and_stale().await {
        let mut results = run_script(&shell, &table, &statements).into_iter();
        for run in &runs {
            let (found, plan) = (results.next().unwrap(), results.next().unwrap());
            assert_eq!(plan.is_ok(), found.is_ok(), "{}\n{plan:?}\n{found:?}", table.describe(run));
            table.check(run, found, &plan.as_ref().map(indexes_in).unwrap_or_default(), "indexes").await;
        }
    }
}
