"""Secondary, partial and covering indexes for the Parquet files, Delta tables and Iceberg tables that you have.

>>> db = datafusion_index.connect()
>>> db.register("events", "data/events/")
>>> db.sql("CREATE INDEX by_user ON events (user_id)")
>>> db.sql("SELECT * FROM events WHERE user_id = $1", [7]).fetchall()

`Connection.table` brings the same indexes to DuckDB, Polars and datafusion-python.
"""

from . import _native
from ._connection import Connection, PreparedStatement, connect
from ._cursor import Cursor
from ._dbapi import (
    BINARY,
    DATETIME,
    NUMBER,
    ROWID,
    STRING,
    Binary,
    Date,
    DateFromTicks,
    Time,
    TimeFromTicks,
    Timestamp,
    TimestampFromTicks,
    apilevel,
    paramstyle,
    threadsafety,
)
from ._result import Result
from ._table import Table
from .errors import (
    AlreadyExistsError,
    ClosedError,
    DamagedError,
    DatabaseError,
    DataError,
    Error,
    IndexWarning,
    IntegrityError,
    InterfaceError,
    InternalError,
    InvalidError,
    NotFoundError,
    NotSupportedError,
    OperationalError,
    ProgrammingError,
    RetryError,
    StatementTimeoutError,
    UnwritableError,
    Warning,
)

__version__ = _native.VERSION

__all__ = [
    "AlreadyExistsError",
    "BINARY",
    "Binary",
    "ClosedError",
    "Connection",
    "Cursor",
    "DATETIME",
    "DamagedError",
    "DataError",
    "DatabaseError",
    "Date",
    "DateFromTicks",
    "Error",
    "IndexWarning",
    "IntegrityError",
    "InterfaceError",
    "InternalError",
    "InvalidError",
    "NUMBER",
    "NotFoundError",
    "NotSupportedError",
    "OperationalError",
    "PreparedStatement",
    "ProgrammingError",
    "ROWID",
    "Result",
    "RetryError",
    "STRING",
    "StatementTimeoutError",
    "Table",
    "Time",
    "TimeFromTicks",
    "Timestamp",
    "TimestampFromTicks",
    "UnwritableError",
    "Warning",
    "apilevel",
    "connect",
    "paramstyle",
    "threadsafety",
]
