"""Prepared lookups, and plain ones that come again, which are not planned again."""

import datetime as dt
import os

import datafusion_index as dfi
import deltalake
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

QUERY = "SELECT id, url FROM events WHERE user_id = $1"


def of_user(events, user):
    return [(row["id"], row["url"]) for row in events.filter(pc.field("user_id") == user).to_pylist()]


def cached(db, read):
    before = db._native.shortcuts_taken
    rows = read()
    assert db._native.shortcuts_taken == before + 1
    return rows


def warm(db, query=QUERY):
    lookup = db.prepare(query)
    for user in range(3):
        lookup.execute([user]).fetchall()
    return lookup


def test_every_way_of_giving_values_uses_the_cached_plan(indexed, events):
    lookup = indexed.prepare(QUERY)
    for run in [
        lambda user: lookup.execute([user]),
        lambda user: indexed.sql(QUERY.replace("$1", "?"), (user,)),
        lambda user: indexed.sql(QUERY.replace("$1", "$user"), {"user": user}),
        lambda user: indexed.sql(QUERY.replace("$1", str(user))),
    ]:
        for user in range(3):
            assert sorted(run(user).fetchall()) == of_user(events, user)
        rows = run(7)
        assert sorted(cached(indexed, rows.fetchall)) == of_user(events, 7)
        assert cached(indexed, rows.to_arrow).schema == events.select(["id", "url"]).schema
        assert rows.columns == ["id", "url"] and "10 rows" in repr(rows)
        assert cached(indexed, run(1_000_000).to_arrow).column_names == ["id", "url"]


def test_a_result_reads_the_files_of_its_reading_and_the_table_of_its_statement(indexed, folder, events):
    rows = warm(indexed).execute([7])
    indexed.sql("DROP TABLE events")
    indexed.sql("SET index.mode = 'off'")
    pq.write_table(pa.table({"id": [-1], "user_id": [7], "url": ["new"]}), folder / "new.parquet")
    assert sorted(rows.fetchall()) == [(-1, "new"), *of_user(events, 7)]
    with pytest.raises(dfi.Error, match="events"):
        indexed.sql(QUERY, [7])


def test_times_of_another_zone_or_unit_are_compared_as_in_a_scan(db, tmp_path):
    times = [dt.datetime(2026, 1, 1) + dt.timedelta(hours=hour) for hour in range(2000)]
    pq.write_table(pa.table({"ts": pa.array(times, pa.timestamp("ms")), "id": range(2000)}), tmp_path / "0.parquet")
    db.register("t", tmp_path)
    db.sql("CREATE INDEX i ON t (ts)")
    lookup = db.prepare("SELECT id FROM t WHERE ts = $1")
    assert [lookup.execute([time]).fetchall() for time in times[:5]] == [[(id,)] for id in range(5)]
    assert cached(db, lookup.execute([times[9]]).fetchall) == [(9,)]
    others = [times[9] + dt.timedelta(microseconds=1), times[9].replace(tzinfo=dt.timezone(dt.timedelta(hours=2)))]
    found = [lookup.execute([time]).fetchall() for time in others]
    db.sql("SET index.mode = 'off'")
    assert found == [lookup.execute([time]).fetchall() for time in others]


@pytest.mark.parametrize("condition", ["tags @> $1", "$1 <@ tags", "cardinality(tags || $1) = 2 AND id = 1"])
def test_an_operator_that_depends_on_its_parameters_type_means_the_same_each_time(db, tmp_path, condition):
    pq.write_table(pa.table({"id": [1, 2], "tags": [["a"], ["b"]]}), tmp_path / "0.parquet")
    db.register("t", tmp_path)
    db.sql("CREATE INDEX i ON t (id)")
    for _ in range(3):
        assert db.sql(f"SELECT id FROM t WHERE {condition}", [["a"]]).fetchall() == [(1,)]


def test_a_delta_tables_deletes_and_new_columns_are_followed(db, tmp_path, events):
    deltalake.write_deltalake(tmp_path, events)
    db.register("events", tmp_path)
    db.sql("CREATE INDEX i ON events (user_id)")
    lookup = warm(db, "SELECT * FROM events WHERE user_id = $1")
    assert len(cached(db, lookup.execute([7]).fetchall)) == 10
    more = pa.table({"id": [-1], "user_id": [7], "url": ["new"], "extra": [1]})
    deltalake.write_deltalake(tmp_path, more, mode="append", schema_mode="merge")
    assert min(lookup.execute([7]).fetchall()) == (-1, 7, "new", 1)
    deltalake.DeltaTable(tmp_path).delete("user_id = 7 AND id >= 0")
    assert lookup.execute([7]).fetchall() == [(-1, 7, "new", 1)]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_take_its_parents_notice_of_a_change(indexed, folder, events):
    lookup = warm(indexed)
    if (child := os.fork()) == 0:
        try:
            with dfi.connect() as db:
                db.register("events", folder)
                own = warm(db)
                (folder / "0.parquet").unlink()
                own.execute([7]).fetchall()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert sorted(lookup.execute([7]).fetchall()) == of_user(events.slice(len(events) // 4), 7)


def test_a_watched_delta_log_shows_each_commit_at_once(db, tmp_path, events):
    deltalake.write_deltalake(tmp_path, events)
    db.register("events", tmp_path)
    db.sql("CREATE INDEX i ON events (user_id)")
    count = warm(db, "SELECT count(*) FROM events WHERE user_id = $1")
    for commits in range(1, 4):
        deltalake.write_deltalake(tmp_path, pa.table({"id": [-1], "user_id": [7], "url": ["new"]}), mode="append")
        assert [cached(db, count.execute([7]).fetchall) for _ in range(3)] == [[(10 + commits,)]] * 3


def test_a_list_parameter_of_any_length_has_one_plan(indexed, events):
    lookup = indexed.prepare("SELECT count(*) FROM events WHERE user_id = ANY($1)")
    assert [lookup.execute([users]).fetchall() for users in ([1], [2], [3, None])] == [[(10,)]] * 3
    assert cached(indexed, lookup.execute([[4, 5, 6, 7, 7]]).fetchall) == [(40,)]
