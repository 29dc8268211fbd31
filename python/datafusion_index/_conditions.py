"""Builds the conditions that are pushed down from another engine's filter.

That engine applies its whole filter again, so a condition of ours may let more rows through, but never fewer.
`None` is the condition that lets every row through.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from . import _native

#: `not a < b` is `a >= b`, and so on.
NEGATED = {"=": "!=", "!=": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
#: `a < b` is `b > a`, and so on.
SWAPPED = {"=": "=", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


@dataclass(frozen=True)
class Condition:
    """A native condition with the parts it was built from, by which two conditions are compared."""

    parts: tuple[object, ...]
    native: _native.Condition = field(compare=False)

    @staticmethod
    def test(path: Sequence[str], test: str, values: pa.Array | None) -> "Condition":
        return Condition((path, test, values), _native.Condition(path, test, values))


def all_of(parts: Iterable[Condition | None]) -> Condition | None:
    known = [part for part in parts if part is not None]
    return Condition(("and", *known), _native.Condition.all_of([part.native for part in known])) if known else None


def any_of(parts: Iterable[Condition | None]) -> Condition | None:
    known = []
    for part in parts:
        if part is None:
            return None
        known.append(part)
    return Condition(("or", *known), _native.Condition.any_of([part.native for part in known]))


@dataclass(frozen=True)
class Field:
    """A column or struct field, with methods that build conditions on it."""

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
        return Condition.test(self.path, "is not null" if negated else "is null", None)

    def compare(self, test: str, value: pa.Array, negated: bool = False) -> Condition | None:
        """Compares the field with the single element of `value`."""
        literal = self._cast_exactly(value)
        if literal is None or literal.null_count:
            return None
        if _kind(self.type) == "float":
            # Where NaN compares as neither, `not x < 1` is not `x >= 1`.
            return None if negated else self._compare_floats(test, literal)
        if pa.types.is_dictionary(self.type) and test not in ("=", "!="):
            return None  # An enum sorts by its categories, not as text.
        return Condition.test(self.path, NEGATED[test] if negated else test, literal)

    def is_in(self, values: pa.Array) -> Condition | None:
        literal = self._cast_exactly(values)
        if literal is None:
            return None
        listed = literal.drop_null()
        if _kind(self.type) == "float" and pc.any(pc.equal(listed, 0)).as_py():
            listed = pa.concat_arrays([listed, pa.array([0.0, -0.0], listed.type)])
        condition = Condition.test(self.path, "in", listed)
        return any_of([condition, self.is_null(negated=False)]) if literal.null_count else condition

    def matches(self, test: str, text: pa.Array) -> Condition | None:
        """Searches text. `test` is `starts with`, `ends with`, `contains`, or `matches` for a Rust regex."""
        literal = self._cast_exactly(text)
        return Condition.test(self.path, test, literal) if literal and _kind(self.type) == "text" else None

    def has(self, item: pa.Array) -> Condition | None:
        """Tests whether a list field contains the single element of `item`."""
        if not (pa.types.is_list(self.type) or pa.types.is_large_list(self.type)):
            return None
        items = Field(self.path, self.type.value_type)
        if _kind(items.type) not in ("text", "integer", "date") or pa.types.is_dictionary(items.type):
            return None
        literal = items._cast_exactly(item)
        return None if literal is None or literal.null_count else Condition.test(self.path, "has", literal)

    def _compare_floats(self, test: str, value: pa.Array) -> Condition | None:
        def against(test: str, number: float) -> Condition:
            return Condition.test(self.path, test, pa.array([number], value.type))

        if test == "!=":
            return None
        if test == "=":
            return self.is_in(value)
        number = value[0].as_py()
        if test in ("<", "<="):
            return against("<=", 0.0) if number == 0 else against(test, number)
        # For Polars any NaN is the greatest, and for DataFusion one with its sign bit set is the least.
        return any_of([against(">=", -0.0) if number == 0 else against(test, number), against("<", -math.inf)])

    def _cast_exactly(self, values: pa.Array) -> pa.Array | None:
        """Casts `values` to the field's type. `None` if that would change one, or one is NaN."""
        field_kind, value_kind = _kind(self.type), _kind(values.type)
        widens = value_kind == "integer" and field_kind in ("float", "decimal")
        if field_kind is None or not (field_kind == value_kind or widens):
            return None
        target = pa.large_string() if pa.types.is_large_string(self.type) else pa.string()
        try:
            plain = values.cast(_without_dictionary(values.type))
            if field_kind == "decimal" and value_kind == "integer":
                plain = plain.cast(pa.decimal128(20))
            converted = plain.cast(target if field_kind == "text" else _without_dictionary(self.type))
            return converted if converted.cast(plain.type).equals(plain) else None
        except pa.ArrowException:
            return None


def _without_dictionary(type: pa.DataType) -> pa.DataType:
    return type.value_type if pa.types.is_dictionary(type) else type


def _kind(type: pa.DataType) -> str | None:
    """The family of `type`. Types of one family compare by value in every engine."""
    type, types = _without_dictionary(type), pa.types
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
    return next((kind for kind, checks in tests.items() if any(check(type) for check in checks)), None)
