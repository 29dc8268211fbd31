"""The catalog file."""

import os
import shutil
from pathlib import Path

import datafusion_index
import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datafusion_index import AlreadyExistsError, IndexWarning, InvalidError, NotFoundError, connect

GOLDEN = Path(__file__).parents[2] / "tests/data/golden/catalog-1/catalog.sql"
ODD_NAMES = ["it's", "two''quotes", "back\\'slash", "a;b -- c", "line\nSET break", "[1]*?", "50%25 #é", "a:b", '"q"']


def tables(db):
    return sorted(name for _, schema, name, _ in db.sql("SHOW TABLES") if schema != "information_schema")


def write(folder, **columns):
    Path(folder).mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns or {"k": [1, 2]}), Path(folder).absolute() / "0.parquet")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_tables_views_and_settings_come_back_in_any_folder_and_after_a_move(folder, events, tmp_path):
    with connect(catalog="shop.sql", settings={"index.root": "roots"}) as db:
        db.register("events", "events")
        db.sql("CREATE INDEX by_user ON events (user_id)")
        db.sql("CREATE VIEW sevens AS SELECT id FROM events WHERE user_id = 7 -- a comment")
        db.sql("CREATE VIEW by_path AS SELECT count(*) FROM 'events/'")
        db.sql("SET index.cache_size = '64M'")
        db.sql("SET index.mode = 'force'")
        db.sql("RESET index.mode")
    os.chdir("/")
    with connect(catalog=tmp_path / "shop.sql") as db:
        expected = [(id,) for id, user in enumerate(events["user_id"].to_pylist()) if user == 7]
        assert sorted(db.sql("SELECT * FROM sevens")) == expected
        assert db.sql("SELECT indexes FROM index_queries()").fetchall() == [("by_user",)]
        assert [db.sql(f"SHOW index.{name}").fetchone()[1] for name in ["cache_size", "mode"]] == ["64M", "auto"]
    assert not (folder / "_indexes").exists()

    (tmp_path / "moved [1]").mkdir()
    for name in ["shop.sql", "events"]:
        shutil.move(tmp_path / name, tmp_path / "moved [1]")
    with connect(catalog=tmp_path / "moved [1]/shop.sql") as db:
        assert db.sql("SELECT * FROM by_path").fetchall() == [(events.num_rows,)]
        assert sorted(db.sql("SELECT * FROM sevens")) == expected


def test_a_path_outside_the_catalogs_folder_is_found_again(tmp_path):
    write("data")
    os.mkdir("config")
    connect(catalog="config/c.sql").register("t", "data/*.parquet")
    os.chdir("config")
    assert connect(catalog="c.sql").sql("SELECT sum(k) FROM t").fetchall() == [(3,)]


@pytest.mark.parametrize("name", ODD_NAMES)
def test_names_and_paths_stay_text(name):
    write(name.replace("\n", " "), k=[7])
    with connect(catalog="c.sql") as db:
        db.register(name, name.replace("\n", " "))
        db.register("other", name.replace("\n", " "))
    with connect(catalog="c.sql") as db:
        assert tables(db) == sorted([name, "other"])
        quoted = name.replace('"', '""')
        assert db.sql(f'SELECT k FROM "{quoted}"').fetchall() == [(7,)]


def test_a_table_that_is_gone_stops_no_other_and_can_return_be_replaced_or_be_dropped():
    with connect(catalog="c.sql") as db:
        for name in ["here", "back", "replaced", "dropped"]:
            write(name)
            db.register(name, name)
        db.sql("CREATE VIEW v AS SELECT * FROM dropped")
    for name in ["back", "replaced", "dropped"]:
        shutil.rmtree(name)

    with connect(catalog="c.sql") as db:
        assert tables(db) == ["back", "dropped", "here", "replaced", "v"]
        assert len(db.sql("SHOW COLUMNS FROM here").fetchall()) == 1
        with pytest.warns(IndexWarning, match="cannot open"):
            assert db.sql("SHOW INDEXES").fetchall() == []
        for statement in ["SELECT k FROM back", "FROM v", "DESCRIBE back", "CREATE INDEX ON back (k)"]:
            with pytest.raises(NotFoundError, match=r"cannot open \w+, from line \d of .*c.sql.*no such file"):
                db.sql(statement)
        write("back")
        assert db.sql("SELECT count(k) FROM back").fetchall() == [(2,)]
        db.sql("CREATE OR REPLACE EXTERNAL TABLE replaced STORED AS PARQUET LOCATION 'here'")
        db.sql("DROP VIEW IF EXISTS here")
        db.sql("DROP VIEW v")
        db.sql("DROP TABLE dropped")
    with connect(catalog="c.sql") as db:
        assert tables(db) == ["back", "here", "replaced"]
        assert db.sql("SELECT count(*) FROM replaced").fetchall() == [(2,)]


def test_processes_that_write_at_once_lose_nothing(python):
    write("data")
    script = """
        import sys, datafusion_index
        db = datafusion_index.connect(catalog="c.sql", threads=1)
        print(flush=True), input()
        for number in range(25):
            db.sql(f"CREATE VIEW v_{sys.argv[1]}_{number} AS SELECT {number}")
    """
    writers = [python(str(number), script=script) for number in range(4)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        print(file=writer.stdin, flush=True)
    assert [writer.communicate()[1] for writer in writers] == [""] * 4
    assert len(tables(connect(catalog="c.sql"))) == 100
    assert sorted(os.listdir()) == ["c.sql", "data"]


def test_a_name_that_another_session_has_taken_is_not_overwritten():
    write("a", k=[1]), write("b", k=[2])
    first, second = connect(catalog="c.sql"), connect(catalog="c.sql")
    first.sql("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 'a'")
    with pytest.raises(AlreadyExistsError, match="another session"):
        second.sql("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 'b'")
    second.sql("DROP TABLE IF EXISTS t")
    second.sql("CREATE EXTERNAL TABLE IF NOT EXISTS t STORED AS PARQUET LOCATION 'b'")
    assert connect(catalog="c.sql").sql("FROM t").fetchall() == [(1,)]


def test_a_file_that_a_person_has_saved_keeps_its_comments_its_link_and_its_mode():
    write("data")
    text = "-- Ours; keep.\r\nset INDEX.mode to off;\r\n\r\n"
    text += "create external table T\r\n  stored as parquet location 'data' -- last"
    Path("real.sql").write_bytes(b"\xef\xbb\xbf" + text.encode())
    os.chmod("real.sql", 0o640)
    os.symlink("real.sql", "c.sql")
    with connect(catalog="c.sql") as db:
        assert db.sql("SHOW index.mode").fetchone()[1] == "off"
        db.sql("CREATE VIEW v AS SELECT sum(k) FROM t;")
        db.sql("SET index.mode = 'auto'")
    assert os.path.islink("c.sql") and os.stat("real.sql").st_mode & 0o777 == 0o640
    assert Path("real.sql").read_text().splitlines() == [
        "-- Ours; keep.",
        "SET index.mode = 'auto';",
        "",
        "create external table T",
        "  stored as parquet location 'data'; -- last",
        "CREATE VIEW v AS SELECT sum(k) FROM t;",
    ]
    assert connect(catalog="c.sql").sql("FROM v").fetchall() == [(3,)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"SET index.mode = 'off';\nDROP TABLE t;", "line 2 is no CREATE EXTERNAL TABLE"),
        (b"CREATE VIEW a AS SELECT 1\nCREATE VIEW b AS SELECT 2;", "before line 2 lacks its semicolon"),
        (b"\nSET index.mod = 'off';", "line 2: there is no setting index.mod"),
        (b"CREATE VIEW a AS SELECT 'open;", "Unterminated"),
        (b"-- datafusion-index catalog, format 2\n", "upgrade"),
        ("SET index.mode = 'off';".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_file_that_cannot_be_used_is_named_and_left_as_it_is(content, message):
    earlier = connect(catalog="c.sql")
    Path("c.sql").write_bytes(content)
    with pytest.raises(InvalidError, match=f"c.sql.*{message}"):
        connect(catalog="c.sql")
    if b"index.mod " not in content:
        with pytest.raises(InvalidError, match="holds only for this session"):
            earlier.sql("CREATE VIEW c AS SELECT 3")
        assert Path("c.sql").read_bytes() == content


def test_views_that_could_not_be_opened_again_are_refused_and_a_long_chain_opens():
    with connect(catalog="c.sql") as db:
        db.sql("CREATE VIEW v0 AS SELECT 1 AS k")
        with pytest.raises(InvalidError, match="reads the view that it replaces"):
            db.sql("CREATE OR REPLACE VIEW v0 AS SELECT * FROM v0")
        with pytest.raises(InvalidError, match="has parameters"):
            db.sql("CREATE VIEW w AS SELECT ?", [1])
        for number in range(1, 40):
            db.sql(f"CREATE VIEW v{number} AS FROM v{number - 1}")
    assert connect(catalog="c.sql").sql("FROM v39").fetchall() == [(1,)]
    Path("c.sql").write_text("CREATE VIEW a AS FROM b; CREATE VIEW b AS FROM a; CREATE VIEW c AS SELECT FROM FROM;")
    with pytest.raises(InvalidError, match="the view a reads itself"):
        connect(catalog="c.sql").sql("FROM a")


def test_a_read_only_session_and_a_frame_leave_the_file_alone():
    with pytest.raises(NotFoundError, match="no catalog file"):
        connect(catalog="c.sql", read_only=True)
    with pytest.raises(NotFoundError, match="no folder"):
        connect(catalog="missing/c.sql")
    write("data")
    with connect(catalog="c.sql", settings={"index.auto_refresh": "1h"}) as db:
        db.register("t", "data")
        before = Path("c.sql").read_text()
        db.register("t", pa.table({"k": [9]}))
    with connect(catalog="c.sql", read_only=True) as db:
        assert db.sql("SHOW index.auto_refresh").fetchone()[1] == "off"
        db.sql("CREATE VIEW v AS FROM t")
        db.sql("DROP TABLE t")
        assert db.sql("SELECT sum(k) FROM v").fetchall() == [(3,)]
    assert Path("c.sql").read_text() == before


def test_a_declared_schema_comes_back_exactly():
    schema = pa.schema(
        {
            "id": pa.int8(),
            'Odd "name"': pa.large_string(),
            "order": pa.timestamp("us", "Europe/Paris"),
            "price": pa.decimal128(9, 2),
            "u": pa.uuid(),
            "tags": pa.list_(pa.struct({"it's": pa.string(), "n": pa.uint32()})),
            "m": pa.map_(pa.string(), pa.float32()),
            "day": pa.date32(),
        }
    )
    os.mkdir("landing")
    with connect(catalog="c.sql") as db:
        db.register("t", "landing", schema=schema, partitioned_by=["day"])
        first = db.sql("FROM t").to_arrow().schema
    assert connect(catalog="c.sql").sql("FROM t").to_arrow().schema == first == schema


def test_the_golden_catalog_opens_and_is_what_its_statements_write():
    write("project/events", k=[1, 2]), write("project/it's here/day=2026-01-01", k=[3])
    Path("project/names.csv").write_text("k|name\n1|ann\n")
    shutil.copy(GOLDEN, "project/golden.sql")
    with connect(catalog="project/golden.sql") as db:
        assert db.sql("SHOW index.root").fetchone()[1] == os.path.abspath("project/indexes")
        assert db.sql("FROM named").fetchall() == [(1, "ann")]
        assert db.sql('SELECT k, day::varchar, at FROM archive."By Day"').fetchall() == [(3, "2026-01-01", None)]

    os.chdir("project")
    with connect(catalog="new.sql") as db:
        for statement in [
            "SET index.root = 'indexes'",
            "SET index.max_staleness = '5s'",
            "CREATE EXTERNAL TABLE events STORED AS PARQUET LOCATION 'events/'",
            "CREATE EXTERNAL TABLE names STORED AS CSV LOCATION 'names.csv' OPTIONS (delimiter '|', has_header true)",
            "CREATE SCHEMA archive",
            """CREATE EXTERNAL TABLE archive."By Day" (k BIGINT, at ARROW('Timestamp(ms, "UTC")'), day DATE)
               STORED AS PARQUET PARTITIONED BY (day) WITH ORDER (k) LOCATION 'it''s here/'""",
            "CREATE VIEW named AS\n  SELECT k, name FROM 'events/' JOIN names USING (k)",
        ]:
            db.sql(statement)
        assert Path("new.sql").read_text() == GOLDEN.read_text()
        db.sql("DROP SCHEMA archive CASCADE")
    assert tables(datafusion_index.connect(catalog="new.sql")) == ["events", "named", "names"]


def test_a_table_with_declared_columns_is_empty_until_its_folder_is_gone():
    with connect(catalog="c.sql") as db:
        db.sql("CREATE EXTERNAL TABLE t (k BIGINT) STORED AS PARQUET LOCATION 'new/'")
        with pytest.raises(NotFoundError):
            db.sql("CREATE EXTERNAL TABLE u (k BIGINT) STORED AS PARQUET LOCATION 'mistyped.parquet'")
    with connect(catalog="c.sql") as db:
        assert db.sql("FROM t").fetchall() == []
    os.rmdir("new")
    with connect(catalog="c.sql") as db, pytest.raises(NotFoundError, match="no such file or folder"):
        db.sql("FROM t")


def test_a_delta_table_moves_with_its_catalog():
    deltalake.write_deltalake("project/my lake", pa.table({"k": [1]}))
    with connect(catalog="project/c.sql") as db:
        db.register("t", deltalake.DeltaTable("project/my lake"))
    os.rename("project", "moved")
    with connect(catalog="moved/c.sql") as db:
        assert db.sql("FROM t").fetchall() == [(1,)]


def test_a_view_of_a_frame_is_remembered_with_a_warning():
    with connect(catalog="c.sql") as db:
        db.register("frame", pa.table({"k": [1]}))
        with pytest.warns(IndexWarning, match="v reads frame, which is in memory"):
            db.sql("CREATE VIEW v AS FROM frame")
