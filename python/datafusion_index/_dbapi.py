"""The constants, type objects and constructors that PEP 249 asks of a module."""

import datetime
from collections.abc import Callable

import pyarrow as pa

apilevel = "2.0"
#: Threads can share the module and a connection, and not a cursor.
threadsafety = 2
paramstyle = "qmark"


_INTEGERS = {8: "TINYINT", 16: "SMALLINT", 32: "INTEGER", 64: "BIGINT"}
_is = pa.types
#: Polars reads a column's type from these names. It would take `STRUCT` for a kind of string.
_NAMES: dict[str, tuple[Callable[[pa.DataType], bool], ...]] = {
    "VARCHAR": (_is.is_string, _is.is_large_string, _is.is_string_view),
    "BLOB": (_is.is_binary, _is.is_large_binary, _is.is_binary_view, _is.is_fixed_size_binary),
    "BOOLEAN": (_is.is_boolean,),
    "DOUBLE": (_is.is_float64,),
    "FLOAT4": (_is.is_floating,),
    "DECIMAL": (_is.is_decimal,),
    "DATE": (_is.is_date,),
    "TIME": (_is.is_time,),
    "TIMESTAMP": (lambda type: _is.is_timestamp(type) and type.tz is None,),
    "TIMESTAMPTZ": (_is.is_timestamp,),
    "DURATION": (_is.is_duration,),
    "UUID": (pa.uuid().equals,),
    "LIST": (_is.is_list, _is.is_large_list, _is.is_fixed_size_list),
    "ROW": (_is.is_struct,),
    "MAP": (_is.is_map,),
}


def type_code(type: pa.DataType) -> str:
    """The SQL name of a column's type, for `Cursor.description`."""
    if _is.is_dictionary(type):
        return type_code(type.value_type)
    if _is.is_integer(type):
        return ("U" if _is.is_unsigned_integer(type) else "") + _INTEGERS[type.bit_width]
    return next((name for name, tests in _NAMES.items() if any(test(type) for test in tests)), "OTHER")


class _TypeObject:
    """Compares equal to each `type_code` of one family."""

    def __init__(self, *codes: str) -> None:
        self._codes = codes

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, str) and other in self._codes)

    def __hash__(self) -> int:
        return id(self)


STRING = _TypeObject("VARCHAR")
BINARY = _TypeObject("BLOB")
NUMBER = _TypeObject(*(sign + name for sign in ("", "U") for name in _INTEGERS.values()), "DOUBLE", "FLOAT4", "DECIMAL")
DATETIME = _TypeObject("DATE", "TIME", "TIMESTAMP", "TIMESTAMPTZ")
ROWID = _TypeObject()

Date = datetime.date
Time = datetime.time
Timestamp = datetime.datetime
Binary = bytes
DateFromTicks = datetime.date.fromtimestamp
TimestampFromTicks = datetime.datetime.fromtimestamp


def TimeFromTicks(ticks: float) -> datetime.time:
    """The local time of day, this many seconds after the epoch."""
    return datetime.datetime.fromtimestamp(ticks).time()
