"""Write the benchmark's tables of text, with pyarrow's default settings."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from make_events import START_MICROS

ADDRESSES = 500_000
SERVICES, TENANTS, HOSTS = 40, 200_000, 2_000
RARE_WORD = "deadlock"
ROWS_PER_RARE_WORD = 50_000
COMMON_WORD = "request"
SOURCE_FILE_BYTES = 16 << 20


def messages(rng: np.random.Generator, rows: int) -> list[str]:
    requests = rng.bytes(8 * rows).hex()
    lines = []
    drawn = zip(*(rng.integers(0, end, rows).tolist() for end in (5, 10**8, 2**32, ROWS_PER_RARE_WORD)), strict=True)
    for row, (template, number, bits, lot) in enumerate(drawn):
        request = requests[16 * row : 16 * row + 16]
        match template:
            case 0:
                line = f"request {request} completed with status 200 in {number % 5_000} ms"
            case 1:
                line = f"payment for order {number:08} was authorised by the card issuer"
            case 2:
                line = f"password reset link sent to user{number % ADDRESSES}@example.com by mailer"
            case 3:
                line = f"connection from {'.'.join(map(str, bits.to_bytes(4)))} closed by peer after handshake"
            case _:
                line = f"cache miss for request {request}, reading from the origin"
        lines.append(line if lot else f"{line}: {RARE_WORD}")
    return lines


def logs(rng: np.random.Generator, first: int, rows: int) -> pa.Table:
    """Return `rows` lines, numbered from `first`."""
    numbers = np.arange(first, first + rows)
    tags = zip(*(rng.integers(0, end, rows).tolist() for end in (SERVICES, TENANTS, HOSTS)), strict=True)
    return pa.table(
        {
            "id": numbers,
            "ts": pa.array(START_MICROS + numbers * 250_000, pa.timestamp("us")),
            "message": messages(rng, rows),
            "tags": [[f"service:{service}", f"tenant:{tenant}", f"host:{host}"] for service, tenant, host in tags],
        }
    )


def write_logs(folder: Path, rows: int, files: int) -> None:
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True)
    for part in range(files):
        pq.write_table(logs(rng, part * (rows // files), rows // files), folder / f"part-{part:05}.parquet")


def write_source(folder: Path) -> None:
    """A row for each line of Rust in the crates that cargo has unpacked, which include all that we depend on."""
    registry = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo")) / "registry/src"
    folder.mkdir()
    lines: list[str] = []
    first = held = 0
    paths = sorted(registry.glob("**/*.rs"))
    for path in paths:
        text = path.read_text(errors="replace")
        lines += text.split("\n")
        held += len(text)
        if held > SOURCE_FILE_BYTES or path == paths[-1]:
            rows = pa.table({"id": range(first, first + len(lines)), "message": lines})
            pq.write_table(rows, folder / f"part-{first:010}.parquet")
            first, held, lines = first + len(lines), 0, []
