//! Damage to any one file.

use datafusion_index::{ErrorKind, IndexError};

use crate::support::random::events;
use crate::support::{Fault, Fixture, Kind, assert_mentions, take_warnings};

/// Reads every block, and fetches through every seek map.
const QUERIES: [&str; 2] = ["SELECT * FROM t WHERE k = 7", "SELECT count(*) FROM t WHERE k >= 0"];

async fn indexed(t: Fixture) -> Fixture {
    let t = t.with(&[&events(0, 5000), &events(5000, 10_000)]).await;
    t.run("CREATE INDEX i ON t (k) WITH (file_groups = 2)").await;
    t
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Harm {
    Flip,
    Truncate,
    Delete,
}

#[tokio::test]
async fn queries_warn_verify_names_the_file_and_a_full_refresh_repairs() {
    let count = indexed(Fixture::on_disk()).await.list("_indexes").await.len();
    assert_eq!(count, 9, "two commits, a copy, a lineage, a manifest, two segments and two seek maps");
    for (position, harm) in itertools::iproduct!(0..count, [Harm::Flip, Harm::Truncate, Harm::Delete]) {
        let t = indexed(if position % 2 == 0 { Fixture::on_disk() } else { Fixture::remote() }).await;
        let name = t.list("_indexes").await.remove(position);
        let mut bytes = t.bytes(&name).await.to_vec();
        let early = bytes.len() / 8;
        bytes[early] ^= 4;
        match harm {
            Harm::Flip => t.put(&name, bytes).await,
            Harm::Truncate => t.put(&name, bytes[..early].to_vec()).await,
            Harm::Delete => t.remove(&name).await,
        }

        let (cold, case) = (t.another_session().await, format!("{harm:?} {name}"));
        for sql in QUERIES {
            t.check_in(&cold, sql).await;
        }
        // Nothing depends on an older commit or on the copy, so no query reads them.
        let is_spare = name.ends_with("01.json") && name.contains("/log/") || name.ends_with(".copy");
        assert_eq!(take_warnings().contains(&name), !is_spare, "{case}");
        let verified = cold.get("VERIFY INDEX i", "status, detail").await.remove(0);
        assert_eq!(
            verified.starts_with("damaged") && verified.contains(&name),
            !(is_spare && harm == Harm::Delete),
            "{case}: {verified}"
        );

        cold.run("REFRESH INDEX i FULL").await;
        take_warnings();
        assert_eq!(t.get("VERIFY INDEX i", "status, detail").await, ["ok|"], "{case}");
        for session in [&*t, &cold] {
            let outcome = t.check_in(session, QUERIES[0]).await;
            assert!(outcome.indexes.contains("i") && outcome.metric("chunks_sought") > 0, "{case}");
        }
        assert_eq!(take_warnings(), "", "{case}");
    }
}

#[tokio::test]
async fn a_query_goes_on_when_the_index_folder_cannot_be_read() {
    for (kind, folder) in [
        (Kind::List, "log"),
        (Kind::Get, "log"),
        (Kind::Get, "manifests"),
        (Kind::Get, "segments"),
        (Kind::Get, "seek"),
    ] {
        let t = indexed(Fixture::remote()).await;
        let cold = t.another_session().await;
        cold.store.break_when(Fault::Fail, move |request| request.is(kind, folder));
        t.check_in(&cold, QUERIES[0]).await;
    }
}

#[tokio::test]
async fn a_damaged_data_file_is_reported_by_name() {
    let t = indexed(Fixture::on_disk()).await;
    let path = format!("{}1.parquet", t.url);
    let (mut bytes, modified) = (std::fs::read(&path).unwrap(), std::fs::metadata(&path).unwrap().modified().unwrap());
    let half = bytes.len() / 2;
    bytes[4..half].fill(0xff);
    std::fs::write(&path, &bytes).unwrap();
    for statement in ["REFRESH INDEX i", "SELECT * FROM t WHERE k = 7"] {
        assert_mentions(&t.error(statement).await, &["1.parquet"]);
    }
    std::fs::write(&path, &bytes[..half]).unwrap();
    std::fs::File::options().write(true).open(&path).unwrap().set_modified(modified).unwrap();
    // With no footer it may be half-written, which holds up no refresh.
    t.run("REFRESH INDEX i").await;
    assert_mentions(&take_warnings(), &["1.parquet"]);
    assert_mentions(&t.error("SELECT * FROM t WHERE k = 7").await, &["1.parquet"]);
}

#[tokio::test]
async fn a_strict_verify_fails_on_damage_and_a_plain_one_reports_it() {
    let t = indexed(Fixture::on_disk()).await;
    assert_eq!(t.run("VERIFY INDEX i ON t STRICT").await, t.run("VERIFY INDEX i").await);
    let segment = t.list("_indexes/segments").await.remove(0);
    t.put(&segment, "garbage").await;
    assert_eq!(t.get("VERIFY INDEX i", "status").await, ["damaged"]);
    let error = t.try_run("verify index i strict").await.unwrap_err();
    assert_mentions(&error.to_string(), &["index i on t is damaged", &segment, "entries are missing", "FULL"]);
    assert_eq!(IndexError::find(&error).unwrap().kind(), ErrorKind::Damaged);
}
