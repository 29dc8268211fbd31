"""Write the benchmark's `customers`, `orders` and `items` with Polars' default settings."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

CUSTOMERS, ORDERS, ITEMS = 300_000, 3_000_000, 6_000_000


def email_of(customer: int) -> str:
    return f"user{customer}@example.com"


def write_shop(folder: Path) -> None:
    rng = np.random.default_rng(0)
    ids, notes = rng.permutation(CUSTOMERS), rng.bytes(15 * ORDERS).hex()
    tables: dict[str, dict[str, Any]] = {
        "customers": {"id": ids, "email": [email_of(n) for n in ids], "name": [f"Customer {n}" for n in ids]},
        "orders": {
            "order_id": rng.permutation(ORDERS),
            "customer_id": rng.integers(0, CUSTOMERS, ORDERS),
            "created": np.datetime64("2026-01-01", "us") + np.arange(ORDERS) * 10_000_000,
            "status": rng.choice(["new", "paid", "shipped", "returned"], ORDERS),
            "channel": rng.choice(["web", "app", "shop", "phone"], ORDERS),
            "country": np.array([f"country-{n:02}" for n in range(60)])[rng.zipf(1.5, ORDERS) % 60],
            "cents": rng.integers(100, 100_000, ORDERS),
            "note": [notes[at : at + 30] for at in range(0, 30 * ORDERS, 30)],
        },
        "items": {
            "order_id": rng.integers(0, ORDERS, ITEMS),
            "sku": rng.integers(0, 50_000, ITEMS),
            "quantity": rng.integers(1, 10, ITEMS),
        },
    }
    for name, columns in tables.items():
        (folder / name).mkdir(parents=True)
        frame = pl.DataFrame(columns)
        for part, rows in enumerate(frame.iter_slices(len(frame) // (2 if name == "customers" else 12))):
            rows.write_parquet(folder / name / f"{part:02}.parquet")
