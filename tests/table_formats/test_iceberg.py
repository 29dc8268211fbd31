import datetime as dt
import gzip
import json
import shutil
import subprocess
import threading
import uuid
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestEntry, ManifestWriterV2
from pyiceberg.schema import Schema
from pyiceberg.transforms import BucketTransform, DayTransform, MonthTransform, TruncateTransform
from pyiceberg.typedef import Record
from pyiceberg.types import DecimalType, DoubleType, IntegerType, LongType, NestedField, UUIDType
from shell import rows


def create(tmp_path, schema, warehouse=None, properties=None, **catalog_properties):
    warehouse = warehouse or f"file://{tmp_path}"
    catalog = SqlCatalog("c", uri=f"sqlite:///{tmp_path}/catalog.db", warehouse=warehouse, **catalog_properties)
    catalog.create_namespace_if_not_exists("db")
    return catalog.create_table("db.t", schema, properties=properties or {})


def read(table):
    return table.scan().to_arrow()


def folder_of(table):
    return Path(table.location().removeprefix("file://"))


def edit_metadata(folder, edit):
    """Commit a change that no writer here can make, to a table that has a version hint."""
    hint = folder / "metadata/version-hint.text"
    version = int(hint.read_text())
    metadata = json.loads((folder / f"metadata/v{version}.metadata.json").read_text())
    edit(metadata)
    (folder / f"metadata/v{version + 1}.metadata.json").write_text(json.dumps(metadata))
    hint.write_text(str(version + 1))


def live_through_changes(shell, table):
    """`t` is open on `table`, which is empty."""

    def check():
        shell.check_all(read(table))

    assert shell.column("SELECT count(*) AS n FROM t", "n") == ["0"]
    table.append(rows(0, 1000))
    shell.check_scans(rows(0, 1000))
    shell.create_indexes()
    check()

    with table.update_spec() as spec:
        spec.add_identity("p")
    table.append(rows(1000, 2000).filter(pc.field("p").isin(["a", "b", None])))
    check()
    assert shell.refresh() == 3
    table.delete("id = 1007")
    check()
    table.upsert(rows(1996, 2002).filter(pc.field("p") == "a").set_column(2, "k", pa.array([7, 7], pa.int32())), ["id"])
    check()
    shell.refresh()
    before = table.current_snapshot().snapshot_id

    with table.update_spec() as spec:
        spec.remove_field("p")
    table.overwrite(read(table))
    shell.check_scans(read(table))
    assert shell.refresh() == 1
    check()
    table.manage_snapshots().rollback_to_snapshot(before).commit()
    assert shell.refresh() > 3
    shell.keep_up()
    check()

    with table.update_schema() as schema:
        schema.rename_column("k", "key")
    with table.update_schema() as schema:
        schema.add_column("k", IntegerType())
    shell.expect(read(table))
    shell.check("SELECT * FROM t WHERE key = 7", "by_k")
    shell.check("SELECT * FROM t WHERE k = 7")
    with table.update_schema() as schema:
        schema.delete_column("key")
    with table.update_schema() as schema:
        schema.add_column("key", IntegerType())
    shell.expect(read(table))
    shell.check("SELECT * FROM t WHERE key = 7")
    shell.check("SELECT * FROM t WHERE v = 'v7'", "by_v")
    assert "dropped" in shell.take_warnings()


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_folder_is_followed_through_its_life(shell, tmp_path, version):
    table = create(tmp_path, rows(0, 4).schema, properties={"format-version": version})
    shell.open("ICEBERG", table.location(), guess_version=True)
    live_through_changes(shell, table)


def test_a_folder_on_s3_is_followed_through_its_life(shell, tmp_path, s3):
    table = create(tmp_path, rows(0, 4).schema, s3.new_folder(), **s3.iceberg_properties)
    store = {"aws.endpoint": s3.endpoint, "aws.region": "us-east-1", "aws.allow_http": "true"}
    options = ", ".join(f"'{key}' '{value}'" for key, value in (store | {"guess_version": "true"}).items())
    shell.run(f"CREATE EXTERNAL TABLE t STORED AS ICEBERG LOCATION '{table.location()}' OPTIONS ({options})")
    live_through_changes(shell, table)


def test_a_table_in_a_rest_catalog_is_followed_through_its_life(shell, tmp_path, s3):
    bucket = f"lake{uuid.uuid4().hex[:8]}"
    command = f"s3tables.bucket -create -name {bucket} -account 000000000000"
    master = f"-master=127.0.0.1:{s3.port + 2}.{s3.port + 3}"
    subprocess.run(["weed", "shell", master], input=command, text=True, capture_output=True, check=True)
    catalog = RestCatalog("c", uri=s3.catalog, prefix=bucket, **s3.iceberg_properties)
    catalog.create_namespace("db")
    table = catalog.create_table("db.t", rows(0, 4).schema)

    where = {"catalog_uri": s3.catalog, "catalog_prefix": bucket}
    shell.fails(shell.opening("ICEBERG", f"s3://{bucket}", **where), "catalog.table")
    shell.fails(shell.opening("ICEBERG", f"s3://{bucket}", catalog_table="db.u", **where), "db.u", "does not exist")
    shell.open("ICEBERG", f"s3://{bucket}", catalog_table="db.t", **where)
    shell.fails("CREATE INDEX by_k ON t (k)", "index.root")
    shell.run(f"SET index.root = '{tmp_path}/indexes'")
    assert shell.take_warnings() == ""
    live_through_changes(shell, table)


MERGE_ON_READ = {f"write.{verb}.mode": "merge-on-read" for verb in ["delete", "merge", "update"]}


def test_equality_and_position_deletes_cost_the_index_nothing(shell, spark_table, tmp_path):
    table = spark_table("iceberg", MERGE_ON_READ | {"format-version": "2"})
    table.append(0, 2000)
    shell.open("ICEBERG", tmp_path / "t")
    shell.create_indexes()
    for condition in ["id IN (7, 8, 57, 0)", "id IN (6, 9, 28)", "k = 21 OR id % 100 = 14"]:
        table.run(f"DELETE FROM {{t}} WHERE {condition}")
        assert shell.refresh() == 0
        shell.check_all(table.read())
    assert table.read().num_rows == 1933
    # An equality delete spares the same rows in a later file.
    table.append(0, 10)
    shell.check_all(table.read())
    table.merge(5, 20)
    expected = table.read()
    shell.check_all(expected)
    shell.keep_up()
    assert shell.take_warnings() == ""

    def drop_v(metadata):
        schema = metadata["schemas"][-1]
        metadata["schemas"].append(schema | {"schema-id": 9, "fields": schema["fields"][:-1]})
        metadata["current-schema-id"] = 9

    edit_metadata(tmp_path / "t", drop_v)
    shell.expect(expected.drop_columns("v"))
    shell.check("SELECT * FROM t WHERE k = 7", "by_k")
    shell.check("SELECT * FROM t")


@pytest.mark.parametrize("version", ["2", "3"])
def test_a_purge_erases_deleted_rows(shell, spark_table, tmp_path, version):
    shell.purges(spark_table("iceberg", MERGE_ON_READ | {"format-version": version}), tmp_path / "t")


def test_deletion_vectors_cost_the_index_nothing(shell, spark_table, tmp_path):
    table = spark_table("iceberg", MERGE_ON_READ | {"format-version": "3"}, partitioned=True)
    table.append(0, 2000)
    shell.open("ICEBERG", tmp_path / "t")
    shell.create_indexes()
    for condition in ["id IN (7, 8, 57, 0)", "id IN (6, 9, 28)", "p = 'c' OR id % 100 = 14"]:
        table.run(f"DELETE FROM {{t}} WHERE {condition}")
        assert shell.column("REFRESH INDEX by_k", "files_indexed") == ["0"]
        shell.check_all(table.read())
    table.merge(10, 20)
    expected = table.read()
    shell.check_all(expected)

    def add_a_column_with_a_default(metadata):
        schema = metadata["schemas"][-1]
        added = {"id": 5, "name": "d", "required": True, "type": "date", "initial-default": "2026-03-29"}
        metadata["schemas"].append(schema | {"schema-id": 9, "fields": [*schema["fields"], added]})
        metadata |= {"current-schema-id": 9, "last-column-id": 5}

    edit_metadata(tmp_path / "t", add_a_column_with_a_default)
    shell.check_all(expected.append_column("d", pa.array([dt.date(2026, 3, 29)] * expected.num_rows)))
    shell.check("SELECT * FROM t WHERE d = '2026-03-29'")

    for vector in tmp_path.glob("t/data/*.puffin"):
        content = bytearray(vector.read_bytes())
        content[20] ^= 1
        vector.write_bytes(content)
    shell.fails(shell.opening("ICEBERG", tmp_path / "t"), ".puffin", "corrupt")


def test_promoted_columns_are_read_from_old_and_new_files(shell, tmp_path):
    def some(n, integer, real, digits):
        price = pa.array([Decimal("1.25") * n], pa.decimal128(digits, 2))
        return pa.table({"v": ["x"], "n": pa.array([n], integer), "x": pa.array([n / 2], real), "price": price})

    table = create(tmp_path, some(1, pa.int32(), pa.float32(), 5).schema)
    table.append(some(1, pa.int32(), pa.float32(), 5))
    shell.open("ICEBERG", table.location(), guess_version=True)
    shell.run("CREATE INDEX by_v ON t (v)")
    shell.run("CREATE INDEX by_n ON t (n)")
    with table.update_schema() as schema:
        for name, wider in {"n": LongType(), "x": DoubleType(), "price": DecimalType(20, 2)}.items():
            schema.update_column(name, wider)
    table.append(some(2**40, pa.int64(), pa.float64(), 20))
    shell.expect(read(table))
    shell.check("SELECT * FROM t WHERE v = 'x'", "by_v")
    shell.check("SELECT * FROM t WHERE n = 1", "by_n")
    assert shell.column("REFRESH INDEX by_n", "files_indexed") == ["1"]
    shell.check(f"SELECT * FROM t WHERE n IN (1, {2**40})", "by_n")
    shell.run("DROP INDEX by_n")
    for condition in ["n = 1", f"n = {2**40}", "x = 0.5", "price = 1.25::DECIMAL(20, 2)"]:
        assert shell.files_scanned(condition) == 1


def test_added_files_are_read_by_the_name_mapping_and_their_partition(shell, tmp_path):
    table = create(tmp_path, rows(0, 4).schema)
    with table.update_spec() as spec:
        spec.add_identity("p")
    part, outside = rows(0, 400).filter(pc.field("p") == "a"), tmp_path / "outside.parquet"
    pq.write_table(part, outside)
    table.add_files([f"file://{outside}"])
    # A file of a Hive table lacks its partition column. Padding keeps the size that the manifest has.
    size = outside.stat().st_size
    for padding in range(size):
        with pq.ParquetWriter(outside, part.drop_columns("p").schema) as writer:
            writer.write(part.drop_columns("p"))
            writer.add_key_value_metadata({"padding": "x" * padding})
        if outside.stat().st_size == size:
            break
    with table.update_schema() as schema:
        schema.rename_column("v", "w")
    shell.open("ICEBERG", table.location(), guess_version=True)
    shell.run("CREATE INDEX by_k ON t (k) INCLUDE (p)")
    shell.expect(part.rename_columns(["id", "p", "k", "w"]))
    shell.check("SELECT * FROM t WHERE k = 8", "by_k")
    shell.check("SELECT * FROM t WHERE p = 'a'")

    table.transaction().remove_properties("schema.name-mapping.default").commit_transaction()
    shell.fails("SELECT * FROM t", "outside.parquet", "no field ids")


@pytest.mark.parametrize(
    ("column", "transform", "conditions"),
    [
        ("id", BucketTransform(4), {"id = 17": 1, "id IN (17, 17)": 1, "id > 17": 4}),
        ("v", BucketTransform(4), {"v = 'v17'": 1}),
        ("id", TruncateTransform(10), {"id BETWEEN 19 AND 20": 3}),
        ("v", TruncateTransform(2), {"v = 'v17'": 1, "v LIKE 'v2%'": 1}),
        ("ts", DayTransform(), {"ts = '2026-01-04T00:00:00'": 1, "CAST(ts AS DATE) = '2026-01-04'": 1}),
        ("ts", MonthTransform(), {"ts > '2026-01-31T23:59:59.999999'": 1, "ts < '2026-02-01'": 1}),
    ],
)
def test_files_with_no_statistics_are_pruned_by_their_partition(shell, tmp_path, column, transform, conditions):
    days = pa.array([dt.datetime(2026, 1, 1) + dt.timedelta(days=n) for n in range(40)], pa.timestamp("us"))
    data = rows(0, 40).append_column("ts", days)
    table = create(tmp_path, data.schema, properties={"write.metadata.metrics.default": "none"})
    with table.update_spec() as spec:
        spec.add_field(column, transform)
    table.append(data)
    shell.open("ICEBERG", table.location(), guess_version=True)
    shell.expect(data)
    assert {condition: shell.files_scanned(condition) for condition in conditions} == conditions


@pytest.mark.parametrize("name", ["my column", "2nd", "été"])
def test_a_partition_column_may_have_a_name_that_avro_does_not_allow(shell, tmp_path, name):
    data = pa.table({"id": [1, 2, 3], name: ["a", "b", None]})
    table = create(tmp_path, data.schema, properties={"write.metadata.metrics.default": "none"})
    with table.update_spec() as spec:
        spec.add_identity(name)
    table.append(data)
    shell.open("ICEBERG", table.location(), guess_version=True)
    shell.expect(data)
    assert [shell.files_scanned(f'"{name}" {test}') for test in ["= 'a'", "IS NULL", "IS NOT NULL"]] == [1, 1, 2]


def test_a_table_may_be_partitioned_by_a_uuid(shell, tmp_path):
    table = create(tmp_path, Schema(NestedField(1, "id", LongType()), NestedField(2, "tenant", UUIDType())))
    with table.update_spec() as spec:
        spec.add_identity("tenant")
    data = pa.table({"id": [1, 2], "tenant": pa.array([b"\x01" * 16, b"\xf0" * 16], pa.binary(16))})
    table.append(data)
    shell.open("ICEBERG", table.location(), guess_version=True)
    shell.expect(data.cast(pa.schema({"id": pa.int64(), "tenant": pa.uuid()})))
    assert shell.files_scanned(f"tenant = arrow_cast(X'{'f0' * 16}', 'FixedSizeBinary(16)')") == 1


class DeleteManifestWriter(ManifestWriterV2):
    def content(self):
        return ManifestContent.DELETES

    @property
    def _meta(self):
        return super()._meta | {"content": "deletes"}


def commit_deletes(table, deletes, **description):
    """Commit a delete file, which no writer here does for a partition."""
    path = folder_of(table) / f"{uuid.uuid4()}.parquet"
    pq.write_table(deletes, path)
    file = DataFile.from_args(
        file_path=str(path),
        file_format=FileFormat.PARQUET,
        record_count=deletes.num_rows,
        file_size_in_bytes=path.stat().st_size,
        **description,
    )
    earlier, output = table.current_snapshot().manifests(table.io), table.io.new_output(f"{path}.avro")
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as snapshot:
        with DeleteManifestWriter(table.spec(), table.schema(), output, snapshot.snapshot_id, "null") as writer:
            writer.add(ManifestEntry.from_args(snapshot_id=snapshot.snapshot_id, data_file=file))
        snapshot._manifests = lambda: [writer.to_manifest_file(), *earlier]


def test_deletes_apply_to_their_partition_alone_even_once_its_type_is_promoted(shell, tmp_path):
    def field(name, kind, field_id):
        return pa.field(name, kind, metadata={"PARQUET:field_id": str(field_id)})

    data = pa.table({"id": [1, 2, 3, None] * 2, "my p": pa.array([7] * 4 + [8] * 4, pa.int32())})
    table = create(tmp_path, data.schema)
    with table.update_spec() as spec:
        spec.add_identity("my p")
    table.append(data)
    shell.open("ICEBERG", table.location(), guess_version=True)
    shell.run("CREATE INDEX by_id ON t (id)")
    with table.update_schema() as schema:
        schema.update_column("my p", LongType())
    (in_8,) = [task.file.file_path for task in table.scan().plan_files() if task.file.partition[0] == 8]

    keys = pa.table([[1, None]], pa.schema([field("id", pa.int64(), 1)]))
    commit_deletes(table, keys, content=DataFileContent.EQUALITY_DELETES, partition=Record(7), equality_ids=[1])
    columns = pa.schema([field("file_path", pa.string(), 2147483546), field("pos", pa.int64(), 2147483545)])
    commit_deletes(
        table, pa.table([[in_8], [1]], columns), content=DataFileContent.POSITION_DELETES, partition=Record(8)
    )
    shell.expect(data.take([1, 2, 4, 6, 7]))
    shell.check("SELECT * FROM t")
    shell.check("SELECT * FROM t WHERE id IN (1, 2)", "by_id")


def test_a_snapshot_or_metadata_file_stays_and_takes_nothing_from_the_current_indexes(shell, tmp_path):
    table = create(tmp_path, rows(0, 4).schema)
    table.append(rows(0, 500))
    table.append(rows(500, 1000))
    snapshot, metadata = table.current_snapshot().snapshot_id, table.metadata_location
    table.manage_snapshots().create_tag(snapshot, "audit").commit()
    shell.open("ICEBERG", table.location(), "by_id", snapshot=snapshot, guess_version=True)
    shell.open("ICEBERG", table.location(), "by_tag", snapshot="audit", guess_version=True)
    shell.open("ICEBERG", metadata, "by_file")
    table.delete("id = 607")
    table.append(rows(1000, 2000))
    shell.open("ICEBERG", table.location(), guess_version=True)
    shell.create_indexes()

    assert [shell.refresh(name) for name in ["by_id", "by_tag", "by_file"]] == [1, 0, 0]
    for name in ["by_id", "by_tag", "by_file"]:
        shell.keep_up(name)
        shell.check_all(rows(0, 1000), table=name)
    assert set(shell.column("SHOW INDEXES ON t", "coverage")) == {"1.0"}
    shell.check_all(read(table))

    # The newest metadata file is the current table, and its refresh forgets the files that are gone.
    shell.open("ICEBERG", table.metadata_location, "by_file")
    assert shell.column("REFRESH INDEX by_k ON by_file", "files_removed") == ["1"]
    shell.fails(shell.opening("ICEBERG", table.location(), snapshot=7, guess_version=True), "no snapshot")


def test_a_copy_reads_its_own_files_and_keeps_its_indexes(shell, tmp_path):
    table = create(tmp_path, rows(0, 4).schema)
    table.append(rows(0, 100))
    shell.open("ICEBERG", table.location(), guess_version=True)
    shell.create_indexes()
    copy = shutil.move(folder_of(table), tmp_path / "100% d'été #1 [x]")
    shell.open("ICEBERG", copy, guess_version=True)
    assert shell.refresh() == 0
    shell.check_all(rows(0, 100))


def test_the_hint_may_lag_and_metadata_may_be_compressed(shell, spark_table, tmp_path):
    table, metadata = spark_table("iceberg", {"format-version": "2"}), tmp_path / "t/metadata"
    table.append(0, 10)
    shell.open("ICEBERG", tmp_path / "t")
    table.append(10, 20)
    newest = metadata / "v3.metadata.json"
    (metadata / "v3.gz.metadata.json").write_bytes(gzip.compress(newest.read_bytes()))
    newest.unlink()
    for hint, count in [("1\r\n", "20"), ("v2.metadata.json", "10"), ("3", "20")]:
        (metadata / "version-hint.text").write_text(hint)
        assert shell.column("SELECT count(*) AS n FROM t", "n") == [count]
    (metadata / "version-hint.text").write_text("9")
    shell.fails("SELECT * FROM t", "v9.metadata.json", "missing")


def test_what_cannot_be_read_or_done_is_named(shell, tmp_path):
    shell.fails(shell.opening("ICEBERG", tmp_path), "no Iceberg table")
    table = create(tmp_path, rows(0, 4).schema)
    table.append(rows(0, 10))
    folder, newest = folder_of(table), Path(table.metadata_location.removeprefix("file://"))
    opening = shell.opening("ICEBERG", folder, guess_version=True)
    for file in [newest, *folder.glob("metadata/*.avro")]:
        whole = file.read_bytes()
        for content in [b"", whole[:-20]]:
            file.write_bytes(content)
            shell.fails(opening, file.name, "corrupt")
        if file != newest:
            file.unlink()
            shell.fails(opening, file.name, "missing")
        file.write_bytes(whole)

    shell.run(opening)
    shell.fails("INSERT INTO t SELECT * FROM t", "INSERT", "Iceberg table", "read-only")
    (data,) = folder.glob("data/*.parquet")
    data.unlink()
    shell.fails("SELECT * FROM t", data.name, "expiry of snapshots")
    newest.write_text(json.dumps(json.loads(newest.read_text()) | {"format-version": 4}))
    shell.fails(opening, "format version above 3")


def test_the_version_of_a_folder_with_no_hint_is_not_guessed(shell, tmp_path):
    table = create(tmp_path, rows(0, 4).schema)
    table.append(rows(0, 10))
    committed = table.metadata_location
    table.append(rows(10, 20))
    for statement in [shell.opening("ICEBERG", folder_of(table)), f"SELECT * FROM '{folder_of(table)}/'"]:
        shell.fails(statement, "version-hint.text", "catalog", "guess_version")
    shell.fails(shell.opening("PARQUET", folder_of(table) / "data"), "STORED AS ICEBERG")
    shell.open("ICEBERG", committed)
    assert shell.column("SELECT count(*) AS n FROM t", "n") == ["10"]


def test_an_avro_file_that_is_cut_between_blocks_is_an_error(shell, tmp_path):
    table = create(tmp_path, rows(0, 4).schema)
    table.append(rows(0, 10))
    table.append(rows(10, 20))
    snapshot = table.current_snapshot()
    for url in [snapshot.manifest_list, *(own.manifest_path for own in snapshot.manifests(table.io))]:
        file = Path(url.removeprefix("file://"))
        whole = file.read_bytes()
        # The header and each block end with the same marker.
        marker = whole[-16:]
        file.write_bytes(whole[: whole.rindex(marker, 0, -16) + 16])
        shell.fails(shell.opening("ICEBERG", table.metadata_location), file.name, "cut short")
        file.write_bytes(whole)


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize("options", [{}, {"catalog_credential": "client:hunter2"}])
def test_a_catalogs_error_has_no_secret_in_it(shell, tmp_path, status, options):
    class Catalog(BaseHTTPRequestHandler):
        def do_GET(self):
            is_config = "/config" in self.path
            body = b'{"defaults": {}, "overrides": {}}' if is_config else b'{"s3.secret-access-key": "hunter2"'
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(200 if is_config else status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Catalog) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        uri = f"http://user:hunter2@127.0.0.1:{server.server_port}"
        _, error = shell.attempt(shell.opening("ICEBERG", tmp_path, catalog_uri=uri, catalog_table="db.t", **options))
        server.shutdown()
    assert "cannot load the table db.t" in error and "hunter2" not in error + shell.take_warnings()
