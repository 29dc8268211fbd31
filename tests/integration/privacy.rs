//! No value reaches someone who cannot read its table.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionConfig;
use datafusion_index::{IndexRuntime, SessionContextIndexExt};

use crate::support::random::events;
use crate::support::{Fixture, assert_mentions};

const LOOKUP: &str = "SELECT * FROM t WHERE k = 7";

fn chmod(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// The permissions that `path`, or anything under it, gives to its group and to others.
fn shared_bits(path: &Path) -> u32 {
    let inside = path.read_dir().into_iter().flatten().map(|entry| shared_bits(&entry.unwrap().path()));
    inside.fold(path.metadata().unwrap().permissions().mode() & 0o077, |all, own| all | own)
}

#[tokio::test]
async fn index_files_are_no_more_readable_than_the_least_readable_data_file() {
    for (mode, denied) in [(0o600, 0o077), (0o640, 0o007)] {
        let t = Fixture::on_disk().with(&[&events(0, 100), &events(100, 200)]).await;
        chmod(format!("{}1.parquet", t.url), mode);
        for statement in
            ["CREATE INDEX i ON t (k) INCLUDE (v)", "REFRESH INDEX i FULL", "CALL create_savepoint('t', 's')"]
        {
            t.run(statement).await;
            assert_eq!(shared_bits(&Path::new(&t.url).join("_indexes")) & denied, 0, "{statement}");
        }
        t.uses("i", LOOKUP).await;
    }
}

#[tokio::test]
async fn an_open_index_closes_before_it_takes_a_private_file() {
    let t = Fixture::on_disk().with(&[&events(0, 100)]).await;
    let folder = Path::new(&t.url).join("_indexes");
    t.run("CREATE INDEX i ON t (k)").await;
    assert_eq!(shared_bits(&folder), shared_bits(t.url.as_ref()));
    t.write("1.parquet", &events(100, 200)).await;
    chmod(format!("{}1.parquet", t.url), 0o600);
    t.run("REFRESH INDEX i").await;
    assert_eq!(shared_bits(&folder), 0);
    t.uses("i", LOOKUP).await;
}

#[tokio::test]
async fn an_index_under_a_root_is_as_private_as_the_tables_folder_or_bucket() {
    for t in [Fixture::on_disk(), Fixture::remote()] {
        let t = t.with(&[&events(0, 100)]).await;
        if t.url.starts_with('/') {
            chmod(&t.url, 0o700);
        }
        let root = t.scratch.path().join("root");
        t.run(&format!("SET index.root = '{}'", root.display())).await;
        t.run("CREATE INDEX i ON t (k)").await;
        let folders: Vec<_> =
            root.join("_indexes").read_dir().unwrap().map(|entry| shared_bits(&entry.unwrap().path())).collect();
        assert_eq!(folders, [0]);
        t.uses("i", LOOKUP).await;
    }
}

#[tokio::test]
async fn a_purge_fails_while_another_index_of_the_same_files_keeps_a_value() {
    for (first, second) in [("t", "globbed"), ("globbed", "t")] {
        for t in [Fixture::on_disk(), Fixture::remote()] {
            let t = t.with(&["SELECT 'kept' AS v", "SELECT 'qxz' AS v"]).await;
            t.run(&format!("CREATE EXTERNAL TABLE globbed STORED AS PARQUET LOCATION '{}*.p*'", t.url)).await;
            t.run("CREATE INDEX i ON t (v)").await;
            t.run("CREATE INDEX i ON globbed (v)").await;
            t.remove("1.parquet").await;
            assert_mentions(&t.error(&format!("CALL purge('{first}')")).await, &["_indexes", "purge that too"]);
            assert_eq!(t.get(&format!("CALL purge('{second}')"), "status").await, ["purged"]);
            assert_eq!(t.index_files_with("qxz").await, [""; 0]);
            t.run(&format!("CALL purge('{first}')")).await;
        }
    }
}

#[tokio::test]
async fn a_purge_that_finds_no_indexes_says_where_it_looked() {
    let t = Fixture::on_disk().with(&[&events(0, 100)]).await;
    t.run(&format!("SET index.root = '{}/root'", t.scratch.path().display())).await;
    t.run("CREATE INDEX i ON t (k)").await;
    let error = t.another_session().await.error("CALL purge('t')").await;
    assert_mentions(&error, &[&format!("{}_indexes", t.url), "index.root"]);
}

#[tokio::test]
async fn sessions_that_share_a_runtime_are_suggested_only_their_own_queries() {
    let rows = "SELECT value AS id, md5('' || value) AS email, value * 7919 % 100003 AS k FROM range(150000)";
    let t = Fixture::on_disk().with(&[rows]).await;
    let runtime = Arc::new(IndexRuntime::new(64 << 20));
    let config = || SessionConfig::new().with_extension(runtime.clone());
    let builder = || SessionStateBuilder::new_with_default_features().with_config(config()).with_indexes();
    let (one, other) = (t.session_of(builder()).await, t.session_of(builder()).await);
    one.run("SELECT * FROM t WHERE email = md5('5')").await;
    other.run("SELECT * FROM t WHERE k = 7").await;
    assert_eq!(one.get("SUGGEST INDEXES", "definition").await, ["CREATE INDEX t_email_idx ON t (email)"]);
    assert_eq!(other.get("SUGGEST INDEXES", "definition").await, ["CREATE INDEX t_k_idx ON t (k)"]);
}
