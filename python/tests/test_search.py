"""Text, lists, JSON and UUIDs, through `db.sql` and the other engines."""

import json
import uuid

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS = 6_000


def uuid_of(number):
    return uuid.uuid5(uuid.NAMESPACE_OID, str(number))


@pytest.fixture
def logs():
    ids = range(ROWS)
    return pa.table(
        {
            "id": ids,
            "u": pa.array([uuid_of(id).bytes for id in ids], pa.uuid()),
            "message": [None if id % 97 == 0 else f"Request {uuid_of(id).hex[:12]}\nof user_{id % 500}" for id in ids],
            "tags": [[f"t{id % 300}", None] if id % 50 else None for id in ids],
            "codes": pa.array([[id % 200] for id in ids], pa.list_(pa.int32())),
            "payload": [json.dumps({"user": {"name": f"u{id % 700}"}}) for id in ids],
        }
    )


@pytest.fixture
def table(db, tmp_path, logs):
    pq.write_table(logs, tmp_path / "logs.parquet")
    db.register("logs", tmp_path / "logs.parquet")
    db.sql("SET index.mode = 'force'")
    for definition in [
        "text ON logs USING NGRAM (message)",
        "tags ON logs USING INVERTED (tags)",
        "codes ON logs USING INVERTED (codes)",
        "names ON logs (payload->'user'->>'name')",
        "uuids ON logs (u)",
    ]:
        db.sql(f"CREATE INDEX {definition}")
    return db.table("logs")


@pytest.mark.parametrize(
    ("index", "condition", "value", "expected"),
    [
        ("text", "contains(message, $1)", uuid_of(77).hex[:12], [77]),
        ("text", "message ILIKE $1", f"request {uuid_of(77).hex[:9]}%", [77]),
        ("tags", "$1 = ANY(tags)", "t77", range(77, ROWS, 300)),
        ("tags", "array_has(tags, $1)", "t77", range(77, ROWS, 300)),
        ("codes", "array_has_any(codes, $1)", [77], range(77, ROWS, 200)),
        ("tags", "tags @> $1", ["t77"], range(77, ROWS, 300)),
        ("names", "payload->'user'->>'name' = $1", "u77", range(77, ROWS, 700)),
        ("uuids", "u = $1", str(uuid_of(77)), [77]),
        ("uuids", "u = $1", uuid_of(77), [77]),
        ("uuids", "u = ANY($1)", [uuid_of(77), uuid_of(78)], [77, 78]),
        ("uuids", "u = ANY($1)", [str(uuid_of(77)), str(uuid_of(78))], [77, 78]),
    ],
)
def test_a_parameter_reaches_the_index(db, table, index, condition, value, expected):
    query = f"SELECT id FROM logs WHERE {condition} ORDER BY id"
    prepared = db.prepare(query)
    for _ in range(3):
        assert prepared.execute([value]).fetchall() == [(id,) for id in expected]
    verdicts = db.sql(f"EXPLAIN INDEXES {query}", [value]).to_arrow().to_pylist()
    assert [verdict["index_name"] for verdict in verdicts if verdict["chosen"]] == [index]


MESSAGE = pl.col("message")


@pytest.mark.parametrize(
    ("index", "predicate"),
    [
        ("text", MESSAGE.str.contains(uuid_of(77).hex[:12], literal=True)),
        ("text", MESSAGE.str.contains(r"(?i)USER_(77|78)$")),
        ("text", MESSAGE.str.contains("user_77")),
        ("text", MESSAGE.str.ends_with("user_77") | MESSAGE.str.starts_with("Request abc")),
        ("text", MESSAGE.str.contains_any(["user_77", "user_88"])),
        ("tags", pl.col("tags").list.contains("t77")),
        ("tags", pl.lit("t77").is_in(pl.col("tags"))),
        ("codes", pl.col("codes").list.contains(77)),
        (None, ~MESSAGE.str.contains("user_77")),
        (None, ~pl.col("tags").list.contains("t77")),
        (None, pl.col("tags").list.contains(None)),
        (None, MESSAGE.str.contains_any(["USER_77"], ascii_case_insensitive=True)),
    ],
)
def test_polars_hands_over_its_searches(table, logs, index, predicate):
    expected = pl.from_arrow(logs.drop_columns("u")).filter(predicate)["id"].to_list()
    assert table.to_polars_lazy().filter(predicate).select("id").collect()["id"].to_list() == expected != []
    assert f"index={index}," in table.last_plan if index else "IndexLookupExec" not in table.last_plan


def test_duckdb_hands_over_an_equality_and_keeps_its_patterns(table, logs):
    duck = duckdb.connect().register("t", table.to_pyarrow_dataset())
    assert duck.execute("SELECT id FROM t WHERE message = ?", [logs["message"][77].as_py()]).fetchall() == [(77,)]
    assert "using=NGRAM" in table.last_plan
    assert duck.execute("SELECT id FROM t WHERE contains(message, ?)", [uuid_of(77).hex[:12]]).fetchall() == [(77,)]
