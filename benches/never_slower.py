"""Queries for which an index is of little or no use, in two shells of which only one has the indexes."""

import os
import shutil
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from peers import Figures
from s3 import Bucket, serving
from systems import Shell
from tables import Bench

INDEXES = ["by_user ON t (user_id)", "by_latency ON t USING BTREE (latency_ms)"]
WARM_UP = 1
FEWEST_RUNS = 5
MOST_RUNS = 51
# Runs go on for this long, since a short time is the noisiest.
ENOUGH_MS = 500

NARROW = "sum(amount)"
WIDE = "max(ts), max(trace_id), max(status), max(country), max(latency_ms), max(amount), max(url)"
KEY_TABLES = [
    "CREATE TABLE few AS SELECT value * 500 AS id FROM range(2000)",
    "CREATE TABLE many AS SELECT value * 5 AS id FROM range(200000)",
]

KINDS = {
    "pruned by another column": (
        "SELECT * FROM t WHERE user_id < 1000 AND ts BETWEEN '2026-01-10T00:00:00' AND '2026-01-10T00:01:00'"
    ),
    "statistics show no match": "SELECT * FROM t WHERE latency_ms = 77 AND ts > '2100-01-01'",
    "200,000 join keys": f"SELECT {NARROW} FROM t JOIN many ON user_id = id",
    "2,000 join keys, LIMIT 5": "SELECT * FROM t JOIN few ON user_id = id LIMIT 5",
    "top 10, rare filter": "SELECT * FROM t WHERE amount = 5.5 ORDER BY user_id LIMIT 10",
}
ON_MANY_FILES = {
    "20,000 files, one partition": "SELECT sum(amount) FROM t WHERE day = '7'",
    "20,000 files, count(*)": "SELECT count(*) FROM t",
    "20,000 files, LIMIT 5": "SELECT * FROM t LIMIT 5",
}


@dataclass(frozen=True)
class Comparison:
    plain_ms: float
    ratio: float


@dataclass(frozen=True)
class Pair:
    indexed: Shell
    plain: Shell

    def compare(self, query: str) -> Comparison:
        ours: list[float] = []
        theirs: list[float] = []
        while len(ours) < WARM_UP + FEWEST_RUNS or (len(ours) < MOST_RUNS and sum(theirs[WARM_UP:]) < ENOUGH_MS):
            indexed, plain = self.indexed.time([query]), self.plain.time([query])
            assert indexed.rows == plain.rows, query
            ours += indexed.times
            theirs += plain.times
        ratios = [own / other for own, other in zip(ours, theirs, strict=True)]
        return Comparison(statistics.median(theirs[WARM_UP:]), statistics.median(ratios[WARM_UP:]))


@contextmanager
def pair(bench: Bench, table: str, bucket: Bucket | None = None) -> Iterator[Pair]:
    """On disk, or in `bucket`. There the plain shell has no listing cache, so that both give fresh answers."""
    folder, twin = bench.table(table), bench.root / "twin"
    shutil.rmtree(twin, ignore_errors=True)
    shutil.copytree(folder, twin, copy_function=os.link)
    ours: Path | str = bucket.upload(folder, f"indexed/{table}") if bucket else folder
    theirs: Path | str = bucket.upload(folder, f"plain/{table}") if bucket else twin
    with Shell(bench.shell, ours) as builder:
        builder.create_indexes(*INDEXES)
    with Shell(bench.shell, ours) as indexed, Shell(bench.shell, theirs) as plain:
        indexed.run(*KEY_TABLES)
        plain.run(*KEY_TABLES)
        if bucket:
            plain.run("SET datafusion.runtime.list_files_cache_limit = '0K'")
        yield Pair(indexed, plain)


def never_slower(bench: Bench) -> Figures:
    """Milliseconds with no index, and how many times that the query takes with the indexes."""
    figures: Figures = {name: {} for name in KINDS | ON_MANY_FILES}
    with serving(bench.root / "s3") as bucket:
        for store, place in [("disk", None), ("S3", bucket)]:
            for table, queries in [("events", KINDS), ("events_hive", ON_MANY_FILES)]:
                with pair(bench, table, place) as shells:
                    for name, query in queries.items():
                        found = shells.compare(query)
                        figures[name] |= {f"{store} ms": found.plain_ms, f"{store} ratio": found.ratio}
    return figures


def sweep(bench: Bench) -> Figures:
    """The time of an aggregate over a range of keys, as a share of its time with no index."""
    ends = [1, 10, 100, 300, 1_000, 3_000, 10_000, 30_000, 100_000, 1_000_000]
    figures: Figures = {f"{end * 10:,} rows": {} for end in ends}
    with serving(bench.root / "s3") as bucket:
        for store, place in [("disk", None), ("S3", bucket)]:
            for codec, table in [("Snappy", "events"), ("zstd", "events_datafusion")]:
                with pair(bench, table, place) as shells:
                    for width, columns in [("narrow", NARROW), ("wide", WIDE)]:
                        for end, row in zip(ends, figures.values(), strict=True):
                            query = f"SELECT {columns} FROM t WHERE user_id < {end}"
                            row[f"{store}, {codec}, {width}"] = shells.compare(query).ratio
    return figures
