"""Parameters of the types that the native module leaves to pyarrow."""

import datetime
import decimal

import pyarrow as pa


def array_of_one(value: object) -> pa.Array:
    if isinstance(value, int):
        # It is past a signed 64-bit integer.
        return pa.array([value], pa.uint64()) if 0 <= value < 2**64 else pa.array([decimal.Decimal(value)])
    if isinstance(value, datetime.datetime):
        if value != value:  # pandas' NaT
            return pa.nulls(1)
        if getattr(value, "nanosecond", 0):
            return pa.array([value], pa.timestamp("ns", pa.scalar(value).type.tz))
    return pa.repeat(value if isinstance(value, pa.Scalar) else pa.scalar(value), 1)
