//! Managing indexes from Rust, with `TableIndexes` and `IndexStatement`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use chrono::Utc;
use datafusion::error::Result;
use datafusion::prelude::{col, lit};
use datafusion_index::{
    Adoption, CleanMode, CleanPolicy, CleanReport, ErrorKind, FileInfo, IndexError, IndexLayout, IndexOptions,
    IndexSpec, IndexStatement, IndexVerdict, IndexVersion, SessionContextIndexExt, Status,
};

use crate::support::Fixture;
use crate::support::random::events;

const LOOKUP: &str = "SELECT id, v FROM t WHERE k = 7 ORDER BY id";

/// Some calls are spawned, since an app needs their futures to be `Send`.
#[tokio::test]
async fn each_statement_has_a_typed_form() -> Result<()> {
    let t = Fixture::on_disk().with(&[&events(0, 1000)]).await;
    let indexes = tokio::spawn(t.context.table_indexes("t")).await.unwrap()?;

    let Adoption { status, files_adopted, rows_adopted, files_removed, commit_id, .. } =
        indexes.adopt_dry_run().await?;
    assert_eq!((status, [files_adopted, rows_adopted, files_removed], commit_id), (Status::DryRun, [1, 1000, 0], None));
    assert_eq!(indexes.adopt().await?.commit_id, Some(1));
    let FileInfo { id, path, size, modified, first_row_id, rows, is_present, .. } = indexes.lineage().await?.remove(0);
    assert_eq!([id, first_row_id, rows, size], [0, 0, 1000, t.bytes(&path).await.len() as u64]);
    assert!(is_present && modified <= Utc::now());
    assert_eq!(indexes.abort_adoption().await?.status, Status::Aborted);

    let options = IndexOptions::new().with_version(IndexVersion::V1).with_file_groups(2).with_seek_map(true);
    let spec = IndexSpec::new("i")
        .with_key(col("k"))
        .with_descending_key(col("id"))
        .with_include(["v"])
        .with_predicate(col("k").lt(lit(50)))
        .with_layout(IndexLayout::Hash)
        .with_options(options)
        .with_if_not_exists(true);
    let in_a_task = indexes.clone();
    let change = tokio::spawn(async move { in_a_task.create(spec).await }).await.unwrap()?;
    assert_eq!((change.index.as_str(), change.status, change.commit_id), ("i", Status::Created, Some(4)));
    assert_eq!([change.files_indexed, change.files_removed], [1, 0]);
    assert_eq!([change.entries_added, change.entries_removed], [500, 0]);
    assert_eq!([change.index_files_written, change.index_files_replaced], [2, 0]);

    let info = indexes.list().await?.remove(0);
    assert_eq!((info.table, info.name, info.problem), ("t".to_owned(), "i".to_owned(), None));
    assert!(info.definition.is_some_and(|sql| sql.starts_with("CREATE INDEX i ON t (k, id DESC) INCLUDE (v)")));
    assert_eq!((info.version, info.layout, info.coverage), (Some(IndexVersion::V1), Some(IndexLayout::Hash), 1.0));
    assert_eq!([info.file_groups, info.entries, info.files, info.bytes], [2, 500, 2, change.bytes_written]);
    t.uses("i", LOOKUP).await;
    let verdicts = tokio::spawn(t.context.explain_indexes(t.context.sql(LOOKUP).await?)).await.unwrap()?;
    let IndexVerdict { table, index, usable, chosen, reason, .. } = verdicts[0].clone();
    assert!(usable && chosen && (table, index) == ("t".into(), "i".into()) && !reason.is_empty());

    t.write("1.parquet", &events(1000, 2000)).await;
    assert_eq!(indexes.refresh("i").await?.status, Status::Refreshed);
    assert_eq!(indexes.optimize("i").await?.status, Status::Optimized);
    assert_eq!(indexes.alter("i", IndexOptions::new().with_file_groups(1)).await?.status, Status::Altered);
    assert_eq!(indexes.rebuild("i").await?.files_indexed, 2);
    let report = indexes.verify("i").await?;
    assert!(report.is_ok() && report.index == "i" && report.damage.is_empty());
    assert_eq!([report.files_checked, report.entries_checked], [2, 1000]);
    assert_eq!([report.missing, report.extra, report.wrong], [0; 3]);

    let saved = indexes.create_savepoint("s").await?;
    let commit = indexes.commits().await?.into_iter().find(|commit| Some(commit.id + 1) == saved).unwrap();
    assert!(commit.time <= Utc::now() && [commit.operation, commit.detail] == ["refresh", "i"]);
    assert_eq!([commit.savepoints, commit.indexes], [vec!["s".to_owned()], vec!["i".to_owned()]]);
    assert!(indexes.drop("i").await? > saved && indexes.drop_if_exists("i").await?.is_none());
    assert!(indexes.restore_savepoint("s").await? > saved && indexes.drop_savepoint("s").await? > saved);

    let brief = CleanPolicy::KeepLatestCommits(1);
    assert!(indexes.set_clean_policy(brief, CleanMode::Off).await? > saved);
    assert_eq!(indexes.clean_policy().await?, (brief, CleanMode::Off));
    let doomed = indexes.clean_dry_run(None).await?.files;
    let CleanReport { status, policy, files, commit_id, .. } = indexes.clean(Some(brief)).await?;
    assert!((status, policy, files) == (Status::Cleaned, brief, doomed) && commit_id > saved);

    t.write("2.parquet", &events(2000, 3000)).await;
    // A task that is stopped at once still makes its first pass.
    let task = indexes.maintain_in_background(Duration::from_secs(60), Duration::from_secs(60));
    task.stop().await;
    assert_eq!(indexes.list().await?[0].entries, 1500);
    Ok(())
}

#[tokio::test]
async fn an_app_parses_and_runs_a_statement_and_tells_its_errors_apart() -> Result<()> {
    let t = Fixture::on_disk().with(&[&events(0, 1000)]).await;
    let options = t.context.state().config_options().clone();
    assert!(IndexStatement::parse("SELECT 1", &options)?.is_none());
    let total = Arc::new(AtomicU64::new(0));
    let heard = total.clone();
    let statement = IndexStatement::parse("CREATE INDEX i ON t (k)", &options)?.unwrap();
    let statement = statement.with_progress(move |progress| heard.store(progress.total, Ordering::Relaxed));
    assert_eq!(statement.execute(&t.context).await?.count().await?, 1);
    assert_eq!(total.load(Ordering::Relaxed), 1000);

    for (sql, kind) in
        [("CREATE INDEX j ON t (k) WITH (speed = 1)", ErrorKind::Invalid), ("DROP INDEX j ON t", ErrorKind::NotFound)]
    {
        assert_eq!(IndexError::find(&t.try_run(sql).await.unwrap_err()).map(IndexError::kind), Some(kind), "{sql}");
    }
    Ok(())
}

#[test]
fn a_clean_policy_prints_with_its_number_and_has_a_default() {
    let policies = [CleanPolicy::default(), CleanPolicy::KeepLatestFileVersions(2), CleanPolicy::KeepLatestByHours(3)];
    assert_eq!(
        policies.map(|policy| policy.to_string()),
        ["KEEP_LATEST_COMMITS(10)", "KEEP_LATEST_FILE_VERSIONS(2)", "KEEP_LATEST_BY_HOURS(3)"]
    );
}

#[test]
fn the_enums_of_the_log_serialize_as_they_are_stored() {
    let layouts = [IndexLayout::Hash, IndexLayout::BTree, IndexLayout::Local];
    let versions = [IndexVersion::V1, IndexVersion::V2];
    let modes = [CleanMode::Inline, CleanMode::Background, CleanMode::Off];
    let values = (layouts, versions, modes, CleanPolicy::KeepLatestCommits(1));
    let json = r#"[["hash","btree","local"],["V1","V2"],["inline","background","off"],{"policy":"KEEP_LATEST_COMMITS","retain":1}]"#;
    assert_eq!(serde_json::to_string(&values).unwrap(), json);
    assert_eq!(values, serde_json::from_str(json).unwrap());
}
