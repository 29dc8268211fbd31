"""The rows of a statement."""

import html
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from . import _native
from ._async import in_thread
from .errors import ClosedError

if TYPE_CHECKING:
    import pandas
    import polars

Row = tuple[Any, ...]


def batches_of(stream: _native.Stream, wait_for_more: bool = False) -> Iterator[pa.RecordBatch]:
    while batches := stream.next_batches(wait_for_more):
        yield from batches


def table_of(stream: _native.Stream) -> pa.Table:
    batches = list(batches_of(stream, wait_for_more=True))
    return pa.Table.from_batches(batches, None if batches else stream.schema)


class Frames(ABC):
    """The frames that can be made of a pyarrow table."""

    @abstractmethod
    def to_arrow(self) -> pa.Table: ...

    def to_pandas(self) -> "pandas.DataFrame":
        """The rows as a pandas frame, as pyarrow converts them. A UUID is a `uuid.UUID`."""
        table = self.to_arrow()
        frame = table.to_pandas()
        for position, column in enumerate(table.columns):
            if column.type == pa.uuid():
                frame.isetitem(position, column.to_pylist())
        return frame

    def to_polars(self) -> "polars.DataFrame":
        """The rows as a Polars frame."""
        import polars

        return polars.DataFrame(polars.from_arrow(self.to_arrow(), rechunk=False))


class Result(Frames):
    """The rows of a statement.

    A query runs each time that its result is read, on the files as they then are, and holds no rows in between.
    Any other statement has already run, and its result can be read again at no risk.
    """

    def __init__(self, query: _native.Query) -> None:
        self._query = query
        self._cursor: Iterator[Row] | None = None

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return self._query.columns

    def __iter__(self) -> Iterator[Row]:
        """Stream the rows as tuples."""
        stream = self._query.start()
        while rows := stream.next_tuples(False):
            yield from rows

    def fetchone(self) -> Row | None:
        """The first row, on the next call the second, and after the last `None`."""
        self._cursor = self._cursor or iter(self)
        return next(self._cursor, None)

    def fetchmany(self, size: int = 1) -> list[Row]:
        """As `fetchone`, for up to `size` rows."""
        self._cursor = self._cursor or iter(self)
        return list(islice(self._cursor, size))

    def fetchall(self) -> list[Row]:
        """All rows as tuples, less any that `fetchone` or `fetchmany` has returned."""
        if self._cursor:
            return list(self._cursor)
        stream, rows = self._query.start(), []
        while more := stream.next_tuples(True):
            rows += more
        return rows

    def to_reader(self) -> pa.RecordBatchReader:
        """Stream the rows as Arrow batches, with no copy."""
        stream = self._query.start()
        return pa.RecordBatchReader.from_batches(stream.schema, batches_of(stream))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Stream the rows to any library that takes Arrow's PyCapsule interface."""
        return self.to_reader().__arrow_c_stream__(requested_schema)

    def to_arrow(self) -> pa.Table:
        """All rows as a pyarrow table, with no copy."""
        return table_of(self._query.start())

    async def fetchall_async(self) -> list[Row]:
        """As `fetchall`, without blocking the event loop. Cancelling the task cancels the query."""
        return await in_thread(self.fetchall)

    async def to_arrow_async(self) -> pa.Table:
        """As `to_arrow`, without blocking the event loop. Cancelling the task cancels the query."""
        return await in_thread(self.to_arrow)

    def __repr__(self) -> str:
        try:
            preview = self._query.preview()
        except ClosedError:
            return "<datafusion_index.Result of a closed connection>"
        return f"{preview.text}\n{_caption(preview)}".lstrip("\n")

    def _repr_html_(self) -> str | None:
        try:
            preview = self._query.preview()
        except ClosedError:
            return None
        if not preview.names:
            return None
        style = "white-space: pre-wrap; text-align: left"
        head = "".join(f'<th style="{style}">{html.escape(name)}</th>' for name in preview.names)
        rows = ("".join(f'<td style="{style}">{html.escape(cell)}</td>' for cell in row) for row in preview.rows)
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table><p>{_caption(preview)}</p>"


def _caption(preview: _native.Preview) -> str:
    count = len(preview.rows)
    if not preview.names and not count:
        return "Done."
    return f"The first {count} rows" if preview.has_more else f"{count} row{'' if count == 1 else 's'}"
