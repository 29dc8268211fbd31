"""Connections, and their statements."""

import os
from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import Literal, Self

from . import _locations, _native
from ._result import Result
from ._table import Table
from .errors import InvalidError

Parameters = Sequence[object] | Mapping[str, object]
_TEXT = (str, bytes)


def connect(
    *,
    memory_limit: int | str | None = None,
    threads: int | None = None,
    settings: Mapping[str, object] | None = None,
) -> "Connection":
    """Start a session in this process. It has no tables until you `register` them.

    Args:
        memory_limit: What queries and index builds may take, as bytes or as in `"4GB"`. By default there is no limit.
        threads: How many work at once. By default, one for each core.
        settings: Anything that `SET` takes, such as `{"index.max_staleness": "5s"}`.
    """
    native = _native.Connection(None if memory_limit is None else str(memory_limit).replace(" ", ""), threads)
    for name, value in (settings or {}).items():
        native.set(name, _locations.text_of(value))
    return Connection(native)


class Connection:
    """A session with its tables, settings and cache. `connect` makes one, and threads can share it."""

    def __init__(self, native: _native.Connection) -> None:
        self._native = native

    def register(
        self,
        name: str,
        source: str | os.PathLike[str],
        *,
        format: Literal["parquet", "delta", "iceberg"] | None = None,
        storage_options: Mapping[str, object] | None = None,
        options: Mapping[str, object] | None = None,
    ) -> None:
        """Make `source` the table `name`, in place of any table of that name. Its indexes are found by themselves.

        Args:
            name: A plain word is folded to lower case, as in SQL. Anything else is kept, and needs quotes in SQL.
            source: The path or URL of a Parquet file, a glob, a folder with or without Hive partitions, a Delta
                table, or an Iceberg table or its `metadata.json`.
            format: Only to overrule what `source` is seen to be.
            storage_options: For its bucket, such as `region`, `endpoint`, `access_key_id` and `secret_access_key`.
            options: Those of `CREATE EXTERNAL TABLE`, such as `version`, `snapshot` or `catalog.uri`.
        """
        if not name:
            raise InvalidError("the table's name is empty: give it one")
        if format is not None and format.lower() not in ("parquet", "delta", "iceberg"):
            raise InvalidError(f"{format!r} is not a format: use 'parquet', 'delta' or 'iceberg', or leave it out")
        location = _locations.location(source)
        every_option = _locations.table_options(options or {}) | _locations.store_options(
            location, storage_options or {}
        )
        self._native.register(name, location, format and format.upper(), every_option)

    def sql(self, statement: str, parameters: Parameters | None = None) -> Result:
        """Run one statement. A query is only planned, and runs when its result is read. Anything else runs at once.

        Args:
            statement: DataFusion's SQL, or an index statement such as `CREATE INDEX`.
            parameters: A list for `$1` or `?`, or a dict for `$name`.
        """
        if parameters is None:
            return self._run(statement, ())
        return self._run(self._native.prepare(statement, check=False), parameters)

    def prepare(self, statement: str) -> "PreparedStatement":
        """Check a statement now, to `execute` it later with any parameters."""
        return PreparedStatement(self, statement, self._native.prepare(statement, check=True))

    def table(self, name: str) -> Table:
        """The table or view of this name, for DuckDB, Polars or datafusion-python."""
        return Table(name, self._native.table(name))

    def close(self) -> None:
        """Cancel what is running, and give back the threads and the cache. Tables and results end with it."""
        self._native.close()

    @property
    def closed(self) -> bool:
        """Whether it has been closed, or was opened before the process forked."""
        return self._native.closed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<datafusion_index.Connection, {'closed' if self.closed else 'open'}>"

    def _run(self, statement: str | _native.Prepared, parameters: Parameters) -> Result:
        if isinstance(parameters, _TEXT) or not hasattr(parameters, "__getitem__"):
            raise TypeError(f"parameters must be a list or a dict, as in [{parameters!r}]")
        return Result(self._native.execute(statement, parameters))


class PreparedStatement:
    """A statement that `Connection.prepare` has checked. Each execution sees the tables and settings of its time."""

    def __init__(self, connection: Connection, statement: str, prepared: _native.Prepared) -> None:
        self._connection = connection
        self._statement = statement
        self._prepared = prepared

    def execute(self, parameters: Parameters = ()) -> Result:
        """As `Connection.sql`, with a list for `$1` or `?`, or a dict for `$name`."""
        return self._connection._run(self._prepared, parameters)

    def __repr__(self) -> str:
        return f"<datafusion_index.PreparedStatement {self._statement!r}>"
