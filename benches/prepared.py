"""A prepared lookup from Python, beside SQLite's and PostgreSQL's on a covering index."""

import datetime
import os
import shutil
import sqlite3
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import psycopg
from peers import Figures
from systems import connect
from tables import COVERED, WARM_UP, Bench

KEYS = 20_000
KEYS_PER_TURN = 1_000
PORT = 18633
QUERY = "SELECT ts, amount FROM t WHERE user_id = {}"
EPOCH = datetime.datetime(1970, 1, 1)

Rows = list[tuple[Any, ...]]


def sqlite_copy(folder: Path, path: Path) -> sqlite3.Connection:
    """SQLite has no timestamps, so it keeps and returns microseconds."""
    path.parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)
    database = sqlite3.connect(path)
    database.execute("CREATE TABLE t (user_id INTEGER, ts INTEGER, amount REAL)")
    rows = duckdb.execute(f"SELECT user_id, epoch_us(ts), amount FROM '{folder}/*.parquet'")
    while some := rows.fetchmany(100_000):
        database.executemany("INSERT INTO t VALUES (?, ?, ?)", some)
    database.execute("CREATE INDEX i ON t (user_id, ts, amount)")
    database.commit()
    return database


@contextmanager
def postgresql_copy(folder: Path) -> Iterator[psycopg.Connection]:
    # It refuses to run as root.
    user = "nobody" if os.getuid() == 0 else None
    with TemporaryDirectory() as scratch:
        if user:
            shutil.chown(scratch, user)

        def run(*arguments: str) -> None:
            subprocess.run([*arguments, "-D", f"{scratch}/data"], user=user, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--auth=trust", "--username=bench")
        run("pg_ctl", "start", "-o", f"-h 127.0.0.1 -p {PORT} -k {scratch} -c shared_buffers=1GB", "-l", os.devnull)
        try:
            duckdb.execute(f"COPY (SELECT user_id, ts, amount FROM '{folder}/*.parquet') TO '{scratch}/t.csv'")
            with psycopg.connect(f"host=127.0.0.1 port={PORT} user=bench dbname=postgres", autocommit=True) as database:
                database.execute("CREATE TABLE t (user_id bigint, ts timestamp, amount float8)")
                database.execute(f"COPY t FROM '{scratch}/t.csv' (FORMAT csv, HEADER)")
                database.execute("CREATE INDEX ON t (user_id) INCLUDE (ts, amount)")
                database.execute("VACUUM ANALYZE t")
                database.execute("CHECKPOINT")
                yield database
        finally:
            run("pg_ctl", "stop")


def prepared(bench: Bench) -> Figures:
    """Microseconds from a key to `fetchall()`, for distinct keys."""
    folder = bench.table("events")
    keys = COVERED.keys(folder, WARM_UP + KEYS)
    with (
        postgresql_copy(folder) as postgresql,
        # Made last, so that it is still in the page cache.
        closing(sqlite_copy(folder, bench.root / "copies/events.sqlite")) as sqlite,
        connect(folder) as db,
    ):
        db.sql(COVERED.create())
        ours, cursor = db.prepare(QUERY.format("$1")), postgresql.cursor(binary=True)
        in_sqlite, in_postgresql = QUERY.format("?"), QUERY.format("%s::bigint")
        systems: dict[str, Callable[[object], Rows]] = {
            "SQLite": lambda key: sqlite.execute(in_sqlite, [key]).fetchall(),
            "PostgreSQL": lambda key: cursor.execute(in_postgresql, [key], prepare=True).fetchall(),
            "datafusion-index": lambda key: ours.execute([key]).fetchall(),
        }
        times: dict[str, list[float]] = {name: [] for name in systems}
        for start in range(0, len(keys), KEYS_PER_TURN):
            for name, run in systems.items():
                for key in keys[start : start + KEYS_PER_TURN]:
                    started = time.perf_counter()
                    run(key)
                    times[name].append((time.perf_counter() - started) * 1e6)
        for key in keys:
            expected = sorted((EPOCH + datetime.timedelta(microseconds=ts), own) for ts, own in systems["SQLite"](key))
            assert sorted(systems["datafusion-index"](key)) == sorted(systems["PostgreSQL"](key)) == expected
    return {
        name: {"median": statistics.median(own[WARM_UP:]), "mean": statistics.mean(own[WARM_UP:])}
        for name, own in times.items()
    }
