"""Lookups and builds beside Lance, DuckDB and DataFusion's own scan."""

import shutil
from functools import partial
from pathlib import Path

import datafusion
import duckdb
import lance
import pyarrow.dataset
from systems import Session, Shell, Timing, bytes_in, seconds, time_calls, time_in_turns
from tables import QUERIES, WARM_UP, WORKLOADS, Bench, Workload

Figures = dict[str, dict[str, float]]
SCANS = 8
SCAN_WARM_UP = 2


def lance_copy(bench: Bench, table: str) -> Path:
    copy = bench.root / "copies" / f"{table}.lance"
    shutil.rmtree(copy, ignore_errors=True)
    lance.write_dataset(pyarrow.dataset.dataset(bench.table(table)), copy)
    return copy


def time_lance(copy: Path, workload: Workload, filters: list[str]) -> Timing:
    dataset = lance.dataset(copy)
    if f"{workload.key}_idx" not in [index["name"] for index in dataset.list_indices()]:
        dataset.create_scalar_index(workload.key, "BTREE")
    columns = None if workload.columns == "*" else workload.columns.split(", ")
    return time_calls(lambda condition: dataset.to_table(columns=columns, filter=condition).num_rows, filters)


def time_duckdb(setup: str, queries: list[str]) -> Timing:
    with duckdb.connect() as database:
        database.execute(setup)
        return time_calls(lambda query: len(database.execute(query).fetchall()), queries)


def time_art(bench: Bench, folder: Path, workload: Workload, queries: list[str]) -> Timing:
    copy = bench.root / "copies" / f"{folder.name}.duckdb"
    return time_duckdb(
        f"ATTACH '{copy}' AS copy; USE copy; CREATE TABLE IF NOT EXISTS t AS FROM '{folder}/*.parquet';"
        f"CREATE INDEX IF NOT EXISTS by_{workload.key} ON t ({workload.key}); CHECKPOINT",
        queries,
    )


def time_datafusion(folder: Path, queries: list[str]) -> Timing:
    context = datafusion.SessionContext(
        datafusion.SessionConfig({"datafusion.execution.parquet.pushdown_filters": "true"})
    )
    context.register_parquet("t", f"{folder}/")
    return time_calls(lambda query: sum(batch.num_rows for batch in context.sql(query).collect()), queries)


def lookups(bench: Bench) -> Figures:
    """Median milliseconds for each workload and system."""
    figures: Figures = {}
    copies = {table: lance_copy(bench, table) for table in {workload.table for workload in WORKLOADS}}
    for workload in WORKLOADS:
        folder = bench.table(workload.table)
        filters = workload.filters(folder)
        queries = workload.queries(filters)
        timings = {
            "DataFusion scan": time_datafusion(folder, queries[:SCANS]),
            "DuckDB scan": time_duckdb(f"CREATE VIEW t AS FROM '{folder}/*.parquet'", queries[:SCANS]),
            "DuckDB ART": time_art(bench, folder, workload, queries),
            "Lance": time_lance(copies[workload.table], workload, filters),
        }
        with Session(bench.timer, folder) as session:
            session.run(workload.create())
        with (
            Session(bench.timer, folder) as library,
            Shell(bench.shell, folder) as shell,
            Session(bench.timer, folder, staleness="1h") as reusing,
        ):
            turns = time_in_turns([(library, queries), (shell, queries), (reusing, queries)])
        timings.update(zip(["library", "shell", "listing reused"], turns, strict=True))
        first_queries = Timing([], [])
        for query in queries[:SCANS]:
            with Session(bench.timer, folder) as session:
                timing = session.time([query])
            first_queries = Timing(first_queries.times + timing.times, first_queries.rows + timing.rows)
        timings["first query"] = first_queries

        expected = timings["Lance"].rows
        assert min(expected) > 0 and all(timing.rows == expected[: len(timing.rows)] for timing in timings.values())
        figures[workload.name] = {
            name: timing.median(WARM_UP if len(timing.times) == QUERIES else SCAN_WARM_UP)
            for name, timing in timings.items()
        }
    return figures


def builds(bench: Bench) -> Figures:
    """Seconds and bytes for each entry."""
    figures: Figures = {}
    for key in ["user_id", "trace_id"]:
        copy = lance_copy(bench, "events")
        folder, dataset = bench.table("events"), lance.dataset(copy)
        rows = dataset.count_rows()
        figures[key] = {"Lance s": seconds(partial(dataset.create_scalar_index, key, "BTREE"))}
        figures[key]["Lance bytes"] = bytes_in(copy / "_indices") / rows
        with Session(bench.timer, folder) as session:
            figures[key]["first index s"] = session.run(f"CREATE INDEX first ON t ({key})")
            figures[key]["bytes"] = bytes_in(folder / "_indexes/segments") / rows
            figures[key]["later index s"] = session.run(f"CREATE INDEX later ON t ({key})")
    return figures
