"""Secondary, partial and covering indexes for the Parquet files, Delta tables and Iceberg tables that you have.

>>> db = datafusion_index.connect()
>>> db.register("events", "data/events/")
>>> db.sql("CREATE INDEX by_user ON events (user_id)")
>>> db.sql("SELECT * FROM events WHERE user_id = $1", [7]).fetchall()

`Connection.table` brings the same indexes to DuckDB, Polars and datafusion-python.
"""

from . import _native
from ._connection import Connection, PreparedStatement, connect
from ._result import Result
from ._table import Table
from .errors import (
    AlreadyExistsError,
    ClosedError,
    DamagedError,
    Error,
    IndexWarning,
    InvalidError,
    NotFoundError,
    RetryError,
    UnwritableError,
)

__version__ = _native.VERSION

__all__ = [
    "AlreadyExistsError",
    "ClosedError",
    "Connection",
    "DamagedError",
    "Error",
    "IndexWarning",
    "InvalidError",
    "NotFoundError",
    "PreparedStatement",
    "Result",
    "RetryError",
    "Table",
    "UnwritableError",
    "connect",
]
