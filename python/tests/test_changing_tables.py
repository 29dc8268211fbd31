"""Tables that other programs write to while a connection is open."""

import threading
import time

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog


def eventually(is_done):
    deadline = time.monotonic() + 120
    while not is_done():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def folder_writer(path, rows):
    path.mkdir()
    return lambda more: pq.write_table(more, path / f"{len(list(path.iterdir()))}.parquet"), {}


def delta_writer(path, rows):
    return lambda more: write_deltalake(path, more, mode="append"), {}


def iceberg_writer(path, rows):
    catalog = SqlCatalog("test", uri=f"sqlite:///{path}.db")
    catalog.create_namespace("test")
    return catalog.create_table("test.t", rows.schema, location=f"file://{path}").append, {"guess_version": "true"}


@pytest.fixture(params=[folder_writer, delta_writer, iceberg_writer])
def append(request, db, tmp_path, events):
    """Adds rows to the table `t`, which has half of `events` and an index."""
    write, options = request.param(tmp_path / "t", events)
    write(events[:20_000])
    db.register("t", tmp_path / "t", options=options)
    db.sql("CREATE INDEX by_user ON t (user_id)")
    return write


def status(db, column):
    return db.sql(f"SELECT {column} FROM index_status('t')").fetchall()[0][0]


def check_lookup(db, events, user=7):
    query = f"SELECT id, url FROM t WHERE user_id = {user}"
    expected = [(row["id"], row["url"]) for row in events.filter(pc.field("user_id") == user).to_pylist()]
    assert sorted(db.sql(query).fetchall()) == expected
    return str(db.sql(f"EXPLAIN {query}").fetchall())


def test_a_new_file_is_indexed_in_memory(db, append, events):
    append(events[20_000:])
    eventually(lambda: "files_in_memory" in check_lookup(db, events))
    assert (status(db, "files_in_memory"), status(db, "entries")) == (1, 20_000)
    assert db.sql("REFRESH INDEXES").fetchall()[0][:4] == ("t", "by_user", "refreshed", 1)
    db.sql("VERIFY INDEXES STRICT")


def test_auto_refresh_keeps_the_index_current(db, append, events):
    db.sql("SET index.auto_refresh = '10ms'")
    for end in [30_000, 40_000]:
        append(events[end - 10_000 : end])
        eventually(lambda end=end: status(db, "entries") == end)
        assert "by_user" in check_lookup(db, events[:end])
    assert status(db, "maintenance_error") is None


def test_a_delta_table_is_followed_through_deletes_compaction_and_checkpoints(db, tmp_path, events):
    write_deltalake(tmp_path, events[:1_000])
    table = DeltaTable(tmp_path)
    db.register("t", tmp_path)
    db.sql("CREATE INDEX by_id ON t (id)")
    for number in range(1, 13):
        write_deltalake(table, events[number * 1_000 : number * 1_000 + 1_000], mode="append")
        [lambda: table.delete("id % 7 = 3"), table.optimize.compact, table.create_checkpoint][number % 3]()
        if number % 4:
            expected = sorted(id for file in table.file_uris() for id in pq.read_table(file)["id"].to_pylist())
            assert [id for (id,) in db.sql("SELECT id FROM t ORDER BY id").fetchall()] == expected


def test_a_folders_columns_follow_its_files(indexed, folder, events):
    lookup = indexed.prepare("SELECT * FROM events WHERE user_id = ?")
    for _ in range(4):
        assert len(lookup.execute([7]).fetchall()[0]) == 3
    pq.write_table(pa.table({"id": [-1], "user_id": [7], "note": ["new"]}), folder / "new.parquet")
    assert (-1, 7, None, "new") in lookup.execute([7]).fetchall()
    assert indexed.table("events").schema.names == ["id", "user_id", "url", "note"]


def test_lookups_go_on_while_a_file_is_overwritten_in_place(indexed, folder, events):
    stop, last = threading.Event(), events[30_000:]

    def overwrite():
        while not stop.wait(0.2):
            pq.write_table(last, folder / "3.parquet")

    writer = threading.Thread(target=overwrite)
    writer.start()
    try:
        deadline = time.monotonic() + 3
        while time.monotonic() < deadline:
            assert len(indexed.sql("SELECT * FROM events WHERE user_id = ?", [7]).fetchall()) == 10
    finally:
        stop.set()
        writer.join()
