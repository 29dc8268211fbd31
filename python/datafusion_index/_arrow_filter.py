"""Translates a pyarrow expression, the form in which DuckDB passes its filters, into a condition to push down.

pyarrow offers no way to walk one. But it pickles as an IPC file: the schema's metadata has the nodes in prefix order,
and the one row has their literals and options.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from . import _native
from ._conditions import SWAPPED, Condition, Field, all_of, any_of
from ._self_check import INTEGER, TEXT, KnownFilter, check_reader, common_filters

_COMPARISONS = {"equal": "=", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
_TEXT_TESTS = {"starts_with": "starts with", "ends_with": "ends with", "match_substring": "contains"}


@dataclass
class Reference:
    path: list[str]


@dataclass
class Literal:
    #: An array of one element.
    value: pa.Array


@dataclass
class Call:
    function: str
    arguments: list["Node"] = field(default_factory=list)
    options: pa.StructScalar | None = None


Node = Reference | Literal | Call


@dataclass
class Filter:
    condition: Condition | None
    #: The columns that the filter reads. `None` if they are not known.
    columns: set[str] | None


def read_filter(expression: pc.Expression, schema: pa.Schema) -> Filter:
    return _unpickle_filter(expression, schema) if can_read_filters() else Filter(None, None)


@functools.cache
def can_read_filters() -> bool:
    """Whether the installed pyarrow pickles filters as expected. The first call warns if not."""
    return check_reader(pa, lambda expression, schema: _unpickle_filter(expression, schema).condition, _known_filters())


def _known_filters() -> Iterator[KnownFilter]:
    yield from common_filters(pc.field)
    integer, text = pc.field("integer"), pc.field("text")
    yield pc.scalar(3) < integer, INTEGER.compare(">", pa.array([3]))
    yield integer.is_valid(), INTEGER.is_null(negated=True)
    yield integer.isin([1, 3]), INTEGER.is_in(pa.array([1, 3]))
    for function, test in _TEXT_TESTS.items():
        yield getattr(pc, function)(text, "a"), TEXT.matches(test, pa.array(["a"]))


def _unpickle_filter(expression: pc.Expression, schema: pa.Schema) -> Filter:
    try:
        file = expression.__reduce__()[1][0]
        row = pa.ipc.open_file(file).get_batch(0)
    except pa.ArrowException:
        return Filter(None, None)  # For example, it names a column by position.
    top = Call("and")
    open_calls = [top]
    columns = set()
    entries = iter(_native.schema_metadata(file.to_pybytes()) or [])
    for key, value in entries:
        arguments = open_calls[-1].arguments
        match key:
            case "field_ref" | "nested_field_ref":
                path = [value] if key == "field_ref" else [next(entries)[1] for _ in range(int(value))]
                columns.add(path[0])
                arguments.append(Reference(path))
            case "literal":
                arguments.append(Literal(row.column(int(value))))
            case "call":
                call = Call(value)
                arguments.append(call)
                open_calls.append(call)
            case "options":
                open_calls[-1].options = row.column(int(value))[0]
            case "end":
                open_calls.pop()
            case _:
                return Filter(None, None)
    if len(top.arguments) != 1:
        return Filter(None, None)
    try:
        return Filter(_Translator(schema).condition(top.arguments[0], negated=False), columns)
    except RecursionError:
        return Filter(None, columns)


@dataclass
class _Translator:
    schema: pa.Schema

    def condition(self, node: Node, negated: bool) -> Condition | None:
        """A condition that holds wherever `node` is true or, if `negated`, false."""
        match node:
            case Call("invert", [operand]):
                return self.condition(operand, not negated)
            case Call("and" | "and_kleene" | "or" | "or_kleene" as function):
                parts = [self.condition(operand, negated) for operand in _operands(node)]
                return all_of(parts) if function.startswith("and") != negated else any_of(parts)
            case Call("if_else", [test, then, Literal(otherwise)]) if otherwise.null_count:
                # DuckDB's guard against NULL, around an IN.
                return self.condition(then, negated) or self.condition(test, negated=False)
            case Call(function, [Literal() as value, Reference() as subject]) if function in _COMPARISONS:
                column = Field.find(self.schema, subject.path)
                return column.compare(SWAPPED[_COMPARISONS[function]], value.value, negated) if column else None
            case Call(_, [Reference(path), *_]):
                column = Field.find(self.schema, path)
                return _test(column, node, negated) if column else None
            case Reference(path):
                column = Field.find(self.schema, path)
                return column.compare("=", pa.array([not negated])) if column else None
        return None


def _operands(chain: Call) -> list[Node]:
    """The operands of nested calls of one function, found without recursion: chains can be long."""
    pending: list[Node] = [chain]
    operands = []
    while pending:
        node = pending.pop()
        if isinstance(node, Call) and node.function == chain.function:
            pending += reversed(node.arguments)
        else:
            operands.append(node)
    return operands


def _test(subject: Field, call: Call, negated: bool) -> Condition | None:
    options = call.options
    match call.function, call.arguments[1:]:
        case function, [Literal(value)] if function in _COMPARISONS:
            return subject.compare(_COMPARISONS[function], value, negated)
        case "is_valid", []:
            return subject.is_null(not negated)
        case "is_null", [] if options is None or not options["nan_is_null"].as_py():
            return subject.is_null(negated)
        case "is_in", [] if options is not None and not negated:
            return subject.is_in(options["value_set"].values)
        case function, [] if function in _TEXT_TESTS and options is not None and not negated:
            if not options["ignore_case"].as_py():
                return subject.matches(_TEXT_TESTS[function], _text(options["pattern"]))
    return None


def _text(pattern: pa.Scalar) -> pa.Array:
    """Decodes a pattern, which options store as bytes. Invalid UTF-8 stays binary, and so is not pushed down."""
    octets = pa.repeat(pattern, 1)
    try:
        return octets.cast(pa.string())
    except pa.ArrowInvalid:
        return octets
