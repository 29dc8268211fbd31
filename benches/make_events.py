"""Write the benchmark's `events` table with pyarrow's default settings."""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

ROWS_PER_USER = 10
START_MICROS = 1_767_225_600_000_000  # 2026-01-01T00:00:00


def events(rng: np.random.Generator, first: int, rows: int, users: int) -> pa.Table:
    """Return `rows` events, numbered from `first`."""
    trace_ids = rng.bytes(16 * rows).hex()
    countries = np.array([f"country-{n:02}" for n in range(50)])
    numbers = np.arange(first, first + rows)
    return pa.table(
        {
            "ts": pa.array(START_MICROS + numbers * 250_000, pa.timestamp("us")),
            "trace_id": [trace_ids[at : at + 32] for at in range(0, 32 * rows, 32)],
            "user_id": rng.integers(0, users, rows),
            "status": np.where(rng.random(rows) < 0.01, "error", "ok"),
            "country": countries[rng.integers(0, len(countries), rows)],
            "latency_ms": rng.integers(0, 5_000, rows, dtype=np.int32),
            "amount": rng.integers(0, 100_000, rows) / 100,
            "url": [f"/products/item/{n}" for n in rng.integers(0, 10**10, rows)],
        }
    )


def write_events(folder: Path, rows: int, files: int, partitions: int | None = None) -> None:
    rng = np.random.default_rng(0)
    in_each, users = rows // files, max(1, rows // ROWS_PER_USER)
    for part in range(files):
        parent = folder / f"day={part * partitions // files}" if partitions else folder
        parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(events(rng, part * in_each, in_each, users), parent / f"part-{part:05}.parquet")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--files", type=int, default=20)
    args = parser.parse_args()

    write_events(args.folder, args.rows, args.files)


if __name__ == "__main__":
    main()
