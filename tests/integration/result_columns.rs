//! The names and types of the columns that statements return, on which scripts depend.

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion_index::SessionContextIndexExt;
use itertools::Itertools;

use crate::support::random::events;
use crate::support::{Fixture, rows_of};

/// Checks that the result begins with `columns`, each a name and a type. Returns the rows of the `selected` ones.
async fn select_from_result(t: &Fixture, sql: &str, columns: &str, selected: &[&str]) -> Vec<String> {
    let frame = t.context.sql_with_indexes(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    let describe = |field: &FieldRef| match field.data_type() {
        DataType::Timestamp(unit, Some(_)) => format!("{} {unit:?}", field.name()),
        other => format!("{} {other}", field.name()),
    };
    let found = frame.schema().fields().iter().map(describe).join(", ");
    assert!(format!("{found},").starts_with(&format!("{columns},")), "{sql}: {found}");
    rows_of(&frame.select_columns(selected).unwrap().collect().await.unwrap())
}

#[tokio::test]
async fn each_index_statement_returns_its_columns() {
    const CHANGE: &str = "index_name Utf8, status Utf8, files_indexed Int64, files_removed Int64, entries_added Int64, \
        entries_removed Int64, index_files_written Int64, index_files_replaced Int64, bytes_written Int64, commit_id Int64";
    const SHOW: &str = "table_name Utf8, index_name Utf8, definition Utf8, version Utf8, file_groups Int64, \
        entries Int64, bytes Int64, coverage Float64, layout Utf8, files Int64, status Utf8";
    const EXPLAIN: &str = "table_name Utf8, index_name Utf8, usable Boolean, chosen Boolean, reason Utf8";
    const VERIFY: &str = "index_name Utf8, status Utf8, files_checked Int64, entries_checked Int64, missing Int64, \
        extra Int64, wrong Int64, damaged_files Int64, detail Utf8";
    const DROP: &str = "index_name Utf8, status Utf8, commit_id Int64";

    let t = Fixture::on_disk().with(&[&events(0, 1000)]).await;
    let change = async |sql| select_from_result(&t, sql, CHANGE, &["index_name", "status", "entries_added"]).await;
    let definitions = [
        "CREATE INDEX a ON t (k) INCLUDE (id) WITH (version = 'V1', file_groups = 2, seek_map = false) WHERE id < 500",
        "CREATE INDEX b ON t USING BTREE (id DESC)",
        "CREATE LOCAL INDEX c ON t (upper(v), k)",
    ];
    for (sql, expected) in definitions.into_iter().zip(["a|created|500", "b|created|1000", "c|created|1000"]) {
        assert_eq!(change(sql).await, [expected]);
    }
    assert_eq!(change("CREATE INDEX IF NOT EXISTS a ON t USING HASH (k ASC NULLS LAST)").await, ["a|skipped|0"]);
    for sql in ["SHOW INDEXES", "SHOW INDEX", "SHOW INDEXES FROM t", "SHOW INDEXES ON t", "SHOW INDEXES IN t"] {
        assert_eq!(select_from_result(&t, sql, SHOW, &["definition"]).await, definitions);
    }
    let shown =
        select_from_result(&t, "SHOW INDEXES", SHOW, &["table_name", "version", "layout", "coverage", "status"]).await;
    assert_eq!(shown, ["t|V1|HASH|1.0|ok", "t|V2|BTREE|1.0|ok", "t|V2|LOCAL|1.0|ok"]);

    t.run("PREPARE one (BIGINT) AS SELECT v FROM t WHERE id = $1").await;
    for sql in ["EXPLAIN INDEXES SELECT v FROM t WHERE id = 700", "EXPLAIN INDEXES EXECUTE one(700)"] {
        let verdicts = select_from_result(&t, sql, EXPLAIN, &["table_name", "index_name", "usable", "chosen"]).await;
        assert_eq!(verdicts, ["t|a|false|false", "t|b|true|true", "t|c|false|false"]);
    }

    t.write("1.parquet", &events(1000, 2000)).await;
    assert_eq!(change("REFRESH INDEX b").await, ["b|refreshed|1000"]);
    assert_eq!(change("OPTIMIZE INDEX b ON t").await, ["b|optimized|0"]);
    assert_eq!(change("REFRESH INDEX c ON t FULL").await, ["c|refreshed|2000"]);
    assert_eq!(change("ALTER INDEX a SET (version = 'V2', file_groups = 4)").await, ["a|altered|0"]);
    assert_eq!(t.run("INSERT INTO t VALUES (5000, 0, 'new', 'ok')").await, ["1"]);
    assert_eq!(select_from_result(&t, "VERIFY INDEX b", VERIFY, &["status", "entries_checked"]).await, ["ok|2001"]);
    assert_eq!(select_from_result(&t, "DROP INDEX a ON t", DROP, &["index_name", "status"]).await, ["a|dropped"]);
    assert_eq!(
        select_from_result(&t, "DROP INDEX IF EXISTS a", DROP, &["status", "commit_id"]).await,
        ["skipped|NULL"]
    );
}

#[tokio::test]
async fn each_procedure_and_table_function_returns_its_columns() {
    const ADOPT: &str =
        "table_name Utf8, status Utf8, files_adopted Int64, rows_adopted Int64, files_removed Int64, commit_id Int64";
    const SAVEPOINT: &str = "savepoint Utf8, status Utf8, commit_id Int64";
    const POLICY: &str = "table_name Utf8, status Utf8, policy Utf8, retain Int64, mode Utf8, commit_id Int64";
    const CLEAN: &str =
        "table_name Utf8, status Utf8, policy Utf8, retain Int64, files Int64, bytes Int64, commit_id Int64";
    const COMMITS: &str =
        "commit_id Int64, time Microsecond, operation Utf8, savepoints Utf8, detail Utf8, indexes Utf8";
    const LINEAGE: &str =
        "file_id Int64, path Utf8, size Int64, modified Microsecond, first_row_id Int64, rows Int64, present Boolean";
    const SNAPSHOT: &str = "id Int64, k Int64, v Utf8View, status Utf8View, _row_id Int64, _file_id Int64";

    let t = Fixture::on_disk().with(&[&events(0, 1000)]).await;
    let adopt = async |sql| select_from_result(&t, sql, ADOPT, &["status", "rows_adopted"]).await;
    assert_eq!(adopt("CALL adopt('t', dry_run => true)").await, ["dry_run|1000"]);
    assert_eq!(adopt("CALL adopt('t')").await, ["adopted|1000"]);
    let lineage =
        select_from_result(&t, "SELECT * FROM index_lineage('t')", LINEAGE, &["file_id", "path", "rows", "present"])
            .await;
    assert_eq!(lineage, ["0|0.parquet|1000|true"]);
    for table in ["table_snapshot('t')", "table_snapshot('t', 1)"] {
        let sql = format!("SELECT * FROM {table} WHERE _row_id = 7");
        assert_eq!(select_from_result(&t, &sql, SNAPSHOT, &["v", "_file_id"]).await, ["v7|0"]);
    }
    assert_eq!(adopt("CALL adopt(table => 't', mode => 'abort')").await, ["aborted|0"]);

    t.run("CREATE INDEX i ON t (k)").await;
    let savepoint = async |sql| select_from_result(&t, sql, SAVEPOINT, &["savepoint", "status"]).await;
    assert_eq!(savepoint("CALL create_savepoint('t', 's')").await, ["s|created"]);
    t.run("DROP INDEX i").await;
    assert_eq!(savepoint("CALL restore_savepoint('t', name => 's')").await, ["s|restored"]);
    assert_eq!(savepoint("CALL drop_savepoint('t', 's')").await, ["s|dropped"]);
    let operations = select_from_result(&t, "SELECT * FROM index_commits('t')", COMMITS, &["operation"]).await;
    assert_eq!(operations.join(" "), "adopt abort adopt create create_savepoint drop restore_savepoint drop_savepoint");

    let set = "CALL set_clean_policy('t', policy => 'KEEP_LATEST_BY_HOURS', retain => 5, mode => 'off')";
    assert_eq!(
        select_from_result(&t, set, POLICY, &["status", "policy", "retain", "mode"]).await,
        ["altered|KEEP_LATEST_BY_HOURS|5|off"]
    );
    let dry_run = "CALL clean('t', policy => 'KEEP_LATEST_COMMITS', retain => 1, dry_run => true)";
    let doomed = select_from_result(&t, dry_run, "path Utf8, bytes Int64", &["path"]).await;
    let cleaned =
        select_from_result(&t, "CALL clean('t', 'KEEP_LATEST_COMMITS', 1)", CLEAN, &["status", "files"]).await;
    assert_eq!(cleaned, [format!("cleaned|{}", doomed.len())]);
}
