"""PEP 249, and awaiting results."""

import asyncio
import time

import datafusion_index
import pandas as pd
import polars as pl
import pytest
from datafusion_index import ClosedError, InvalidError

LOOKUP = "SELECT id, url FROM events WHERE user_id = ? ORDER BY id"
ENDLESS = "SELECT count(*) FROM range(100000000000) WHERE value % 7 = 9"


def rows_of(events, user):
    return [(row["id"], row["url"]) for row in events.to_pylist() if row["user_id"] == user]


def indexes_used(db):
    return {indexes for (indexes,) in db.sql("SELECT indexes FROM index_queries()")}


def test_a_cursor_gives_each_row_once(indexed, events):
    expected = rows_of(events, 7)
    with indexed.cursor() as cursor:
        assert (cursor.description, cursor.rowcount) == (None, -1)
        with pytest.raises(InvalidError, match="call execute"):
            cursor.fetchone()
        assert cursor.execute(LOOKUP, [7]).fetchone() == expected[0]
        assert [column[0] for column in cursor.description] == ["id", "url"] and len(cursor.description[0]) == 7
        kinds = [column[1] for column in cursor.description]
        assert kinds == [datafusion_index.NUMBER, datafusion_index.STRING] != [datafusion_index.STRING] * 2
        assert cursor.fetchmany() + cursor.fetchmany(3) + [next(cursor)] + cursor.fetchall() == expected[1:]
        assert (cursor.fetchone(), cursor.fetchmany(2), cursor.fetchall()) == (None, [], [])
        assert cursor.execute(LOOKUP, (7,)).to_polars().rows() == expected
        assert indexes_used(indexed) == {"by_user"}
        assert [len(cursor.execute("FROM events").fetchmany(30_000)), len(list(cursor))] == [30_000, 10_000]
    with pytest.raises(ClosedError):
        cursor.execute("SELECT 1")
    assert indexed.sql(LOOKUP, [7]).fetchmany(2) == expected[:2]


def test_statements_that_write_give_their_counts(db):
    assert db.execute("CREATE TABLE t (k BIGINT)").description is None
    assert db.executemany("INSERT INTO t VALUES (?), (?)", [(1, 2), (3, 4)]).rowcount == 4
    db.commit()
    assert db.execute("SELECT sum(k) FROM t").fetchall() == [(10,)]


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("SELEC 1", "ProgrammingError"),
        ("FROM missing", "ProgrammingError"),
        ("SELECT 1 / value FROM range(2)", "DataError"),
        ("CREATE TEMPORARY TABLE t (k INT)", "NotSupportedError"),
    ],
)
def test_execute_itself_raises_the_standard_classes(db, statement, error):
    with pytest.raises(getattr(datafusion_index, error)) as raised:
        db.execute(statement)
    assert isinstance(raised.value, datafusion_index.DatabaseError)


@pytest.mark.filterwarnings("ignore:pandas only supports SQLAlchemy")
def test_pandas_and_polars_read_through_a_connection(indexed, events):
    expected = rows_of(events, 7)
    assert list(pd.read_sql(LOOKUP, indexed, params=[7]).itertuples(index=False, name=None)) == expected
    assert [len(part) for part in pd.read_sql(LOOKUP, indexed, params=[7], chunksize=4)] == [4, 4, 2]
    assert pl.read_database(LOOKUP, indexed, execute_options={"parameters": [7]}).rows() == expected
    assert indexes_used(indexed) == {"by_user"}
    late = "SELECT CASE WHEN value > 500 THEN 'x' END AS s, CASE WHEN value > 500 THEN value END AS n FROM range(600)"
    assert pl.read_database(late, indexed).schema == {"s": pl.String, "n": pl.Int64}
    assert pl.read_database(f"{late} WHERE false", indexed).schema == {"s": pl.String, "n": pl.Int64}
    mixed = "SELECT {a: 1} s, [1] l, 1.5::decimal(4, 2) d, now() t, DATE '2026-01-01' day, 7::int unsigned u, 1::real r"
    assert pl.read_database(mixed, indexed).drop("t").rows() == indexed.sql(mixed).to_polars().drop("t").rows()
    with pytest.raises(pd.errors.DatabaseError, match="No field named nope"):
        pd.read_sql("SELECT nope FROM events", indexed)


def test_lookups_are_awaited_beside_a_long_query_that_is_then_cancelled(indexed, events):
    async def main():
        long = asyncio.create_task(indexed.sql(ENDLESS).fetchall_async())
        found = await asyncio.gather(*(indexed.sql(LOOKUP, [user]).fetchall_async() for user in range(5)))
        assert found == [rows_of(events, user) for user in range(5)]
        assert (await (await indexed.sql_async(LOOKUP, [7])).to_arrow_async()).num_rows == 10
        assert not long.done()
        long.cancel()
        with pytest.raises(asyncio.CancelledError):
            await long
        with pytest.raises(datafusion_index.DataError):
            await indexed.sql("SELECT 1 / value FROM range(2)").fetchall_async()

    asyncio.run(main())
    while not indexed.sql("SELECT 1 FROM index_queries() WHERE reason = 'it was cancelled'").fetchall():
        time.sleep(0.01)
