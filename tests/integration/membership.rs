//! Which of a folder's files are its table's. `python/tests/test_writers.py` has folders from real writers.

use itertools::Itertools;

use crate::support::{Fixture, assert_mentions};

/// Writes a row with its own name into each of the files.
async fn write_all(t: &Fixture, names: &[&str]) {
    for name in names {
        t.write(name, &format!("SELECT '{name}' AS name")).await;
    }
}

/// The table has the rows of just these files, by a scan and by an index.
async fn has_only(t: &Fixture, names: &[&str]) {
    let query = "SELECT name FROM t WHERE name > '' ORDER BY name";
    let names = names.iter().copied().sorted().collect_vec();
    assert_eq!(t.run(query).await, names);
    assert_eq!(t.get("CREATE INDEX i ON t (name)", "files_indexed").await, [names.len().to_string()]);
    let outcome = t.query(query).await;
    assert!(outcome.rows == names && outcome.indexes.contains("i"), "{outcome:?}");
    t.run("DROP INDEX i").await;
}

#[tokio::test]
async fn every_data_file_counts_and_no_hidden_or_temporary_one() {
    let data =
        ["0.parquet", "2026/01/0.parquet", "b.parq", "c.parquet.gzip", "D.PARQUET", "20260101_120000_00001_abcde_0f8a"];
    let leftovers = [
        ".c.parquet",
        "_temporary/0/task_1/part-0.parquet",
        ".spark-staging-1/part-0.parquet",
        ".hive-staging_hive_1/-ext-10000/000000_0",
        "_tmp.000001_0",
        "1.parquet.tmp",
        "2.parquet._COPYING_",
        "_metadata",
    ];
    for mut t in [Fixture::on_disk(), Fixture::remote()] {
        write_all(&t, &[&data[..], &leftovers].concat()).await;
        for name in ["._0.parquet", ".DS_Store", ".0.parquet.crc", "README", "query.csv.metadata", "manifest.csv"] {
            t.put(name, "This is not Parquet.").await;
        }
        t.put("_SUCCESS", "").await;
        for location in ["{}", "{}**/*"] {
            t.register(&format!("STORED AS PARQUET LOCATION '{location}'")).await;
            has_only(&t, &data).await;
        }
        t.register("STORED AS PARQUET LOCATION '{}**/*.parquet'").await;
        has_only(&t, &data[..2]).await;
    }
}

#[tokio::test]
async fn markers_beside_partition_folders_are_no_partitions() {
    for mut t in [Fixture::on_disk(), Fixture::remote()] {
        let data = ["p=1/part-0.snappy.parquet", "p=2/000000_0"];
        write_all(&t, &[&data[..], &["_metadata", "_common_metadata", "_temporary/0/p=3/0.parquet"]].concat()).await;
        for marker in ["_SUCCESS", "p=1_$folder$", "p=1/_SUCCESS"] {
            t.put(marker, "").await;
        }
        t.register("STORED AS PARQUET LOCATION '{}'").await;
        assert_eq!(t.run("SELECT p FROM t ORDER BY p").await, ["1", "2"]);
        has_only(&t, &data).await;
    }
}

#[tokio::test]
async fn a_data_file_outside_the_partition_folders_is_named() {
    let mut t = Fixture::on_disk();
    write_all(&t, &["p=1/0.parquet"]).await;
    t.register("STORED AS PARQUET LOCATION '{}'").await;
    write_all(&t, &["stray.parquet"]).await;
    assert_mentions(&t.error("SELECT * FROM t").await, &[&format!("{}stray.parquet", t.url)]);
}

#[tokio::test]
async fn only_what_a_spark_stream_has_committed_counts() {
    for mut t in [Fixture::on_disk(), Fixture::remote()] {
        write_all(&t, &["a.parquet", "b.parquet", "of-a-failed-task.parquet"]).await;
        for (batch, name) in ["a.parquet", "b.parquet"].into_iter().enumerate() {
            let entry = format!(r#"{{"path":"file:///first/place/{name}","size":1,"isDir":false,"action":"add"}}"#);
            t.put(&format!("_spark_metadata/{batch}"), format!("v1\n{entry}")).await;
        }
        t.register("STORED AS PARQUET LOCATION '{}'").await;
        has_only(&t, &["a.parquet", "b.parquet"]).await;
        assert_mentions(&t.error("INSERT INTO t VALUES ('unseen')").await, &["Spark stream"]);
        write_all(&t, &["p=1/uncommitted.parquet"]).await;
        let partition = format!("CREATE EXTERNAL TABLE u STORED AS PARQUET LOCATION '{}p=1/'", t.url);
        assert_mentions(&t.error(&partition).await, &["Spark stream", "register that folder"]);
    }
}

#[tokio::test]
async fn an_error_has_a_local_files_whole_path() {
    let t = Fixture::on_disk().with(&["SELECT 1 AS k"]).await;
    t.put("1.parquet", "This is not Parquet.").await;
    let again = format!("CREATE EXTERNAL TABLE u STORED AS PARQUET LOCATION '{}'", t.url);
    for statement in ["SELECT * FROM t", "SELECT count(*) FROM t", &again] {
        assert_mentions(&t.error(statement).await, &[&format!("{}1.parquet", t.url)]);
    }
}

#[tokio::test]
async fn a_glob_that_spells_out_an_odd_ending_has_those_files() {
    let mut t = Fixture::on_disk();
    write_all(&t, &["d.parquet.1", "d.parquet.2"]).await;
    t.register("STORED AS PARQUET LOCATION '{}d.parquet.*'").await;
    has_only(&t, &["d.parquet.1", "d.parquet.2"]).await;
}

#[cfg(unix)]
#[tokio::test]
async fn a_link_into_a_delta_table_is_no_plain_folder() {
    let t = Fixture::on_disk().with(&["SELECT 1 AS k"]).await;
    write_all(&t, &["delta/p=1/0.parquet"]).await;
    t.put("delta/_delta_log/00000000000000000000.json", "{}").await;
    let link = t.scratch.path().join("link");
    std::os::unix::fs::symlink(format!("{}delta/p=1", t.url), &link).unwrap();
    let statement = format!("CREATE EXTERNAL TABLE u STORED AS PARQUET LOCATION '{}/'", link.display());
    assert_mentions(&t.error(&statement).await, &["STORED AS DELTA"]);
}
