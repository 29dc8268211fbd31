"""What the figures depend on: the writer, the table's size and the number of clients."""

import os
import shutil
import statistics
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pyarrow.parquet as pq
from make_events import events
from peers import Figures
from systems import Session, Timed, bytes_in, our_entry_points, time_in_turns
from tables import COVERED, NEEDLE, QUERIES, TEN_ROWS, WARM_UP, Bench


def writers(bench: Bench) -> Figures:
    """Milliseconds for one full row without and with seek maps, and the maps' share of the data's bytes."""
    figures: Figures = {}
    for table in ["events", "events_duckdb", "events_datafusion"]:
        folder = bench.table(table)
        queries, data_bytes = NEEDLE.queries(NEEDLE.filters(folder)), bytes_in(folder)
        keys_alone = [query.replace("*", NEEDLE.key) for query in queries]
        with ExitStack() as stack:
            elsewhere = f"SET index.root = '{stack.enter_context(TemporaryDirectory(dir=bench.root))}'"
            with Session(bench.timer, folder) as builder:
                builder.time([NEEDLE.create(), elsewhere, NEEDLE.create("WITH (seek_map = false)")])
            unmapped, mapped, fetchless = (stack.enter_context(Session(bench.timer, folder)) for _ in range(3))
            unmapped.run(elsewhere)
            without_map, with_map, lookup = time_in_turns(
                [(unmapped, queries), (mapped, queries), (fetchless, keys_alone)]
            )
        assert without_map.rows == with_map.rows
        share = 100 * bytes_in(folder / "_indexes/seek") / data_bytes
        figures[table] = {
            "without a map": without_map.median(WARM_UP),
            "seek map": with_map.median(WARM_UP),
            "key alone": lookup.median(WARM_UP),
            "map %": share,
        }
    return figures


def sizes(bench: Bench) -> Figures:
    """Milliseconds for a lookup, and seconds for a first index, on larger tables."""
    folders = {table: bench.table(table) for table in ["events", "events_10x"]}
    figures: Figures = {table: {} for table in folders}
    for workload in [TEN_ROWS, COVERED, NEEDLE]:
        queries = {table: workload.queries(workload.filters(folder)) for table, folder in folders.items()}
        for table, folder in folders.items():
            with Session(bench.timer, folder) as session:
                session.run("DROP INDEX IF EXISTS i")
                figures[table].setdefault("build s", session.run(workload.create()))
        # The first round only reads the same bytes, since the largest table may not stay in the page cache.
        for _ in range(2):
            with ExitStack() as stack:
                work = [
                    (stack.enter_context(Session(bench.timer, folders[table])), queries[table]) for table in folders
                ]
                for table, timing in zip(folders, time_in_turns(work), strict=True):
                    figures[table][workload.name] = timing.median(WARM_UP)
    return figures


def many_files(bench: Bench) -> Figures:
    """Median milliseconds for `covered`, on the same rows in more and more files."""
    tables = {"20 files": "events", "2,000 files": "events_hive_2000", "20,000 files": "events_hive"}
    return time_covered(bench, tables, lambda folder: COVERED.queries(COVERED.filters(folder)))


def time_covered(bench: Bench, tables: dict[str, str], queries_of: Callable[[Path], list[str]]) -> Figures:
    work: dict[tuple[str, str], tuple[Timed, Sequence[str]]] = {}
    with ExitStack() as stack:
        for name, table in tables.items():
            folder = bench.table(table)
            with Session(bench.timer, folder) as session:
                session.run(COVERED.create())
            entry_points = stack.enter_context(our_entry_points(bench.timer, bench.shell, folder))
            entry_points["DataFrame"] = stack.enter_context(Session(bench.timer, folder, frames=True))
            queries = queries_of(folder)
            work |= {(name, entry_point): (session, queries) for entry_point, session in entry_points.items()}
        timings = dict(zip(work, time_in_turns(list(work.values())), strict=True))
    assert all(timing.rows == timings[name, "library"].rows for (name, _), timing in timings.items())
    return {
        name: {entry_point: timings[name, entry_point].median(WARM_UP) for entry_point in entry_points}
        for name in tables
    }


def one_partition(bench: Bench) -> Figures:
    """Median milliseconds for `covered` with a filter on the partition column too."""

    def queries_of(folder: Path) -> list[str]:
        keys = f"SELECT min(day), user_id FROM '{folder}/day=*/*.parquet' GROUP BY user_id ORDER BY hash(user_id)"
        pairs = duckdb.execute(f"{keys} LIMIT {QUERIES}").fetchall()
        return COVERED.queries([f"day = '{day}' AND user_id = {key}" for day, key in pairs])

    return time_covered(bench, {"20 files": "events_hive_20", "20,000 files": "events_hive"}, queries_of)


def commit_size(bench: Bench) -> Figures:
    """Kilobytes that a refresh writes for one new file: the first time, and the mean of fifty."""
    figures: Figures = {}
    for name, table in {"200 files": "events_hive_200", "20,000 files": "events_hive"}.items():
        growing, written = linked_copy(bench, table), []
        with Session(bench.timer, growing) as session:
            session.run(TEN_ROWS.create())
            for number in range(50):
                append_file(growing / "day=0", number)
                before = set((growing / "_indexes").rglob("*.*"))
                session.run("REFRESH INDEX i")
                written.append(sum(file.stat().st_size for file in set((growing / "_indexes").rglob("*.*")) - before))
        figures[name] = {"first kB": written[0] / 1e3, "mean kB": statistics.mean(written) / 1e3}
    return figures


def linked_copy(bench: Bench, table: str) -> Path:
    copy = bench.root / "growing"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(bench.table(table), copy, copy_function=os.link)
    return copy


def append_file(folder: Path, number: int) -> None:
    """500 more events, as each of the 20,000 files has."""
    rows = events(np.random.default_rng(number), 10_000_000 + 500 * number, 500, 1_000_000)
    pq.write_table(rows, folder / f"appended-{number}.parquet")


def clients(bench: Bench) -> Figures:
    """Covered lookups in a second."""
    folder = bench.table("events")
    queries = COVERED.queries(COVERED.filters(folder, 17_000))
    with Session(bench.timer, folder) as session:
        session.run(COVERED.create())
        session.time(queries[:1_000])
        one, sixteen = session.send(1, queries[1_000:9_000])[0], session.send(16, queries[9_000:])[0]
    return {"covered": {"1 client": 8_000_000 / one, "16 clients": 8_000_000 / sixteen}}


def no_index(bench: Bench) -> Figures:
    """Milliseconds for queries on a table with no index, in turn with and without the extension."""
    folder, figures = bench.table("events"), {}
    queries = {
        "count(*)": ("SELECT count(*) FROM t", 400),
        "pruned to one page": ("SELECT amount FROM t WHERE ts = '2026-01-02T00:00:00'", 40),
        "limit": ("SELECT * FROM t LIMIT 5", 40),
        "full scan": ("SELECT ts, amount FROM t WHERE user_id = 7", 10),
        "open range of floats": ("SELECT count(*) FROM t WHERE amount > 1e9", 10),
    }

    def in_new_processes(query: str, repeats: int) -> list[float]:
        with Session(bench.timer, folder) as ours, Session(bench.timer, folder, stock=True) as stock:
            pairs = [(ours.run(query), stock.run(query)) for _ in range(repeats)]
        return [statistics.median(times) * 1000 for times in zip(*pairs, strict=True)]

    for name, (query, repeats) in queries.items():
        # Whether the system allocator keeps a freed buffer differs from process to process.
        rounds = [in_new_processes(query, repeats) for _ in range(7)]
        with_extension, without = (statistics.median(times) for times in zip(*rounds, strict=True))
        figures[name] = {"stock": without, "with_indexes": with_extension, "ratio": with_extension / without}
    return figures


def refresh(bench: Bench) -> Figures:
    """Seconds for a first build, and the median of five refreshes that each follow an append of 1%."""
    growing = linked_copy(bench, "events")
    appended, times = pq.read_table(min(growing.iterdir())), []
    with Session(bench.timer, growing) as session:
        build = session.run(TEN_ROWS.create())
        for number in range(5):
            pq.write_table(appended.slice(number * 100_000, 100_000), growing / f"appended-{number}.parquet")
            times.append(session.run("REFRESH INDEX i"))
    return {
        "user_id": {
            "build s": build,
            "refresh s": statistics.median(times),
            "%": 100 * statistics.median(times) / build,
        }
    }


def lineage(bench: Bench) -> Figures:
    """An index of file ids, and one that also stores a path of 100 characters in each entry."""
    files, folder = sorted(bench.table("events").iterdir()), bench.root / "with_paths"
    shutil.rmtree(folder, ignore_errors=True)
    for number, file in enumerate(files):
        path = f"warehouse.analytics.events.part-{number:05}-{uuid.uuid4()}".ljust(100, "x")
        partition = folder / f"path={path}"
        partition.mkdir(parents=True)
        (partition / file.name).hardlink_to(file)
    figures: Figures = {}
    for name, include in [("file ids", ""), ("paths", "INCLUDE (path)")]:
        shutil.rmtree(folder / "_indexes", ignore_errors=True)
        with Session(bench.timer, folder) as session:
            took = session.run(f"CREATE INDEX i ON t (user_id) {include} WITH (seek_map = false)")
        figures[name] = {"build s": took, "bytes": bytes_in(folder / "_indexes/segments") / 10_000_000}
    return figures
