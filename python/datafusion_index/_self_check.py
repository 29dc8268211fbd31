"""Checks that the installed pyarrow or Polars serializes filters in the way that we read them.

Neither promises its format, and a misread filter would drop rows. Any release can change it, so the check goes by what
is read from some known filters, and not by version numbers.
"""

import datetime
import decimal
import operator
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any

import pyarrow as pa

from ._conditions import Condition, Field, all_of, any_of
from .errors import _warn

#: A library's expression, and the condition that it means.
KnownFilter = tuple[Any, Condition | None]

_VALUES = {
    "integer": 3,
    "text": "a",
    "bytes": b"a",
    "decimal": decimal.Decimal("1.25"),
    "date": datetime.date(2026, 3, 1),
    "time": datetime.time(12, 30),
    "duration": datetime.timedelta(seconds=90),
    "timestamp": datetime.datetime(2026, 3, 1, 12, 30),
}
SCHEMA = pa.schema([(name, pa.scalar(value).type) for name, value in _VALUES.items()])
INTEGER, TEXT = Field(["integer"], pa.int64()), Field(["text"], pa.string())


def common_filters(column: Callable[[str], Any]) -> Iterator[KnownFilter]:
    """Filters that both libraries write alike: literals of many types, each comparison, AND, OR, NOT and IS NULL."""
    for name, value in _VALUES.items():
        yield column(name) == value, Field([name], SCHEMA.field(name).type).compare("=", pa.array([value]))
    integer, three = column("integer"), pa.array([3])
    tests = {"!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
    for test, apply in tests.items():
        yield apply(integer, 3), INTEGER.compare(test, three)
    parts = [INTEGER.compare("<", three), INTEGER.is_null(negated=False)]
    yield (integer < 3) & integer.is_null(), all_of(parts)
    yield (integer < 3) | integer.is_null(), any_of(parts)
    yield ~(integer < 3), INTEGER.compare(">=", three)


def check_reader(
    library: ModuleType, read: Callable[[Any, pa.Schema], Condition | None], filters: Iterable[KnownFilter]
) -> bool:
    """Whether `read` can be trusted with the filters of `library`. Warns if not."""
    try:
        results = [(expression, read(expression, SCHEMA), expected) for expression, expected in filters]
        # A filter that is not recognised is left to the engine, which loses no rows.
        misread = [expression for expression, found, expected in results if found is not None and found != expected]
        if not misread and any(found is not None for _, found, _ in results):
            return True
        cause = f"it misreads {misread[0]}" if misread else "it recognises none"
    except Exception as error:
        cause = repr(error)
    name = library.__name__
    _warn(
        f"datafusion-index cannot read the filters of {name} {library.__version__} ({cause}), so they use no index and "
        f"scan the whole table; results are still right: upgrade datafusion-index, install another version of {name}, "
        "or query with db.sql"
    )
    return False
