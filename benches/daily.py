"""What surrounds a lookup in daily use, from Python beside DuckDB: cursors, frames, catalogs and exports."""

import asyncio
import statistics
from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory

import datafusion_index
import duckdb
import numpy as np
import pandas as pd
from application import duckdb_copy, shop
from make_shop import CUSTOMERS
from peers import Figures
from systems import seconds
from tables import Bench

LOOKUP = "SELECT order_id, cents FROM orders WHERE customer_id = ?"
JOIN = "SELECT order_id, cents FROM orders JOIN ids USING (customer_id)"
NESTED = "SELECT order_id, [customer_id, cents] AS pair, {'status': status} AS detail FROM orders LIMIT 1000000"
REMEMBERED = 1_000

Job = Callable[[int], object]


def medians(runs: int, theirs: Job, ours: Job) -> dict[str, float]:
    """Each job is given the number of its run. The first half of the runs only warm the caches."""
    times = [[seconds(partial(job, run)) * 1000 for run in range(runs)] for job in (theirs, ours)]
    duck, own = (statistics.median(each[runs // 2 :]) for each in times)
    return {"DuckDB": duck, "datafusion-index": own, "ratio": own / duck}


def customer(run: int) -> list[int]:
    return [run * 7919 % CUSTOMERS]


def join_frame(db: datafusion_index.Connection | duckdb.DuckDBPyConnection, count: int, run: int) -> int:
    ids = np.random.default_rng(run).choice(CUSTOMERS, count, replace=False)
    db.register("ids", pd.DataFrame({"customer_id": ids}))
    return len(db.execute(JOIN).fetchall())


def run_statement(db: datafusion_index.Connection | duckdb.DuckDBPyConnection, statement: str, _: int) -> None:
    db.execute(statement)


def reopening(bench: Bench, scratch: str) -> dict[str, float]:
    """DuckDB remembers a folder as a view in its database file."""
    folder = bench.table("shop/customers")
    with datafusion_index.connect(catalog=f"{scratch}/c.sql") as db, duckdb.connect(f"{scratch}/c.duckdb") as duck:
        for number in range(REMEMBERED):
            db.register(f"t{number}", folder)
            duck.execute(f"CREATE VIEW t{number} AS FROM '{folder}/*.parquet'")

    def theirs(_: int) -> object:
        with duckdb.connect(f"{scratch}/c.duckdb") as duck:
            return duck.execute("SELECT count(*) FROM t7").fetchall()

    def ours(_: int) -> object:
        with datafusion_index.connect(catalog=f"{scratch}/c.sql") as db:
            return db.execute("SELECT count(*) FROM t7").fetchall()

    assert theirs(0) == ours(0)
    return medians(20, theirs, ours)


def daily(bench: Bench) -> Figures:
    """Median milliseconds. DuckDB has its tables in memory, with ART indexes."""
    with shop(bench) as db, duckdb_copy(bench.root / "shop") as duck, TemporaryDirectory() as scratch:
        with asyncio.Runner() as loop:
            figures = {
                "a cursor's lookup": medians(
                    4_000,
                    lambda run: duck.execute(LOOKUP, customer(run)).fetchall(),
                    lambda run: db.execute(LOOKUP, customer(run)).fetchall(),
                ),
                "an awaited lookup": medians(
                    4_000,
                    lambda run: loop.run(asyncio.to_thread(lambda: duck.execute(LOOKUP, customer(run)).fetchall())),
                    lambda run: loop.run(db.sql(LOOKUP, customer(run)).fetchall_async()),
                ),
            }
        for count in [10, 1_000]:
            assert join_frame(duck, count, 0) == join_frame(db, count, 0)
            jobs = partial(join_frame, duck, count), partial(join_frame, db, count)
            figures[f"register and join {count:,} ids"] = medians(100, *jobs)
        figures[f"open a catalog of {REMEMBERED:,} tables, and count one"] = reopening(bench, scratch)
        for name, query in [("csv.gz", "SELECT * FROM orders LIMIT 1000000"), ("jsonl", NESTED), ("csv", NESTED)]:
            copy = f"COPY ({query}) TO '{scratch}/out.{name}'"
            exports = partial(run_statement, duck, copy), partial(run_statement, db, copy)
            figures[f"COPY a million rows to .{name}"] = medians(6, *exports)
    return figures
