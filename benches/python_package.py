"""The wheel: by itself, and under DuckDB, Polars and datafusion-python."""

import multiprocessing
import re
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import datafusion
import datafusion_index
import duckdb
import polars as pl
import pyarrow as pa
from peers import SCAN_WARM_UP, SCANS, Figures
from systems import EntryPoint, connect
from tables import NEEDLE, WARM_UP, Bench

#: Queries of `events` with no index.
UNSERVED = {
    "one row by a string": "SELECT * FROM t WHERE trace_id = '{trace_id}'",
    "1% of the rows": "SELECT ts, url FROM t WHERE status = 'error'",
    "a sum by country": "SELECT country, sum(amount) FROM t GROUP BY country",
    "every row": "SELECT * FROM t",
}
ROUNDS = 9


def duckdb_entry_point(database: duckdb.DuckDBPyConnection) -> EntryPoint:
    return EntryPoint(lambda query: database.sql(query).to_arrow_table().num_rows)


def polars_entry_point(frame: pl.LazyFrame) -> EntryPoint:
    context = pl.SQLContext(t=frame)
    return EntryPoint(lambda query: context.execute(query).collect().height)


def datafusion_entry_point(context: datafusion.SessionContext) -> EntryPoint:
    return EntryPoint(lambda query: sum(batch.num_rows for batch in context.sql(query).collect()))


def through_us(db: datafusion_index.Connection) -> dict[str, EntryPoint]:
    table, context = db.table("t"), datafusion.SessionContext()
    context.register_table("t", table)
    return {
        "DuckDB": duckdb_entry_point(duckdb.connect().register("t", table.to_pyarrow_dataset())),
        "Polars": polars_entry_point(table.to_polars_lazy()),
        "datafusion-python": datafusion_entry_point(context),
    }


def on_their_own(folder: Path) -> dict[str, EntryPoint]:
    context = datafusion.SessionContext()
    context.register_parquet("t", f"{folder}/")
    return {
        "DuckDB": duckdb_entry_point(duckdb.connect().execute(f"CREATE VIEW t AS FROM '{folder}/*.parquet'")),
        "Polars": polars_entry_point(pl.scan_parquet(folder / "*.parquet")),
        "datafusion-python": datafusion_entry_point(context),
    }


def sql_entry_point(db: datafusion_index.Connection, convert: Callable[[datafusion_index.Result], int]) -> EntryPoint:
    return EntryPoint(lambda query: convert(db.sql(query)))


def engines(bench: Bench) -> Figures:
    """Median milliseconds of `needle` in each engine, by its own scan and through our index."""
    folder = bench.table(NEEDLE.table)
    queries = NEEDLE.queries(NEEDLE.filters(folder))
    with connect(folder) as builder:
        builder.sql(NEEDLE.create())
    figures: Figures = {}
    for name, own in on_their_own(folder).items():
        with connect(folder) as db:
            scans, lookups = own.time(queries[:SCANS]), through_us(db)[name].time(queries)
        assert set(scans.rows) == set(lookups.rows) == {1}
        scan, lookup = scans.median(SCAN_WARM_UP), lookups.median(WARM_UP)
        figures[name] = {"own scan": scan, "indexed": lookup, "times faster": scan / lookup}
    return figures


def unserved(bench: Bench) -> Figures:
    """Milliseconds of `db.sql` with no index, and how many times that each engine takes."""
    folder = bench.table(NEEDLE.table)
    trace_id = NEEDLE.filters(folder, 1)[0].split("'")[1]
    figures: Figures = {}
    with connect(folder) as db:
        entry_points = {"db.sql ms": sql_entry_point(db, lambda rows: rows.to_arrow().num_rows)} | through_us(db)
        # What the engine takes however fast our scan is.
        rows = db.sql("SELECT * FROM t").to_arrow()
        entry_points["DuckDB in memory"] = duckdb_entry_point(duckdb.connect().register("t", rows))
        entry_points["Polars in memory"] = polars_entry_point(pl.DataFrame(rows).lazy())
        for name, query in UNSERVED.items():
            queries = [query.format(trace_id=trace_id)]
            rounds = [[entry_point.time(queries) for entry_point in entry_points.values()] for _ in range(ROUNDS)][
                SCAN_WARM_UP:
            ]
            assert len({timing.rows[0] for timings in rounds for timing in timings}) == 1
            medians = [statistics.median(timing.times[0] for timing in own) for own in zip(*rounds, strict=True)]
            figures[name] = dict(
                zip(entry_points, [medians[0], *(own / medians[0] for own in medians[1:])], strict=True)
            )
    return figures


def stream_rows(db: datafusion_index.Connection, entry_point: str) -> Iterator[int]:
    table, query = db.table("t"), "SELECT * FROM t"
    match entry_point:
        case "db.sql":
            yield from (batch.num_rows for batch in pa.RecordBatchReader.from_stream(db.sql(query)))
        case "DuckDB":
            database = duckdb.connect().register("t", table.to_pyarrow_dataset())
            database.execute("SET enable_progress_bar = false")
            yield from (batch.num_rows for batch in database.sql(query).to_arrow_reader(100_000))
        case "Polars":
            yield from (frame.height for frame in table.to_polars_lazy().collect_batches())
        case _:
            context = datafusion.SessionContext()
            context.register_table("t", table)
            yield from (batch.to_pyarrow().num_rows for batch in context.sql(query).execute_stream())


def peaks_while_streaming(folder: Path, entry_point: str) -> dict[str, float]:
    def peak() -> float:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6

    with connect(folder) as db:
        ((total,),) = db.sql("SELECT count(*) FROM t")
        peaks, rows = {"before": peak()}, 0
        for count in stream_rows(db, entry_point):
            rows += count
            peaks |= {name: peak() for name, part in [("a tenth", 10), ("half", 2), ("all", 1)] if rows <= total / part}
    assert rows == total
    return peaks


def streaming(bench: Bench) -> Figures:
    """Peak resident MB of a new process, as it streams the 100 million rows of `events_10x`."""
    figures: Figures = {}
    for entry_point in ["db.sql", "DuckDB", "Polars", "datafusion-python"]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            figures[entry_point] = process.submit(
                peaks_while_streaming, bench.table("events_10x"), entry_point
            ).result()
    return figures
