"""Threads, signals, forks, progress and the shell."""

import os
import pty
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import datafusion
import datafusion_index as dfi
import jupyter_client.manager
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

ENDLESS = "SELECT max(value % 7) FROM range(1000000000000000)"
#: Its key takes so long to compute that the build goes on until it is interrupted.
SLOW_BUILD = "CREATE INDEX slow ON t (md5(repeat(text, 20)))"


@pytest.fixture
def large(tmp_path):
    (tmp_path / "large").mkdir()
    for part in range(1_000):
        if part:
            os.link(tmp_path / "large/0.parquet", tmp_path / f"large/{part}.parquet")
        else:
            pq.write_table(pa.table({"text": [str(row) for row in range(20_000)]}), tmp_path / "large/0.parquet")
    return tmp_path / "large"


def test_threads_share_a_connection(indexed, events):
    lookup = indexed.prepare("SELECT id FROM events WHERE user_id = $1 ORDER BY id")

    def work(user):
        if user % 20 == 0:
            indexed.sql(f"CREATE INDEX by_url_{user} ON events (url)")
        return [id for (id,) in lookup.execute([user])]

    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(work, range(60)))
    assert found == [events.filter(pc.field("user_id") == user)["id"].to_pylist() for user in range(60)]
    assert len(indexed.sql("SHOW INDEXES").fetchall()) == 4


def test_a_query_leaves_the_gil_free_and_ends_when_its_connection_is_closed(db):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(db.sql(ENDLESS).fetchall)
        time.sleep(0.3)
        assert db.sql("SELECT 1").fetchall() == [(1,)] and not running.done()
        db.close()
        assert isinstance(running.exception(), dfi.ClosedError)


def test_a_thread_with_a_small_stack_can_query(indexed):
    found = []
    usual = threading.stack_size(256 << 10)
    try:
        thread = threading.Thread(target=lambda: found.extend(indexed.sql("SELECT * FROM events WHERE user_id = 7")))
        thread.start()
    finally:
        threading.stack_size(usual)
    thread.join()
    assert len(found) == 10


@pytest.mark.parametrize("statement", [ENDLESS, f"CREATE TABLE kept AS {ENDLESS}", SLOW_BUILD])
def test_ctrl_c_cancels_and_the_connection_goes_on(python, large, statement):
    process = python(
        statement,
        script="""
        import sys, time, datafusion_index
        db = datafusion_index.connect()
        db.register("t", "large")
        try:
            print("started", flush=True)
            db.sql(sys.argv[1]).fetchall()
        except KeyboardInterrupt:
            # Once the work has stopped, the process is idle.
            while True:
                before = time.process_time()
                time.sleep(0.2)
                if time.process_time() - before < 0.02:
                    break
            print(db.sql("SHOW INDEXES").fetchall(), db.sql("SELECT count(*) FROM t").fetchall())
        """,
    )
    assert process.stdout.readline() == "started\n"
    time.sleep(1)
    process.send_signal(signal.SIGINT)
    assert process.communicate() == ("[] [(20000000,)]\n", "")
    assert not [file for file in large.glob("_indexes/segments/**/*") if file.is_file()]


def test_a_long_build_shows_its_progress_in_a_terminal(python, large):
    ours, theirs = pty.openpty()
    script = f"import datafusion_index as d; db = d.connect(); db.register('t', 'large'); db.sql({SLOW_BUILD!r})"
    process = python(script=script, stderr=theirs)
    shown = b""
    while shown.count(b"%") < 2:
        shown += os.read(ours, 1024)
    assert shown.startswith(b"\rslow [") and b"\n" not in shown
    process.send_signal(signal.SIGINT)
    while b"KeyboardInterrupt" not in shown:
        shown += os.read(ours, 1024)
    assert b"   \rTraceback" in shown


def test_a_long_build_shows_its_progress_in_a_notebook(large, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(dfi.__file__).parents[1]))
    monkeypatch.setenv("IPYTHONDIR", str(large.parent / "ipython"))
    with jupyter_client.manager.run_kernel() as client:
        client.execute(f"import datafusion_index as d; db = d.connect(); db.register('t', {str(large)!r})")
        client.execute(f"db.sql({SLOW_BUILD!r})")
        while (message := client.get_iopub_msg(timeout=300))["msg_type"] != "update_display_data":
            assert message["msg_type"] != "error", message["content"]
        assert message["content"]["data"]["text/html"].startswith("slow <progress")


def test_everything_of_a_closed_connection_says_so(indexed):
    rows, lookup, table = indexed.sql("SELECT * FROM events"), indexed.prepare("SELECT 1"), indexed.table("events")
    reader, dataset, frame = rows.to_reader(), table.to_pyarrow_dataset(), table.to_polars_lazy()
    context = datafusion.SessionContext()
    context.register_table("events", table)
    reader.read_next_batch()
    indexed.close()
    indexed.close()
    assert indexed.closed and "closed" in repr(rows) and "closed" in repr(indexed)
    for use in [
        *(lambda: indexed.sql("SELECT 1"), lambda: indexed.table("events"), lambda: indexed.register("t", ".")),
        *(rows.fetchall, lookup.execute, reader.read_all, dataset.to_table),
    ]:
        with pytest.raises(dfi.ClosedError, match="is closed"):
            use()
    for use in [frame.collect, context.table("events").collect]:
        with pytest.raises(Exception, match="connection is closed"):
            use()


def test_a_table_outlives_its_connections_name(folder):
    db = dfi.connect()
    db.register("t", folder)
    frame = db.table("t").to_polars_lazy()
    del db
    assert frame.filter(pl.col("id") == 1).collect().height == 1


def test_python_exits_cleanly_while_a_daemon_thread_runs_a_query(python):
    process = python(
        script=f"""
        import threading, time, datafusion_index
        class SlowExit:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)
        slow = SlowExit()
        threading.Thread(target=datafusion_index.connect().sql({ENDLESS!r}).fetchall, daemon=True).start()
        time.sleep(0.1)
        """
    )
    assert (*process.communicate(), process.returncode) == ("", "", 0)


def assert_prints_only(process, expected):
    """With no handler set up, `logging` prints the notice of a first index."""
    output, errors = process.communicate()
    assert output == expected and errors.startswith("made the folder") and errors.count("\n") == 1


def test_a_forked_child_is_refused_and_can_connect_again(python, folder):
    process = python(
        script=f"""
        import gc, os, sys, threading, warnings, datafusion_index
        warnings.simplefilter("ignore", DeprecationWarning)
        db = datafusion_index.connect()
        db.register("t", "events")
        db.sql("CREATE INDEX i ON t (user_id)")
        rows = db.sql("SELECT * FROM t")
        reader = rows.to_reader()
        reader.read_next_batch()
        threading.Thread(target=db.sql({ENDLESS!r}).fetchall, daemon=True).start()
        if os.fork() == 0:
            for use in [lambda: db.sql("SELECT 1"), rows.fetchall, reader.read_all]:
                try:
                    use()
                except datafusion_index.ClosedError as error:
                    print("before a fork" in str(error))
            db.close()
            del db, rows, reader, use
            gc.collect()
            with datafusion_index.connect() as db:
                db.register("t", "events")
                print(len(db.sql("SELECT * FROM t WHERE user_id = 7").fetchall()))
            sys.exit()
        print(os.wait()[1], len(rows.fetchall()))
        """
    )
    assert_prints_only(process, "True\nTrue\nTrue\n10\n0 40000\n")
    assert process.returncode == 0


def test_only_pyarrow_is_needed(python, folder):
    process = python(
        script="""
        import sys
        class Refuse:
            def find_spec(self, name, *_):
                if name in ("datafusion", "duckdb", "polars", "pandas", "numpy", "IPython"):
                    raise ModuleNotFoundError(f"No module named {name!r}")
        sys.meta_path.insert(0, Refuse())
        import datafusion_index
        db = datafusion_index.connect()
        db.register("t", "events")
        db.sql("CREATE INDEX i ON t (user_id)")
        print(db.sql("SELECT * FROM t WHERE user_id = $1", [7]).to_arrow().num_rows)
        print(db.table("t").to_pyarrow_dataset().count_rows())
        """
    )
    assert_prints_only(process, "10\n40000\n")


def test_the_shell_has_its_exit_statuses(python):
    def status(*arguments):
        process = python("-m", "datafusion_index", *arguments)
        process.communicate()
        return process.returncode

    assert [status("-c", "SELECT 1"), status("-c", "SELEC"), status("--nope"), status("--help")] == [0, 1, 2, 0]
    process = python("-m", "datafusion_index", "--quiet", "--format", "csv", "-c", "SELECT 1 AS a", ENDLESS)
    assert process.stdout.readline() == "a\n"
    process.send_signal(signal.SIGINT)
    assert process.communicate()[1] == "" and process.returncode == 130
