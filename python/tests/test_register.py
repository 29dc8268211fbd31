import os
import uuid

import datafusion
import datafusion_index as dfi
import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog


def check(db, events, name="t"):
    """The table has the rows of `events`, and an index on it serves every engine."""
    quoted = '"' + name.replace('"', '""') + '"'
    db.sql(f"CREATE INDEX IF NOT EXISTS by_user ON {quoted} (user_id) INCLUDE (id)")
    assert db.sql(f"SELECT count(*) FROM {quoted}").fetchall() == [(events.num_rows,)]
    expected = [(id,) for id in events.filter(pc.field("user_id") == 7)["id"].to_pylist()]
    query = "SELECT id FROM {} WHERE user_id = 7 ORDER BY id"
    assert db.sql(query.format(quoted)).fetchall() == expected
    assert "IndexLookupExec" in repr(db.sql("EXPLAIN " + query.format(quoted)))

    def with_duckdb(table):
        return duckdb.connect().register("t", table.to_pyarrow_dataset()).sql(query.format("t")).fetchall()

    def with_polars(table):
        return table.to_polars_lazy().filter(pl.col("user_id") == 7).select("id").sort("id").collect().rows()

    def with_datafusion(table):
        context = datafusion.SessionContext()
        context.register_table("t", table)
        return [(row["id"],) for row in context.sql(query.format("t")).to_pylist()]

    for run in [with_duckdb, with_polars, with_datafusion]:
        table = db.table(name)
        assert run(table) == expected and "IndexLookupExec" in table.last_plan


def write_iceberg(folder, events):
    folder.parent.mkdir(exist_ok=True)
    catalog = SqlCatalog("c", uri="sqlite:///:memory:")
    catalog.create_namespace("n")
    table = catalog.create_table("n.t", events.schema, location=f"file://{folder}")
    table.append(events)
    return table


def test_a_folder_a_file_and_a_glob(db, folder, events, monkeypatch):
    monkeypatch.chdir(folder.parent)
    monkeypatch.setenv("HOME", str(folder.parent))
    quarter = events.num_rows // 4
    for source in [folder, "events", "events/", "./events/../events", "~/events", folder.as_uri(), "ev*/*.parquet"]:
        db.register("t", source)
        check(db, events)
    db.register("t", folder / "1.parquet")
    check(db, events.slice(quarter, quarter))
    db.register("t", "events/[01].parquet")
    check(db, events.slice(0, 2 * quarter))


def test_a_hive_folder(db, tmp_path, events):
    parted = events.append_column("part", pa.array(["a b", "c/d"] * (events.num_rows // 2)))
    pq.write_to_dataset(parted, tmp_path / "t", partition_cols=["part"])
    db.register("t", tmp_path / "t")
    check(db, events)
    assert db.sql("SELECT DISTINCT part FROM t ORDER BY 1").fetchall() == [("a b",), ("c/d",)]


@pytest.mark.parametrize("views", [False, True])
@pytest.mark.parametrize("source", ["t", "t/*/*.parquet"])
def test_files_of_several_writers_are_one_table(tmp_path, events, views, source):
    def encoded(rows, type):
        return rows.set_column(2, "url", rows["url"].cast(type))

    writers = [
        pq.write_table,
        lambda rows, file: pl.from_arrow(rows).with_columns(part=1).write_parquet(file),
        lambda rows, file: pq.write_table(encoded(rows, pa.string_view()), file),
        lambda rows, file: pq.write_table(encoded(rows, pa.dictionary(pa.int32(), pa.string())), file),
    ]
    events = events.append_column("tags", pa.array([[url] for url in events["url"].to_pylist()]))
    for part, write in enumerate(writers):
        (tmp_path / f"t/part={part}").mkdir(parents=True)
        write(events.slice(part * 10_000, 10_000), tmp_path / f"t/part={part}/0.parquet")
    (tmp_path / "t/part=0/notes.txt").write_text("no data")
    with dfi.connect(settings={"datafusion.execution.parquet.schema_force_view_types": views}) as db:
        db.register("t", tmp_path / source)
        check(db, events)
        db.sql("CREATE INDEX by_url ON t (url)")
        rows = [(*events.slice(id, 1).to_pylist()[0].values(), id // 10_000) for id in range(5, 40_000, 10_000)]
        query, urls = "SELECT * FROM t WHERE url = ANY($1) ORDER BY id", [[row[2] for row in rows]]
        assert db.sql(query, urls).fetchall() == rows and "index=by_url" in repr(db.sql(f"EXPLAIN {query}", urls))


@pytest.mark.parametrize("odd", ['it\'s a "table"', "données 表", "a[1] *?", "100% #1", "a.b", "Mixed Case"])
@pytest.mark.parametrize("format", ["parquet", "file", "delta"])
def test_odd_names_and_paths(db, tmp_path, events, odd, format):
    if format == "delta":
        write_deltalake(tmp_path / "plain", events)
    else:
        (tmp_path / "plain").mkdir()
        pq.write_table(events, tmp_path / "plain" / f"{odd}.parquet")
    folder = (tmp_path / "plain").rename(tmp_path / odd)
    db.register(odd, folder / f"{odd}.parquet" if format == "file" else folder)
    check(db, events, odd)


def test_subfolders_belong_to_the_table(db, folder, events):
    (folder / "2026/01").mkdir(parents=True)
    (folder / "0.parquet").rename(folder / "2026/01/0.parquet")
    for source in [folder, folder / "**/*.parquet"]:
        db.register("t", source)
        check(db, events)


def test_a_plain_name_needs_no_quotes(db, folder):
    db.register("Events", folder)
    assert db.sql("SELECT id FROM Events WHERE id = 1").fetchall() == [(1,)]
    assert db.table("Events").schema == db.table("public.events").schema
    with pytest.raises(dfi.NotFoundError, match="no table nope"):
        db.table("nope")


def test_delta_is_recognised_and_followed(db, tmp_path, events):
    write_deltalake(tmp_path / "t", events)
    db.register("t", tmp_path / "t")
    check(db, events)
    DeltaTable(tmp_path / "t").delete("id % 3 = 0")
    db.sql("REFRESH INDEX by_user")
    check(db, events.filter(pa.array([id % 3 != 0 for id in range(events.num_rows)])))
    write_deltalake(tmp_path / "t", pa.table({"added": [1]}), mode="append", schema_mode="merge")
    assert db.table("t").schema.names[-1] == "added"
    db.register("old", tmp_path / "t", options={"version": 0})
    assert db.sql("SELECT count(*) FROM old").fetchall() == [(events.num_rows,)]
    with pytest.raises(dfi.InvalidError, match="is a Delta Lake table"):
        db.register("files", tmp_path / "t", format="parquet")


def test_iceberg_is_recognised_by_folder_and_metadata(db, tmp_path, events):
    table = write_iceberg(tmp_path / "it's é" / "t", events)
    with pytest.raises(dfi.InvalidError, match="guess_version"):
        db.register("t", tmp_path / "it's é" / "t")
    db.register("t", tmp_path / "it's é" / "t", options={"guess_version": True})
    check(db, events)
    db.register("t", table.metadata_location.removeprefix("file://"))
    check(db, events)


def test_new_files_are_seen_with_no_index(db, folder, events):
    db.register("t", folder)
    rows = db.sql("SELECT count(*) FROM t")
    assert rows.fetchall() == [(events.num_rows,)]
    (folder / "0.parquet").unlink()
    assert rows.fetchall() == [(events.num_rows * 3 // 4,)]


def test_a_bad_source_leaves_the_table_as_it_was(db, folder, events, tmp_path):
    db.register("t", folder)
    (tmp_path / "empty").mkdir()
    (tmp_path / "hudi/.hoodie").mkdir(parents=True)
    (tmp_path / "hudi/.hoodie/hoodie.properties").write_text("hoodie.table.name=t")
    pq.write_table(events, tmp_path / "hudi/0.parquet")
    (tmp_path / "text.txt").write_text("a,b\n1,2\n")
    for source, keywords, error, words in [
        (tmp_path / "nope", {}, dfi.NotFoundError, "no such file or folder"),
        ("", {}, dfi.NotFoundError, "no such file or folder"),
        (tmp_path / "empty", {}, dfi.Error, "no Parquet file"),
        (tmp_path / "nope*.parquet", {}, dfi.Error, "no Parquet file"),
        (tmp_path / "hudi", {}, dfi.InvalidError, "Hudi"),
        (tmp_path / "text.txt", {}, dfi.Error, "text.txt"),
        (folder, {"format": "delta"}, dfi.Error, "Delta"),
        (folder, {"format": "csv"}, dfi.InvalidError, "not a format"),
        (folder, {"options": {"version": 1}}, dfi.InvalidError, "version"),
        (folder, {"storage_options": {"region": "x"}}, dfi.InvalidError, "leave them out"),
        ("nope://bucket/t", {}, dfi.Error, "nope"),
    ]:
        with pytest.raises(error, match=words):
            db.register("t", source, **keywords)
    check(db, events)


def test_the_shell_and_python_share_indexes(db, folder, python):
    keys = "(upper(url), CAST(id AS VARCHAR)) INCLUDE (url) WHERE url LIKE '/page/1%'"
    query = "SELECT url FROM t WHERE upper(url) = '/PAGE/17' AND url LIKE '/page/1%'"
    register = f"CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{folder}'"

    def shell(*statements):
        process = python("-m", "datafusion_index", "--quiet", "--format", "csv", "-c", register, *statements)
        output, errors = process.communicate()
        assert process.returncode == 0 and all("made the folder" in line for line in errors.splitlines())
        return output

    shell(f"CREATE INDEX i ON t {keys}")
    db.register("t", folder)
    assert db.sql(query).fetchall() == [("/page/17",)] and "IndexLookupExec" in repr(db.sql(f"EXPLAIN {query}"))
    db.sql("REFRESH INDEX i FULL")
    assert shell(query) == "url\n/page/17\n" and "IndexLookupExec" in shell(f"EXPLAIN {query}")


@pytest.mark.skipif("S3_TEST_PORT" not in os.environ, reason="needs S3_TEST_PORT")
def test_storage_options_reach_s3(db, folder, events):
    endpoint, root = f"http://127.0.0.1:{os.environ['S3_TEST_PORT']}", f"s3://tests/{uuid.uuid4().hex}"
    options = {
        "AWS_ENDPOINT_URL": endpoint,
        "aws_region": "us-east-1",
        "access_key_id": "test",
        "aws.secret_access_key": "test",
        "allow_http": True,
    }
    store = pa.fs.S3FileSystem(endpoint_override=endpoint, region="us-east-1", access_key="test", secret_key="test")
    pq.write_table(events, f"{root[5:]}/it's é/part=1/0.parquet", filesystem=store)
    own = {"endpoint": endpoint, "region": "us-east-1", "access_key_id": "test", "secret_access_key": "test"}
    write_deltalake(f"{root}/delta", events, storage_options=own | {"allow_http": "true"})

    with pytest.raises(dfi.InvalidError, match="nope"):
        db.register("t", root, storage_options=options | {"nope": 1})
    for location in ["it's é", "it's é/", "it's é/*/*.parquet", "delta"]:
        db.register("t", f"{root}/{location}", storage_options=options)
        check(db, events)
        assert db.table("t").schema.names == events.schema.names + ["part"] * (location != "delta")
    with dfi.connect() as other:
        listed = ", ".join(f"'aws.{name}' '{value}'" for name, value in own.items())
        other.sql(
            f"CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION '{root}/delta' OPTIONS ({listed}, 'aws.allow_http' true)"
        )
        check(other, events)
