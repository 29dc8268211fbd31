"""Folders as real writers leave them, however the table is named."""

import shutil

import dask.dataframe as dd
import datafusion_index as dfi
import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pysail.spark import SparkConnectServer
from pyspark.sql import SparkSession

PARTS = ["a", "a=b", "c d/é%"]
ROWS = pa.table(
    {
        "id": range(600),
        "v": [None if id > 500 and id % 7 == 0 else id % 50 for id in range(600)],
        "p": [PARTS[id // 200] for id in range(600)],
    }
)


def by_pyarrow(folder, parts):
    collected = []
    pq.write_to_dataset(ROWS, folder, partition_cols=parts, metadata_collector=collected)
    pq.write_metadata(ROWS.drop_columns(parts).schema, folder / "_common_metadata")
    pq.write_metadata(ROWS.drop_columns(parts).schema, folder / "_metadata", metadata_collector=collected)


def by_pandas(folder, parts):
    frame = ROWS.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    if parts:
        frame.to_parquet(folder, partition_cols=parts)
    else:
        folder.mkdir()
        frame[:300].to_parquet(folder / "first.parquet.gzip", compression="gzip", index=False)
        frame[300:].to_parquet(folder / "second.pq", index=False)


def by_polars(folder, parts):
    pl.from_arrow(ROWS).write_parquet(folder if parts else folder / "0.parquet", partition_by=parts or None, mkdir=True)


def by_duckdb(folder, parts):
    layout = "PARTITION_BY (p)" if parts else "PER_THREAD_OUTPUT"
    duckdb.connect().register("rows", ROWS).sql(f"COPY rows TO '{folder}' (FORMAT parquet, {layout})")


def by_dask(folder, parts):
    # Dask puts a partition's value into its folder's name as it is.
    rows = ROWS.slice(0, 200) if parts else ROWS
    frame = dd.from_pandas(rows.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get), npartitions=3)
    frame.to_parquet(folder, partition_on=parts or None, write_metadata_file=True, write_index=False)
    return rows


def by_sail(folder, parts):
    server = SparkConnectServer("127.0.0.1", 0)
    server.start()
    spark = SparkSession.builder.remote(f"sc://127.0.0.1:{server.listening_address[1]}").create()
    try:
        spark.createDataFrame(ROWS).write.parquet(str(folder), partitionBy=parts or None)
    finally:
        spark.stop()
        server.stop()


def by_athena(folder, parts):
    """Hive's and Athena's files have no extension."""
    ds.write_dataset(
        ROWS,
        folder,
        format="parquet",
        partitioning=parts or None,
        partitioning_flavor="hive" if parts else None,
        basename_template="20260101_120000_00001_abcde_{i}",
    )


def leave_debris(folder):
    """What Spark, Hive, Athena and macOS leave beside the data."""
    data = next(own for own in sorted(folder.rglob("*")) if own.is_file() and own.name[0] not in "._")
    for unfinished in ["_temporary/0/task_0/part-0.parquet", ".hive-staging_1/000000_0", ".spark-staging-1/0.parquet"]:
        (folder / unfinished).parent.mkdir(parents=True)
        shutil.copy(data, folder / unfinished)
    (folder / "_SUCCESS").touch()
    for name in [f".{data.name}.crc", f"._{data.name}", ".DS_Store", "query.metadata"]:
        data.with_name(name).write_bytes(b"\x00\x05\x16\x07 no Parquet")


def each_name(db, folder):
    db.register("registered", folder)
    db.sql(f"CREATE EXTERNAL TABLE created STORED AS PARQUET LOCATION '{folder}'")
    return ["registered", "created", f"'{folder}/'"]


@pytest.mark.parametrize("parts", [[], ["p"]], ids=["flat", "partitioned"])
@pytest.mark.parametrize("write", [by_pyarrow, by_pandas, by_polars, by_duckdb, by_dask, by_sail, by_athena])
def test_a_writers_folder_has_its_rows(db, tmp_path, python, write, parts):
    folder = tmp_path / "t"
    rows = write(folder, parts) or ROWS
    leave_debris(folder)
    twin = duckdb.connect().register("t", rows)
    names = each_name(db, folder)
    db.sql("SET index.mode = 'force'")
    for is_indexed in [False, True]:
        for condition in ["v = 7", "v IS NULL", "v > 47 AND p = 'a=b'", "v >= 0"]:
            query = f"SELECT id, v, p FROM {{}} WHERE {condition} ORDER BY id"
            for name in names:
                assert db.sql(query.format(name)).fetchall() == twin.sql(query.format("t")).fetchall(), (name, query)
        for name in names:
            assert ("IndexLookupExec" in repr(db.sql(f"EXPLAIN SELECT * FROM {name} WHERE v = 7"))) == is_indexed
        db.sql("CREATE INDEX IF NOT EXISTS i ON registered (v)")
    shell = python("-m", "datafusion_index", "--quiet", "--format", "csv", "-c", "SELECT count(*) AS n FROM 't/'")
    assert shell.communicate() == (f"n\n{rows.num_rows}\n", "")


def test_duckdbs_required_column_can_be_null_in_a_later_file(db, tmp_path):
    duckdb.sql(f"COPY (SELECT 1 AS id, 5 AS v) TO '{tmp_path}/0.parquet'")
    names = each_name(db, tmp_path)
    duckdb.sql(f"COPY (SELECT 2 AS id, NULL::INT AS v) TO '{tmp_path}/1.parquet'")
    for name in names:
        assert db.sql(f"SELECT id, v FROM {name} WHERE v IS NULL").fetchall() == [(2, None)]


def test_pandas_categoricals_of_many_files_are_grouped(db, tmp_path):
    for file in range(3):
        pd.DataFrame({"c": pd.Categorical(f"{file}-{n}" for n in range(100))}).to_parquet(tmp_path / f"{file}.parquet")
    for name in each_name(db, tmp_path):
        assert len(db.sql(f"SELECT c, count(*) FROM {name} GROUP BY c").fetchall()) == 300


def test_a_lake_table_is_never_read_as_a_plain_folder(db, tmp_path, python):
    write_deltalake(tmp_path / "t", pa.table({"k": [1, 2, 3]}))
    DeltaTable(tmp_path / "t").delete("k = 2")
    assert db.sql(f"SELECT k FROM '{tmp_path}/t/' ORDER BY k").fetchall() == [(1,), (3,)]
    shell = python("-m", "datafusion_index", "--quiet", "--format", "csv", "-c", "SELECT k FROM 't/' ORDER BY k")
    assert shell.communicate() == ("k\n1\n3\n", "")
    for statement in ["SELECT k FROM '{}/*.parquet'", "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{}'"]:
        with pytest.raises(dfi.InvalidError, match="STORED AS DELTA"):
            db.sql(statement.format(tmp_path / "t")).fetchall()
