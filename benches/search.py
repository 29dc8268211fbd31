"""Searches of text and tags, beside Lance and the scan."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import duckdb
import lance
import pyarrow as pa
from make_logs import COMMON_WORD, RARE_WORD
from memory import peak_megabytes
from peers import SCAN_WARM_UP, SCANS, Figures, lance_copy
from systems import EntryPoint, Session, Shell, agreed_medians, bytes_in, connect, our_entry_points, seconds
from tables import QUERIES, WARM_UP, Bench


@dataclass(frozen=True)
class Kind:
    column: str
    ours: str
    lances: str

    def create(self) -> str:
        return f"CREATE INDEX {self.column} ON t USING {self.ours} ({self.column})"


TEXT = Kind("message", "NGRAM", "NGRAM")
TAGS = Kind("tags", "INVERTED", "LABEL_LIST")
NEEDLES = {
    "a request id": r"[0-9a-f]{16}",
    "an e-mail address": r"user\d+@example\.com",
    "an IP address": r"\d+\.\d+\.\d+\.\d+",
    "an order number": r"\b\d{8}\b",
}
MEMORY_LIMIT = "256m"


def drawn(folder: Path, value: str) -> list[str]:
    """Distinct values of an expression, from all over the table."""
    values = f"SELECT DISTINCT {value} AS value FROM '{folder}/*.parquet' WHERE hash(id) % 100 = 0 AND value <> ''"
    return [value for (value,) in duckdb.execute(f"FROM ({values}) ORDER BY hash(value) LIMIT {QUERIES}").fetchall()]


def substrings(needles: Sequence[str]) -> list[str]:
    return [f"contains(message, '{needle}')" for needle in needles]


def queries_of(filters: Sequence[str]) -> list[str]:
    return [f"SELECT id, message FROM t WHERE {condition}" for condition in filters]


def build_both(bench: Bench, folder: Path, copy: Path, kind: Kind) -> dict[str, float]:
    before = {
        path: bytes_in(path) if path.exists() else 0 for path in (copy / "_indices", folder / "_indexes/segments")
    }
    figures = {"Lance, s": seconds(lambda: lance.dataset(copy).create_scalar_index(kind.column, kind.lances))}
    with Shell(bench.shell, folder) as shell:
        figures["ours, s"] = seconds(lambda: shell.run(kind.create()))
    sizes = [(bytes_in(path) - earlier) / 1e6 for path, earlier in before.items()]
    return figures | dict(zip(["Lance, MB", "ours, MB"], sizes, strict=True))


def time_searches(bench: Bench, folder: Path, copy: Path, searches: dict[str, list[str]]) -> Figures:
    dataset = lance.dataset(copy)

    def in_lance(condition: str) -> pa.Table:
        return dataset.to_table(columns=["id", "message"], filter=condition)

    figures: Figures = {}
    with (
        our_entry_points(bench.timer, bench.shell, folder) as ours,
        Session(bench.timer, folder, frames=True) as frames,
        Session(bench.timer, folder, stock=True) as stock,
        connect(folder) as db,
    ):
        for name, filters in searches.items():
            queries = queries_of(filters)
            work = {name: (entry_point, queries) for name, entry_point in (ours | {"DataFrame": frames}).items()}
            medians = agreed_medians(
                {"Lance": (EntryPoint(lambda own: in_lance(own).num_rows), filters), **work}, WARM_UP
            )
            figures[name] = {"scan": stock.time(queries[:SCANS]).median(SCAN_WARM_UP)} | medians
            for query, condition in zip(queries[:WARM_UP], filters, strict=False):
                theirs = [tuple(row.values()) for row in in_lance(condition).to_pylist()]
                assert sorted(db.sql(query).fetchall()) == sorted(theirs), query
    return figures


def search(bench: Bench) -> Figures:
    """Median milliseconds for each kind of needle in `logs`."""
    copy, folder = lance_copy(bench, "logs"), bench.table("logs")
    for kind in [TEXT, TAGS]:
        build_both(bench, folder, copy, kind)
    searches = {name: substrings(drawn(folder, f"regexp_extract(message, '{own}')")) for name, own in NEEDLES.items()}
    searches["a rare word"] = substrings([RARE_WORD] * QUERIES)
    searches["a tenant's tag"] = [f"array_has(tags, '{tag}')" for tag in drawn(folder, "tags[2]")]
    return time_searches(bench, folder, copy, searches)


def search_builds(bench: Bench) -> Figures:
    """Seconds and MB of each index on `logs`, as the table's first."""
    copy = lance_copy(bench, "logs")
    return {kind.ours: build_both(bench, bench.table("logs"), copy, kind) for kind in [TEXT, TAGS]}


def search_scaling(bench: Bench) -> Figures:
    """Seconds and peak resident MB of a build under one memory limit, for `logs` and ten times its rows."""
    figures: Figures = {}
    for kind in [TEXT, TAGS]:
        own = figures[kind.ours] = {}
        for name in ["logs", "logs_10x"]:
            folder = bench.table(name)
            started = time.perf_counter()
            megabytes = peak_megabytes(bench.shell, folder, MEMORY_LIMIT, kind.create())
            own |= {f"{name}, s": time.perf_counter() - started, f"{name}, MB": megabytes}
        own["ratio"] = own["logs_10x, s"] / own["logs, s"]
    return figures


def common_search(bench: Bench) -> Figures:
    """Median milliseconds with and without the indexes, for what many rows of `logs` have."""
    folder = bench.table("logs")
    common = f"contains(message, '{COMMON_WORD}')"
    queries = {
        "a common word": f"SELECT max(id), max(message) FROM t WHERE {common}",
        "the same, LIMIT 5": f"SELECT id, message FROM t WHERE {common} LIMIT 5",
        "three digits": "SELECT max(id), max(message) FROM t WHERE contains(message, '777')",
        "a service's tag": "SELECT max(id), max(message) FROM t WHERE array_has(tags, 'service:7')",
        "a host's tag, with every column": "SELECT * FROM t WHERE array_has(tags, 'host:7')",
        "a tenant's tag, with every column": "SELECT * FROM t WHERE array_has(tags, 'tenant:7')",
    }
    figures: Figures = {}
    with Shell(bench.shell, folder) as indexed, Shell(bench.shell, folder) as plain:
        indexed.run(TEXT.create(), TAGS.create())
        plain.run("SET index.mode = 'off'")
        for name, query in queries.items():
            turns = [
                [entry_point.time([query]).median() for entry_point in (plain, indexed)]
                for _ in range(SCANS + SCAN_WARM_UP)
            ]
            scan, ours = (statistics.median(times[SCAN_WARM_UP:]) for times in zip(*turns, strict=True))
            figures[name] = {"scan": scan, "indexed": ours, "ratio": ours / scan}
    return figures


def source_code(bench: Bench) -> Figures:
    """The same on source code: median milliseconds for names that it defines, and then the build."""
    copy, folder = lance_copy(bench, "source"), bench.table("source")
    build = build_both(bench, folder, copy, TEXT)
    names = {"a function's name": r"fn (\w{12,})", "a constant's name": r"const ([A-Z_0-9]{12,})"}
    searches = {name: substrings(drawn(folder, f"regexp_extract(message, '{own}', 1)")) for name, own in names.items()}
    rows, text = duckdb.execute(f"SELECT count(*), sum(strlen(message)) FROM '{folder}/*.parquet'").fetchall()[0]
    files = sum(path.stat().st_size for path in folder.glob("*.parquet"))
    about = {"million lines": rows / 1e6, "text, MB": text / 1e6, "Parquet, MB": files / 1e6} | build
    return {name: times | about for name, times in time_searches(bench, folder, copy, searches).items()}
