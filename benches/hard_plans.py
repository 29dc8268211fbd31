"""Queries for which the choice between a lookup and a scan is hard, timed under each `index.mode`."""

import datetime
import statistics
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import datafusion_index
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from peers import Figures
from systems import connect, remove_indexes, seconds
from tables import Bench

ROWS, FILES = 2_000_000, 4
MODES = ["auto", "off", "force"]
ROUNDS = 11
START = datetime.datetime(2026, 1, 1)


@dataclass(frozen=True)
class Case:
    index: str
    query: str


def write_ties(folder: Path) -> None:
    """Half of the rows share the lowest `key`."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    ids = rng.permutation(ROWS)
    rows = pa.table(
        {
            "id": ids,
            "key": np.where(rng.random(ROWS) < 0.5, 0, rng.integers(1, ROWS, ROWS)),
            "ts": np.datetime64(START, "us") + np.arange(ROWS) * 100_000,
            "message": [message_of(n) for n in ids],
        }
    )
    for part in range(FILES):
        pq.write_table(rows.slice(part * ROWS // FILES, ROWS // FILES), folder / f"{part}.parquet")


def message_of(number: int) -> str:
    return f"request {number * 2_654_435_761 % 2**40:010x} done"


def cases() -> dict[str, Case]:
    ids = [int(n) for n in np.random.default_rng(1).permutation(ROWS)[:100_000]]
    ranges = " OR ".join(f"id BETWEEN {n} AND {n + 3}" for n in ids[:500])
    messages = ", ".join(repr(message_of(n)) for n in ids[:10_000])
    hits = ", ".join(f"(TIMESTAMP '{START + datetime.timedelta(hours=hours)}')" for hours in (1, 50))
    second = "INTERVAL '1 second'"
    return {
        "ties under LIMIT": Case("USING BTREE (key)", "SELECT * FROM t ORDER BY key, id LIMIT 10"),
        "500 ranges": Case("USING BTREE (id)", f"SELECT id, key FROM t WHERE {ranges}"),
        "10,000 strings": Case("USING NGRAM (message)", f"SELECT count(*) FROM t WHERE message IN ({messages})"),
        "100,000 values": Case("(id)", f"SELECT sum(key) FROM t WHERE id IN ({', '.join(map(str, ids))})"),
        "join on a range": Case(
            "USING BTREE (ts)",
            f"SELECT ts, message FROM (VALUES {hits}) hits (at) JOIN t ON ts BETWEEN at - {second} AND at + {second}",
        ),
    }


def sorted_rows(db: datafusion_index.Connection, query: str) -> list[tuple[object, ...]]:
    return sorted(db.sql(query).fetchall())


def hard_plans(bench: Bench) -> Figures:
    """Median milliseconds in the wheel, for sessions that take turns."""
    folder, figures = bench.root / "ties", {}
    if not folder.exists():
        write_ties(folder)
    for name, case in cases().items():
        remove_indexes(folder)
        with ExitStack() as stack:
            sessions = [stack.enter_context(connect(folder)) for _ in MODES]
            sessions[0].sql(f"CREATE INDEX ON t {case.index}")
            for db, mode in zip(sessions, MODES, strict=True):
                db.sql(f"SET index.mode = '{mode}'")
                assert sorted_rows(db, case.query) == sorted_rows(sessions[0], case.query)
            rounds = [[seconds(partial(sorted_rows, db, case.query)) for db in sessions] for _ in range(ROUNDS)]
        medians = (statistics.median(times) * 1000 for times in zip(*rounds, strict=True))
        figures[name] = dict(zip(MODES, medians, strict=True))
    return figures
