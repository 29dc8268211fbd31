"""Translates a Polars predicate, by way of its JSON form, into a condition to push down.

Polars does not promise to keep that form. A node that is not recognised here is left to Polars.
"""

import decimal
import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl
import pyarrow as pa

from ._conditions import SWAPPED, Condition, Field, all_of, any_of
from ._self_check import INTEGER, TEXT, KnownFilter, check_reader, common_filters

_COMPARISONS = {"Eq": "=", "NotEq": "!=", "Lt": "<", "LtEq": "<=", "Gt": ">", "GtEq": ">=", "EqValidity": "="}
_JUNCTIONS = {"And": "and", "LogicalAnd": "and", "Or": "or", "LogicalOr": "or"}
_BOUNDS = {"Both": (">=", "<="), "Left": (">=", "<"), "Right": (">", "<="), "None": (">", "<")}
_UNITS = {"Milliseconds": "ms", "Microseconds": "us", "Nanoseconds": "ns"}
_INTEGERS = {f"{sign}Int{bits}": f"{sign.lower()}int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}
_SCALARS = _INTEGERS | {
    "Float32": "float32",
    "Float64": "float64",
    "Boolean": "bool",
    "String": "string",
    "Date": "date32",
    "Time": "time64[ns]",
}


@functools.cache
def can_read_predicates() -> bool:
    """Whether the installed Polars serializes predicates as expected. The first call warns if not."""
    return check_reader(pl, read_predicate, _known_filters())


def _known_filters() -> Iterator[KnownFilter]:
    yield from common_filters(pl.col)
    integer, text, letter = pl.col("integer"), pl.col("text").str, pa.array(["a"])
    yield pl.lit(3) < integer, INTEGER.compare(">", pa.array([3]))
    yield integer == pl.lit(3, pl.Int64), INTEGER.compare("=", pa.array([3]))
    yield integer.is_not_null(), INTEGER.is_null(negated=True)
    yield integer.is_in([1, 3]), INTEGER.is_in(pa.array([1, 3]))
    ends = [INTEGER.compare(">=", pa.array([1])), INTEGER.compare("<", pa.array([3]))]
    yield integer.is_between(1, 3, closed="left"), all_of(ends)
    yield text.starts_with("a"), TEXT.matches("starts with", letter)
    yield text.ends_with("a"), TEXT.matches("ends with", letter)
    yield text.contains("a", literal=True), TEXT.matches("contains", letter)
    yield text.contains("a"), TEXT.matches("matches", letter)


def read_predicate(predicate: pl.Expr, schema: pa.Schema) -> Condition | None:
    try:
        return _Translator(schema).condition(json.loads(predicate.meta.serialize(format="json")), negated=False)
    except (pl.exceptions.PolarsError, pa.ArrowException, ValueError, TypeError, OverflowError, RecursionError):
        return None  # For example, it calls a Python function that cannot be pickled.


@dataclass
class _Translator:
    schema: pa.Schema

    def condition(self, node: Any, negated: bool) -> Condition | None:
        """A condition that holds wherever `node` is true or, if `negated`, false."""
        match node:
            case {"BinaryExpr": {"op": str(operator)}} if operator in _JUNCTIONS:
                parts = [self.condition(operand, negated) for operand in _operands(node, operator)]
                return all_of(parts) if (_JUNCTIONS[operator] == "and") != negated else any_of(parts)
            case {"BinaryExpr": {"op": "EqValidity"}} if negated:
                return None  # Its negation holds for NULL too.
            case {"BinaryExpr": {"left": left, "op": str(operator), "right": right}} if operator in _COMPARISONS:
                test = _COMPARISONS[operator]
                return self.compare(left, test, right, negated) or self.compare(right, SWAPPED[test], left, negated)
            case {"Function": {"function": {"Boolean": "Not"}, "input": [operand]}}:
                return self.condition(operand, not negated)
            case {"Function": {"function": function, "input": [subject, *arguments]}} if field := self.field(subject):
                return _test(field, function, arguments, negated)
            case {"Function": {"function": {"Boolean": {"IsIn": _}}, "input": [item, items]}} if not negated:
                field, value = self.field(items), _scalar(item)
                return field.has(value) if field and value is not None else None
        field = self.field(node)
        return field.compare("=", pa.array([not negated])) if field else None

    def compare(self, subject: Any, test: str, literal: Any, negated: bool) -> Condition | None:
        field, value = self.field(subject), _scalar(literal)
        return field.compare(test, value, negated) if field and value is not None else None

    def field(self, node: Any) -> Field | None:
        match node:
            case {"Column": str(name)}:
                return Field.find(self.schema, [name])
            case {"Function": {"function": {"StructExpr": {"FieldByName": str(name)}}, "input": [parent]}}:
                field = self.field(parent)
                return field and Field.find(self.schema, [*field.path, name])
            case {"Cast": {"expr": operand, "dtype": {"Literal": "Int64"}}}:
                # Polars puts this on a narrower integer, to compare it with a series.
                field = self.field(operand)
                return field if field and pa.types.is_integer(field.type) and field.type != pa.uint64() else None
        return None


def _operands(chain: Any, operator: str) -> list[Any]:
    """The operands of a chain of one operator, found without recursion: chains can be long."""
    pending, operands = [chain], []
    while pending:
        match pending.pop():
            case {"BinaryExpr": {"left": left, "op": name, "right": right}} if name == operator:
                pending += [right, left]
            case operand:
                operands.append(operand)
    return operands


def _test(subject: Field, function: Any, arguments: list[Any], negated: bool) -> Condition | None:
    values = [_scalar(argument) for argument in arguments]
    match function, values:
        case {"Boolean": "IsNull" | "IsNotNull" as test}, []:
            return subject.is_null(negated != (test == "IsNotNull"))
        case {"Boolean": {"IsBetween": {"closed": str(closed)}}}, [_, _] if closed in _BOUNDS:
            ends = zip(_BOUNDS[closed], values, strict=True)
            parts = [None if value is None else subject.compare(test, value, negated) for test, value in ends]
            return any_of(parts) if negated else all_of(parts)
        case _ if negated:
            return None
        case {"Boolean": {"IsIn": _}}, [_] if (listed := _list(arguments[0])) is not None:
            return subject.is_in(listed)
        case {"StringExpr": "StartsWith"}, [pa.Array() as text]:
            return subject.matches("starts with", text)
        case {"StringExpr": "EndsWith"}, [pa.Array() as text]:
            return subject.matches("ends with", text)
        case {"StringExpr": {"Contains": {"literal": True}}}, [pa.Array() as text]:
            return subject.matches("contains", text)
        case {"StringExpr": {"Contains": {"literal": False, "strict": True}}}, [pa.Array() as regex]:
            return subject.matches("matches", regex)
        case {"StringExpr": {"ContainsAny": {"ascii_case_insensitive": False}}}, [_] if listed := _list(arguments[0]):
            return any_of(subject.matches("contains", listed[at : at + 1]) for at in range(len(listed)))
        case {"ListExpr": {"Contains": _}}, [pa.Array() as item]:
            return subject.has(item)
    return None


def _scalar(node: Any) -> pa.Array | None:
    """A literal as an array of one. JSON has no NaN and no infinity, so those give NULL."""
    match node:
        case {"Literal": {"Scalar": {"Binary": list(octets)}}}:
            return pa.array([bytes(octets)])
        case {"Literal": {"Scalar": {"Datetime": [int(ticks), str(unit), zone]}}} if unit in _UNITS:
            return pa.array([ticks], pa.timestamp(_UNITS[unit], "UTC" if zone else None))
        case {"Literal": {"Scalar": {"Duration": [int(ticks), str(unit)]}}} if unit in _UNITS:
            return pa.array([ticks], pa.duration(_UNITS[unit]))
        case {"Literal": {"Scalar": {"Decimal": [int(digits), int(), int(scale)]}}}:
            return pa.array([decimal.Decimal(f"{digits}e-{scale}")])
        case {"Literal": {"Dyn": {"Int": int(number)}}}:
            return pa.array([number], pa.int64())
        case {"Literal": {"Scalar": dict(scalar)}} if len(scalar) == 1:
            ((name, value),) = scalar.items()
            return pa.array([value], pa.type_for_alias(_SCALARS[name])) if name in _SCALARS else None
    return None


def _list(node: Any) -> pa.Array | None:
    """The elements of a literal list, which Polars keeps as an IPC stream."""
    match node:
        case {"Alias": [operand, _]}:
            return _list(operand)
        case {"Literal": {"Scalar": {"List": list(octets)}}}:
            return _series(octets)
        case {"Literal": {"Series": list(octets)}}:
            lists = _series(octets)
            return lists.flatten() if len(lists) == 1 and pa.types.is_large_list(lists.type) else None
    return None


def _series(octets: list[int]) -> pa.Array:
    return pa.ipc.open_stream(bytes(octets)).read_all().column(0).combine_chunks()
