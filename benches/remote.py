"""Lookups on S3 with a delay on each request, beside Lance and the scan on the same server."""

import multiprocessing
import os
import socket
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.sharedctypes import Synchronized

import lance
from peers import Figures, indexed_lance, lance_copy, lance_entry_point
from s3 import ENDPOINT, PORT, serving
from systems import EntryPoint, Shell, Timing, connect
from tables import TEN_ROWS, Bench

DELAY_S = 0.02
DELAYED_PORT = PORT + 20
COLD_RUNS = 3
#: For each count of rows, how many queries warm a session, and how many more are timed.
WARM_RUNS = {10: 20, 100: 5, 1_000: 2}


def forward(source: socket.socket, target: socket.socket, before_each: Callable[[], None]) -> None:
    buffer = memoryview(bytearray(1 << 20))
    with suppress(OSError):
        while length := source.recv_into(buffer):
            before_each()
            target.sendall(buffer[:length])
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def delay_requests(listener: socket.socket, requests: "Synchronized[int]") -> None:
    """A request to read has no body, and so arrives in one piece."""

    def delay() -> None:
        with requests.get_lock():
            requests.value += 1
        time.sleep(DELAY_S)

    while True:
        client, _ = listener.accept()
        server = socket.create_connection(("127.0.0.1", PORT))
        for end in client, server:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=forward, args=(client, server, delay), daemon=True).start()
        threading.Thread(target=forward, args=(server, client, lambda: None), daemon=True).start()


@contextmanager
def delayed() -> Iterator["Synchronized[int]"]:
    """Every client that starts meanwhile goes through the delay. Yields the count of their requests."""
    processes = multiprocessing.get_context("spawn")
    requests = processes.Value("q", 0)
    with socket.create_server(("127.0.0.1", DELAYED_PORT), backlog=1024) as listener:
        proxy = processes.Process(target=delay_requests, args=(listener, requests))
        proxy.start()
        os.environ["AWS_ENDPOINT"] = f"http://127.0.0.1:{DELAYED_PORT}"
        try:
            yield requests
        finally:
            os.environ["AWS_ENDPOINT"] = ENDPOINT
            proxy.kill()


@contextmanager
def opened(system: str, bench: Bench, url: str) -> Iterator[Callable[[Sequence[str]], Timing]]:
    """A new session, which times filters."""
    if system == "Lance":
        yield lance_entry_point(lance.dataset(f"{url}.lance"), TEN_ROWS).time
    elif system == "wheel":
        with connect(f"{url}/") as db:
            entry_point = EntryPoint(lambda query: db.sql(query).to_arrow().num_rows)
            yield lambda filters: entry_point.time(TEN_ROWS.queries(list(filters)))
    else:
        with Shell(bench.shell, url) as shell:
            if system == "scan":
                shell.run("SET index.mode = 'off'")
            yield lambda filters: shell.time(TEN_ROWS.queries(list(filters)))


def remote(bench: Bench) -> Figures:
    """Median milliseconds for full rows, and the mean count of requests. A cold query is its session's first."""
    folder, copy = bench.table("events"), lance_copy(bench, "events")
    indexed_lance(copy, TEN_ROWS.key)
    keys = iter(TEN_ROWS.keys(folder, 2_000))
    figures: Figures = {}
    with serving(bench.root / "s3") as bucket:
        url = bucket.upload(folder, "events")
        bucket.upload(copy, "events.lance", "*")
        with Shell(bench.shell, url) as builder:
            builder.run(TEN_ROWS.create())
        with delayed() as requests:

            def measure(system: str, warm_up: Sequence[str], filters: Sequence[str]) -> tuple[Timing, int]:
                with opened(system, bench, url) as run:
                    run(warm_up)
                    before = requests.value
                    return run(filters), requests.value - before

            for rows, runs in WARM_RUNS.items():
                lists = [", ".join(str(next(keys)) for _ in range(rows // 10)) for _ in range(COLD_RUNS + 2 * runs)]
                filters = [f"user_id IN ({own})" if rows > 10 else f"user_id = {own}" for own in lists]
                cold, warm_up, warm = filters[:COLD_RUNS], filters[COLD_RUNS:-runs], filters[-runs:]
                found = {}
                for system in ["scan", "Lance", "shell", "wheel"]:
                    count = 1 if system == "scan" else None
                    sessions = {
                        "cold": [measure(system, [], [condition]) for condition in cold[:count]],
                        "warm": [measure(system, warm_up[:count], warm[:count])],
                    }
                    for state, own in sessions.items():
                        times = [took for timing, _ in own for took in timing.times]
                        row = figures.setdefault(f"{rows:,} rows, {state}", {})
                        row[system] = statistics.median(times)
                        if system in ("Lance", "shell"):
                            row[f"{system} requests"] = sum(made for _, made in own) / len(times)
                    found[system] = [timing.rows for own in sessions.values() for timing, _ in own]
                assert found["Lance"] == found["shell"] == found["wheel"] and found["scan"][0] == found["Lance"][0]
    return figures
