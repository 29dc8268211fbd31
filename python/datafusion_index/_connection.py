"""Connections, and their statements."""

import os
from collections.abc import Iterable, Mapping, Sequence
from types import TracebackType
from typing import Literal, Self

import pyarrow as pa

from . import _locations, _native, _sources
from ._async import in_thread
from ._cursor import Cursor, Parameters
from ._result import Result
from ._table import Table
from .errors import ClosedError, InvalidError

_TEXT = (str, bytes)


def connect(
    *,
    catalog: str | os.PathLike[str] | None = None,
    read_only: bool = False,
    memory_limit: int | str | None = None,
    threads: int | None = None,
    settings: Mapping[str, object] | None = None,
) -> "Connection":
    """Start a session in this process. It has the tables of its catalog, and those that you `register`.

    Args:
        catalog: A file of SQL in which tables, views and `index.*` settings are remembered. The first of them makes it.
        read_only: Refuse whatever would write a file. Tables, views and settings then hold for this session alone.
        memory_limit: What queries and index builds may take, as bytes or as in `"4GB"`. By default there is no limit.
        threads: How many work at once. By default, one for each core.
        settings: Anything that `SET` takes, such as `{"index.max_staleness": "5s"}`.
    """
    size = None if memory_limit is None else str(memory_limit).replace(" ", "")
    path = None if catalog is None else os.path.expanduser(os.fsdecode(catalog))
    native = _native.Connection(size, threads, path, bool(read_only))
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
        source: object,
        *,
        format: Literal["parquet", "delta", "iceberg"] | None = None,
        storage_options: Mapping[str, object] | None = None,
        options: Mapping[str, object] | None = None,
        schema: pa.Schema | None = None,
        partitioned_by: Sequence[str] = (),
    ) -> None:
        """Make `source` the table `name`, in place of any table of that name. Its indexes are found by themselves.

        Args:
            name: A plain word is folded to lower case, as in SQL. Anything else is kept, and needs quotes in SQL.
            source: The path or URL of a Parquet file, a glob, a folder with or without Hive partitions, a Delta
                table, or an Iceberg table or its `metadata.json`. Or a list of Parquet files, a `DeltaTable`, or a
                pyiceberg table. Or a pandas, Polars or Arrow frame, whose present rows are held in memory.
            format: Only to overrule what `source` is seen to be.
            storage_options: For its bucket, such as `region`, `endpoint`, `access_key_id` and `secret_access_key`.
            options: Those of `CREATE EXTERNAL TABLE`, such as `version`, `snapshot` or `catalog.uri`.
            schema: The columns of Parquet files. The folder may then still be empty.
            partitioned_by: The columns of `schema` that are in the names of Hive partition folders.
        """
        if not name:
            raise InvalidError("the table's name is empty: give it one")
        if format is not None and format.lower() not in ("parquet", "delta", "iceberg"):
            raise InvalidError(f"{format!r} is not a format: use 'parquet', 'delta' or 'iceberg', or leave it out")
        if schema is not None and not isinstance(schema, pa.Schema):
            raise TypeError("schema must be a pyarrow schema, as in pa.schema({'id': pa.int64()})")
        if (rows := _sources.rows_of(source)) is not None:
            if format or storage_options or options or schema is not None or partitioned_by:
                raise InvalidError("a frame has its own columns, and lies in no store: leave out the keywords")
            return self._native.register_rows(name, rows)
        stored = _sources.stored_table(source)
        locations = _locations.locations(stored.location if stored else source)
        every_option: dict[str, str] = {}
        for table, store in (
            (stored.options, stored.storage_options) if stored else ({}, {}),
            (options, storage_options),
        ):
            every_option |= _locations.table_options(table or {}) | _locations.store_options(locations[0], store or {})
        chosen = format or (stored.format if stored else None)
        files: _native.Files = {
            "locations": locations,
            "format": chosen and chosen.upper(),
            "options": every_option,
            "schema": schema,
            "partitioned_by": [partitioned_by] if isinstance(partitioned_by, str) else list(partitioned_by),
        }
        self._native.register(name, files)

    def sql(self, statement: str, parameters: Parameters | None = None) -> Result:
        """Run one statement. A query is only planned, and runs when its result is read. Anything else runs at once.

        Args:
            statement: DataFusion's SQL, or an index statement such as `CREATE INDEX`.
            parameters: A list for `$1` or `?`, or a dict for `$name`.
        """
        return Result(self._query(statement, parameters))

    async def sql_async(self, statement: str, parameters: Parameters | None = None) -> Result:
        """As `sql`, without blocking the event loop. It suits an index statement, or a table in a bucket."""
        return await in_thread(lambda: self.sql(statement, parameters))

    def cursor(self) -> Cursor:
        """A PEP 249 cursor."""
        if self.closed:
            raise ClosedError("the connection is closed: call datafusion_index.connect() for a new one")
        return Cursor(self._query)

    def execute(self, statement: str, parameters: Parameters | None = None) -> Cursor:
        """Run a statement on a new cursor, and return that."""
        return Cursor(self._query).execute(statement, parameters)

    def executemany(self, statement: str, all_parameters: Iterable[Parameters]) -> Cursor:
        """As `Cursor.executemany`, on a new cursor."""
        return Cursor(self._query).executemany(statement, all_parameters)

    def commit(self) -> None:
        """Does nothing, since each statement takes effect by itself."""

    def rollback(self) -> None:
        """Does nothing, since there is no transaction. A statement that has succeeded is not undone."""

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

    def _query(self, statement: str, parameters: Parameters | None) -> _native.Query:
        if parameters is None:
            return self._native.execute(statement, ())
        return self._run(self._native.prepare(statement, check=False), parameters)

    def _run(self, statement: _native.Prepared, parameters: Parameters) -> _native.Query:
        if isinstance(parameters, _TEXT) or not hasattr(parameters, "__getitem__"):
            raise TypeError(f"parameters must be a list or a dict, as in [{parameters!r}]")
        return self._native.execute(statement, parameters)


class PreparedStatement:
    """A statement that `Connection.prepare` has checked. Each execution sees the tables and settings of its time."""

    def __init__(self, connection: Connection, statement: str, prepared: _native.Prepared) -> None:
        self._connection = connection
        self._statement = statement
        self._prepared = prepared

    def execute(self, parameters: Parameters = ()) -> Result:
        """As `Connection.sql`, with a list for `$1` or `?`, or a dict for `$name`."""
        return Result(self._connection._run(self._prepared, parameters))

    def __repr__(self) -> str:
        return f"<datafusion_index.PreparedStatement {self._statement!r}>"
