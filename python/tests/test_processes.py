"""Forks, threads and statements that must not take the process down."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import datafusion_index as dfi
import pytest


def test_forked_children_name_their_files_apart(folder, python):
    script = """
        import os
        import datafusion_index

        def connect():
            db = datafusion_index.connect()
            db.register("t", "events")
            return db

        connect().sql("CREATE INDEX first ON t (url)")
        for column in ["id", "user_id"]:
            if (child := os.fork()) == 0:
                connect().sql(f"CREATE INDEX by_{column} ON t ({column}) INCLUDE (url)")
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0

        db = connect()
        db.sql("SET index.mode = 'force'")
        assert len(db.sql("SHOW INDEXES").fetchall()) == 3
        for column, count in [("id", 1), ("user_id", 10)]:
            query = f"SELECT {column} FROM t WHERE {column} = 3919"
            assert db.sql(query).fetchall() == [(3919,)] * count
            assert f"index=by_{column}" in repr(db.sql(f"EXPLAIN {query}"))
        db.sql("VERIFY INDEXES ON t STRICT")
    """
    process = python(script=script)
    _, errors = process.communicate()
    assert process.returncode == 0, errors


def test_a_table_that_is_registered_again_is_never_missing(db, folder):
    db.register("t", folder / "0.parquet")
    done, seen = threading.Event(), set()

    def query():
        while not done.is_set():
            try:
                seen.add(db.sql("SELECT min(id) FROM t").fetchall()[0][0])
            except dfi.Error as error:
                seen.add(str(error))

    threads = [threading.Thread(target=query) for _ in range(3)]
    for thread in threads:
        thread.start()
    for turn in range(400):
        db.register("t", folder / f"{turn % 2}.parquet")
    done.set()
    for thread in threads:
        thread.join()
    assert seen == {0, 10_000}


DEEP = {
    "interval": "SELECT " + "INTERVAL " * 9_000 + "'1 day'",
    "explain": "EXPLAIN " * 100_000 + "SELECT 1",
    "array": "SELECT null::int" + "[]" * 9_000,
    "list": "SELECT arrow_cast(null, '" + "List(" * 9_000 + "Int32" + ")" * 9_000 + "')",
    "ctes": "WITH c0 AS (SELECT 1)" + "".join(f", c{n + 1} AS (FROM c{n})" for n in range(2_000)) + " FROM c2000",
    "coalesce": "SELECT " + "coalesce(" * 30 + "value" + ", 1)" * 30 + " FROM range(3)",
}


@pytest.mark.parametrize("name", DEEP)
def test_a_statement_past_a_limit_is_refused(db, python, name):
    # A statement that comes a second time is looked at for a shortcut.
    for run in [db.sql, db.sql, db.prepare]:
        with pytest.raises(dfi.InvalidError, match="limit of"):
            run(DEEP[name])
    shell = python("-m", "datafusion_index", "--quiet")
    _, errors = shell.communicate(f"{DEEP[name]};\n" * 2)
    assert (shell.returncode, errors.count("limit of")) == (1, 2)


@pytest.mark.parametrize("row", ["(user_id, id) > (?, ?)", "(user_id, id) IN ((?, ?))"])
def test_a_row_of_parameters_is_looked_up(indexed, events, row):
    indexed.sql("CREATE INDEX by_both ON events USING BTREE (user_id, id)")
    rows = sorted(zip(events["user_id"].to_pylist(), events["id"].to_pylist(), strict=True))
    query = f"SELECT user_id, id FROM events WHERE {row} ORDER BY user_id, id LIMIT 3"
    assert indexed.sql(query, rows[500]).fetchall() == (rows[500:501] if "IN" in row else rows[501:504])
    assert "IndexLookupExec" in repr(indexed.sql(f"EXPLAIN {query}", rows[500]))


def test_a_new_mount_inside_a_table_is_seen_at_once(folder, events, tmp_path):
    in_a_namespace = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*in_a_namespace, "true"], check=False).returncode:
        pytest.skip("needs a mount namespace")
    (folder / "later").mkdir()
    shutil.copytree(folder, tmp_path / "more")
    script = """if True:
        import subprocess, time, datafusion_index
        db = datafusion_index.connect()
        db.register("t", "events")
        time.sleep(0.05)
        counts = [db.sql("SELECT count(*) FROM t").fetchone()[0] for _ in range(4)]
        subprocess.run(["mount", "--bind", "more", "events/later"], check=True)
        print(counts[-1], db.sql("SELECT count(*) FROM t").fetchone()[0])
    """
    environment = os.environ | {"PYTHONPATH": str(Path(dfi.__file__).parents[1])}
    output = subprocess.check_output([*in_a_namespace, sys.executable, "-c", script], cwd=tmp_path, env=environment)
    assert output.split() == [b"%d" % events.num_rows, b"%d" % (2 * events.num_rows)]
