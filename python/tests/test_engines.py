"""DuckDB, Polars and datafusion-python, case by case. `test_differential.py` draws their filters at random."""

import os
import time
import uuid
import warnings

import datafusion
import datafusion_index as dfi
import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from datafusion_index import _arrow_filter, _polars_filter, _self_check


def host(table):
    context = datafusion.SessionContext()
    context.register_table("t", table)
    return context


def test_the_choice_of_columns_reaches_a_covering_partial_index(db, folder, events):
    db.register("events", folder)
    db.sql("CREATE INDEX early ON events (user_id) INCLUDE (id) WHERE id < 20000")
    expected = events.filter((pc.field("user_id") == 7) & (pc.field("id") < 15000))["id"].to_pylist()
    query, table = "SELECT id FROM t WHERE user_id = 7 AND id < 15000", db.table("events")
    duck = duckdb.connect().register("t", table.to_pyarrow_dataset())
    frame = table.to_polars_lazy().filter(pl.col("user_id") == 7, pl.col("id") < 15000).select("id")
    for run in [
        lambda: [id for (id,) in duck.sql(query).fetchall()],
        lambda: frame.collect()["id"].to_list(),
        lambda: host(table).sql(query).to_pydict()["id"],
    ]:
        assert sorted(run()) == expected
        assert "index=early" in table.last_plan and "LineageJoinExec" not in table.last_plan
    assert "IndexLookupExec: index=early" in str(host(table).sql(f"EXPLAIN {query}").to_pylist())


def test_a_scan_keeps_the_order_of_the_files_and_their_rows(db, tmp_path):
    # The second file is read in several parts.
    sizes, rng = [10, 2_500_000, 0, 70_000, 3], np.random.default_rng(1)
    whole = pa.table({"id": np.arange(sum(sizes)), "noise": rng.integers(2**62, size=sum(sizes))})
    for part, size in enumerate(sizes):
        rows = whole.slice(sum(sizes[:part]), size)
        pq.write_table(rows, tmp_path / f"{part}.parquet", row_group_size=300_000, compression="none")
    db.register("t", tmp_path)
    table = db.table("t")
    frame, memory = table.to_polars_lazy(), pl.from_arrow(whole).lazy()
    for shape in [
        lambda rows: rows.select("id"),
        lambda rows: rows.head(15),
        lambda rows: rows.slice(2_400_000, 5),
        lambda rows: rows.head(100).filter(pl.col("id") % 2 == 0),
        lambda rows: rows.filter(pl.col("id") > 5).head(10),
        lambda rows: rows.filter(pl.col("id") == -1),
        lambda rows: rows.filter(pl.col("noise") < 2**50).with_row_index(),
        lambda rows: rows.filter(pl.col("id") > pl.col("id").max() - 3).select("id"),
        lambda rows: rows.select(pl.len()),
    ]:
        assert shape(frame).collect().equals(shape(memory).collect())
    duck = duckdb.connect().register("t", table.to_pyarrow_dataset())
    assert duck.sql("SELECT id FROM t LIMIT 3 OFFSET 2500009").fetchall() == [(2500009,), (2500010,), (2500011,)]


@pytest.mark.parametrize("include", ["", "INCLUDE (id, tag)"])
def test_a_lookup_keeps_that_order_with_narrow_dictionaries(db, tmp_path, include):
    parts = []
    for part in range(3):
        tags = pa.array([f"{part}-{row % 100}" for row in range(20_000)]).cast(pa.dictionary(pa.int8(), pa.string()))
        ids = np.arange(20_000) + part * 20_000
        parts.append(pa.table({"id": ids, "k": ids * 7 % 1_001, "tag": tags}))
        pq.write_table(parts[-1], tmp_path / f"{part}.parquet")
    db.register("t", tmp_path)
    db.sql(f"CREATE INDEX i ON t (k) {include}")
    db.sql("SET index.mode = 'force'")
    table = db.table("t")
    expected = [tuple(row.values()) for rows in parts for row in rows.filter(pc.field("k") < 10).to_pylist()]
    assert table.to_polars_lazy().filter(pl.col("k") < 10).collect().rows() == expected
    assert "IndexLookupExec" in table.last_plan
    assert sorted(db.sql("SELECT * FROM t WHERE k < 10").fetchall()) == expected


def test_a_uuid_stays_one(db, tmp_path):
    ids = [uuid.UUID(int=number) for number in range(3)]
    duck = duckdb.connect()
    duck.sql("SELECT unnest($1) AS u", params=[ids]).write_parquet(str(tmp_path / "0.parquet"))
    db.register("t", tmp_path)
    db.sql("CREATE INDEX i ON t (u)")
    duck.register("t", db.table("t").to_pyarrow_dataset())
    for test in [f"= '{ids[1]}'", f"IN ('{ids[1]}', '{uuid.UUID(int=7)}')"]:
        assert duck.sql(f"SELECT u FROM t WHERE u {test}").fetchall() == [(ids[1],)]
    assert db.table("t").to_polars_lazy().collect().rows() == pl.read_parquet(tmp_path / "0.parquet").rows()


def test_an_enum_of_polars_keeps_its_order(db, tmp_path):
    frame = pl.DataFrame({"e": pl.Series(["high", "low", None, "mid"], dtype=pl.Enum(["low", "mid", "high"]))})
    frame.write_parquet(tmp_path / "0.parquet")
    db.register("t", tmp_path)
    db.sql("CREATE INDEX i ON t (e)")
    db.sql("SET index.mode = 'force'")
    e = pl.col("e")
    for filter in [e >= "mid", e == "low", e.is_in(["mid", "high"]), e.is_between(pl.lit("low"), pl.lit("high"))]:
        found = db.table("t").to_polars_lazy().filter(filter).collect()
        assert found.equals(frame.filter(filter)) and found.schema == frame.schema


def test_python_can_exit_after_a_scan_that_it_left_unfinished(python, folder):
    process = python(
        script="""
        import datafusion_index
        db = datafusion_index.connect(settings={"datafusion.execution.batch_size": 10})
        db.register("t", "events")
        dataset = db.table("t").to_pyarrow_dataset()
        reader = dataset.scanner().to_reader()
        print(reader.read_next_batch().num_rows > 0, dataset.head(1).num_rows)
        """
    )
    assert process.communicate() == ("True 1\n", "") and process.returncode == 0


def test_a_table_sees_new_files_and_indexes(db, folder, events):
    db.register("events", folder)
    table = db.table("events")
    dataset = table.to_pyarrow_dataset()
    assert table.last_plan is None and dataset.count_rows(filter=pc.field("user_id") == 7) == 10
    db.sql("CREATE INDEX by_user ON events (user_id)")
    pq.write_table(pa.table({"id": [-1], "user_id": [7], "url": ["new"]}), folder / "new.parquet")
    assert dataset.count_rows(filter=pc.field("user_id") == 7) == 11 and "IndexLookupExec" in table.last_plan


def test_a_view_is_a_table_too(indexed, events):
    indexed.sql('CREATE VIEW odd AS SELECT id AS "The.Id", user_id FROM events WHERE id % 2 = 1')
    table = indexed.table("odd")
    expected = [id for id in events.filter(pc.field("user_id") == 7)["id"].to_pylist() if id % 2]
    assert sorted(table.to_polars_lazy().filter(user_id=7).collect()["The.Id"]) == expected != []
    assert "IndexLookupExec" in table.last_plan


def test_the_dataset_behaves_as_pyarrows_own(indexed, events):
    table = indexed.table("events")
    user = pc.field("user_id")
    for use in [
        lambda dataset: dataset.to_table(),
        lambda dataset: dataset.to_table(["url", "id"], user == 7).sort_by("id"),
        lambda dataset: dataset.to_table({"twice": pc.field("id") * 2}, pc.scalar(7) == user).sort_by("twice"),
        lambda dataset: dataset.to_table(filter=pc.field(1) == 7).sort_by("id"),
        lambda dataset: dataset.filter(user < 3).to_table(["id"], ~(user < 2)).sort_by("id"),
        lambda dataset: dataset.to_table(filter=pc.starts_with(pc.field("url"), "/page/1234")),
        lambda dataset: dataset.head(3),
        lambda dataset: dataset.take([5, 30_000]),
        lambda dataset: dataset.count_rows(),
        lambda dataset: sum(batch.num_rows for batch in dataset.to_batches(batch_size=5)),
    ]:
        assert use(table.to_pyarrow_dataset()) == use(ds.dataset(events))
    with pytest.raises(pa.ArrowInvalid, match="nope"):
        table.to_pyarrow_dataset().scanner(["nope"])


def test_pyarrows_own_reader_fails_on_the_dataset_and_finds_no_empty_table(indexed):
    dataset = indexed.table("events").to_pyarrow_dataset()
    for use in [
        lambda: ds.Scanner.from_dataset(dataset).to_table(),
        lambda: ds.dataset([dataset]).to_table(),
        lambda: dataset.sort_by("id"),
        dataset.get_fragments,
    ]:
        with pytest.raises((OSError, NotImplementedError), match="has no fragments"):
            use()


def test_string_views_do_not_keep_duckdbs_filters_from_us(folder, events):
    with dfi.connect(settings={"datafusion.execution.parquet.schema_force_view_types": True}) as db:
        db.register("events", folder)
        db.sql("CREATE INDEX by_url ON events (url) INCLUDE (id)")
        table = db.table("events")
        duck = duckdb.connect().register("t", table.to_pyarrow_dataset())
        expected = events.filter(pc.field("url") == "/page/7")["id"].to_pylist()
        assert duck.sql("SELECT id, url FROM t WHERE url = '/page/7'").fetchall() == [(expected[0], "/page/7")]
        assert table.schema.field("url").type == pa.string_view() and "IndexLookupExec" in table.last_plan


def test_duckdb_can_scan_a_dataset_twice_in_a_query(indexed):
    duck = duckdb.connect().register("t", indexed.table("events").to_pyarrow_dataset())
    assert duck.sql("SELECT count(*) FROM t a JOIN t b USING (user_id) WHERE a.id = 5").fetchall() == [(10,)]


def test_the_hosts_own_functions_are_left_to_it(indexed, events):
    table = indexed.table("events")
    context = host(table)
    # One of them takes the name of a function of ours.
    for name in ["mine", "abs"]:
        context.register_udf(datafusion.udf(pc.negate, [pa.int64()], pa.int64(), "immutable", name))
        found = context.sql(f"SELECT id FROM t WHERE user_id = 7 AND {name}(id) < 0 ORDER BY id").to_pydict()["id"]
        assert found == events.filter(pc.field("user_id") == 7)["id"].to_pylist()
        assert "IndexLookupExec" in table.last_plan


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*) FROM t",
        "SELECT min(id), max(url) FROM t",
        "SELECT count(*) FROM (SELECT * FROM t LIMIT 17)",
        "SELECT id FROM t WHERE user_id = (SELECT 7) ORDER BY 1",
        "SELECT id FROM t WHERE user_id = (SELECT min(user_id) FROM t) OR id = 3 ORDER BY 1",
        "SELECT id FROM t WHERE user_id IN (SELECT 7) ORDER BY 1",
        "SELECT id FROM t WHERE array_transform([id], x -> x + 1)[1] = 5",
        "SELECT a.id FROM t a JOIN t b ON a.id = b.id + 1 WHERE b.user_id = 7 ORDER BY 1",
        "WITH RECURSIVE r AS (SELECT 0 AS n UNION ALL SELECT id + 1 FROM r JOIN t ON n = id AND id < 4) FROM r",
    ],
)
def test_the_host_can_plan_anything_over_a_table(indexed, events, query):
    memory = datafusion.SessionContext()
    memory.register_record_batches("t", [events.to_batches()])
    ours = host(indexed.table("events"))
    for context in [memory, ours]:
        context.sql("SET datafusion.sql_parser.dialect = 'duckdb'")
    assert ours.sql(query).to_pylist() == memory.sql(query).to_pylist()


def test_a_host_of_another_major_version_is_refused(indexed, monkeypatch):
    monkeypatch.setattr(datafusion, "__version__", "54.1.0")
    with pytest.raises(dfi.InvalidError, match=r"54.1.0 is installed: run pip install 'datafusion==55\.\*'"):
        host(indexed.table("events"))


@pytest.fixture
def unchecked():
    """Forget the result of each library's self-check, before the test and after it."""
    checks = [_arrow_filter.can_read_filters, _polars_filter.can_read_predicates]
    for check in checks:
        check.cache_clear()
    yield
    for check in checks:
        check.cache_clear()


def ids_in_duckdb(table):
    duck = duckdb.connect().register("t", table.to_pyarrow_dataset())
    return [id for (id,) in duck.sql("SELECT id FROM t WHERE user_id <= 1").fetchall()]


def ids_in_polars(table):
    return table.to_polars_lazy().filter(pl.col("user_id") <= 1).collect()["id"].to_list()


def serialize_polars_as(change):
    def patch(monkeypatch):
        meta = type(pl.col("id").meta)
        serialize = meta.serialize
        monkeypatch.setattr(meta, "serialize", lambda self, **options: change(serialize(self, **options)))

    return patch


def pickle_pyarrow_as(change):
    def patch(monkeypatch):
        read = dfi._native.schema_metadata
        monkeypatch.setattr(dfi._native, "schema_metadata", lambda file: [change(*entry) for entry in read(file)])

    return patch


@pytest.mark.parametrize(
    "library, change_format, cause",
    [
        (pl, serialize_polars_as(lambda text: text.replace('"LtEq"', '"Lt"')), "it misreads"),
        (pl, serialize_polars_as(lambda text: text.replace("Microseconds", "Nanoseconds")), "it misreads"),
        (pl, serialize_polars_as(lambda text: f'{{"v2": {text}}}'), "it recognises none"),
        (pa, pickle_pyarrow_as(lambda key, value: (key, value.replace("less_equal", "less"))), "it misreads"),
        (pa, pickle_pyarrow_as(lambda key, value: (f"v2_{key}", value)), "it recognises none"),
        (pa, pickle_pyarrow_as(lambda key, value: (key, f"#{value}")), "ValueError"),
    ],
)
def test_a_changed_filter_format_turns_pushdown_off_with_one_warning(
    indexed, events, unchecked, monkeypatch, library, change_format, cause
):
    change_format(monkeypatch)
    indexed.sql("SET index.mode = 'force'")
    table, ids = indexed.table("events"), ids_in_polars if library is pl else ids_in_duckdb
    with pytest.warns(dfi.IndexWarning) as caught:
        assert ids(table) == ids(table) == events.filter(pc.field("user_id") <= 1)["id"].to_pylist()
    assert "IndexLookupExec" not in table.last_plan
    (warning,) = caught
    assert f"{library.__name__} {library.__version__} ({cause}" in str(warning.message)
    assert "upgrade datafusion-index" in str(warning.message) and warning.filename == __file__


@pytest.mark.filterwarnings("error::datafusion_index.errors.IndexWarning")
def test_a_new_version_keeps_pushdown_for_the_filters_that_are_still_read(indexed, events, unchecked, monkeypatch):
    monkeypatch.setattr(pa, "__version__", "99.0.0")
    monkeypatch.setattr(pl, "__version__", "99.0.0")
    serialize_polars_as(lambda text: text.replace("StartsWith", "HasPrefix"))(monkeypatch)
    indexed.sql("SET index.mode = 'force'")
    for ids in [ids_in_duckdb, ids_in_polars]:
        table = indexed.table("events")
        assert ids(table) == events.filter(pc.field("user_id") <= 1)["id"].to_pylist()
        assert "IndexLookupExec" in table.last_plan


def test_the_self_check_recognises_each_of_its_filters():
    for expression, expected in _arrow_filter._known_filters():
        assert _arrow_filter.read_filter(expression, _self_check.SCHEMA).condition == expected is not None, expression
    for expression, expected in _polars_filter._known_filters():
        assert _polars_filter.read_predicate(expression, _self_check.SCHEMA) == expected is not None, expression


def test_a_warning_reaches_python_from_the_hosts_threads(indexed, folder):
    for segment in (folder / "_indexes/segments").rglob("*.*"):
        os.truncate(segment, 3)
    with dfi.connect() as db, warnings.catch_warnings(record=True, action="always") as caught:
        db.register("events", folder)
        assert host(db.table("events")).sql("SELECT * FROM t WHERE user_id = 7").to_arrow_table().num_rows == 10
        while not any("by_user" in str(warning.message) for warning in caught):
            time.sleep(0.01)


def test_a_damaged_file_is_named_in_every_engine(indexed, folder):
    file = folder / "2.parquet"
    file.write_bytes(b"PAR1" + bytes(2_000) + file.read_bytes()[2_004:])
    table = indexed.table("events")
    for use in [
        lambda: duckdb.connect().register("t", table.to_pyarrow_dataset()).sql("SELECT * FROM t").fetchall(),
        table.to_polars_lazy().collect,
        host(table).table("t").collect,
    ]:
        with pytest.raises(Exception, match="2.parquet"):
            use()
