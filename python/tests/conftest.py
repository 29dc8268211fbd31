"""The Python package's tests. `tests/run` builds its native module first. `S3_TEST_PORT` adds the tests on S3."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import datafusion_index
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS = 40_000


@pytest.fixture
def db():
    with datafusion_index.connect() as connection:
        yield connection


@pytest.fixture
def events():
    """The rows of `folder`, in order. Each user has ten."""
    ids = range(ROWS)
    return pa.table(
        {
            "id": ids,
            "user_id": [id * 7919 % (ROWS // 10) for id in ids],
            "url": [f"/page/{id * 104729 % ROWS}" for id in ids],
        }
    )


@pytest.fixture
def folder(tmp_path, events):
    (tmp_path / "events").mkdir()
    for part in range(4):
        pq.write_table(events.slice(part * ROWS // 4, ROWS // 4), tmp_path / f"events/{part}.parquet")
    return tmp_path / "events"


@pytest.fixture
def indexed(db, folder):
    db.register("events", folder)
    db.sql("CREATE INDEX by_user ON events (user_id)")
    return db


@pytest.fixture
def python(tmp_path):
    """Start a new interpreter, which finds the same package, on a script or other arguments."""
    environment = os.environ | {"PYTHONPATH": str(Path(datafusion_index.__file__).parents[1])}
    started = []

    def start(*arguments, script=None, **options):
        arguments = ["-c", textwrap.dedent(script), *arguments] if script else arguments
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        started.append(
            subprocess.Popen([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True, **pipes)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
