"""Lookups while a table gets new files, and the upkeep of many indexes."""

import itertools
import shutil
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake
from formats import link_files, write_delta
from make_events import events
from peers import Figures
from scaling import append_file, linked_copy
from systems import QUERIES_PER_TURN, Session, Timed, our_entry_points, time_in_turns
from tables import COVERED, NEEDLE, WARM_UP, Bench

STREAM_SECONDS = 600


def stale(bench: Bench) -> Figures:
    """Median milliseconds with all 20 files indexed and with 19, and the seconds until the latter is warm."""
    figures: Figures = {}
    for workload in [NEEDLE, COVERED]:
        fresh, behind = bench.table("events"), linked_copy(bench, "events")
        queries, newest = workload.queries(workload.filters(fresh, 1_000)), max(behind.iterdir())
        newest.unlink()
        for folder in [fresh, behind]:
            with Session(bench.timer, folder) as builder:
                builder.run(workload.create())
        shutil.copy(fresh / newest.name, newest)
        with (
            our_entry_points(bench.timer, bench.shell, fresh) as on_fresh,
            our_entry_points(bench.timer, bench.shell, behind) as on_stale,
        ):
            for name in on_fresh:
                first, warm_after = warm_up(on_stale[name], queries[:500])
                on_fresh[name].time(queries[:500])
                all_20, only_19 = time_in_turns([(on_fresh[name], queries[500:]), (on_stale[name], queries[500:])])
                assert all_20.rows == only_19.rows
                figures[f"{workload.name}, {name}"] = {
                    "20 of 20": all_20.median(),
                    "19 of 20": only_19.median(),
                    "ratio": only_19.median() / all_20.median(),
                    "before": first,
                    "warm after s": warm_after,
                }
    return figures


def warm_up(session: Timed, queries: list[str]) -> tuple[float, float]:
    """Run lookups until the file is in memory. Return an early one's milliseconds, and the seconds until then."""
    started, times = time.perf_counter(), []
    for query in itertools.cycle(queries):
        times += session.time([query]).times
        in_memory = session.time(["SELECT count(*) FROM index_status('t') WHERE files_in_memory > 0 UNION SELECT 0"])
        if in_memory.rows == [2]:
            break
    warm_after = time.perf_counter() - started
    session.time(queries)
    return statistics.median(times), warm_after


def stream(bench: Bench) -> Figures:
    """Milliseconds for lookups during ten minutes in which a table gets 500 rows each second, beside a still one."""
    events_folder, root = bench.table("events"), bench.root / "streams"
    shutil.rmtree(root, ignore_errors=True)
    workloads = {workload: workload.queries(workload.filters(events_folder, 200_000)) for workload in [NEEDLE, COVERED]}
    writers: list[Callable[[int], None]] = []
    sessions: dict[tuple[str, str], Session] = {}
    with ExitStack() as stack:
        for kind, mode in itertools.product(["folder", "Delta"], ["still", "stream", "auto_refresh"]):
            folder = root / f"{kind}_{mode}"
            if kind == "Delta":
                write_delta(events_folder, folder, 0)
            else:
                link_files(events_folder, folder)
            session = stack.enter_context(
                Session(bench.timer, folder, keyword="DELTA" if kind == "Delta" else "PARQUET")
            )
            for workload, queries in workloads.items():
                session.run(workload.create().replace("INDEX i", f"INDEX {workload.name}"))
                session.time(queries[-WARM_UP:])
            if mode == "auto_refresh":
                session.run("SET index.auto_refresh = '1s'")
            if mode != "still":
                writers.append(partial(commit, DeltaTable(folder)) if kind == "Delta" else partial(append_file, folder))
            sessions[kind, mode] = session

        times: dict[tuple[str, str, str], list[float]] = {}
        started, turns = time.monotonic(), itertools.count(0, QUERIES_PER_TURN)
        for second in range(STREAM_SECONDS):
            for write in writers:
                write(second)
            # The first lookup after a change lists the table, so the workloads take turns at that.
            order = list(itertools.product(sessions.items(), workloads.items()))[:: -1 if second % 2 else 1]
            for turn in turns:
                for ((kind, mode), session), (workload, queries) in order:
                    timing = session.time(queries[(start := turn % len(queries)) : start + QUERIES_PER_TURN])
                    assert min(timing.rows) > 0
                    times.setdefault((kind, workload.name, mode), []).extend(timing.times)
                if time.monotonic() >= started + second + 1:
                    break

    figures: Figures = {}
    for (kind, name, mode), own in sorted(times.items()):
        still, (median, p99) = statistics.median(times[kind, name, "still"]), np.percentile(own, [50, 99])
        figures[f"{kind}, {name}, {mode}"] = {
            "lookups": len(own),
            "median": median,
            "99th percentile": p99,
            "median / still": median / still,
            "99th / still median": p99 / still,
        }
    return figures


def commit(table: DeltaTable, number: int) -> None:
    write_deltalake(table, events(np.random.default_rng(number), 10**7 + 500 * number, 500, 10**6), mode="append")


def many_indexes(bench: Bench) -> Figures:
    """Median seconds for all the indexes of a small table, after one more file."""
    figures: Figures = {}
    for count in [10, 100]:
        folder, rng = bench.root / "many_indexes", np.random.default_rng(0)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        write_numbers(folder / "first.parquet", rng)
        times: dict[str, list[float]] = {"REFRESH INDEXES": [], "OPTIMIZE INDEXES": []}
        with Session(bench.timer, folder) as session:
            session.time([f"CREATE INDEX ON t (c{column})" for column in range(count)])
            for number in range(7):
                write_numbers(folder / f"{number}.parquet", rng)
                for statement, own in times.items():
                    own.append(session.run(statement))
        figures[f"{count} indexes"] = {statement: statistics.median(own) for statement, own in times.items()}
    return figures


def write_numbers(path: Path, rng: np.random.Generator) -> None:
    pq.write_table(pa.table({f"c{column}": rng.integers(0, 10**6, 1_000) for column in range(100)}), path)
