"""Frames, lists of files, schemas and other libraries' tables as the source of `register`."""

import uuid

import deltalake
import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datafusion_index import InvalidError
from pyiceberg.catalog.sql import SqlCatalog

FRAMES = {
    "pandas": pd.DataFrame,
    "pandas with an index": lambda columns: pd.DataFrame(columns).set_index(next(iter(columns))),
    "pandas categories": lambda columns: pd.DataFrame(columns).astype("category"),
    "polars": pl.DataFrame,
    "polars lazy": pl.LazyFrame,
    "polars narrow": lambda columns: pl.DataFrame(columns).cast({pl.Int64: pl.Int32}),
    "table": pa.table,
    "batch": pa.record_batch,
    "reader": lambda columns: pa.table(columns).to_reader(),
    "views": lambda columns: pa.table(pl.DataFrame(columns)),
    "duckdb": lambda columns: duckdb.from_arrow(pa.table(columns)),
}


def last_query(db):
    return db.sql("SELECT indexes, files_scanned FROM index_queries()").fetchall()[-1]


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize(("key", "values"), [("user_id", [7, 8, 7]), ("url", ["/page/7", "/page/8", "/none"])])
def test_joining_a_frame_is_a_lookup(db, folder, events, frame, key, values):
    db.register("events", folder)
    db.sql(f"CREATE INDEX i ON events ({key})")
    db.register("ids", FRAMES[frame]({key: values}))
    expected = sorted((row["id"],) for row in events.to_pylist() for value in values if row[key] == value)
    for query in [f"FROM ids JOIN events USING ({key})", f"FROM events e JOIN ids ON e.{key} = ids.{key}"] * 3:
        assert sorted(db.sql(f"SELECT id {query}")) == expected
        assert last_query(db) == ("i", 0)


def test_a_frame_is_taken_as_it_is_now_and_a_bad_one_is_refused(db):
    frame = pd.DataFrame({"k": [1, 2], 3: [None, 1.5]}, index=[5, 9])
    db.register("t", frame)
    frame.loc[5, "k"] = 100
    assert db.sql("FROM t").to_pandas().to_dict("list")["k"] == [1, 2]
    assert db.sql('SELECT "3" FROM t').fetchall() == [(None,), (1.5,)]
    with pytest.raises(InvalidError, match="the column \\w+ has no one type"):
        db.register("t", pd.DataFrame({"k": [1, "a"]}))
    with pytest.raises(InvalidError, match="duplicate"):
        db.register("t", pa.table([[1], [2]], names=["k", "k"]))
    with pytest.raises(InvalidError, match="leave out the keywords"):
        db.register("t", frame, format="parquet")
    with pytest.raises(TypeError, match="dict is no source"):
        db.register("t", {"k": [1]})
    db.register("t", frame[:0])
    assert db.sql("FROM t").fetchall() == []


def test_a_polars_column_of_objects_gives_their_values_or_is_refused(db):
    key = uuid.uuid4()
    db.register("keys", pl.DataFrame({"key": pl.Series([None, key], dtype=pl.Object), "n": [1, 2]}))
    assert db.sql("FROM keys").fetchall() == [(None, 1), (key, 2)]
    with pytest.raises(InvalidError, match="the column odd"):
        db.register("keys", pl.DataFrame({"odd": pl.Series([object()], dtype=pl.Object)}))


def test_files_are_found_by_names_that_look_like_globs_and_read_as_their_names_say(db, tmp_path):
    paths = [tmp_path / "a.parquet", tmp_path / "b[1].parquet"]
    for number, path in enumerate(paths):
        pq.write_table(pa.table({"k": [number]}), path)
    db.register("both", paths)
    assert sorted(db.sql('SELECT k FROM "both"')) == [(0,), (1,)]
    (tmp_path / "c.tsv").write_text("k\tv\n1\tx\n")
    db.register("c", tmp_path / "c.tsv")
    assert db.sql("FROM c").fetchall() == [(1, "x")]


def test_a_list_of_files(db, folder):
    db.register("t", [folder / "0.parquet", str(folder / "3.parquet"), folder / "0.parquet"])
    assert db.sql("SELECT count(*), min(id), max(id) FROM t").fetchall() == [(20_000, 0, 39_999)]
    db.register("t", folder.glob("*.parquet"))
    assert db.sql("SELECT count(*) FROM t").fetchall() == [(40_000,)]
    with pytest.raises(InvalidError, match="empty"):
        db.register("t", [])


def test_a_schema_lets_an_empty_folder_be_indexed_before_its_files_come(db, tmp_path, events):
    (tmp_path / "landing").mkdir()
    db.register("t", tmp_path / "landing", schema=events.schema)
    db.sql("CREATE INDEX i ON t (user_id)")
    assert db.sql("FROM t").to_arrow() == events.schema.empty_table()
    pq.write_table(events, tmp_path / "landing/0.parquet")
    db.sql("REFRESH INDEXES")
    assert db.sql("SELECT * FROM t WHERE user_id = 7").to_arrow() == events.filter(pa.compute.field("user_id") == 7)
    assert last_query(db) == ("i", 0)


def test_a_delta_table_is_followed_unless_it_is_loaded_at_an_earlier_version(db, tmp_path):
    for k in [1, 2]:
        deltalake.write_deltalake(tmp_path / "t", pa.table({"k": [k]}), mode="append")
    path = tmp_path / "t"
    db.register("newest", deltalake.DeltaTable(path, storage_options={"allow_unsafe_rename": "true"}))
    db.register("first", deltalake.DeltaTable(path, version=0))
    deltalake.write_deltalake(path, pa.table({"k": [4]}), mode="append")
    assert [db.sql(f"SELECT sum(k) FROM {name}").fetchone() for name in ["newest", "first"]] == [(7,), (1,)]


def test_a_pyiceberg_table_is_read_as_that_object_has_it_with_its_uuids(db, tmp_path):
    catalog = SqlCatalog("c", uri=f"sqlite:///{tmp_path}/c.db", warehouse=tmp_path.as_uri())
    catalog.create_namespace("n")
    key = uuid.UUID(int=7)
    rows = pa.table({"k": [1], "u": pa.array([key.bytes], pa.uuid())})
    table = catalog.create_table("n.t", rows.schema)
    table.append(rows)
    db.register("t", table)
    table.append(rows)
    assert db.sql("FROM t").fetchall() == [(1, key)]
    db.register("t", table)
    assert db.sql("SELECT count(*) FROM t WHERE u = ?", [key]).fetchall() == [(2,)]


@pytest.mark.parametrize("writer", ["duckdb", "pyarrow", "ours"])
def test_a_uuid_comes_back_as_one_and_other_bytes_stay_bytes(db, tmp_path, writer):
    keys = [uuid.UUID(int=(number * 7919 % 5000) << 100) for number in range(5000)]
    rows = pa.table({"u": pa.array([key.bytes for key in keys], pa.uuid()), "n": range(5000)})
    path = tmp_path / "t/0.parquet"
    path.parent.mkdir()
    if writer == "duckdb":
        duckdb.from_arrow(rows).write_parquet(str(path))
    elif writer == "pyarrow":
        pq.write_table(rows, path)
    else:
        db.register("rows", rows)
        db.sql(f"COPY rows TO '{path}'")
    db.register("t", path.parent)
    db.sql("CREATE INDEX i ON t (u)")
    key = keys[7]
    db.register("ids", pd.DataFrame({"u": [key, None]}))
    for query in [f"FROM t WHERE u = '{key}'", "FROM t JOIN ids USING (u)"] * 3:
        result = db.sql(f"SELECT t.u, n, t.u::text AS text, 'id ' || t.u {query}")
        assert result.fetchall() == [(key, 7, str(key), f"id {key}")] and last_query(db) == ("i", 0)
    result = db.sql("SELECT u FROM t WHERE n = 7 GROUP BY u ORDER BY u")
    assert result.to_arrow().schema.types == [pa.uuid()] and result.to_pandas()["u"].tolist() == [key]
    assert result.to_polars().height == 1 and str(key) in repr(result)
    assert db.sql(f"SELECT '{key}'::uuid, NULL::uuid").fetchall() == [(key, None)]

    pq.write_table(pa.table({"md5": pa.array([key.bytes], pa.binary(16))}), tmp_path / "hashes.parquet")
    assert db.sql(f"FROM '{tmp_path}/hashes.parquet'").fetchall() == [(key.bytes,)]
