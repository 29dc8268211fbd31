"""PEP 249's cursor."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import TracebackType
from typing import NamedTuple, Self

import pyarrow as pa

from . import _native
from ._dbapi import type_code
from ._result import Frames, Row, table_of
from .errors import ClosedError, InvalidError

Parameters = Sequence[object] | Mapping[str, object]


class Column(NamedTuple):
    """An item of `Cursor.description`. Its `type_code` is an SQL name, which compares equal to `STRING` or the like."""

    name: str
    type_code: str
    display_size: None = None
    internal_size: None = None
    precision: int | None = None
    scale: int | None = None
    null_ok: bool = True


def _column(field: pa.Field) -> Column:
    precision, scale = (field.type.precision, field.type.scale) if pa.types.is_decimal(field.type) else (None, None)
    return Column(field.name, type_code(field.type), precision=precision, scale=scale, null_ok=field.nullable)


class Cursor(Frames):
    """Runs one statement at a time, and streams its rows. Give each thread its own.

    Unlike a `Result`, it starts a query at once, and gives each row only once.
    """

    def __init__(self, run: Callable[[str, Parameters | None], _native.Query]) -> None:
        #: How many rows `fetchmany` gives by default.
        self.arraysize = 1
        #: The rows that the latest `INSERT` or `COPY` wrote. After any other statement it is -1.
        self.rowcount = -1
        self._run: Callable[[str, Parameters | None], _native.Query] | None = run
        self._stream: _native.Stream | None = None
        self._rows: deque[Row] = deque()

    def execute(self, statement: str, parameters: Parameters | None = None) -> Self:
        """Run a statement, with a list for `?` or `$1`, or a dict for `$name`. It waits for the first rows."""
        if self._run is None:
            raise ClosedError("the cursor is closed: call cursor() for a new one")
        self._stream, self.rowcount = None, -1
        self._rows.clear()
        query = self._run(statement, parameters)
        self._stream, self.rowcount = query.start_and_wait(), query.rows_written
        return self

    def executemany(self, statement: str, all_parameters: Iterable[Parameters]) -> Self:
        """Run a statement once for each list or dict. Each `INSERT` writes a file of its own."""
        counts = [self.execute(statement, parameters).rowcount for parameters in all_parameters]
        self.rowcount = -1 if -1 in counts else sum(counts)
        return self

    @property
    def description(self) -> list[Column] | None:
        """The columns of the latest statement, or `None` if it has none."""
        return [_column(field) for field in (self._stream.schema if self._stream else [])] or None

    def fetchone(self) -> Row | None:
        """The next row, or `None` after the last."""
        return self._rows.popleft() if self._rows or self._read() else None

    def fetchmany(self, size: int | None = None) -> list[Row]:
        """The next `size` rows, or as many as are left."""
        size = self.arraysize if size is None else size
        if size < 0:
            raise InvalidError(f"size is {size}: give zero or more, or call fetchall()")
        while len(self._rows) < size and self._read():
            pass
        return [self._rows.popleft() for _ in range(min(size, len(self._rows)))]

    def fetchall(self) -> list[Row]:
        """The rows that are left."""
        stream, rows = self._open_stream(), list(self._rows)
        self._rows.clear()
        while more := stream.next_tuples(True):
            rows += more
        return rows

    def to_arrow(self) -> pa.Table:
        """The rows as a pyarrow table, in place of fetching them."""
        if self._rows:
            raise InvalidError("some rows have been fetched as tuples: fetch the rest so too, or execute again")
        return table_of(self._open_stream())

    def close(self) -> None:
        """Cancel the query, if it has rows left."""
        self._run = self._stream = None
        self._rows.clear()

    def setinputsizes(self, sizes: object) -> None:
        """Does nothing, as PEP 249 allows."""

    def setoutputsize(self, size: int, column: int | None = None) -> None:
        """Does nothing, as PEP 249 allows."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Row:
        if (row := self.fetchone()) is None:
            raise StopIteration
        return row

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()

    def _read(self) -> bool:
        rows = self._open_stream().next_tuples(False)
        self._rows.extend(rows)
        return bool(rows)

    def _open_stream(self) -> _native.Stream:
        if self._run is None:
            raise ClosedError("the cursor is closed: call cursor() for a new one")
        if self._stream is None:
            raise InvalidError("the cursor has no rows: call execute() first")
        return self._stream
