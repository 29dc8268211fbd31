"""Peak memory of the shell under a limit."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from peers import Figures
from scaling import append_file, linked_copy
from systems import Session, Shell, registration
from tables import COVERED, TEN_ROWS, Bench


@dataclass(frozen=True)
class Case:
    table: str
    limit: str
    index: str
    #: The widest column, which the scan and the lookup return.
    column: str
    #: What the lookup is forced to serve.
    condition: str


REFRESHES = 5_000
#: Each refresh follows an append, and from this many on the removal of the oldest.
KEPT_FILES = 2_000
STATEMENTS = 1_000_000
CASES = [
    Case("strings_20k", "128m", "(k) INCLUDE (w)", "w", "k >= 0"),
    Case("strings_1m", "1g", "(k) INCLUDE (w)", "w", "k >= 0"),
    Case("tiny_row_groups", "256m", "(k) INCLUDE (w)", "w", "k >= 0"),
    Case("events", "256m", "(trace_id)", "url", "trace_id < '1'"),
    Case("events_10x", "256m", "(trace_id)", "url", "trace_id < '02'"),
    Case("columns_1000", "256m", "(k) INCLUDE (*)", "w", "k >= 0"),
]


def peak_megabytes(shell: Path, folder: Path, limit: str | None, statements: str, keyword: str = "PARQUET") -> float:
    """Linux's high-water mark, read while the shell still waits for input."""
    arguments = [str(shell), "--quiet", "--format", "csv", *(["--memory-limit", limit] if limit else []), "--rc"]
    with subprocess.Popen(
        arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        assert process.stdin and process.stdout
        register = registration(folder, keyword)
        print(f"{register}; {statements}; SELECT 'done';", file=process.stdin, flush=True)
        while (line := process.stdout.readline()) != "done\n":
            if not line or line.startswith("Error"):
                raise RuntimeError(f"{statements}: {line}")
        return megabytes(process.pid, "VmHWM")


def megabytes(process: int, field: str) -> float:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{process}/status").read_text().splitlines())
    return int(status[field].split()[0]) * 1024 / 1e6


def memory(bench: Bench) -> Figures:
    """Peak resident MB of a new shell, for one statement under `--memory-limit`."""
    figures: Figures = {}
    for case in CASES:
        folder = bench.table(case.table)
        query = f"SELECT max(md5({case.column})) FROM t WHERE {case.condition}"
        statements = {
            "scan": query,
            "build": f"CREATE INDEX i ON t {case.index}",
            "verify": "VERIFY INDEX i STRICT",
            "lookup": f"SET index.mode = 'force'; {query}",
        }
        figures[f"{case.table}, {case.limit}"] = {
            name: peak_megabytes(bench.shell, folder, case.limit, text) for name, text in statements.items()
        }
    return figures


def long_reader(bench: Bench) -> Figures:
    """Resident MB of two shells, each of which runs a lookup after every refresh by another process."""
    growing, figures = linked_copy(bench, "events"), {}
    filters = COVERED.filters(growing, REFRESHES + 1)
    with Session(bench.timer, growing) as writer:
        writer.run(COVERED.create())
        with Shell(bench.shell, growing) as covered, Shell(bench.shell, growing) as fetching:
            readers = {COVERED: covered, TEN_ROWS: fetching}
            for number, condition in enumerate(filters):
                rows = [shell.time(workload.queries([condition])).rows for workload, shell in readers.items()]
                assert rows[0] == rows[1]
                if number % (REFRESHES // 5) == 0:
                    sizes = {own.name: megabytes(shell.process.pid, "VmRSS") for own, shell in readers.items()}
                    figures[f"{number:,} refreshes"] = sizes
                append_file(growing, number)
                (growing / f"appended-{number - KEPT_FILES}.parquet").unlink(missing_ok=True)
                writer.run("REFRESH INDEX i")
    return figures


def many_statements(bench: Bench) -> Figures:
    """Resident MB of a shell that runs a million statements with distinct text. One in ten recurs, and so is cached."""
    folder, figures = bench.table("events"), {}
    (condition,) = COVERED.filters(folder, 1)
    with Shell(bench.shell, folder) as builder:
        builder.run(COVERED.create())
    with Shell(bench.shell, folder) as shell:
        for number in range(STATEMENTS + 1):
            shell.time([f"SELECT ts AS c{number} FROM t WHERE {condition}"] * (1 if number % 10 else 3))
            if number % (STATEMENTS // 5) == 0:
                figures[f"{number:,} statements"] = {"resident MB": megabytes(shell.process.pid, "VmRSS")}
    return figures
