"""Write one table as pyarrow and DuckDB do, in several ways, into the given folder."""

import sys
from pathlib import Path

import duckdb
import pyarrow.parquet as pq

ROWS = """
SELECT range AS id,
       CASE WHEN range % 7 > 0 THEN md5(range::VARCHAR) END AS trace,
       'country-' || range % 50 AS country,
       (range % 1000 / 8)::DECIMAL(20, 3) AS amount,
       CASE WHEN range % 1000 > 10 THEN range % 3 = 0 END AS flag,
       TIMESTAMP '2026-01-01' + INTERVAL (range) SECOND AS ts,
       [range, NULL] AS list
FROM range(30000)
"""

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
rows = duckdb.sql(ROWS)
rows.write_parquet(str(folder / "duckdb.parquet"))
rows.write_parquet(str(folder / "duckdb_zstd.parquet"), compression="zstd", row_group_size=10_000)
table = pq.read_table(folder / "duckdb.parquet")
pq.write_table(table, folder / "pyarrow.parquet")
pq.write_table(table, folder / "pyarrow_v2.parquet", data_page_version="2.0", dictionary_pagesize_limit=100_000)
pq.write_table(table, folder / "pyarrow_int96.parquet", use_deprecated_int96_timestamps=True, compression="gzip")
