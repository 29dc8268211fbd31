"""An application's prepared queries from Python, beside SQLite and DuckDB on their own copies."""

import datetime
import sqlite3
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import datafusion_index
import duckdb
import numpy as np
from make_shop import CUSTOMERS, email_of
from peers import Figures
from systems import seconds
from tables import Bench

WARM_UP, KEYS, KEYS_PER_TURN = 5_000, 5_000, 500
#: DuckDB takes milliseconds, and has no cache to warm.
DUCKDB_KEYS_PER_TURN = 20
EPOCH = datetime.datetime(1970, 1, 1)

Rows = list[tuple[Any, ...]]


@dataclass(frozen=True)
class Index:
    table: str
    keys: str
    included: str


INDEXES = [
    Index("customers", "email", "id"),
    Index("orders", "customer_id, created", "order_id, status, cents"),
    Index("items", "order_id", "sku, quantity"),
]
QUERIES = {
    "count and sum": "SELECT count(*), sum(cents) FROM orders WHERE customer_id = ?",
    "grouped": "SELECT status, count(*), sum(cents) FROM orders WHERE customer_id = ? GROUP BY status",
    "latest five": "SELECT order_id, created, cents / 100.0 AS total, upper(status) AS state FROM orders "
    "WHERE customer_id = ? ORDER BY created DESC LIMIT 5",
    "join": "SELECT o.order_id, i.sku, i.quantity FROM orders o JOIN items i ON i.order_id = o.order_id "
    "WHERE o.customer_id = ?",
    "three tables": "SELECT o.status, sum(i.quantity) FROM customers c JOIN orders o ON o.customer_id = c.id "
    "JOIN items i ON i.order_id = o.order_id WHERE c.email = ? GROUP BY o.status",
}


@contextmanager
def shop(bench: Bench) -> Iterator[datafusion_index.Connection]:
    with datafusion_index.connect() as db:
        for index in INDEXES:
            db.register(index.table, bench.table(f"shop/{index.table}"))
            db.sql(f"CREATE INDEX ON {index.table} ({index.keys}) INCLUDE ({index.included})")
        yield db


def duckdb_copy(folder: Path) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect()
    for index in INDEXES:
        database.execute(f"CREATE TABLE {index.table} AS FROM '{folder / index.table}/*.parquet'")
        # It searches only an index of one column.
        database.execute(f"CREATE INDEX {index.table}_i ON {index.table} ({index.keys.split(',')[0]})")
    return database


def sqlite_copy(source: duckdb.DuckDBPyConnection, path: Path) -> sqlite3.Connection:
    """SQLite has no timestamps, so it keeps and returns microseconds."""
    if not path.exists():
        with closing(sqlite3.connect(path.with_suffix(".new"))) as database:
            for index in INDEXES:
                columns = f"{index.keys}, {index.included}".split(", ")
                typed = ", ".join(f"{name} {'TEXT' if name in ('email', 'status') else 'INTEGER'}" for name in columns)
                database.execute(f"CREATE TABLE {index.table} ({typed})")
                stored = ", ".join(columns).replace("created", "epoch_us(created)")
                rows = source.execute(f"SELECT {stored} FROM {index.table}")
                while some := rows.fetchmany(100_000):
                    database.executemany(f"INSERT INTO {index.table} VALUES ({', '.join('?' * len(columns))})", some)
                database.execute(f"CREATE INDEX {index.table}_i ON {index.table} ({', '.join(columns)})")
            database.commit()
        path.with_suffix(".new").rename(path)
    # The page cache may have lost it, and SQLite would then wait for the disk.
    path.read_bytes()
    return sqlite3.connect(path)


def keys_for(query: str, count: int) -> Sequence[object]:
    customers = [int(n) for n in np.random.default_rng(len(query)).permutation(CUSTOMERS)[:count]]
    return [email_of(n) for n in customers] if "email" in query else customers


def comparable(rows: Rows) -> Rows:
    def cell(value: object) -> object:
        return (value - EPOCH) // datetime.timedelta(microseconds=1) if isinstance(value, datetime.datetime) else value

    return sorted(tuple(map(cell, row)) for row in rows)


def time_query(
    query: str, db: datafusion_index.Connection, sqlite: sqlite3.Connection, duck: duckdb.DuckDBPyConnection
) -> dict[str, float]:
    prepared, template = db.prepare(query), query.replace("?", "{!r}")
    systems: dict[str, Callable[[object], Rows]] = {
        "SQLite": lambda key: sqlite.execute(query, [key]).fetchall(),
        "DuckDB": lambda key: duck.execute(query, [key]).fetchall(),
        "prepared": lambda key: prepared.execute([key]).fetchall(),
        "with literals": lambda key: db.sql(template.format(key)).fetchall(),
    }
    # Each system has its own keys, so that none finds the blocks of another's in the processor's cache.
    keys = iter(keys_for(query, len(systems) * (WARM_UP + KEYS)))
    times: dict[str, list[float]] = {name: [] for name in systems}
    for done in range(0, WARM_UP + KEYS, KEYS_PER_TURN):
        for name, run in systems.items():
            for _ in range(DUCKDB_KEYS_PER_TURN if name == "DuckDB" else KEYS_PER_TURN):
                key, started = next(keys), time.perf_counter()
                run(key)
                times[name] += [(time.perf_counter() - started) * 1e6] * (done >= WARM_UP)
    for key in keys_for(query, 100):
        first, *others = (comparable(run(key)) for run in systems.values())
        assert all(rows == first for rows in others), (query, key)
    return {name: statistics.median(own) for name, own in times.items()}


def application(bench: Bench) -> Figures:
    """Median microseconds from a key to `fetchall()`, for distinct keys."""
    with (
        shop(bench) as db,
        duckdb_copy(bench.root / "shop") as duck,
        closing(sqlite_copy(duck, bench.root / "shop/copy.sqlite")) as sqlite,
    ):
        return {name: time_query(query, db, sqlite, duck) for name, query in QUERIES.items()}


def queries_per_second(prepared: datafusion_index.PreparedStatement, keys: Sequence[object], count: int) -> float:
    def run(share: Sequence[object]) -> None:
        for key in share:
            prepared.execute([key]).fetchall()

    threads = [threading.Thread(target=run, args=(keys[at::count],)) for at in range(count)]
    took = seconds(partial(start_and_join, threads))
    return len(keys) / took


def start_and_join(threads: list[threading.Thread]) -> None:
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def python_threads(bench: Bench) -> Figures:
    """Prepared queries a second, from one Python thread and from two that share a connection."""
    figures: Figures = {}
    with shop(bench) as db:
        for name, query in QUERIES.items():
            prepared, keys = db.prepare(query), keys_for(query, 7 * KEYS)
            rates = [queries_per_second(prepared, keys[turn::7], 1 + turn % 2) for turn in range(7)]
            one, two = statistics.median(rates[2::2]), statistics.median(rates[1::2])
            figures[name] = {"one thread": one, "two threads": two, "ratio": two / one}
    return figures
