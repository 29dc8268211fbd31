import datetime as dt
import decimal
import uuid
import warnings
import zoneinfo

import datafusion_index as dfi
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest


def tuples(table):
    return sorted(zip(*table.to_pydict().values(), strict=True))


def chosen(db, query, parameters=None):
    verdicts = db.sql(f"EXPLAIN INDEXES {query}", parameters).to_arrow().to_pylist()
    return [verdict["index_name"] for verdict in verdicts if verdict["chosen"]]


def test_a_lookup_gives_its_rows_in_every_form(indexed, events):
    query, expected = "SELECT * FROM events WHERE user_id = $1", events.filter(pc.field("user_id") == 7)
    assert chosen(indexed, query, [7]) == ["by_user"]
    rows = indexed.sql(query, [7])
    assert rows.columns == ["id", "user_id", "url"]
    assert sorted(rows.fetchall()) == sorted(rows) == tuples(expected)
    assert rows.to_arrow().sort_by("id").equals(expected)
    assert pa.table(rows).sort_by("id").equals(expected)
    assert rows.to_reader().read_all().sort_by("id").equals(expected)
    assert rows.to_pandas().sort_values("id", ignore_index=True).equals(expected.to_pandas())
    assert rows.to_polars().sort("id").equals(pl.from_arrow(expected))
    assert sorted(duckdb.sql("SELECT * FROM rows").fetchall()) == tuples(expected)


def test_a_result_with_no_rows_has_its_columns(indexed, events):
    rows = indexed.sql("SELECT * FROM events WHERE user_id = -1")
    assert rows.fetchall() == [] and rows.fetchone() is None
    assert rows.to_arrow().schema == pa.table(rows).schema == events.schema
    assert rows.to_polars().columns == list(rows.to_pandas().columns) == events.schema.names


def test_fetchone_walks_through_the_rows(db):
    rows = db.sql("SELECT * FROM range(3) ORDER BY 1")
    assert [rows.fetchone(), rows.fetchall(), rows.fetchone()] == [(0,), [(1,), (2,)], None]


def test_tuples_hold_what_pyarrow_gives(db, tmp_path):
    times = [dt.datetime(1, 1, 1), dt.datetime(1969, 12, 31, 23, 59, 59, 999000), None]
    table = pa.table(
        {
            **{type: pa.array([1, 0, None]).cast(type) for type in ["bool", "int8", "int32", "int64", "uint64"]},
            **{type: pa.array([0.1, -0.0, None], type) for type in ["float32", "float64"]},
            **{type: pa.array(["é\0", "", None], type) for type in ["string", "large_string", "binary"]},
            **{unit: pa.array(times, pa.timestamp(unit)) for unit in ["ms", "us"]},
            "zoned": pa.array([0, 1, None], pa.timestamp("us", "Asia/Kolkata")),
            "decimal": [decimal.Decimal("1.50"), decimal.Decimal("-0.01"), None],
            "nested": [{"a": [1, None]}, {"a": None}, None],
        }
    )
    pq.write_table(table, tmp_path / "t.parquet")
    db.register("t", tmp_path / "t.parquet")
    assert repr(db.sql("SELECT * FROM t").fetchall()) == repr([tuple(row.values()) for row in table.to_pylist()])


def test_a_stream_starts_before_its_query_ends(db):
    reader = pa.RecordBatchReader.from_stream(db.sql("SELECT * FROM range(1000000000000000)"))
    assert reader.read_next_batch().num_rows > 0


def test_every_index_statement_runs_at_once(indexed, folder, events):
    pq.write_table(events.slice(0, 5), folder / "new.parquet")
    refresh = indexed.sql("REFRESH INDEX by_user")
    assert indexed.sql("SHOW INDEXES").to_arrow()["entries"].to_pylist() == [events.num_rows + 5]
    assert [refresh.to_arrow()["entries_added"].to_pylist() for _ in range(2)] == [[5], [5]]
    for statement in ["OPTIMIZE INDEX by_user", "VERIFY INDEX by_user STRICT", "CALL clean('events')"]:
        assert len(indexed.sql(statement).fetchall()) == 1
    indexed.sql("DROP INDEX by_user")
    assert indexed.sql("SHOW INDEXES").fetchall() == []


def test_a_write_runs_once_however_often_its_result_is_read(indexed, tmp_path):
    inserted = indexed.sql("INSERT INTO events VALUES ($1, $2, $3)", [-1, -7, "it's"])
    query = "SELECT * FROM events WHERE user_id = -7"
    assert indexed.sql(query).fetchall() == [(-1, -7, "it's")]
    assert inserted.fetchall() == inserted.fetchall() == [(1,)] and "1 row" in repr(inserted)
    assert indexed.sql(query).fetchall() == [(-1, -7, "it's")]
    indexed.sql(f"COPY ({query}) TO '{tmp_path}/out.parquet'")
    assert pq.read_table(tmp_path / "out.parquet").num_rows == 1
    indexed.sql("CREATE TABLE kept AS SELECT id FROM events WHERE url = ?", ["it's"])
    assert indexed.sql("SELECT * FROM kept").fetchall() == [(-1,)]


@pytest.mark.parametrize(
    "value",
    [
        *(None, True, -(2**63), 2**63, -(2**70), 1.5, float("inf"), b"\0\xff", [1, None], decimal.Decimal("1.50")),
        *("'; DROP TABLE t; --", "$2 ? \\ é \0", dt.date(2026, 1, 2), dt.time(1, 2), dt.timedelta(3, 4)),
        *(dt.datetime(2026, 1, 2, 3), dt.datetime(2026, 7, 1, tzinfo=zoneinfo.ZoneInfo("Europe/Paris"))),
        *(np.int32(7), np.float32(0.5), pd.Timestamp("2026-01-02 03:04:05.000000006")),
    ],
    ids=repr,
)
def test_a_parameter_comes_back_as_it_went(db, value):
    assert db.sql("SELECT $1", [value]).fetchall() == [(value,)]


def test_the_values_of_other_libraries_lose_nothing(db):
    time, span = pd.Timestamp(1), pd.Timedelta(1)
    for given, expected in [
        *((pd.NA, None), (np.datetime64("2026-01-02"), dt.date(2026, 1, 2)), (span, span), ([time], [time])),
        *(([2**63, None], [2**63, None]), ({7}, [7]), (np.array([1, 2]), [1, 2])),
        *((series, [1, 2]) for series in [pa.array([1, 2]), pl.Series([1, 2]), pd.Series([1, 2])]),
    ]:
        assert db.sql("SELECT $1", [given]).fetchall() == [(expected,)]


def test_parameters_are_numbered_named_or_in_order(db):
    assert db.sql("SELECT $2 AS a, $1 AS b, $2 AS c", (1, 2)).fetchall() == [(2, 1, 2)]
    assert db.sql("SELECT 'é?$1', /* ? */ ?,\r\n? -- ?\n", [1, 2]).fetchall() == [("é?$1", 1, 2)]
    assert db.sql("SELECT $low + $high", {"low": 1, "high": 2}).fetchall() == [(3,)]
    assert db.sql("SELECT $1", [uuid.UUID(int=1)]).fetchall() == [(uuid.UUID(int=1).bytes,)]
    assert db.sql("SELECT $1, $2", [pa.scalar(1, pa.int8()), pd.NaT]).fetchall() == [(1, None)]
    assert db.sql("SELECT $1", [1]).columns == ["$1"]


def test_a_parameter_keeps_its_own_type(indexed, events):
    assert indexed.sql("VALUES ($1), (2)", [1.5]).fetchall() == [(1.5,), (2.0,)]
    assert indexed.sql("SELECT * FROM events WHERE user_id = $1", [7.5]).fetchall() == []
    assert len(indexed.sql("SELECT * FROM events LIMIT $1", [3]).fetchall()) == 3
    expected = tuples(events.filter(pc.field("user_id").isin([7, 8])))
    for query in ["SELECT * FROM events WHERE user_id " + test for test in ["= ANY($1)", "IN (SELECT unnest($1))"]]:
        assert sorted(indexed.sql(query, [[7, 8]])) == expected
        assert chosen(indexed, query, [[7, 8]]) == ["by_user"]


@pytest.mark.parametrize(
    ("statement", "parameters", "error", "words"),
    [
        ("SELECT $1, $2", [1], dfi.InvalidError, "takes 2 parameters, and has been given 1"),
        ("SELECT 1", [1], dfi.InvalidError, "takes 0 parameters"),
        ("SELECT $1", None, dfi.InvalidError, "has no value"),
        ("SELECT $a", {"b": 1}, dfi.InvalidError, "has no value"),
        ("SELECT $a", [1], dfi.InvalidError, "give a dict"),
        ("SELECT $1", {"a": 1}, dfi.InvalidError, "give a list"),
        ("SELECT $1, ?", [1], dfi.InvalidError, "mixes kinds"),
        ("SELECT 1 IN $1", [[1]], dfi.InvalidError, r"write = ANY\(\$1\)"),
        ("SELECT interval ?", ["1 day"], dfi.InvalidError, r"write CAST\(\? AS interval\)"),
        ("SELECT :a", {"a": 1}, dfi.InvalidError, r"write \$a in place of :a"),
        ("SELECT $0", [1], dfi.InvalidError, "numbered from 1"),
        ("SELECT $1", "a", TypeError, "a list or a dict"),
        ("SELECT $1", 7, TypeError, "a list or a dict"),
        ("SELECT $1", [object()], TypeError, "has no SQL type"),
        ("CREATE INDEX i ON t (a) WHERE a = $1", [1], dfi.InvalidError, "SUGGEST INDEXES FOR take parameters"),
    ],
)
def test_wrong_parameters_are_refused(db, statement, parameters, error, words):
    with pytest.raises(error, match=words):
        db.sql(statement, parameters)


def test_sql_can_prepare_too(db):
    db.sql("PREPARE twice(BIGINT) AS SELECT $1 * 2")
    assert db.sql("EXECUTE twice(4)").fetchall() == db.sql("EXECUTE twice(?)", [4]).fetchall() == [(8,)]


def test_a_prepared_statement_sees_what_has_changed(indexed, folder, events, tmp_path):
    lookup = indexed.prepare("SELECT * FROM events WHERE user_id = $1")
    for user in [7, 8]:
        assert sorted(lookup.execute([user])) == tuples(events.filter(pc.field("user_id") == user))
    assert "IndexLookupExec" in repr(indexed.prepare("EXPLAIN SELECT * FROM events WHERE user_id = $1").execute([7]))
    pq.write_table(pa.table({"id": [-1], "user_id": [-7], "url": ["new"]}), folder / "new.parquet")
    assert lookup.execute([-7]).fetchall() == [(-1, -7, "new")]
    pq.write_table(pa.table({"user_id": [-7]}), tmp_path / "other.parquet")
    indexed.register("events", tmp_path / "other.parquet")
    assert lookup.execute([-7]).fetchall() == [(-7,)]


@pytest.mark.parametrize("statement", ["SELEC $1", "SELECT nope FROM events WHERE id = $1", "SELECT $1 FROM nope"])
def test_prepare_refuses_what_could_never_run(indexed, statement):
    with pytest.raises(dfi.InvalidError, match="SELEC|nope"):
        indexed.prepare(statement)


def test_prepare_runs_nothing(indexed):
    drop = indexed.prepare("DROP INDEX by_user")
    indexed.prepare("DROP TABLE events")
    indexed.prepare("SELECT unnest($1)")
    assert len(indexed.sql("SHOW INDEXES ON events").fetchall()) == 1
    drop.execute()
    assert indexed.sql("SHOW INDEXES").fetchall() == []


@pytest.mark.parametrize(
    ("statement", "error", "words"),
    [
        ("SELEC 1", dfi.InvalidError, "SELEC"),
        ("SELECT nope FROM events", dfi.InvalidError, "No field named nope"),
        ("CREATE INDEX by_user ON events (id)", dfi.AlreadyExistsError, "by_user"),
        ("DROP INDEX nope", dfi.NotFoundError, "nope"),
        ("SELECT 1 / (id - id) FROM events", dfi.DataError, "Divide by zero"),
        ("SELECT 1 WHERE " + " OR ".join(["true"] * 20_000), dfi.InvalidError, "limit of 10000"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_error_has_its_kind_and_message(indexed, statement, error, words):
    with pytest.raises(error, match=words) as raised:
        indexed.sql(statement).fetchall()
    assert type(raised.value) is error and "External error" not in str(raised.value)


def test_a_long_chain_does_not_overflow_the_stack(db):
    query = " UNION ALL ".join(f"SELECT {number}" for number in range(600))
    assert len(db.sql(query).fetchall()) == 600
    assert db.sql("SELECT 1 WHERE " + " OR ".join(["false"] * 9_000)).fetchall() == []


def test_a_damaged_index_warns_at_the_callers_line(indexed, folder, events):
    for segment in (folder / "_indexes/segments").rglob("*.*"):
        segment.write_bytes(bytes(segment.stat().st_size))
    with dfi.connect() as db:
        db.register("events", folder)
        with pytest.warns(dfi.IndexWarning, match="by_user") as caught:
            rows = db.sql("SELECT * FROM events WHERE user_id = 7").fetchall()
        assert sorted(rows) == tuples(events.filter(pc.field("user_id") == 7))
        assert caught[0].filename == __file__
        with warnings.catch_warnings(action="ignore"), pytest.raises(dfi.DamagedError):
            db.sql("VERIFY INDEX by_user STRICT")


def test_a_result_shows_its_first_rows(db):
    rows = db.sql("SELECT value AS n, '<b>' || repeat('x', 500) AS \"a<b\", NULL AS z FROM range(1000000000000000)")
    assert "| a<b " in repr(rows) and "NULL" in repr(rows) and repr(rows).endswith("The first 20 rows")
    assert "x…" in repr(rows) and "x" * 200 not in repr(rows)
    markup = rows._repr_html_()
    assert markup.count("<tr>") == 21 and "&lt;b&gt;" in markup and "<b" not in markup
    assert repr(db.sql("SELECT 1 AS a")) == "+---+\n| a |\n+---+\n| 1 |\n+---+\n1 row"
    assert repr(db.sql("CREATE TABLE t AS SELECT 1")) == "Done."


def test_connect_takes_limits_and_settings():
    settings = {"index.mode": "off", "datafusion.execution.parquet.pushdown_filters": True}
    with dfi.connect(memory_limit="20 MB", threads=3, settings=settings) as db:
        shown = {name: value for name, value in db.sql("SHOW ALL")}
        assert [shown[name] for name in [*settings, "datafusion.execution.target_partitions"]] == ["off", "true", "3"]
        with pytest.raises(dfi.Error, match="Resources exhausted"):
            db.sql("SELECT array_agg(value) FROM range(10000000)").fetchall()


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"memory_limit": "lots"}, "such as 512m"),
        ({"memory_limit": -1}, "such as 512m"),
        ({"threads": 0}, "from 1 to"),
        ({"settings": {"index.nope": 1}}, "nope"),
        ({"settings": {"index.mode": "it's"}}, "it's"),
    ],
)
def test_connect_refuses_what_it_cannot_use(keywords, words):
    with pytest.raises(dfi.InvalidError, match=words):
        dfi.connect(**keywords)
