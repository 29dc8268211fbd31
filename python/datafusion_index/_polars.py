"""A table as a Polars lazy frame."""

from collections.abc import Iterator

import polars as pl
import pyarrow as pa
from polars.io.plugins import register_io_source

from . import _native
from ._polars_filter import can_read_predicates, read_predicate
from ._result import batches_of
from ._schema import cast_batch, engine_schema


def lazy_frame(table: _native.Table) -> pl.LazyFrame:
    schema = engine_schema(table)
    no_rows = _frame(schema.empty_table())
    pushes_down = can_read_predicates()

    def scan(
        columns: list[str] | None, predicate: pl.Expr | None, n_rows: int | None, batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        # Polars applies neither `predicate` nor `n_rows` again, and `n_rows` counts rows before the predicate.
        wanted = columns or schema.names
        read = list(dict.fromkeys([*wanted, *([] if predicate is None else predicate.meta.root_names())]))
        condition = (
            read_predicate(predicate, schema) if pushes_down and predicate is not None and n_rows is None else None
        )
        read_schema = pa.schema([schema.field(name) for name in read])
        is_first = True
        for batch in batches_of(table.scan(read, condition.native if condition else None)):
            frame = _frame(cast_batch(batch.slice(0, n_rows), read_schema))
            yield (frame if predicate is None else frame.filter(predicate))[wanted]
            is_first = False
            if n_rows is not None and (n_rows := n_rows - frame.height) == 0:
                return
        if is_first:
            yield no_rows[wanted]

    return register_io_source(scan, schema=no_rows.schema)


def _frame(rows: pa.Table | pa.RecordBatch) -> pl.DataFrame:
    frame = pl.from_arrow(rows, rechunk=False)
    assert isinstance(frame, pl.DataFrame)
    return frame
