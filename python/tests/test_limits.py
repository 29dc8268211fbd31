"""Read-only connections, timeouts, and what goes to `logging`."""

import logging
import warnings

import datafusion_index
import pytest
from datafusion_index import StatementTimeoutError, UnwritableError

ENDLESS = "SELECT count(*) FROM range(100000000000) WHERE value % 7 = 9"


def files_under(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_a_read_only_connection_uses_indexes_and_writes_no_file(indexed, folder, tmp_path):
    before = files_under(tmp_path)
    with datafusion_index.connect(read_only=True) as db:
        db.register("events", folder)
        db.sql("CREATE TABLE few AS SELECT * FROM events WHERE user_id = 7")
        assert db.sql("SELECT indexes FROM index_queries()").fetchall() == [("by_user",)]
        assert db.execute("INSERT INTO few FROM few").rowcount == 10
        db.sql("PREPARE later AS INSERT INTO events FROM few")
        for statement in [
            "CREATE INDEX ON events (id)",
            "DROP INDEX by_user",
            "REFRESH INDEXES",
            "CALL clean('events')",
            "INSERT INTO events FROM few",
            "EXECUTE later",
            "EXPLAIN ANALYZE INSERT INTO events FROM few",
            f"COPY few TO '{tmp_path}/few.csv'",
            f"EXPLAIN ANALYZE COPY few TO '{tmp_path}/few.csv'",
            "SET index.auto_refresh = '1s'",
        ]:
            with pytest.raises(UnwritableError, match="read-only"):
                db.sql(statement).fetchall()
        for statement in [
            "VERIFY INDEXES",
            "CALL purge('events', dry_run => true)",
            "EXPLAIN INSERT INTO events FROM few",
        ]:
            assert db.sql(statement).fetchall()
    with pytest.raises(UnwritableError):
        datafusion_index.connect(read_only=True, settings={"index.auto_refresh": "1s"})
    assert files_under(tmp_path) == before


def test_a_timeout_stops_a_query_a_copy_and_planning_and_can_be_lifted(db, tmp_path):
    db.sql("SET index.statement_timeout = '200ms'")
    # Planning this takes many seconds, and running it none.
    hard_to_plan = " UNION ALL ".join(f"SELECT value + {number} FROM range(0)" for number in range(1900))
    for statement in [ENDLESS, f"COPY (FROM range(100000000000)) TO '{tmp_path}/all.csv'", hard_to_plan]:
        with pytest.raises(StatementTimeoutError, match="200ms.*index.statement_timeout"):
            db.sql(statement).fetchall()
    db.sql("SET index.statement_timeout = '1ns'")
    db.sql("RESET index.statement_timeout")
    assert (
        db.sql("SELECT reason, rows FROM index_queries() WHERE statement LIKE 'SELECT%'").fetchall()
        == [("it timed out", 0)] * 2
    )
    assert not (tmp_path / "all.csv").exists()


def test_spans_and_slow_statements_reach_logging_with_no_values(indexed, caplog):
    lookup = "SELECT id FROM events WHERE user_id = 1234 AND url <> 'private'"
    indexed.sql(lookup).fetchall()
    assert caplog.records == []

    indexed.sql("SET index.log_slower_than = '0ms'")
    with caplog.at_level(logging.DEBUG, "datafusion_index"), warnings.catch_warnings(action="error"):
        indexed.sql("REFRESH INDEXES")
        indexed.sql("SET index.memory_indexing = false")
        indexed.sql(lookup).fetchall()
    for step in ["planning", "listing", "lookup", "fetch"]:
        assert f"{step} took " in caplog.text
    slow = [record.message for record in caplog.records if record.levelno == logging.WARNING]
    assert len(slow) == 3 and slow[0].startswith("slow statement: REFRESH INDEXES")
    assert "user_id = ? AND url <> ?" in slow[2] and "rows=10 indexes=by_user" in slow[2]
    assert "private" not in caplog.text and "= 1234" not in caplog.text
