//! Processes that are killed, interrupted, or out of space.

use std::collections::BTreeSet;
use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use crate::basics::with_table;
use crate::harness::{LOOKUP, Shell, finished, succeeded};

/// How often a kill may come too late before the test gives up.
const ATTEMPTS: u32 = 40;

/// Returns as the shell begins `statement`. A marker on the same line shows that the shell has read it.
fn begin_statement(shell: &Shell, statement: &str) -> Child {
    let (mut child, mut marker) = (shell.begin(&format!("SELECT 1 AS begun; {statement}")), [0; 8]);
    child.stdout.as_mut().unwrap().read_exact(&mut marker).unwrap();
    assert_eq!(&marker, b"begun\n1\n");
    child
}

/// Kills the shell. Returns whether that was inside its statement, before it printed a result.
fn kill_inside_statement(mut child: Child) -> bool {
    const SIGKILL: i32 = 9;
    child.kill().unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.signal() == Some(SIGKILL) && output.stderr.is_empty(), "{output:?}");
    output.stdout.is_empty()
}

/// The files in the subfolders of `folder`, which may be changing.
fn files_under(folder: &Path) -> BTreeSet<PathBuf> {
    let list = |folder: &Path| std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    list(folder).flat_map(|subfolder| list(&subfolder)).collect()
}

#[test]
fn a_kill_at_any_moment_leaves_a_table_that_answers_and_nothing_to_unlock() {
    let moments: u32 = std::env::var("KILL_MOMENTS").map_or(4, |text| text.parse().unwrap());
    let shell = with_table(6_000);
    let index_folder = shell.path("t/_indexes");
    shell.run("CREATE INDEX i ON t (k) WITH (file_groups = 16); CALL set_clean_policy('t', mode => 'off')");
    for (preparation, statement) in [
        ("DROP INDEX IF EXISTS j", "CREATE INDEX j ON t (v) WITH (file_groups = 16)"),
        ("SELECT 1", "REFRESH INDEX i"),
        ("REFRESH INDEX i", "OPTIMIZE INDEX i"),
        ("REFRESH INDEX i FULL; REFRESH INDEX i FULL", "CALL clean('t', retain => 1)"),
        ("REFRESH INDEX j", "CALL purge('t')"),
    ] {
        let mut first_id = 10_000;
        let mut prepare = || {
            first_id += 1;
            shell.write("changing", first_id, first_id + 1_000);
            shell.run(preparation);
        };
        // The first run is left to finish, and shows how long the statement takes.
        prepare();
        let (mut child, started) = (begin_statement(&shell, statement), Instant::now());
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let mut duration = started.elapsed();
        succeeded(child);

        for moment in 0..=moments {
            let has_landed = (0..ATTEMPTS).any(|_| {
                prepare();
                let before = files_under(&index_folder);
                let (child, started) = (begin_statement(&shell, statement), Instant::now());
                if moment > 0 {
                    std::thread::sleep(duration * moment / (moments + 1));
                }
                // The first kill waits for a change to the index folder, so that one is sure to cut the writing short.
                while moment == 0 && files_under(&index_folder) == before {
                    assert!(started.elapsed() < Duration::from_secs(120), "{statement} changed no file");
                }
                let is_inside = kill_inside_statement(child);
                if !is_inside && moment > 0 {
                    duration = duration * 2 / 3;
                }
                is_inside
            });
            assert!(has_landed, "{statement} ended before each kill at moment {moment}");
            shell.uses("i", LOOKUP);
            let verified = shell
                .run("CREATE INDEX IF NOT EXISTS j ON t (v) WITH (file_groups = 16); VERIFY INDEX i; VERIFY INDEX j");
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
