import datetime as dt
import json
import shutil
import uuid
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from deltalake import DeltaTable, write_deltalake
from shell import index_files_with, rows


def read(location, **options):
    return pa.table(DeltaTable(location, **options).scan())


def log_file(folder, version):
    return folder / f"_delta_log/{version:020}.json"


def commit(folder, *actions):
    """For what no writer here can do, as the protocol describes it."""
    versions = [int(file.stem) for file in (folder / "_delta_log").glob("?" * 20 + ".json")]
    log_file(folder, max(versions) + 1).write_text("".join(json.dumps(action) + "\n" for action in actions))


def change_columns(folder, change):
    lines = [line for file in sorted(folder.glob("_delta_log/*.json")) for line in file.read_text().splitlines()]
    metadata = [action["metaData"] for action in map(json.loads, lines) if "metaData" in action][-1]
    schema = json.loads(metadata["schemaString"])
    change({field["name"]: field for field in schema["fields"]}, metadata["configuration"])
    commit(folder, {"metaData": metadata | {"schemaString": json.dumps(schema)}})


def replace(field, configuration):
    """Drop the column, and add another of its name and type."""
    next_id = int(configuration["delta.columnMapping.maxColumnId"]) + 1
    configuration["delta.columnMapping.maxColumnId"] = str(next_id)
    field["metadata"] = {"delta.columnMapping.id": next_id, "delta.columnMapping.physicalName": f"col-{uuid.uuid4()}"}


@pytest.mark.parametrize("place", ["disk", "S3"])
def test_a_table_is_followed_through_its_life(shell, tmp_path, request, place):
    s3 = request.getfixturevalue("s3") if place == "S3" else None
    location = s3.new_folder() if s3 else tmp_path / "t"
    store = {"storage_options": s3.environment | {"conditional_put": "etag"}} if s3 else {}

    def table():
        return DeltaTable(location, **store)

    def check():
        shell.check_all(read(location, **store))

    write_deltalake(location, rows(0, 1000), partition_by="p", **store)
    shell.open("DELTA", location)
    shell.check_scans(rows(0, 1000))
    shell.create_indexes()
    check()

    write_deltalake(location, rows(1000, 2000), mode="append", **store)
    check()
    assert shell.refresh() == 4
    table().delete("id = 7 OR id = 1007")
    check()
    merge = table().merge(rows(1990, 2010), "t.id = s.id", source_alias="s", target_alias="t")
    merge.when_matched_update({"k": "7"}).when_not_matched_insert_all().execute()
    check()
    table().create_checkpoint()
    shell.refresh()
    before = table().version()

    compacted = table().optimize.compact()
    shell.check("SELECT * FROM t WHERE k = 7", "by_k")
    assert shell.refresh() == compacted["numFilesAdded"]
    check()
    table().restore(before)
    assert shell.refresh() > 3
    check()
    table().vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False, full=True)
    assert shell.refresh() == 0
    shell.keep_up()
    check()

    shell.run("CALL create_savepoint('t', 'before')")
    shell.run("DROP INDEX by_v")
    shell.run("CALL clean('t')")
    shell.run("CALL restore_savepoint('t', 'before')")
    assert shell.column("SELECT count(_row_id) AS n FROM table_snapshot('t')", "n") == ["2008"]

    wider = rows(3000, 3100).append_column("extra", pa.array(range(100)))
    write_deltalake(location, wider, mode="append", schema_mode="merge", **store)
    check()
    assert shell.column("DESCRIBE t", "column_name") == [field.name for field in table().schema().fields]
    shell.run("REFRESH INDEX by_k FULL")
    shell.run("ALTER INDEX by_k SET (file_groups = 2)")
    check()
    assert shell.take_warnings() == ""


@pytest.mark.parametrize("mapping", ["none", "name", "id"])
def test_deletion_vectors_cost_the_index_nothing(shell, spark_table, tmp_path, mapping):
    properties = {"delta.enableDeletionVectors": "true", "delta.columnMapping.mode": mapping}
    v2_checkpoints = {"delta.checkpointPolicy": "v2", "delta.checkpointInterval": "2"}
    table = spark_table("delta", properties | v2_checkpoints, partitioned=True)
    table.append(0, 2000)
    shell.open("DELTA", tmp_path / "t")
    shell.create_indexes()
    for condition in ["id IN (7, 8, 57, 0)", "id IN (6, 9, 28)", "k = 21 OR id % 100 = 14"]:
        table.run(f"DELETE FROM {{t}} WHERE {condition}")
        assert shell.refresh() == 0
        shell.check_all(table.read())
    assert list(tmp_path.glob("t/**/deletion_vector*")) and list(tmp_path.glob("t/_delta_log/*.checkpoint.*-*"))
    table.merge(10, 20)
    shell.check_all(table.read())
    shell.keep_up()

    shell.open("DELTA", tmp_path / "t", version=1)
    assert shell.column("SELECT count(*) AS n FROM t WHERE k = 7", "n") == ["40"]
    for vector in tmp_path.glob("t/**/deletion_vector*"):
        vector.unlink()
    shell.fails(shell.opening("DELTA", tmp_path / "t"), "deletion_vector", "VACUUM")


def test_a_purge_erases_deleted_rows_and_an_earlier_version_still_has_them(shell, spark_table, tmp_path):
    shell.purges(spark_table("delta", {"delta.enableDeletionVectors": "true"}), tmp_path / "t")
    shell.open("DELTA", tmp_path / "t", version=2)
    assert shell.column("SELECT count(*) AS n FROM t WHERE k = 7", "n") == ["42"]
    assert shell.column("SELECT id FROM t WHERE v = 'qxz@example.com'", "id") == ["2000"]
    shell.fails("CALL purge('t')", "earlier version")
    assert shell.refresh() == 0 and index_files_with(tmp_path / "t", b"qxz") == []


@pytest.mark.parametrize("mapping", ["name", "id"])
def test_an_index_follows_a_renamed_column_and_not_its_name(shell, spark_table, tmp_path, mapping):
    table, folder = spark_table("delta", {"delta.columnMapping.mode": mapping}, partitioned=True), tmp_path / "t"
    table.append(0, 1000)
    expected = table.read()
    shell.open("DELTA", folder)
    shell.create_indexes()

    def swap(fields, _):
        fields["k"]["name"], fields["id"]["name"], fields["v"]["name"] = "id", "k", "Some text"

    change_columns(folder, swap)
    expected = expected.rename_columns(["k", "p", "id", "Some text"])
    shell.expect(expected)
    shell.check("SELECT * FROM t WHERE id = 7", "by_k")
    shell.check("SELECT k, p FROM t WHERE k BETWEEN 5 AND 9", "by_id")
    shell.check("SELECT k, id FROM t WHERE k % 7 = 0 AND p = 'a'", "in_a")
    shell.check("SELECT * FROM t WHERE \"Some text\" = 'v7'", "by_v")
    assert 'CREATE LOCAL INDEX by_v ON t ("Some text")' in shell.column("SHOW INDEXES", "definition")
    shell.run("REFRESH INDEX in_a FULL")
    shell.keep_up()

    change_columns(folder, lambda fields, configuration: replace(fields["id"], configuration))
    shell.expect(expected.set_column(2, "id", pa.nulls(1000, pa.int32())))
    shell.check("SELECT * FROM t WHERE id = 7")
    shell.check("SELECT count(*) AS n FROM t WHERE id IS NULL")
    shell.check("SELECT k, p FROM t WHERE k BETWEEN 5 AND 9", "by_id")
    assert "not using index by_k" in shell.take_warnings()
    shell.fails("REFRESH INDEX by_k FULL", "column k", "dropped")


def test_a_widened_column_is_read_from_old_and_new_files(shell, spark_table, tmp_path):
    table = spark_table("delta", {"delta.enableTypeWidening": "true"})
    table.append(0, 100)
    shell.open("DELTA", tmp_path / "t")
    shell.run("CREATE INDEX by_v ON t (v)")
    table.run("ALTER TABLE {t} ALTER COLUMN k TYPE BIGINT")
    table.run("INSERT INTO {t} VALUES (100, 'a', 5000000000, 'v7')")
    shell.expect(table.read())
    shell.check("SELECT * FROM t WHERE v = 'v7'", "by_v")
    assert shell.files_scanned("k > 4000000000") == 1


def test_a_chosen_version_stays_and_takes_nothing_from_the_current_indexes(shell, tmp_path):
    folder = tmp_path / "t"
    write_deltalake(folder, rows(0, 1000), partition_by="p")
    shell.open("DELTA", folder, "old", version=0)
    DeltaTable(folder).delete("p = 'b' AND id < 500")
    write_deltalake(folder, rows(1000, 2000), mode="append")
    shell.open("DELTA", folder)
    shell.create_indexes()
    shell.check_all(rows(0, 1000), table="old")

    assert shell.refresh("old") == 1
    shell.keep_up("old")
    shell.run("ALTER INDEX by_k ON old SET (file_groups = 2)")
    shell.fails("REFRESH INDEX by_k ON old FULL", "earlier version", "current table")
    for name in ["t", "old"]:
        assert set(shell.column(f"SHOW INDEXES ON {name}", "coverage")) == {"1.0"}
    shell.check_all(rows(0, 1000), table="old")
    shell.check_all(read(folder))

    DeltaTable(folder).vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False)
    for statement in ["SELECT * FROM old", "SELECT * FROM old WHERE k = 7", "CREATE INDEX more ON old (v, k)"]:
        shell.fails(statement, "p=b", "VACUUM")
    shell.fails(shell.opening("DELTA", folder, version=9), "lacks version")
    shell.fails(shell.opening("DELTA", folder, version="latest"), "not a number")


def test_a_table_is_followed_past_the_cleaning_of_its_log(shell, tmp_path):
    folder = tmp_path / "t"
    write_deltalake(folder, rows(0, 10), configuration={"delta.logRetentionDuration": "interval 0 seconds"})
    shell.open("DELTA", folder)
    for first in [10, 20, 30]:
        write_deltalake(folder, rows(first, first + 10), mode="append")
    DeltaTable(folder).create_checkpoint()
    DeltaTable(folder).cleanup_metadata()
    assert not log_file(folder, 1).exists()
    shell.check_scans(rows(0, 40))
    shell.fails(shell.opening("DELTA", folder, version=1), "version 1", "expired")


@pytest.mark.parametrize("pushdown", ["false", "true"])
def test_a_filter_on_a_struct_holds_for_files_of_any_age(shell, tmp_path, pushdown):
    folder, required = tmp_path / "t", pa.field("a", pa.int64(), nullable=False)
    old = pa.table({"id": [1, 2, 3], "s": pa.array([{"a": 1}, {"a": 0}, None], pa.struct([required]))})
    wider = pa.struct([required, ("b", pa.int64())])
    write_deltalake(folder, old)
    write_deltalake(
        folder, pa.table({"id": [4], "s": pa.array([{"a": 4, "b": 4}], wider)}), mode="append", schema_mode="merge"
    )
    shell.run(f"SET datafusion.execution.parquet.pushdown_filters = {pushdown}")
    shell.open("DELTA", folder)
    shell.expect(pa.table({"id": [1, 2, 3, 4], "s": [{"a": 1, "b": None}, {"a": 0}, None, {"a": 4, "b": 4}]}))
    for condition in ["s['a'] = 1", "s['a'] = 0", "s['a'] IS NULL", "s['b'] = 4", "id > 1 AND s['b'] IS NULL"]:
        shell.check(f"SELECT id, s['a'] AS a FROM t WHERE {condition}")
    shell.run("CREATE INDEX by_a ON t ((s['a']))")
    shell.check("SELECT id FROM t WHERE s['a'] = 0", "by_a")


def test_staleness_is_bounded_by_the_setting(shell, tmp_path):
    folder, count = tmp_path / "t", "SELECT count(*) AS n FROM t"
    write_deltalake(folder, rows(0, 10))
    shell.open("DELTA", folder)
    shell.run("SET index.max_staleness = '1h'")
    assert shell.column(count, "n") == ["10"]
    write_deltalake(folder, rows(10, 20), mode="append")
    assert shell.column(count, "n") == ["10"]
    shell.run("RESET index.max_staleness")
    assert shell.column(count, "n") == ["20"]


def test_a_table_that_is_made_anew_never_answers_from_the_old_entries(shell, tmp_path):
    folder = tmp_path / "t"
    write_deltalake(folder, rows(0, 1000))
    shell.open("DELTA", folder)
    shell.create_indexes()
    shutil.rmtree(folder / "_delta_log")
    write_deltalake(folder, rows(5, 1005))
    shell.check_scans(rows(5, 1005))
    assert shell.refresh() == 1
    shell.check_all(rows(5, 1005))


def test_files_are_pruned_by_the_log_and_lose_no_row(shell, tmp_path):
    folder, start = tmp_path / "t", dt.datetime(1969, 12, 31, 23, 59, 59, 123_456, tzinfo=dt.UTC)
    for n in range(3):
        columns = {
            "n": [n * 10, n * 10 + 5],
            "day": [dt.date(2026, 1, n + 1)] * 2,
            "ts": [start + dt.timedelta(seconds=n)] * 2,
            "text": [f"{n}" + "x" * 100 + end for end in "a\U0001f600"],
            "price": pa.array([Decimal(n) + Decimal("0.29")] * 2, pa.decimal128(10, 2)),
            "huge": pa.array([Decimal(10**30 + n)] * 2, pa.decimal128(38, 0)),
            "x": [float(n), float("nan") if n == 0 else float(n)],
            "rare": pa.array([None, "here" if n == 1 else None], pa.string()),
        }
        write_deltalake(folder, pa.table(columns), mode="append", partition_by="day")
    shell.open("DELTA", folder)
    shell.expect(read(folder))
    for condition, files in {
        "n = 15": 1,
        "n IN (0, 25)": 2,
        "n > 25": 0,
        "day > '2026-01-02'": 1,
        "ts = '1969-12-31T23:59:59.123456Z'": 1,
        "ts >= '1970-01-01T00:00:01.123456Z'": 1,
        f"text = '1{'x' * 100}\U0001f600'": 1,
        "price = 1.29::DECIMAL(10, 2)": 1,
        f"huge = '{10**30 + 1}'::DECIMAL(38, 0)": 3,
        "x BETWEEN 0.5 AND 1.5": 1,
        "x > 5": 3,
        "rare IS NOT NULL": 1,
    }.items():
        assert shell.files_scanned(condition) == files, condition


def test_nested_columns_are_read_as_the_table_has_them_now(shell, tmp_path):
    folder, text = tmp_path / "t", pa.string()

    def nested(ids, **members):
        point = pa.struct({name: pa.int64() for name in members})
        values = [{name: n * factor for name, factor in members.items()} for n in ids]
        return pa.table(
            {
                "id": ids,
                "s": pa.array(values, point),
                "l": pa.array([[value] for value in values], pa.list_(point)),
                "m": pa.array([[("key", value)] for value in values], pa.map_(text, point)),
            }
        )

    write_deltalake(folder, nested([1, 2], a=1, b=10), configuration={"delta.columnMapping.mode": "name"})
    shell.open("DELTA", folder)
    shell.run("CREATE INDEX by_a ON t ((s['a']))")
    shell.run("CREATE INDEX by_b ON t ((s['b']))")
    shell.run("CREATE INDEX whole ON t (id) INCLUDE (s)")

    def change(fields, configuration):
        for point in [fields["s"]["type"], fields["l"]["type"]["elementType"], fields["m"]["type"]["valueType"]]:
            point["fields"][0]["name"] = "c"
            replace(point["fields"][1], configuration)

    change_columns(folder, change)
    point = pa.struct({"c": pa.int64(), "b": pa.int64()})
    types = pa.schema({"id": pa.int64(), "s": point, "l": pa.list_(point), "m": pa.map_(text, point)})
    points = [{"c": 1, "b": None}, {"c": 2, "b": None}]
    shell.expect(pa.table([[1, 2], points, [[own] for own in points], [[("key", own)] for own in points]], types))
    shown = ", ".join(f"{own}['{name}'] AS {own[0]}{name}" for own in ["s", "l[1]", "m['key']"] for name in "cb")
    shell.check(f"SELECT {shown} FROM t WHERE s['c'] = 2", "by_a")
    shell.check(f"SELECT {shown} FROM t WHERE s['b'] = 20")
    shell.check(f"SELECT {shown} FROM t WHERE id = 2")


@pytest.mark.parametrize("name", ["with space", "a%20b", "100% d'été #1 [x]"])
def test_any_folder_name_and_any_spelling_of_it_works(shell, tmp_path, name):
    write_deltalake(tmp_path / "plain", rows(0, 100), partition_by="p")
    folder = (tmp_path / "plain").rename(tmp_path / name)
    shell.expect(rows(0, 100))
    for location in [folder, f"{folder}/", folder.as_uri(), folder / "_delta_log", folder / ".." / name]:
        shell.open("delta", location)
        shell.run("CREATE INDEX IF NOT EXISTS by_k ON t (k)")
        shell.check("SELECT * FROM t WHERE k = 7", "by_k")


def test_the_log_is_untouched_and_the_folder_is_refused_as_parquet(shell, tmp_path):
    folder = tmp_path / "t"
    write_deltalake(folder, rows(0, 100))
    DeltaTable(folder).delete("k = 7")
    before = {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    shell.open("DELTA", folder)
    shell.create_indexes()
    assert all(file.read_bytes() == content for file, content in before.items())
    assert {file.name for file in folder.glob("_indexes/*")} == {"tables"}

    shell.fails(f"CREATE EXTERNAL TABLE plain (k INT) STORED AS PARQUET LOCATION '{folder}'", "STORED AS DELTA")
    shell.check_all(rows(0, 100).filter(pc.field("k") != 7))


def test_a_statement_that_exports_has_the_present_columns(shell, tmp_path):
    folder = tmp_path / "t"
    write_deltalake(folder, pa.table({"a": [1]}))
    shell.open("DELTA", folder)
    shell.run("CREATE VIEW old AS SELECT * FROM t")
    write_deltalake(folder, pa.table({"a": [2], "b": [3]}), mode="append", schema_mode="merge")
    shell.run(f"COPY (SELECT * FROM t ORDER BY a) TO '{tmp_path}/out.csv'")
    assert (tmp_path / "out.csv").read_text() == "a,b\n1,\n2,3\n"
    assert shell.run("SELECT * FROM old ORDER BY a") == ["a", "1", "2"]
    write_deltalake(folder, pa.table({"c": ["x"]}), mode="overwrite", schema_mode="overwrite")
    assert shell.column("SHOW COLUMNS FROM t", "column_name") == ["c"]
    shell.fails("SELECT * FROM old", "columns", "view")


def test_what_cannot_be_read_or_done_is_named(shell, tmp_path):
    folder = tmp_path / "t"
    shell.fails(shell.opening("DELTA", folder), "no Delta table")
    for first in range(3):
        write_deltalake(folder, rows(first, first + 1), mode="append")
    shell.fails(shell.opening("DELTA", folder, vesion=1), "vesion", "it takes version")
    shell.fails(f"CREATE EXTERNAL TABLE t (id INT) STORED AS DELTA LOCATION '{folder}'", "its own columns")
    shell.open("DELTA", folder)
    for statement in ["INSERT INTO t SELECT * FROM t", "DELETE FROM t", "UPDATE t SET k = 1"]:
        shell.fails(statement, statement.split()[0], "Delta table", "read-only")

    # Under the open table, too.
    for first in range(3, 5):
        write_deltalake(folder, rows(first, first + 1), mode="append")
    file = log_file(folder, 3)
    whole = file.read_text()
    file.unlink()
    shell.fails("SELECT * FROM t", "version 3", "missing")
    for content in ["", whole[:-30], "not JSON"]:
        file.write_text(content)
        shell.fails("SELECT * FROM t", file.name)
    file.write_text(whole)
    shell.check_scans(rows(0, 5))

    checkpoint = folder / f"_delta_log/{4:020}.checkpoint.parquet"
    checkpoint.write_text("not Parquet")
    # A session that has this version already needs no checkpoint.
    shell.check_scans(rows(0, 5))
    shell.fails(shell.opening("DELTA", folder, "again"), checkpoint.name, "corrupt")
    checkpoint.unlink()

    features = {"readerFeatures": ["fromTheFuture"], "writerFeatures": ["fromTheFuture"]}
    commit(folder, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    shell.fails("SELECT * FROM t", "fromTheFuture", "not supported")
