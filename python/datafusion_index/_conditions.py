"""Which part of another engine's filter we may apply.

That engine applies its whole filter again, so a condition of ours may let more rows through, but never fewer.
`None` is the condition that lets every row through.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from ._native import Condition

#: `not a < b` is `a >= b`, and so on.
NEGATED = {"=": "!=", "!=": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
#: `a < b` is `b > a`, and so on.
SWAPPED = {"=": "=", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


def both(parts: Iterable[Condition | None]) -> Condition | None:
    known = [part for part in parts if part is not None]
    return Condition.all_of(known) if known else None


def either(parts: Iterable[Condition | None]) -> Condition | None:
    known = []
    for part in parts:
        if part is None:
            return None
        known.append(part)
    return Condition.any_of(known)


@dataclass(frozen=True)
class Field:
    """A column, or a field of a struct in one. Its methods give conditions on it."""

    path: Sequence[str]
    type: pa.DataType

    @staticmethod
    def find(schema: pa.Schema, path: Sequence[str]) -> "Field | None":
        found = pa.struct(list(schema))
        for name in path:
            if not pa.types.is_struct(found) or found.get_field_index(name) < 0:
                return None
            found = found.field(name).type
        return Field(path, found)

    def is_null(self, negated: bool) -> Condition | None:
        # The engines differ on whether the fields of a NULL struct are NULL.
        if len(self.path) > 1 or _kind(self.type) is None:
            return None
        return Condition(self.path, "is not null" if negated else "is null", None)

    def compare(self, test: str, value: pa.Array, negated: bool = False) -> Condition | None:
        """`value` has one element."""
        own = self._exactly(value)
        if own is None or own.null_count:
            return None
        if _kind(self.type) == "float":
            # Where NaN compares as neither, `not x < 1` is not `x >= 1`.
            return None if negated else self._compare_floats(test, own)
        if pa.types.is_dictionary(self.type) and test not in ("=", "!="):
            return None  # An enum has an order of its own.
        return Condition(self.path, NEGATED[test] if negated else test, own)

    def is_in(self, values: pa.Array) -> Condition | None:
        own = self._exactly(values)
        if own is None:
            return None
        listed = own.drop_null()
        if _kind(self.type) == "float" and pc.any(pc.equal(listed, 0)).as_py():
            listed = pa.concat_arrays([listed, pa.array([0.0, -0.0], listed.type)])
        condition = Condition(self.path, "in", listed)
        return either([condition, self.is_null(negated=False)]) if own.null_count else condition

    def matches(self, test: str, text: pa.Array) -> Condition | None:
        """`test` is `starts with`, `ends with`, `contains`, or `matches` for a regex of Rust's."""
        own = self._exactly(text)
        return Condition(self.path, test, own) if own and _kind(self.type) == "text" else None

    def has(self, item: pa.Array) -> Condition | None:
        """The field is a list, and `item` has one element."""
        if not (pa.types.is_list(self.type) or pa.types.is_large_list(self.type)):
            return None
        items = Field(self.path, self.type.value_type)
        if _kind(items.type) not in ("text", "integer", "date") or pa.types.is_dictionary(items.type):
            return None
        own = items._exactly(item)
        return None if own is None or own.null_count else Condition(self.path, "has", own)

    def _compare_floats(self, test: str, value: pa.Array) -> Condition | None:
        def against(test: str, number: float) -> Condition:
            return Condition(self.path, test, pa.array([number], value.type))

        if test == "!=":
            return None
        if test == "=":
            return self.is_in(value)
        number = value[0].as_py()
        if test in ("<", "<="):
            return against("<=", 0.0) if number == 0 else against(test, number)
        # For Polars any NaN is the greatest, and for DataFusion one with its sign bit set is the least.
        return either([against(">=", -0.0) if number == 0 else against(test, number), against("<", -math.inf)])

    def _exactly(self, values: pa.Array) -> pa.Array | None:
        """`values` in the field's type, if that changes none of them and none is NaN."""
        own, theirs = _kind(self.type), _kind(values.type)
        if own is None or not (own == theirs or (theirs == "integer" and own in ("float", "decimal"))):
            return None
        target = pa.large_string() if pa.types.is_large_string(self.type) else pa.string()
        try:
            plain = values.cast(_decoded(values.type))
            if own == "decimal" and theirs == "integer":
                plain = plain.cast(pa.decimal128(20))
            converted = plain.cast(target if own == "text" else _decoded(self.type))
            return converted if converted.cast(plain.type).equals(plain) else None
        except pa.ArrowException:
            return None


def _decoded(type: pa.DataType) -> pa.DataType:
    return type.value_type if pa.types.is_dictionary(type) else type


def _kind(type: pa.DataType) -> str | None:
    """Types of one kind compare by value in every engine."""
    type, types = _decoded(type), pa.types
    if types.is_timestamp(type):
        return "instant" if type.tz else "local time"
    tests = {
        "integer": [types.is_integer],
        "text": [types.is_string, types.is_large_string, types.is_string_view],
        "float": [types.is_float32, types.is_float64],
        "decimal": [types.is_decimal],
        "bytes": [types.is_binary, types.is_large_binary, types.is_binary_view, types.is_fixed_size_binary],
        "boolean": [types.is_boolean],
        "date": [types.is_date32],
        "time": [types.is_time],
        "duration": [types.is_duration],
    }
    return next((kind for kind, own in tests.items() if any(test(type) for test in own)), None)
