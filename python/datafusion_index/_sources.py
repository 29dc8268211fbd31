"""What `register` takes besides a path: other libraries' frames and tables.

A library that has not been imported cannot have made the object, so none is imported here.
"""

import sys
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

import pyarrow as pa

from . import _locations
from .errors import InvalidError

#: pyiceberg's properties, and the storage options that mean the same.
_ICEBERG_OPTIONS = {
    f"{prefix}.{name.replace('_', '-')}": name
    for prefix in ("client", "s3")
    for name in ("endpoint", "region", "access_key_id", "secret_access_key", "session_token")
} | {"s3.anonymous": "skip_signature"}

#: What pyarrow raises for values that it cannot convert.
_REFUSALS = (pa.ArrowException, ValueError, OverflowError)


@dataclass
class StoredTable:
    """Another library's table, as the arguments of `register`."""

    location: str
    format: str
    options: Mapping[str, object] = field(default_factory=dict)
    storage_options: Mapping[str, object] = field(default_factory=dict)


def _is_a(source: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(source, getattr(sys.modules[module], name))


def stored_table(source: Any) -> StoredTable | None:
    if _is_a(source, "deltalake", "DeltaTable"):
        storage = getattr(source, "_storage_options", None) or {}
        newest = type(source)(source.table_uri, storage_options=storage).version()
        pinned = {} if source.version() == newest else {"version": source.version()}
        url = source.table_uri
        return StoredTable(_relative_if_below(url), "delta", pinned, _locations.known_options(url, storage))
    if _is_a(source, "pyiceberg.table", "Table"):
        properties = source.io.properties
        storage = {ours: properties[theirs] for theirs, ours in _ICEBERG_OPTIONS.items() if theirs in properties}
        if str(storage.get("endpoint")).startswith("http://"):
            storage["allow_http"] = True
        location = source.metadata_location
        return StoredTable(location, "iceberg", storage_options=_locations.known_options(location, storage))
    return None


def _relative_if_below(url: str) -> str:
    """The path of a table below the current folder, so that a catalog can move with it. Any other keeps its URL."""
    path = Path(url2pathname(urlparse(url).path))
    is_below = url.startswith("file:///") and path.is_relative_to(Path.cwd())
    return f"./{path.relative_to(Path.cwd())}" if is_below else url


def rows_of(source: Any) -> pa.Table | None:
    """The rows of a frame, or `None` if `source` is none."""
    try:
        if _is_a(source, "pandas", "DataFrame"):
            table = _from_pandas(source)
        elif _is_a(source, "polars", "DataFrame") or _is_a(source, "polars", "LazyFrame"):
            table = _from_polars(source.lazy().collect())
        elif hasattr(source, "__arrow_c_stream__") or hasattr(source, "__arrow_c_array__"):
            table = pa.table(source)
        else:
            return None
    except InvalidError:
        raise
    except _REFUSALS as error:
        raise InvalidError(f"this is no table of Arrow's types ({error}): cast or drop the column") from error
    for position, column in enumerate(table.schema):
        # DataFusion cannot join on a dictionary of integers, which is what pandas' categories of ids are.
        if pa.types.is_dictionary(column.type) and pa.types.is_integer(column.type.value_type):
            table = table.set_column(position, column.name, table[position].cast(column.type.value_type))
    # pandas' own metadata would describe the frames that queries return, wrongly.
    return table.replace_schema_metadata()


def _from_polars(frame: Any) -> pa.Table:
    """Polars would hand over the addresses of Python objects, so those are converted from their values."""
    objects = [name for name, dtype in frame.schema.items() if dtype == sys.modules["polars"].Object]
    table = frame.to_arrow()
    for name in objects:
        table = table.set_column(frame.get_column_index(name), name, _column(name, frame[name].to_list(), True))
    return table


def _from_pandas(frame: Any) -> pa.Table:
    """A named index becomes a column. The rows are copied, since pyarrow would share numbers that can change."""
    frame = frame.reset_index() if any(frame.index.names) and not set(frame.index.names) & set(frame) else frame.copy()
    columns = [_column(name, values, values.dtype == object) for name, values in frame.items()]
    return pa.Table.from_arrays(columns, [str(name) for name in frame])


def _column(name: object, values: Any, has_objects: bool) -> pa.Array | pa.ChunkedArray:
    try:
        if has_objects and any(isinstance(value, uuid.UUID) for value in islice(filter(_is_present, values), 1)):
            as_bytes = [value.bytes if isinstance(value, uuid.UUID) else value for value in values]
            return pa.ExtensionArray.from_storage(pa.uuid(), pa.array(as_bytes, pa.binary(16), from_pandas=True))
        return pa.array(values, from_pandas=True)
    except _REFUSALS as error:
        raise InvalidError(f"the column {name} has no one type of Arrow's ({error}): cast or drop it") from error


def _is_present(value: object) -> bool:
    return value is not None and not isinstance(value, float) and not _is_a(value, "pandas.api.typing", "NAType")
