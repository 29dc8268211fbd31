"""The benchmark's tables, made on first use, and its workloads."""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from make_documents import write_documents, write_wide_rows
from make_events import write_events
from make_logs import write_logs, write_source
from make_shop import write_shop
from systems import Session, remove_indexes

WARM_UP = 100
QUERIES = 400
STAR_TABLES = ["web_sales", "date_dim", "web_page", "customer"]


@dataclass(frozen=True)
class Workload:
    name: str
    table: str
    key: str
    columns: str = "*"
    condition: str = ""
    covers: bool = False

    def create(self, options: str = "") -> str:
        include = f"INCLUDE ({self.columns})" if self.covers else ""
        return f"CREATE INDEX i ON t ({self.key}) {include} {options} {self.where()}"

    def where(self) -> str:
        return f"WHERE {self.condition}" if self.condition else ""

    def keys(self, folder: Path, count: int) -> list[int | str]:
        """Keys from all over the table, in no order and with none twice."""
        rows = f"SELECT {self.key} AS key FROM '{folder}/**/*.parquet' {self.where()} ORDER BY hash(key)"
        query = f"SELECT DISTINCT key FROM ({rows} LIMIT {count * 200}) ORDER BY hash(key) LIMIT {count}"
        return [key for (key,) in duckdb.execute(query).fetchall()]

    def filters(self, folder: Path, count: int = QUERIES) -> list[str]:
        conditions = (f"{self.key} = {key!r}" for key in self.keys(folder, count))
        return [" AND ".join(filter(None, [condition, self.condition])) for condition in conditions]

    def queries(self, filters: list[str]) -> list[str]:
        return [f"SELECT {self.columns} FROM t WHERE {condition}" for condition in filters]


NEEDLE = Workload("needle", "events", "trace_id")
TEN_ROWS = Workload("ten rows", "events", "user_id")
COVERED = Workload("covered", "events", "user_id", "ts, amount", covers=True)
PARTIAL = Workload("partial", "events", "user_id", "ts, url", "status = 'error'", covers=True)
TPCH = Workload("tpch", "tpch/lineitem", "l_partkey", "l_orderkey, l_quantity, l_extendedprice")
WORKLOADS = [NEEDLE, TEN_ROWS, COVERED, PARTIAL, TPCH]


@dataclass(frozen=True)
class Bench:
    """The timer program, the shell, and the folder that holds the tables."""

    timer: Path
    shell: Path
    root: Path

    def table(self, name: str) -> Path:
        """The table's folder, with no index in it."""
        makers: dict[str, Callable[[Path], object]] = {
            "events": lambda folder: write_events(folder, 10_000_000, 20),
            "events_10x": lambda folder: write_events(folder, 100_000_000, 200),
            "events_hive_20": lambda folder: write_events(folder, 10_000_000, 20, partitions=20),
            "events_hive_200": lambda folder: write_events(folder, 10_000_000, 200, partitions=200),
            "events_hive_2000": lambda folder: write_events(folder, 10_000_000, 2000, partitions=200),
            "events_hive": lambda folder: write_events(folder, 10_000_000, 20_000, partitions=200),
            "logs": lambda folder: write_logs(folder, 5_000_000, 20),
            "logs_10x": lambda folder: write_logs(folder, 50_000_000, 200),
            "source": write_source,
            "tpcds": write_star,
            "events_duckdb": self.rewrite_with_duckdb,
            "events_datafusion": lambda folder: self.rewrite_with_datafusion("events", folder),
            "events_datafusion_10x": lambda folder: self.rewrite_with_datafusion("events_10x", folder),
            "events_polars": self.rewrite_with_polars,
            **dict.fromkeys(["shop/customers", "shop/orders", "shop/items"], lambda folder: write_shop(folder.parent)),
            "documents": write_documents,
            "wide": write_wide_rows,
            "strings_20k": lambda folder: write_strings(folder, rows=2_500, length=20_000),
            "strings_1m": lambda folder: write_strings(folder, rows=400, length=1_000_000),
            "tiny_row_groups": lambda folder: write_strings(folder, rows=100_000, length=20, row_group_rows=10),
            "columns_1000": write_wide,
            "tpch/lineitem": lambda folder: subprocess.check_call(
                [
                    "tpchgen-cli",
                    "parquet",
                    "-s",
                    "3",
                    "--tables=lineitem",
                    "--parts=16",
                    f"--output-dir={folder.parent}",
                ]
            ),
        }
        folder = self.root / name
        if not folder.exists():
            makers[name](folder)
        remove_indexes(folder)
        return folder

    def rewrite_with_duckdb(self, folder: Path) -> None:
        folder.mkdir()
        for file in self.table("events").iterdir():
            duckdb.sql(f"COPY (FROM '{file}') TO '{folder / file.name}'")

    def rewrite_with_polars(self, folder: Path) -> None:
        folder.mkdir()
        for file in self.table("events").iterdir():
            pl.read_parquet(file).write_parquet(folder / file.name)

    def rewrite_with_datafusion(self, table: str, folder: Path) -> None:
        with Session(self.timer, self.table(table), stock=True) as session:
            for file in self.table(table).iterdir():
                session.run(f"CREATE OR REPLACE EXTERNAL TABLE one STORED AS PARQUET LOCATION '{file}'")
                session.run(f"COPY one TO '{folder / file.name}'")


def write_star(folder: Path) -> None:
    """A folder for each table, from TPC-DS at scale 10."""
    for table in STAR_TABLES:
        options = ["-s", "10", f"--tables={table}", f"--output-dir={folder / table}"]
        subprocess.check_call(["tpcgen-cli", "tpcds", "parquet", *options])


def write_strings(folder: Path, rows: int, length: int, row_group_rows: int | None = None) -> None:
    """One file of a key `k` and random strings `w`."""
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    strings = [random.bytes(length // 2).hex() for _ in range(rows)]
    table = pa.table({"k": random.permutation(rows), "w": strings})
    pq.write_table(table, folder / "0.parquet", row_group_size=row_group_rows)


def write_wide(folder: Path) -> None:
    """One file of 100 rows: a key `k`, strings `w`, and 998 columns of numbers."""
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    numbers = {f"c{column}": random.integers(0, 10**6, 100) for column in range(998)}
    pq.write_table(pa.table({"k": range(100), "w": [str(row) for row in range(100)], **numbers}), folder / "0.parquet")
