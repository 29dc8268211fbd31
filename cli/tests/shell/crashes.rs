//! Processes that are killed, interrupted, or out of space.

use std::process::Command;
use std::time::{Duration, Instant};

use crate::basics::with_table;
use crate::harness::{LOOKUP, finished, succeeded};

#[test]
fn a_kill_at_any_moment_leaves_a_table_that_answers_and_nothing_to_unlock() {
    let moments: u32 = std::env::var("KILL_MOMENTS").map_or(4, |text| text.parse().unwrap());
    let shell = with_table(6_000);
    shell.run("CREATE INDEX i ON t (k) WITH (file_groups = 16); CALL set_clean_policy('t', mode => 'off')");
    for (preparation, statement) in [
        ("DROP INDEX IF EXISTS j", "CREATE INDEX j ON t (v) WITH (file_groups = 16)"),
        ("SELECT 1", "REFRESH INDEX i"),
        ("REFRESH INDEX i", "OPTIMIZE INDEX i"),
        ("REFRESH INDEX i FULL; REFRESH INDEX i FULL", "CALL clean('t', retain => 1)"),
        ("REFRESH INDEX j", "CALL purge('t')"),
    ] {
        // The first run is left to finish, and shows how long the statement takes.
        let mut duration = Duration::ZERO;
        for moment in 0..=moments {
            shell.write("changing", 10_000 + u64::from(moment), 11_000);
            shell.run(preparation);
            let (mut child, started) = (shell.begin(statement), Instant::now());
            if moment == 0 {
                succeeded(child);
                duration = started.elapsed();
                continue;
            }
            std::thread::sleep(duration * moment / (moments + 1));
            child.kill().unwrap();
            child.wait().unwrap();
            shell.uses("i", LOOKUP);
            let verified = shell.run("CREATE INDEX IF NOT EXISTS j ON t (v); VERIFY INDEX i; VERIFY INDEX j");
            assert_eq!(verified.matches(",ok,").count(), 2, "{statement}: {verified}");
        }
    }
}

#[test]
fn an_interrupted_build_leaves_no_index_and_no_index_file() {
    let shell = with_table(100_000);
    let mut child = shell.begin("CREATE INDEX i ON t (v) WITH (file_groups = 512)");
    let segments = || std::fs::read_dir(shell.path("t/_indexes/segments")).map_or(0, Iterator::count);
    while segments() == 0 {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(1));
    }
    assert!(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success());
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert!(!shell.run("SHOW INDEXES").contains("CREATE INDEX"));
    assert_eq!(segments(), 0);
}

#[test]
fn a_write_that_finds_no_room_leaves_no_half_made_index() {
    let mut shell = with_table(20_000);
    // A limit on the size of a file fails a write as a full disk does, and needs no privileges.
    let limited = ["/bin/sh", "-c", "trap '' XFSZ; ulimit -f 40; exec \"$0\" \"$@\""].map(String::from);
    shell.program.splice(0..0, limited);
    let (success, _, errors) = finished(shell.start("CREATE INDEX i ON t (v)"));
    assert!(!success && errors.contains("cannot write to") && errors.contains("index.root"), "{errors}");
    assert_eq!(std::fs::read_dir(shell.path("t/_indexes/segments")).unwrap().count(), 0);

    shell.program.drain(..3);
    assert!(shell.run("CREATE INDEX i ON t (k)").contains("i,created,"));
    shell.uses("i", LOOKUP);
}
