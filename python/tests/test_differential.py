"""Each engine must find the same rows through our table as in memory.

`PROPERTY_SEEDS` and `FIRST_SEED` say which seeds run.
"""

import datetime as dt
import decimal
import functools
import math
import operator
import os
import random
import struct
import zoneinfo
from dataclasses import dataclass

import datafusion
import datafusion_index
import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

FIRST_SEED = int(os.environ.get("FIRST_SEED", 0))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("PROPERTY_SEEDS", 3)))
FILTERS = 100

NEGATIVE_NAN = struct.unpack("<d", struct.pack("<Q", 0xFFF8 << 48))[0]
FLOATS = [math.nan, NEGATIVE_NAN, -math.inf, -1.5, -0.0, 0.0, 0.1, 1.0, 1.5, math.inf]
PARIS = zoneinfo.ZoneInfo("Europe/Paris")
# Around the hour that Paris has twice.
TIMES = [dt.datetime(2026, 10, 25, hour, 30, 0, micro) for hour in range(4) for micro in (0, 1)]
INSTANTS = [time.replace(tzinfo=dt.UTC) for time in TIMES]
TEXTS = ["", "a", "A", "a%", "a_", "ab", "a\\", "it's", "é", "\U0001f600"]


@dataclass(frozen=True)
class Column:
    type: pa.DataType
    values: list
    #: For filters alone: values that the column cannot hold.
    others: tuple = ()


COLUMNS = {
    "i": Column(pa.int64(), [-(2**63), -1, 0, 1, 7, 2**53 + 1, 2**63 - 1], (1.5, float(2**53))),
    "tiny": Column(pa.int8(), [-128, 0, 1, 127], (300, 0.5)),
    "u": Column(pa.uint64(), [0, 1, 2**63, 2**64 - 1], (-1,)),
    "f": Column(pa.float64(), FLOATS, (1, 0)),
    "r": Column(pa.float32(), FLOATS, (1, 0)),
    "d": Column(
        pa.decimal128(10, 2),
        [decimal.Decimal(text) for text in ["-0.01", "0.00", "1.00", "1.50", "99999999.99"]],
        (decimal.Decimal("1.505"), decimal.Decimal("1.5"), 1, 1.5),
    ),
    "s": Column(pa.string(), TEXTS),
    "tag": Column(pa.dictionary(pa.int32(), pa.string()), TEXTS),
    "b": Column(pa.binary(), [b"", b"\0", b"a", b"\xff"]),
    "yes": Column(pa.bool_(), [True, False]),
    "day": Column(pa.date32(), [dt.date(1969, 12, 31), dt.date(2026, 10, 25), dt.date(2026, 10, 26)], (TIMES[0],)),
    "ts": Column(pa.timestamp("us"), TIMES, (dt.date(2026, 10, 25),)),
    "ms": Column(pa.timestamp("ms"), TIMES[::2], tuple(TIMES)),
    "ns": Column(pa.timestamp("ns"), TIMES),
    "tz": Column(pa.timestamp("us", "Europe/Paris"), INSTANTS, tuple(time.astimezone(PARIS) for time in INSTANTS)),
}
COMPARISONS = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def write_table(rng, db, folder):
    """Small files, each with few of the values, so that statistics prune. Some are newer than the indexes."""
    parts, indexed = {}, rng.sample(list(COLUMNS), 11)
    for part in rng.sample(range(8), 8):
        rows = {"id": pa.array(range(part * 30, part * 30 + 30))}
        for name, column in COLUMNS.items():
            own = rng.choices([*column.values, None], k=rng.choice([2, 3, 8]))
            rows[name] = pa.array(rng.choices(own, k=30), column.type)
        # DataFusion would see whatever lay under a NULL struct in memory.
        members = pa.array(rng.choices([None, None, 0, 7], k=30), pa.int64())
        is_null = pc.and_(members.is_null(), pa.array(rng.choices([True, False], k=30)))
        rows["st"] = pa.StructArray.from_arrays([members], ["a"], mask=is_null)
        parts[part] = pa.table(rows)
        pq.write_table(parts[part], folder / f"{part}.parquet", row_group_size=10)
        if len(parts) == 4:
            db.register("t", folder)
            for name in indexed:
                db.sql(f"CREATE INDEX by_{name} ON t ({name}) {rng.choice(['', 'INCLUDE (id)'])}")
        if len(parts) == 6:
            for name in indexed[::2]:
                db.sql(f"REFRESH INDEX by_{name}")
    return pa.concat_tables([parts[part] for part in sorted(parts)]).unify_dictionaries()


class Sql:
    """Filters as the text that DuckDB or DataFusion takes."""

    def __init__(self, is_duckdb):
        self.is_duckdb = is_duckdb

    def literal(self, value):
        match value:
            case None | bool() | int():
                return "NULL" if value is None else str(value)
            case float():
                return f"CAST('{value!r}' AS DOUBLE)"
            case decimal.Decimal():
                return f"CAST('{value}' AS DECIMAL(12, 3))"
            case bytes():
                return f"from_hex('{value.hex()}')" if self.is_duckdb else f"X'{value.hex()}'"
            case dt.datetime():
                return f"CAST('{value.isoformat()}' AS {'TIMESTAMPTZ' if value.tzinfo else 'TIMESTAMP'})"
            case dt.date():
                return f"DATE '{value}'"
        return "'" + value.replace("'", "''") + "'"

    def compare(self, name, test, value):
        return f"{name} {test} {self.literal(value)}"

    def is_in(self, name, values):
        return f"{name} IN ({', '.join(map(self.literal, values))})"

    def between(self, name, low, high):
        return f"{name} BETWEEN {self.literal(low)} AND {self.literal(high)}"

    def is_null(self, name):
        return f"{name} IS NULL"

    def starts_with(self, name, text):
        return f"starts_with({name}, {self.literal(text)})"

    def odd(self):
        return [
            *("id % 3 = 0", "isnan(f)", "f = r", "length(s) = 2", "CAST(tz AS DATE) = day", "yes", "s LIKE 'a_'"),
            *("st.a = 7", "st.a IS NULL", "coalesce(tiny, 1) = 1", "i IS NOT DISTINCT FROM 7"),
        ]

    def both(self, left, right):
        return f"({left} AND {right})"

    def either(self, left, right):
        return f"({left} OR {right})"

    def negate(self, operand):
        return f"NOT ({operand})"


class Operators:
    both = staticmethod(operator.and_)
    either = staticmethod(operator.or_)
    negate = staticmethod(operator.invert)

    def compare(self, name, test, value):
        return COMPARISONS[test](self.column(name), self.literal(value))

    def is_null(self, name):
        return self.column(name).is_null()


class Polars(Operators):
    column = staticmethod(pl.col)
    literal = staticmethod(pl.lit)

    def is_in(self, name, values):
        return pl.col(name).is_in(values, nulls_equal=len(values) % 2 == 0)

    def between(self, name, low, high):
        return pl.col(name).is_between(pl.lit(low), pl.lit(high), "left" if low is None else "both")

    def starts_with(self, name, text):
        return pl.col(name).str.starts_with(text)

    def odd(self):
        f, s, a = pl.col("f"), pl.col("s"), pl.col("st").struct.field("a")
        return [
            *(pl.col("id") % 3 == 0, f.is_nan(), f == pl.col("r"), s.str.contains("%", literal=True), pl.col("yes")),
            *(a == 7, a.is_null(), pl.col("i").eq_missing(7), pl.col("i").ne_missing(7), s.str.ends_with("\\")),
            pl.col("tiny").is_in(pl.Series([1, 300]).implode()),
            pl.col("id").map_batches(lambda ids: ids > 50, pl.Boolean, is_elementwise=True),
        ]


class Arrow(Operators):
    """What a program can give the dataset, which is more than DuckDB does."""

    column = staticmethod(pc.field)
    literal = staticmethod(pc.scalar)

    def is_in(self, name, values):
        return pc.field(name).isin(values)

    def between(self, name, low, high):
        return (pc.scalar(low) <= pc.field(name)) & (pc.field(name) <= pc.scalar(high))

    def starts_with(self, name, text):
        return pc.starts_with(pc.field(name), text)

    def odd(self):
        f, s, a = pc.field("f"), pc.field("s"), pc.field("st", "a")
        return [
            *(f.is_nan(), f.is_null(nan_is_null=True), f == pc.field("r"), a == 7, a.is_null(), pc.field("yes")),
            *(pc.match_substring(s, "a", ignore_case=True), pc.match_substring(s, "%"), pc.field(1) == 7),
        ]


def draw_filter(rng, language, depth=0):
    if depth < 3 and rng.random() < 0.45:
        if rng.random() < 0.25:
            return language.negate(draw_filter(rng, language, depth + 1))
        join = rng.choice([language.both, language.either])
        return join(draw_filter(rng, language, depth + 1), draw_filter(rng, language, depth + 1))
    name = rng.choice([*COLUMNS, "f", "f", "r"])
    column = COLUMNS[name]

    def value():
        return None if rng.random() < 0.03 else rng.choice([*column.values, *column.others])

    match rng.choice(["compare"] * 10 + ["in", "in", "in", "long in", "between", "null", "prefix", "odd", "odd"]):
        case "compare":
            return language.compare(name, rng.choice([*COMPARISONS, "=", "="]), value())
        case "in":
            return language.is_in(name, rng.choices([*column.values, None], k=rng.randint(1, 6)))
        case "long in":
            return language.is_in("i", [rng.randint(-2_000, 2_000) for _ in range(1_500)])
        case "between":
            return language.between(name, value(), value())
        case "null":
            return language.is_null(name)
        case "prefix":
            return language.starts_with("s", rng.choice(TEXTS))
    return rng.choice(language.odd())


def in_duckdb(source):
    if isinstance(source, pa.Table):
        # As its own table, so that nothing but DuckDB applies the filter.
        duck = duckdb.connect().register("rows", source).execute("CREATE TABLE t AS FROM rows")
    else:
        duck = duckdb.connect().register("t", source.to_pyarrow_dataset())
    duck.execute("SET TimeZone = 'America/New_York'")
    return lambda filter: [id for (id,) in duck.sql(f"SELECT id FROM t WHERE {filter}").fetchall()]


def in_polars(source):
    frame = pl.from_arrow(source).lazy() if isinstance(source, pa.Table) else source.to_polars_lazy()
    return lambda filter: frame.filter(filter).select("id").collect()["id"].to_list()


def in_datafusion(source):
    context = datafusion.SessionContext()
    if isinstance(source, pa.Table):
        context.register_record_batches("t", [source.to_batches()])
    else:
        context.register_table("t", source)
    return lambda filter: [row["id"] for row in context.sql(f"SELECT id FROM t WHERE {filter}").to_pylist()]


def in_pyarrow(source):
    dataset = ds.dataset(source) if isinstance(source, pa.Table) else source.to_pyarrow_dataset()
    return lambda filter: dataset.to_table(["id"], filter)["id"].to_pylist()


ENGINES = {
    in_duckdb: Sql(is_duckdb=True),
    in_polars: Polars(),
    in_datafusion: Sql(is_duckdb=False),
    in_pyarrow: Arrow(),
}


@pytest.mark.filterwarnings("ignore:Comparisons with None")
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("engine", ENGINES)
def test_an_engine_finds_the_rows_that_it_finds_in_memory(engine, seed, tmp_path):
    rng = random.Random(seed)
    # Outside SQL the table's order is kept, and decides what `head` or `first` gives.
    arranged = sorted if isinstance(ENGINES[engine], Sql) else list
    # Tables this small would never be worth a lookup.
    with datafusion_index.connect(settings={"index.mode": "force"}) as db:
        in_memory = engine(write_table(rng, db, tmp_path))
        compared = lookups = 0
        for _ in range(FILTERS):
            try:
                filter = draw_filter(rng, ENGINES[engine])
                expected = arranged(in_memory(filter))
            except Exception:
                continue  # The engine does not compare these types.
            table = db.table("t")
            found = arranged(engine(table)(filter))
            assert found == expected, f"{str(filter)[:500]}\n{str(table.last_plan)[:3000]}"
            compared += 1
            lookups += "IndexLookupExec" in (table.last_plan or "")
        assert compared > FILTERS * 0.7 and lookups > FILTERS * 0.1, (compared, lookups)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_long_list_or_chain_is_looked_up(engine, indexed, events):
    language, users = ENGINES[engine], list(range(-3_000, 3))
    chain = functools.reduce(language.either, [language.compare("user_id", "=", user) for user in users[-150:]])
    # Brackets so deep are past DataFusion's own limit.
    chain = chain.replace("(", "").replace(")", "") if isinstance(chain, str) else chain
    for filter in [language.is_in("user_id", users), chain]:
        table = indexed.table("events")
        assert sorted(engine(table)(filter)) == sorted(engine(events)(filter)) != []
        assert "IndexLookupExec" in table.last_plan
