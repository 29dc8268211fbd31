"""`events` as a Delta Lake and an Iceberg table, beside the same files as a folder."""

import os
import shutil
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from deltalake import DeltaTable, convert_to_deltalake, write_deltalake
from make_events import events
from memory import peak_megabytes
from peers import Figures
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import Table
from pysail.spark import SparkConnectServer
from pyspark.sql import SparkSession
from systems import Session, Shell, remove_indexes, time_in_turns
from tables import COVERED, NEEDLE, TEN_ROWS, WARM_UP, Bench

COMMITS = 1_000
ONE_PERCENT = "latency_ms < 50"
SCANS = 11
BUILDS = 5


@dataclass(frozen=True)
class Format:
    keyword: str
    #: Makes a table in the second folder from the files in the first, with this many more commits.
    write: Callable[[Path, Path, int], None]
    #: With these, a delete leaves the data files as they are.
    properties: str


def link_files(source: Path, folder: Path) -> list[Path]:
    folder.mkdir(parents=True)
    files = [file for file in sorted(source.rglob("*.parquet")) if not file.parent.name.startswith("_")]
    for file in files:
        os.link(file, folder / file.name)
    return [folder / file.name for file in files]


def write_delta(source: Path, folder: Path, commits: int) -> None:
    link_files(source, folder)
    convert_to_deltalake(folder)
    table, rng = DeltaTable(folder), np.random.default_rng(1)
    for commit in range(commits):
        write_deltalake(table, events(rng, 10**7 + commit * 10, 10, 10**6), mode="append")


def write_iceberg(source: Path, folder: Path, commits: int) -> None:
    files, rng = link_files(source, folder / "data"), np.random.default_rng(1)
    catalog = SqlCatalog("bench", uri=f"sqlite:///{folder}/catalog.db")
    catalog.create_namespace("bench")
    table: Table = catalog.create_table("bench.t", events(rng, 0, 1, 1).schema, location=f"file://{folder}")
    table.add_files([f"file://{file}" for file in files])
    for commit in range(commits):
        table.append(events(rng, 10**7 + commit * 10, 10, 10**6))


FORMATS = {
    "Delta": Format("DELTA", write_delta, "'delta.enableDeletionVectors' = 'true'"),
    "Iceberg": Format("ICEBERG", write_iceberg, "'format-version' = '3', 'write.delete.mode' = 'merge-on-read'"),
}


@contextmanager
def sail() -> Iterator[SparkSession]:
    server = SparkConnectServer("127.0.0.1", 0)
    server.start()
    assert server.listening_address
    spark = SparkSession.builder.remote(f"sc://127.0.0.1:{server.listening_address[1]}").getOrCreate()
    try:
        yield spark
    finally:
        spark.stop()
        server.stop()


def delete_one_percent(kind: Format, folder: Path) -> None:
    with sail() as spark:
        spark.sql(f"CREATE TABLE t USING {kind.keyword} LOCATION '{folder}'").collect()
        spark.sql(f"ALTER TABLE t SET TBLPROPERTIES ({kind.properties})").collect()
        spark.sql(f"DELETE FROM t WHERE {ONE_PERCENT}").collect()


@dataclass(frozen=True)
class Pair:
    """A table, and a folder of links to its data files."""

    keyword: str
    table: Path
    folder: Path


def pair(bench: Bench, name: str, state: str) -> Pair:
    kind, root = FORMATS[name], bench.root / "formats" / f"{name}_{state}"
    if not (root / "folder").exists():
        shutil.rmtree(root, ignore_errors=True)
        kind.write(bench.table("events"), root / "table", COMMITS if state == "commits" else 0)
        link_files(root / "table", root / "linking")
        if state == "deleted":
            delete_one_percent(kind, root / "table")
        (root / "linking").rename(root / "folder")
    return Pair(kind.keyword, root / "table", root / "folder")


def without_indexes(both: Pair) -> Pair:
    remove_indexes(both.table)
    remove_indexes(both.folder)
    return both


def lookups(bench: Bench, both: Pair) -> dict[str, float]:
    ratios: dict[str, float] = {}
    for workload in [NEEDLE, TEN_ROWS, COVERED]:
        queries = workload.queries(workload.filters(without_indexes(both).folder))
        with (
            Session(bench.timer, both.table, keyword=both.keyword) as library,
            Session(bench.timer, both.folder) as library_on_folder,
            Shell(bench.shell, both.table, both.keyword) as shell,
            Shell(bench.shell, both.folder) as shell_on_folder,
        ):
            library.run(workload.create())
            library_on_folder.run(workload.create())
            # The folder has the deleted rows too, and a result with none is no line in the shell.
            queries = [query for query, rows in zip(queries, library.time(queries).rows, strict=True) if rows]
            library_on_folder.time(queries)
            entry_points: list[Session | Shell] = [library, library_on_folder, shell, shell_on_folder]
            medians = [
                timing.median(WARM_UP)
                for timing in time_in_turns([(entry_point, queries) for entry_point in entry_points])
            ]
        ratios |= {
            f"{workload.name}, library": medians[0] / medians[1],
            f"{workload.name}, shell": medians[2] / medians[3],
        }
    return ratios


def scans(bench: Bench, both: Pair) -> dict[str, float]:
    (needle,) = NEEDLE.queries(NEEDLE.filters(without_indexes(both).folder, 1))
    ratios = {}
    with Shell(bench.shell, both.table, both.keyword) as ours, Shell(bench.shell, both.folder) as folder:
        for name, query in {"needle": needle, "sum": "SELECT country, sum(amount) FROM t GROUP BY country"}.items():
            each = [ours.time([query]).times[0] / folder.time([query]).times[0] for _ in range(SCANS)]
            ratios[f"scan, {name}"] = statistics.median(each[1:])
    return ratios


def builds(bench: Bench, both: Pair) -> dict[str, float]:
    times, peaks = [], []
    for _ in range(BUILDS):
        with (
            Session(bench.timer, without_indexes(both).table, keyword=both.keyword) as ours,
            Session(bench.timer, both.folder) as folder,
        ):
            times.append(ours.run(TEN_ROWS.create()) / folder.run(TEN_ROWS.create()))
        peak = peak_megabytes(bench.shell, without_indexes(both).table, None, TEN_ROWS.create(), both.keyword)
        peaks.append(peak / peak_megabytes(bench.shell, both.folder, None, TEN_ROWS.create()))
    return {"build, time": statistics.median(times), "build, peak memory": statistics.median(peaks)}


def formats(bench: Bench) -> Figures:
    """A table's time or memory, over that of the same data files as a folder."""
    figures: Figures = {}
    for name in FORMATS:
        for state, label in {"plain": "", "deleted": ", 1% deleted", "commits": f", {COMMITS:,} commits"}.items():
            both = pair(bench, name, state)
            for measure, ratio in (lookups(bench, both) | scans(bench, both) | builds(bench, both)).items():
                figures.setdefault(measure, {})[name + label] = ratio
    return figures
