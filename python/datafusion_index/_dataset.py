"""A table as a pyarrow dataset, the interface through which DuckDB pushes down filters."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.fs

from . import _native
from ._arrow_filter import Filter, can_read_filters, read_filter
from ._result import batches_of
from ._schema import cast_batch, engine_schema

Columns = Sequence[str] | Mapping[str, pc.Expression]

_NO_FRAGMENTS = "a dataset of datafusion-index has no fragments: read it with scanner() or to_table()"


class IndexedDataset(ds.UnionDataset):  # type: ignore[misc]
    """Everything that goes through `scanner` works, such as `to_table`, `to_batches`, `head` and `count_rows`."""

    def __init__(self, table: _native.Table, filter: pc.Expression | None = None) -> None:
        schema = pa.schema([_without_views(field) for field in engine_schema(table)])
        # pyarrow's C++ cannot call back into this class. The dataset that it sees must fail, not look empty.
        format, nowhere = ds.ParquetFileFormat(), pyarrow.fs._MockFileSystem()
        unreadable = ds.FileSystemDataset([format.make_fragment(_NO_FRAGMENTS, nowhere)], schema, format, nowhere)
        super().__init__(schema, [unreadable])
        self._table = table
        self._filter = filter
        can_read_filters()  # Any warning should come here, and not on one of DuckDB's threads.

    def scanner(self, columns: Columns | None = None, filter: pc.Expression | None = None, **_: Any) -> "Scanner":
        """pyarrow's other options, which only tune its own reader, are ignored."""
        return Scanner(self._table, self.schema, columns, self._and_filter(filter))

    def filter(self, expression: pc.Expression) -> "IndexedDataset":
        return IndexedDataset(self._table, self._and_filter(expression))

    def count_rows(self, filter: pc.Expression | None = None, **_: Any) -> int:
        return self.scanner([], filter).count_rows()

    def get_fragments(self, filter: pc.Expression | None = None) -> NoReturn:
        raise NotImplementedError(_NO_FRAGMENTS)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a dataset of datafusion-index cannot be pickled: connect and register in the other process")

    def _and_filter(self, filter: pc.Expression | None) -> pc.Expression | None:
        if filter is None or self._filter is None:
            return self._filter if filter is None else filter
        return self._filter & filter


class Scanner:
    """Replaces pyarrow's scanner, whose threads would read ahead without bound and call Python while it exits."""

    def __init__(
        self, table: _native.Table, schema: pa.Schema, columns: Columns | None, filter: pc.Expression | None
    ) -> None:
        self._table = table
        self._columns = schema.names if columns is None else columns
        self._filter = filter
        read = Filter(None, set()) if filter is None else read_filter(filter, schema)
        self._condition = read.condition.native if read.condition else None
        self._only_selects = not isinstance(self._columns, Mapping) and set(self._columns) <= set(schema.names)
        needed = (
            {*self._columns, *read.columns} if self._only_selects and read.columns is not None else set(schema.names)
        )
        self._read = pa.schema([field for field in schema if field.name in needed])
        self.dataset_schema = schema
        # This also makes pyarrow reject a wrong column or filter at once.
        self.projected_schema = ds.InMemoryDataset([], schema).scanner(self._columns, filter).projected_schema

    def to_batches(self) -> Iterator[pa.RecordBatch]:
        for batch in batches_of(self._table.scan(self._read.names, self._condition)):
            batch = cast_batch(batch, self._read)
            if self._filter is None and self._only_selects:
                yield batch.select(self._columns)
            else:
                # DuckDB does not check the rows again.
                passing = ds.InMemoryDataset(batch).to_table(self._columns, self._filter, use_threads=False)
                yield from passing.to_batches()

    def to_reader(self) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(self.projected_schema, self.to_batches())

    def to_table(self) -> pa.Table:
        return pa.Table.from_batches(self.to_batches(), self.projected_schema)

    def count_rows(self) -> int:
        return sum(batch.num_rows for batch in self.to_batches())

    def head(self, num_rows: int) -> pa.Table:
        batches, rows = [], 0
        for batch in self.to_batches():
            batches.append(batch)
            if (rows := rows + batch.num_rows) >= num_rows:
                break
        return pa.Table.from_batches(batches, self.projected_schema).slice(0, num_rows)

    def take(self, indices: Sequence[int]) -> pa.Table:
        return self.head((pc.max(indices).as_py() or 0) + 1).take(indices)


def _without_views(field: pa.Field) -> pa.Field:
    """Replaces view types. pyarrow cannot filter them, so DuckDB pushes down no filter if a table has one."""
    type = field.type
    if pa.types.is_string_view(type):
        return field.with_type(pa.large_string())
    if pa.types.is_binary_view(type):
        return field.with_type(pa.large_binary())
    if pa.types.is_struct(type):
        return field.with_type(pa.struct([_without_views(member) for member in type]))
    if pa.types.is_list(type):
        return field.with_type(pa.list_(_without_views(type.value_field)))
    if pa.types.is_large_list(type):
        return field.with_type(pa.large_list(_without_views(type.value_field)))
    return field
