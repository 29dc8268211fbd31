//! The conformance cases, through the shell.

use crate::basics::shell;
use crate::script::run_script;
use crate::suite::{LOOKUP_COUNTS, Table, cases, indexes_used};

#[tokio::test]
async fn the_shell_conforms() {
    let shell = shell();
    for table in Table::fresh_and_stale().await {
        for case in cases() {
            let mut statements = vec![LOOKUP_COUNTS.into()];
            statements.extend(case.runs().iter().flat_map(|run| [run.sql(), LOOKUP_COUNTS.into()]));
            let mut results = run_script(&shell, &table, &statements).into_iter();
            let mut before = results.next().unwrap().unwrap();
            for run in case.runs() {
                let (found, after) = (results.next().unwrap(), results.next().unwrap().unwrap());
                table.check(&run, found, &indexes_used(&before, &after), "indexes").await;
                before = after;
            }
        }
    }
}
