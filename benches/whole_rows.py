"""Whole rows by key, beside Lance on its own copy, from the files of several writers and codecs."""

import itertools
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import duckdb
import lance
import pyarrow.parquet as pq
from peers import Figures, indexed_lance, lance_copy, lance_entry_point, lance_rows
from systems import EntryPoint, Session, Shell, Timed, agreed_medians, bytes_in, connect, seconds
from tables import Bench, Workload

#: For each count of keys, how many queries warm a session, and how many more are timed.
RUNS = {1: 300, 10: 100, 100: 30, 1_000: 10}
COMPARED_QUERIES = 3
TABLES = [
    Workload("events, Snappy", "events", "trace_id"),
    Workload("events, zstd", "events_datafusion", "trace_id"),
    Workload("orders", "shop/orders", "order_id"),
    Workload("documents", "documents", "id"),
    Workload("wide", "wide", "id"),
]


def with_pyarrow(**options: object) -> Callable[[Path, Path], object]:
    return lambda source, target: pq.write_table(pq.read_table(source), target, **options)


#: Spark's writer limits a page to 20,000 rows, and writes Snappy.
WRITERS: dict[str, Callable[[Path, Path], object]] = {
    "as Spark": with_pyarrow(compression="snappy", max_rows_per_page=20_000, write_page_index=True),
    "DuckDB zstd": lambda source, target: duckdb.sql(f"COPY (FROM '{source}') TO '{target}' (COMPRESSION zstd)"),
    **{f"zstd {level}": with_pyarrow(compression="zstd", compression_level=level) for level in (1, 9, 19)},
    "LZ4": with_pyarrow(compression="lz4"),
    "gzip": with_pyarrow(compression="gzip", compression_level=6),
    "delta, V2": with_pyarrow(
        compression="zstd",
        data_page_version="2.0",
        use_dictionary=["status", "country"],
        column_encoding={
            **dict.fromkeys(["ts", "user_id", "latency_ms"], "DELTA_BINARY_PACKED"),
            "trace_id": "DELTA_LENGTH_BYTE_ARRAY",
            "url": "DELTA_BYTE_ARRAY",
            "amount": "BYTE_STREAM_SPLIT",
        },
    ),
}
REWRITTEN_FILES = 4


def time_table(bench: Bench, workload: Workload, key_counts: Sequence[int]) -> Figures:
    folder = bench.table(workload.table)
    keys = iter(workload.keys(folder, sum(2 * RUNS[count] * count for count in key_counts)))
    dataset = indexed_lance(lance_copy(bench, workload.table), workload.key)
    with Session(bench.timer, folder) as session:
        session.run(workload.create())
    figures: Figures = {}
    with Session(bench.timer, folder) as library, Shell(bench.shell, folder) as shell, connect(folder) as db:
        wheel = EntryPoint(lambda query: db.sql(query).to_arrow().num_rows)
        for count in key_counts:
            lists = (", ".join(map(repr, itertools.islice(keys, count))) for _ in range(2 * RUNS[count]))
            filters = [f"{workload.key} IN ({own})" for own in lists]
            queries = workload.queries(filters)
            work: dict[str, tuple[Timed, Sequence[str]]] = {
                "Lance": (lance_entry_point(dataset, workload), filters),
                **{"library": (library, queries), "shell": (shell, queries), "wheel": (wheel, queries)},
            }
            medians = agreed_medians(work, RUNS[count])
            figures[f"{workload.name}, {count:,}"] = medians | {"wheel / Lance": medians["wheel"] / medians["Lance"]}
            for query, condition in zip(queries[:COMPARED_QUERIES], filters, strict=False):
                ours, theirs = db.sql(query).to_arrow(), lance_rows(dataset, workload, condition)
                assert sorted(map(repr, ours.to_pylist())) == sorted(map(repr, theirs.to_pylist())), query
    shutil.rmtree(dataset.uri)
    return figures


def time_tables(bench: Bench, workloads: Sequence[Workload], key_counts: Sequence[int]) -> Figures:
    return {name: row for own in workloads for name, row in time_table(bench, own, key_counts).items()}


def whole_rows(bench: Bench) -> Figures:
    """Median milliseconds for `SELECT *` by a list of keys, none of which is asked for twice."""
    return time_tables(bench, TABLES, list(RUNS))


def whole_rows_by_writer(bench: Bench) -> Figures:
    """The same on a fifth of `events`, written in other ways."""
    workloads = []
    for number, (name, write) in enumerate(WRITERS.items()):
        folder = bench.root / f"events_writer_{number}"
        if not folder.exists():
            folder.mkdir()
            for file in sorted(bench.table("events").iterdir())[:REWRITTEN_FILES]:
                write(file, folder / file.name)
        workloads.append(Workload(name, folder.name, "trace_id"))
    return time_tables(bench, workloads, [1, 100])


def whole_rows_past_the_cache(bench: Bench) -> Figures:
    """The same on zstd files that are over ten times the size of the cache."""
    return time_table(bench, Workload("events, zstd, 10x", "events_datafusion_10x", "trace_id"), [1, 100])


def seek_maps(bench: Bench) -> Figures:
    """Seconds for a table's first index, beside Lance's copy and index, and the size of the seek maps."""
    figures: Figures = {}
    for workload in TABLES:
        folder, copy = bench.table(workload.table), bench.root / "copies" / f"{workload.table}.lance"
        data = bytes_in(folder)
        theirs = seconds(partial(lance_copy, bench, workload.table))
        theirs += seconds(partial(lance.dataset(copy).create_scalar_index, workload.key, "BTREE"))
        shutil.rmtree(copy)
        with Session(bench.timer, folder) as session:
            ours = session.run(workload.create())
        share = 100 * bytes_in(folder / "_indexes/seek") / data
        figures[workload.name] = {"Lance": theirs, "ours": ours, "ratio": ours / theirs, "maps, % of the data": share}
    return figures
