"""The systems that the benchmark compares, each from a query to its collected rows."""

import json
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Protocol, Self

import datafusion_index

QUERIES_PER_TURN = 20


@dataclass
class Timing:
    """Each query's milliseconds and row count."""

    times: list[float]
    rows: list[int]

    def median(self, warm_up: int = 0) -> float:
        return statistics.median(self.times[warm_up:])


def time_calls(run: Callable[[str], int], queries: Sequence[str]) -> Timing:
    timing = Timing([], [])
    for query in queries:
        started = time.perf_counter()
        timing.rows.append(run(query))
        timing.times.append((time.perf_counter() - started) * 1000)
    return timing


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def remove_indexes(table: Path) -> None:
    shutil.rmtree(table / "_indexes", ignore_errors=True)


def registration(folder: Path | str, keyword: str) -> str:
    # pyiceberg writes no version hint.
    options = "OPTIONS ('guess_version' true)" if keyword == "ICEBERG" else ""
    return f"CREATE EXTERNAL TABLE t STORED AS {keyword} LOCATION '{folder}/' {options}"


class Session:
    """A process of `timer.rs`, in which `folder` is the table `t`."""

    def __init__(
        self, timer: Path, folder: Path, frames: bool = False, stock: bool = False, keyword: str = "PARQUET"
    ) -> None:
        arguments = [str(timer), *(["--stock"] if stock else []), *(["--frames"] if frames else [])]
        self.process = subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.run(registration(folder, keyword))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.process.communicate()

    def send(self, clients: int, statements: Sequence[str]) -> tuple[float, Timing]:
        """Return the milliseconds that the statements took together, and their own timings."""
        assert self.process.stdin and self.process.stdout
        print(clients, *statements, sep="\t", file=self.process.stdin, flush=True)
        total, each = json.loads(self.process.stdout.readline())
        return total, Timing([took for took, _ in each], [rows for _, rows in each])

    def time(self, queries: Sequence[str]) -> Timing:
        return self.send(1, queries)[1]

    def run(self, statement: str) -> float:
        """Return the seconds that the statement took."""
        return self.send(1, [statement])[0] / 1000


class Shell:
    """A piped `dfindex` with default settings, in which `folder` is the table `t`."""

    def __init__(self, program: Path, folder: Path | str, keyword: str = "PARQUET") -> None:
        arguments = [str(program), "--quiet", "--format", "json", "--rc"]
        self.process = subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.run(registration(folder, keyword))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.process.communicate()

    def run(self, *statements: str) -> None:
        """For statements that print any number of lines."""
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(f"{';'.join(statements)}; SELECT true AS done;\n".encode())
        self.process.stdin.flush()
        assert any(json.loads(line) == [{"done": True}] for line in self.process.stdout), statements

    def create_indexes(self, *definitions: str) -> None:
        self.run(*(f"CREATE INDEX {definition}" for definition in definitions))
        assert self.time(["SHOW INDEXES"]).rows == [len(definitions)]

    def time(self, queries: Sequence[str]) -> Timing:
        """From writing each query to having read its result, which is one line."""
        assert self.process.stdin and self.process.stdout
        timing = Timing([], [])
        for query in queries:
            started = time.perf_counter()
            self.process.stdin.write(f"{query};\n".encode())
            self.process.stdin.flush()
            line = self.process.stdout.readline()
            timing.times.append((time.perf_counter() - started) * 1000)
            timing.rows.append(len(json.loads(line)))
        return timing


@dataclass(frozen=True)
class EntryPoint:
    """A system in this process."""

    #: From a query to the count of its collected rows.
    run: Callable[[str], int]

    def time(self, queries: Sequence[str]) -> Timing:
        return time_calls(self.run, queries)


def connect(folder: Path | str) -> datafusion_index.Connection:
    db = datafusion_index.connect()
    db.register("t", folder)
    return db


class Timed(Protocol):
    def time(self, queries: Sequence[str]) -> Timing: ...


def time_in_turns(work: Sequence[tuple[Timed, Sequence[str]]]) -> list[Timing]:
    """Time each session's queries, a few at a time, so that a change in the machine's speed touches all alike."""
    timings = [Timing([], []) for _ in work]
    for start in range(0, len(work[0][1]), QUERIES_PER_TURN):
        for (session, queries), timing in zip(work, timings, strict=True):
            turn = session.time(queries[start : start + QUERIES_PER_TURN])
            timing.times += turn.times
            timing.rows += turn.rows
    return timings


@contextmanager
def our_entry_points(timer: Path, shell: Path, folder: Path) -> Iterator[dict[str, Timed]]:
    """The three that users take, each with default settings."""
    with Session(timer, folder) as library, Shell(shell, folder) as piped, connect(folder) as db:
        yield {"library": library, "shell": piped, "wheel": EntryPoint(lambda query: len(db.sql(query).fetchall()))}


def agreed_medians(work: Mapping[str, tuple[Timed, Sequence[str]]], warm_up: int) -> dict[str, float]:
    """Time systems in turns, on the same questions, to which all must find as many rows."""
    timings = time_in_turns(list(work.values()))
    assert min(timings[0].rows) > 0 and all(timing.rows == timings[0].rows for timing in timings)
    return {name: timing.median(warm_up) for name, timing in zip(work, timings, strict=True)}
