//! Release 1's command line and library items. Never edit this: if it fails, a promise to users is broken.

use std::process::Command;
use std::sync::Arc;

use datafusion::prelude::SessionContext;
use datafusion_index::SessionContextIndexExt;
use datafusion_proto::logical_plan::{DefaultLogicalExtensionCodec, LogicalExtensionCodec};
use datafusion_proto::physical_plan::{DefaultPhysicalExtensionCodec, PhysicalExtensionCodec};
use dfindex_cluster::{LogicalCodec, PhysicalCodec, connect};

#[test]
fn each_command_keeps_its_flags() {
    for (command, flags) in [
        ("scheduler", "--bind --external-host --executor-timeout"),
        ("executor", "--scheduler --bind --external-host --cores --work-dir"),
        ("shell", "--scheduler --command --file --format --quiet"),
    ] {
        let output = Command::new(env!("CARGO_BIN_EXE_dfindex-cluster")).args([command, "--help"]).output().unwrap();
        let help = String::from_utf8(output.stdout).unwrap();
        assert!(flags.split(' ').all(|flag| help.split_whitespace().any(|word| word == flag)), "{help}");
    }
}

#[tokio::test]
async fn a_program_connects_and_makes_codecs() {
    let _: [Arc<dyn LogicalExtensionCodec>; 2] = [
        Arc::new(LogicalCodec::default()),
        Arc::new(LogicalCodec::wrapping(Arc::new(DefaultLogicalExtensionCodec {}))),
    ];
    let _: [Arc<dyn PhysicalExtensionCodec>; 2] = [
        Arc::new(PhysicalCodec::default()),
        Arc::new(PhysicalCodec::wrapping(Arc::new(DefaultPhysicalExtensionCodec {}))),
    ];
    let scheduler = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let state = connect(&scheduler.local_addr().unwrap().to_string(), SessionContext::new().state()).await.unwrap();
    let indexes = SessionContext::from(state).sql_with_indexes("SHOW INDEXES").await.unwrap();
    assert!(indexes.schema().has_column_with_unqualified_name("index_name"));
}
