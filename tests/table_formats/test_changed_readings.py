"""Files that stay as they are while their table's metadata comes to read them in another way."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import write_deltalake
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record
from pyiceberg.types import LongType
from test_iceberg import create, read


def with_an_imported_file(shell, tmp_path):
    """A table whose one file has no field ids, with an index on `k`."""
    rows = pa.table({"id": range(1000), "k": range(1000, 2000)})
    table = create(tmp_path, rows.schema, properties={"write.metadata.metrics.default": "none"})
    pq.write_table(rows, tmp_path / "imported.parquet")
    table.add_files([f"file://{tmp_path}/imported.parquet"])
    shell.open("ICEBERG", table.location(), guess_version=True)
    shell.run("CREATE INDEX by_k ON t (k) INCLUDE (id)")
    return table


def test_entries_do_not_outlive_their_name_mapping(shell, tmp_path):
    table = with_an_imported_file(shell, tmp_path)
    swapped = [{"field-id": 1, "names": ["k"]}, {"field-id": 2, "names": ["id"]}]
    table.transaction().set_properties({"schema.name-mapping.default": json.dumps(swapped)}).commit_transaction()
    shell.expect(pa.table({"id": range(1000, 2000), "k": range(1000)}))
    shell.check("SELECT id FROM t WHERE k = 7")
    assert shell.column("REFRESH INDEX by_k", "files_indexed") == ["1"]
    shell.check("SELECT id FROM t WHERE k = 7", "by_k")


def test_a_name_that_moves_to_a_new_column_takes_the_files_values_along(shell, tmp_path):
    table = with_an_imported_file(shell, tmp_path)
    with table.update_schema() as schema:
        schema.rename_column("k", "old_k")
    with table.update_schema() as schema:
        schema.add_column("k", LongType())
    shell.expect(read(table))
    shell.check("SELECT id FROM t WHERE old_k = 1007")
    shell.run("REFRESH INDEX by_k")
    shell.check("SELECT id FROM t WHERE old_k = 1007", "by_k")


def test_an_identity_partition_comes_before_the_name_mapping(shell, tmp_path):
    mapping = json.dumps([{"field-id": 1, "names": ["id"]}, {"field-id": 2, "names": ["p"]}])
    rows, path = pa.table({"id": [1, 2], "p": ["stale", None]}), tmp_path / "hive.parquet"
    table = create(tmp_path, rows.schema, properties={"schema.name-mapping.default": mapping})
    with table.update_spec() as spec:
        spec.add_identity("p")
    pq.write_table(rows, path)
    file = DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=f"file://{path}",
        file_format=FileFormat.PARQUET,
        partition=Record("a"),
        record_count=2,
        file_size_in_bytes=path.stat().st_size,
    )
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as snapshot:
        snapshot.append_data_file(file)
    shell.open("ICEBERG", table.metadata_location)
    shell.expect(pa.table({"id": [1, 2], "p": ["a", "a"]}))
    shell.check("SELECT * FROM t")
    shell.run("CREATE INDEX by_p ON t (p)")
    shell.check("SELECT * FROM t WHERE p = 'a'", "by_p")


def test_a_floats_statistics_still_hold_once_it_is_a_double(shell, tmp_path):
    rows = pa.table({"x": pa.array([1.1], pa.float32())})
    write_deltalake(tmp_path / "t", rows)
    first = tmp_path / "t/_delta_log" / f"{0:020}.json"
    actions = {name: body for line in first.read_text().splitlines() for name, body in json.loads(line).items()}
    # Spark writes the shortest text that gives the float back.
    actions["add"]["stats"] = json.dumps({"numRecords": 1, "minValues": {"x": 1.1}, "maxValues": {"x": 1.1}})
    features = ["typeWidening"]
    actions["protocol"] = {
        "minReaderVersion": 3,
        "minWriterVersion": 7,
        "readerFeatures": features,
        "writerFeatures": features,
    }
    first.write_text("\n".join(json.dumps({name: body}) for name, body in actions.items()))
    change = {"delta.typeChanges": [{"fromType": "float", "toType": "double"}]}
    schema = {"type": "struct", "fields": [{"name": "x", "type": "double", "nullable": True, "metadata": change}]}
    widened = actions["metaData"] | {"schemaString": json.dumps(schema)}
    first.with_name(f"{1:020}.json").write_text(json.dumps({"metaData": widened}))

    shell.open("DELTA", tmp_path / "t")
    shell.expect(rows.cast(pa.schema({"x": pa.float64()})))
    for condition in ["x = 1.100000023841858", "x > 1.1 AND x < 2"]:
        shell.check(f"SELECT x FROM t WHERE {condition}")
        assert shell.column(f"SELECT x FROM t WHERE {condition}", "x") == ["1.100000023841858"]
