"""Converts query parameters to Arrow, for the types that the native module leaves to pyarrow."""

import datetime
import decimal
import sys
import uuid
from collections.abc import Iterable, Mapping

import pyarrow as pa


def array_of_one(value: object) -> pa.Array:
    if isinstance(value, pa.Scalar):
        return pa.repeat(value, 1)
    if isinstance(value, pa.Array):
        items = value
    elif hasattr(value, "__arrow_c_stream__"):
        items = pa.chunked_array(value).combine_chunks()
    elif isinstance(value, Iterable) and not isinstance(value, Mapping | bytearray | memoryview):
        items = _array(list(value))
    else:
        return _array([value])
    return pa.ListArray.from_arrays([0, len(items)], items)


def _array(values: list[object]) -> pa.Array:
    """An array of the type that pyarrow infers, or of a wider type if that cannot hold the values."""
    values = [value.bytes if isinstance(value, uuid.UUID) else value for value in values]
    if pandas := sys.modules.get("pandas"):
        values = [None if value is pandas.NA or value is pandas.NaT else value for value in values]
    if numpy := sys.modules.get("numpy"):
        # pyarrow has no unit coarser than a second.
        coarse = [numpy.dtype(f"datetime64[{unit}]") for unit in "YMWDhm"]
        values = [
            item.item() if isinstance(item, numpy.datetime64) and item.dtype in coarse else item for item in values
        ]
    try:
        array = pa.array(values)
    except OverflowError:
        if all(value is None or (isinstance(value, int) and 0 <= value < 2**64) for value in values):
            return pa.array(values, pa.uint64())
        return pa.array([decimal.Decimal(value) if isinstance(value, int) else value for value in values])
    if any(isinstance(value, datetime.datetime) and getattr(value, "nanosecond", 0) for value in values):
        return pa.array(values, pa.timestamp("ns", array.type.tz))
    if any(isinstance(value, datetime.timedelta) and getattr(value, "nanoseconds", 0) for value in values):
        return pa.array(values, pa.duration("ns"))
    return array
