"""How near the estimates of `SUGGEST INDEXES` come to what its indexes do."""

import time

from peers import SCAN_WARM_UP, SCANS, Figures
from search import NEEDLES, drawn, queries_of, substrings
from systems import EntryPoint, connect
from tables import WARM_UP, WORKLOADS, Bench


def follow_the_advice(bench: Bench, table: str, queries: list[str]) -> dict[str, float]:
    with connect(bench.table(table)) as db:
        wheel = EntryPoint(lambda query: len(db.sql(query).fetchall()))
        scan = wheel.time(queries[:SCANS]).median(SCAN_WARM_UP)
        started = time.perf_counter()
        (suggestion,) = db.sql("SUGGEST INDEXES").to_arrow().to_pylist()
        seconds = time.perf_counter() - started
        print(suggestion["definition"], "--", suggestion["reason"], flush=True)
        db.sql(suggestion["definition"])
        indexed = wheel.time(queries).median(WARM_UP)
        ((size, lookups),) = db.sql("SELECT bytes, lookups FROM index_status('t')").fetchall()
        assert lookups >= len(queries)
    return {
        "estimated speed-up": suggestion["estimated_speedup"],
        "speed-up": scan / indexed,
        "estimated MB": suggestion["estimated_bytes"] / 1e6,
        "MB": size / 1e6,
        "s to suggest": seconds,
    }


def suggestions(bench: Bench) -> Figures:
    """The wheel runs a few queries of a workload, builds what is then suggested, and runs them all."""
    figures = {
        own.name: follow_the_advice(bench, own.table, own.queries(own.filters(bench.table(own.table))))
        for own in WORKLOADS
    }
    logs = bench.table("logs")
    searches = {name: substrings(drawn(logs, f"regexp_extract(message, '{own}')")) for name, own in NEEDLES.items()}
    searches["a tenant's tag"] = [f"array_has(tags, '{tag}')" for tag in drawn(logs, "tags[2]")]
    return figures | {name: follow_the_advice(bench, "logs", queries_of(own)) for name, own in searches.items()}
