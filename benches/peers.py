"""Lookups and builds beside Lance, DuckDB and DataFusion's own scan."""

import shutil
import statistics
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import datafusion
import duckdb
import lance
import pyarrow.dataset
from systems import (
    EntryPoint,
    Session,
    Timed,
    Timing,
    agreed_medians,
    bytes_in,
    connect,
    our_entry_points,
    seconds,
    time_calls,
)
from tables import TEN_ROWS, WARM_UP, WORKLOADS, Bench, Workload

Figures = dict[str, dict[str, float]]
SCANS = 8
SCAN_WARM_UP = 2


def lance_copy(bench: Bench, table: str) -> Path:
    copy = bench.root / "copies" / f"{table}.lance"
    shutil.rmtree(copy, ignore_errors=True)
    lance.write_dataset(pyarrow.dataset.dataset(bench.table(table)), copy)
    return copy


def indexed_lance(copy: Path, key: str) -> lance.LanceDataset:
    dataset = lance.dataset(copy)
    if f"{key}_idx" not in [index["name"] for index in dataset.list_indices()]:
        dataset.create_scalar_index(key, "BTREE")
    return dataset


def lance_rows(dataset: lance.LanceDataset, workload: Workload, condition: str) -> pyarrow.Table:
    return dataset.to_table(columns=None if workload.columns == "*" else workload.columns.split(", "), filter=condition)


def lance_entry_point(dataset: lance.LanceDataset, workload: Workload) -> EntryPoint:
    """It takes filters, and not queries."""
    return EntryPoint(lambda condition: lance_rows(dataset, workload, condition).num_rows)


def time_duckdb(setup: str, queries: list[str]) -> Timing:
    with duckdb.connect() as database:
        database.execute(setup)
        return time_calls(lambda query: len(database.execute(query).fetchall()), queries)


def art_copy(folder: Path, key: str, file: Path | None = None) -> duckdb.DuckDBPyConnection:
    """In `file`, or else uncompressed in memory. The index is newly built, since it is slower once read back."""
    if file:
        file.unlink(missing_ok=True)
    database = duckdb.connect(file or ":memory:")
    return database.execute(f"CREATE TABLE t AS FROM '{folder}/*.parquet'; CREATE INDEX i ON t ({key}); CHECKPOINT")


def time_datafusion(folder: Path, queries: list[str]) -> Timing:
    context = datafusion.SessionContext(
        datafusion.SessionConfig({"datafusion.execution.parquet.pushdown_filters": "true"})
    )
    context.register_parquet("t", f"{folder}/")
    return time_calls(lambda query: sum(batch.num_rows for batch in context.sql(query).collect()), queries)


def lookups(bench: Bench) -> Figures:
    """Median milliseconds for each workload and system."""
    copies = {table: lance_copy(bench, table) for table in {workload.table for workload in WORKLOADS}}
    return {workload.name: time_workload(bench, workload, copies[workload.table]) for workload in WORKLOADS}


def time_workload(bench: Bench, workload: Workload, copy: Path) -> dict[str, float]:
    folder = bench.table(workload.table)
    filters = workload.filters(folder)
    queries = workload.queries(filters)
    figures = {
        "DataFusion scan": time_datafusion(folder, queries[:SCANS]).median(SCAN_WARM_UP),
        "DuckDB scan": time_duckdb(f"CREATE VIEW t AS FROM '{folder}/*.parquet'", queries[:SCANS]).median(SCAN_WARM_UP),
    }
    dataset = indexed_lance(copy, workload.key)
    with Session(bench.timer, folder) as session:
        session.run(workload.create())
    with (
        art_copy(folder, workload.key, copy.with_suffix(".duckdb")) as art,
        art_copy(folder, workload.key) as in_memory,
        our_entry_points(bench.timer, bench.shell, folder) as ours,
        Session(bench.timer, folder, frames=True) as frames,
    ):
        work: dict[str, tuple[Timed, Sequence[str]]] = {
            "DuckDB ART": (EntryPoint(lambda query: len(art.execute(query).fetchall())), queries),
            "ART in memory": (EntryPoint(lambda query: len(in_memory.execute(query).fetchall())), queries),
            "Lance": (lance_entry_point(dataset, workload), filters),
            **{name: (entry_point, queries) for name, entry_point in (ours | {"DataFrame": frames}).items()},
        }
        figures |= agreed_medians(work, WARM_UP)
        with connect(folder) as db:
            for query, condition in zip(queries, filters, strict=True):
                in_lance = [tuple(row.values()) for row in lance_rows(dataset, workload, condition).to_pylist()]
                assert sorted(db.sql(query).fetchall()) == sorted(art.execute(query).fetchall()) == sorted(in_lance)
    first_queries = []
    for query in queries[:SCANS]:
        with Session(bench.timer, folder) as session:
            first_queries += session.time([query]).times
    return figures | {"first query": statistics.median(first_queries)}


def zstd(bench: Bench) -> Figures:
    """Median milliseconds for ten full rows of files that DataFusion and Polars have written."""
    figures: Figures = {}
    dataset = indexed_lance(lance_copy(bench, "events"), TEN_ROWS.key)
    for table in ["events_datafusion", "events_polars"]:
        for workload in [TEN_ROWS, replace(TEN_ROWS, covers=True)]:
            folder = bench.table(table)
            filters = workload.filters(folder)
            with Session(bench.timer, folder) as session:
                session.run(workload.create())
            with our_entry_points(bench.timer, bench.shell, folder) as ours:
                work = {name: (entry_point, workload.queries(filters)) for name, entry_point in ours.items()}
                medians = agreed_medians({"Lance": (lance_entry_point(dataset, workload), filters), **work}, WARM_UP)
            size = {"index MB": bytes_in(folder / "_indexes") / 1e6}
            figures[table + (", INCLUDE (*)" if workload.covers else "")] = medians | size
    return figures


def builds(bench: Bench) -> Figures:
    """Seconds, and bytes for each entry. On `events`, each time is the median of three."""
    figures: Figures = {}
    for table, repeats in [("events", 3), ("events_10x", 1)]:
        for key in ["user_id", "trace_id"]:
            runs = [build_once(bench, table, key) for _ in range(repeats)]
            own = {name: statistics.median(run[name] for run in runs) for name in runs[0]}
            own["first / Lance both"] = own["first index s"] / (own["Lance copy s"] + own["Lance index s"])
            own["later / Lance index"] = own["later index s"] / own["Lance index s"]
            figures[f"{table}, {key}"] = own
    return figures


def build_once(bench: Bench, table: str, key: str) -> dict[str, float]:
    folder, copy = bench.table(table), bench.root / "copies" / f"{table}.lance"
    shutil.rmtree(copy, ignore_errors=True)
    figures = {"Lance copy s": seconds(partial(lance_copy, bench, table))}
    dataset = lance.dataset(copy)
    rows = dataset.count_rows()
    figures["Lance index s"] = seconds(partial(dataset.create_scalar_index, key, "BTREE"))
    figures["Lance bytes"] = bytes_in(copy / "_indices") / rows
    shutil.rmtree(copy)
    with Session(bench.timer, folder) as session:
        figures["first index s"] = session.run(f"CREATE INDEX first ON t ({key})")
        figures["bytes"] = bytes_in(folder / "_indexes/segments") / rows
        figures["later index s"] = session.run(f"CREATE INDEX later ON t ({key})")
    return figures
