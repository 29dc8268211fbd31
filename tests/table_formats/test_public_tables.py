"""Tables that other projects wrote, from the test data of delta-kernel-rs and duckdb-iceberg."""

import datetime as dt
import os
import shutil
from pathlib import Path

import pytest

PUBLIC = Path(os.environ.get("TABLE_FORMATS_DIR", "/nowhere"))
pytestmark = pytest.mark.skipif(not PUBLIC.is_dir(), reason="needs TABLE_FORMATS_DIR")
ORDERED = ("Int", "Utf8", "Date", "Timestamp", "Decimal")


def check_every_key(shell, expected):
    """Index each column that can be a key, and read all rows through it."""
    columns = dict(zip(*(shell.column("DESCRIBE t", name) for name in ["column_name", "data_type"]), strict=True))
    keys = [f'"{name}"' for name, kind in columns.items() if kind.startswith(ORDERED)]
    assert shell.nested("SELECT * FROM t") == expected
    for number, key in enumerate(keys):
        shell.run(f"CREATE INDEX i{number} ON t USING BTREE ({key})")
        found = [shell.nested(f"SELECT * FROM t WHERE {key} IS {test}") for test in ["NULL", "NOT NULL"]]
        assert sorted(found[0] + found[1], key=repr) == expected
        shell.run(f"VERIFY INDEX i{number} STRICT")
    plans = [shell.run(f"EXPLAIN ANALYZE SELECT * FROM t WHERE {key} IS NOT NULL") for key in keys]
    assert any("IndexLookupExec" in line for plan in plans for line in plan)


@pytest.mark.parametrize("table", sorted(PUBLIC.glob("delta/*")), ids=lambda table: table.name)
def test_a_delta_table_has_the_expected_rows(shell, tmp_path, table):
    shell.open("DELTA", shutil.copytree(table / "delta", tmp_path / "t"))
    shell.run(f"CREATE EXTERNAL TABLE written STORED AS PARQUET LOCATION '{table}/expected/'")
    types = zip(*(shell.column("DESCRIBE t", name) for name in ["column_name", "data_type"]), strict=True)
    # The expected files' timestamps have no zone.
    columns = [
        f'arrow_cast("{name}", \'{kind}\') AS "{name}"' if kind.startswith("Timestamp") else f'"{name}"'
        for name, kind in types
    ]
    expected = shell.nested(f"SELECT {', '.join(columns)} FROM written")
    # This partition value is in its writer's zone, which the log does not give. Readers take it for UTC.
    for row in expected:
        if row.get("as_timestamp"):
            row["as_timestamp"] -= dt.timedelta(hours=7)
    check_every_key(shell, expected)


@pytest.mark.parametrize(
    ("table", "ids"),
    [("equality_deletes/warehouse/mydb/mytable", [4, 5]), ("column_mapping/warehouse/default.db/my_table", [1, 2, 3])],
)
def test_a_moved_iceberg_table_has_the_expected_rows(shell, tmp_path, table, ids):
    shell.open("ICEBERG", shutil.copytree(PUBLIC / "iceberg", tmp_path / "moved") / table, guess_version=True)
    expected = shell.nested("SELECT * FROM t")
    assert sorted(row["id"] for row in expected) == ids
    check_every_key(shell, expected)
