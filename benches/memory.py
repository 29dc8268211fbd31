"""Peak memory of the shell under a limit."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from peers import Figures
from tables import Bench


@dataclass(frozen=True)
class Case:
    table: str
    limit: str
    index: str
    #: The widest column, which the scan and the lookup return.
    column: str
    #: What the lookup is forced to serve.
    condition: str


CASES = [
    Case("strings_20k", "128m", "(k) INCLUDE (w)", "w", "k >= 0"),
    Case("strings_1m", "1g", "(k) INCLUDE (w)", "w", "k >= 0"),
    Case("tiny_row_groups", "256m", "(k) INCLUDE (w)", "w", "k >= 0"),
    Case("events", "256m", "(trace_id)", "url", "trace_id < '1'"),
]


def peak_megabytes(shell: Path, folder: Path, limit: str | None, statements: str, keyword: str = "PARQUET") -> float:
    """Linux's high-water mark, read while the shell still waits for input."""
    arguments = [str(shell), "--quiet", "--format", "csv", *(["--memory-limit", limit] if limit else []), "--rc"]
    with subprocess.Popen(
        arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        assert process.stdin and process.stdout
        register = f"CREATE EXTERNAL TABLE t STORED AS {keyword} LOCATION '{folder}/'"
        print(f"{register}; {statements}; SELECT 'done';", file=process.stdin, flush=True)
        while (line := process.stdout.readline()) != "done\n":
            if not line or line.startswith("Error"):
                raise RuntimeError(f"{statements}: {line}")
        status = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e6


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
