"""The cases of `tests/conformance/cases.ini`, which explains their keys. The twin is in the `datafusion` package."""

import ast
import configparser
import re
from dataclasses import dataclass
from pathlib import Path

import datafusion
import datafusion_index as dfi
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

pytestmark = pytest.mark.filterwarnings("error::datafusion_index.IndexWarning")

SUITE = configparser.ConfigParser(delimiters="=", interpolation=None)
SUITE.read_string((Path(__file__).parents[2] / "tests/conformance/cases.ini").read_text())
CLAUSES = ["join on", "where", "group by", "order by", "limit", "offset"]


@dataclass
class Table:
    folder: Path
    is_stale: bool
    twin: datafusion.SessionContext


@pytest.fixture(scope="module", params=["fresh", "stale"])
def table(request, tmp_path_factory):
    table = Table(tmp_path_factory.mktemp("t"), request.param == "stale", datafusion.SessionContext())
    definition, files = SUITE["table"], []

    def write_file(bounds):
        files.append(table.twin.sql(f"SELECT {definition['columns']} FROM range({bounds})").to_arrow_table())
        pq.write_table(files[-1], table.folder / f"{len(files) - 1}.parquet")

    for bounds in definition["files"].split(" | "):
        write_file(bounds)
    with dfi.connect() as db:
        db.register("t", table.folder)
        for index in definition["create"].split(" | "):
            db.sql(f"CREATE {index}")
    if table.is_stale:
        write_file(definition["added file"])
        (table.folder / "0.parquet").unlink()
        del files[0]
    table.twin.register_record_batches("t", [pa.concat_tables(files).to_batches()])
    return table


def statement_of(case):
    clauses = (f"{key.replace('join on', 'join t AS other on')} {case[key]}" for key in CLAUSES if key in case)
    return f"SELECT {case['select']} FROM t {' '.join(clauses)}"


def fill(statement, literals):
    return re.sub(r"\$(\d)", lambda parameter: literals[int(parameter[1]) - 1], statement)


def values_of(literals):
    return [None if literal == "NULL" else ast.literal_eval(literal) for literal in literals]


def sql_with_literals(db, statement):
    return lambda literals: db.sql(fill(statement, literals))


def sql_with_parameters(db, statement):
    return lambda literals: db.sql(statement, values_of(literals))


def prepared(db, statement):
    query = db.prepare(statement)
    return lambda literals: query.execute(values_of(literals))


def lookup_counts(db):
    return set(db.sql("SELECT index_name, lookups FROM index_status('t')").fetchall())


@pytest.mark.parametrize("entry_point", [sql_with_literals, sql_with_parameters, prepared])
@pytest.mark.parametrize("name", SUITE.sections()[1:])
def test_an_entry_point_conforms(db, table, name, entry_point):
    case = SUITE[name]
    statement, runs = statement_of(case), [values.split(", ") for values in case["values"].split(" | ")]
    db.register("t", table.folder)
    # On a table this small, a scan is as cheap.
    db.sql("SET index.mode = 'force'")
    if "error" in case:
        for literals in runs:
            with pytest.raises(Exception, match=case["error"]):
                table.twin.sql(fill(statement, literals)).collect()
            with pytest.raises(dfi.Error, match=case["error"]):
                entry_point(db, statement)(literals).to_arrow()
        return

    execute = entry_point(db, statement)
    for literals in runs:
        counts, hits = lookup_counts(db), db._native.shortcuts_taken
        found = execute(literals).to_arrow()
        is_hit = db._native.shortcuts_taken > hits
        assert ", ".join(sorted(index for index, _ in lookup_counts(db) - counts)) == case["indexes"], literals

        expected = table.twin.sql(fill(statement, literals)).to_arrow_table()
        assert found.column_names == expected.column_names
        assert (expected.num_rows == 0) == ("empty" in case)
        rows = [result.to_pylist() for result in [found, expected]]
        if "order by" not in case:
            rows = [sorted(result, key=repr) for result in rows]
        assert rows[0] == rows[1], literals
    assert is_hit or table.is_stale or "cacheable" not in case, "the last run missed the plan cache"
