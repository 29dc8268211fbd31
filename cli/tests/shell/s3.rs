//! Against a real S3 server on this machine, which `.ci/run` starts.

use std::time::SystemTime;

use object_store::aws::AmazonS3Builder;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode};

use crate::basics::{create_six_indexes_at_once, shell};
use crate::harness::{Shell, go_through_the_lifecycle, search_text_lists_and_json};

const BUCKET: &str = "tests";

fn environment() -> Vec<(&'static str, String)> {
    let port = std::env::var("S3_TEST_PORT").expect("set S3_TEST_PORT to the port of an S3 server on 127.0.0.1");
    let fixed = [
        ("AWS_REGION", "us-east-1"),
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "test"),
        ("AWS_ALLOW_HTTP", "true"),
    ];
    fixed
        .map(|(name, value)| (name, value.into()))
        .into_iter()
        .chain([("AWS_ENDPOINT", format!("http://127.0.0.1:{port}"))])
        .collect()
}

fn new_folder() -> String {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos().to_string()
}

fn on_s3() -> Shell {
    Shell { location: format!("s3://{BUCKET}/{}/t/", new_folder()), environment: environment(), ..shell() }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs S3_TEST_PORT"]
async fn the_servers_conditional_put_is_atomic() {
    let builder = environment().into_iter().fold(AmazonS3Builder::new(), |builder, (name, value)| {
        builder.with_config(name.to_lowercase().parse().unwrap(), value)
    });
    let (store, folder) = (builder.with_bucket_name(BUCKET).build().unwrap(), new_folder());
    let race = async |round: u32| {
        let path = format!("{folder}/{round}").into();
        let puts = (0..4).map(|writer| store.put_opts(&path, vec![writer; 1000].into(), PutMode::Create.into()));
        let outcomes = futures::future::join_all(puts).await;
        let winners: Vec<u8> =
            (0..).zip(&outcomes).filter(|(_, outcome)| outcome.is_ok()).map(|(writer, _)| writer).collect();
        assert_eq!(winners, store.get(&path).await.unwrap().bytes().await.unwrap()[..1]);
        assert!(
            outcomes.iter().all(|outcome| matches!(outcome, Ok(_) | Err(Error::AlreadyExists { .. }))),
            "{outcomes:?}"
        );
    };
    futures::future::join_all((0..50).map(race)).await;
}

#[test]
#[ignore = "needs S3_TEST_PORT"]
fn the_main_job_and_the_lifecycle_run_on_s3() {
    go_through_the_lifecycle(&on_s3());
    search_text_lists_and_json(&on_s3());
}

#[test]
#[ignore = "needs S3_TEST_PORT"]
fn six_processes_create_indexes_at_once_on_s3() {
    let shell = on_s3();
    shell.write("a", 0, 4000);
    create_six_indexes_at_once(&shell);
}

#[test]
#[ignore = "needs S3_TEST_PORT"]
fn a_file_replaced_under_a_reused_listing_makes_a_query_run_again() {
    use std::io::{BufRead, BufReader, Write};

    let shell = on_s3();
    shell.write("a", 0, 6000);
    shell.run("CREATE INDEX i ON t (id)");
    let mut child = shell.begin("SET index.max_staleness = '1h'; SELECT k FROM t WHERE id = 7");
    assert_eq!(BufReader::new(child.stdout.as_mut().unwrap()).lines().nth(1).unwrap().unwrap(), "7");
    shell.write("a", 1, 6001);
    writeln!(child.stdin.as_mut().unwrap(), "SELECT k FROM t WHERE 8 = id; SELECT k FROM t WHERE id = 9;").unwrap();
    let (_, output, errors) = crate::harness::finished(child);
    assert!(output == "k\n8\nk\n9\n" && errors.is_empty(), "{output}{errors}");
}
