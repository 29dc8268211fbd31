"""Each table reaches its own server with its own credentials, through Python and the shell."""

import os

import datafusion_index as dfi
import pytest
from fake_s3 import FakeS3


@pytest.fixture
def servers(monkeypatch, tmp_path):
    """Two servers with a table `s3://lake/t` each. The environment names the second."""
    one, other = FakeS3(), FakeS3()
    one.write("t/0.parquet", k=[1])
    other.write("t/0.parquet", k=[2])
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    environment = {
        "HOME": str(tmp_path),
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL_S3": other.endpoint,
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "ambient",
        "AWS_SECRET_ACCESS_KEY": "ambient",
        "AWS_SESSION_TOKEN": "ambient",
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    yield one, other
    for server in (one, other):
        server.shutdown()
        server.server_close()


def external(name, location, options):
    listed = ", ".join(f"'aws.{key}' '{value}'" for key, value in options.items())
    return f"CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION '{location}' OPTIONS ({listed})"


def signers(server):
    return {request.get("Authorization", "=/").split("=")[1].split("/")[0] for request in server.requests}


def test_buckets_of_one_name_at_two_endpoints_stay_apart(db, servers):
    one, other = servers
    db.register("a", "s3://lake/t", storage_options=one.options())
    db.register("b", "s3://lake/t", storage_options=other.options(access_key_id="theirs"))
    db.register("plain", "s3://lake/t")
    with pytest.raises(dfi.Error, match="nope"):
        db.register("c", "s3://lake/nope", storage_options=other.options(access_key_id="theirs"))
    db.sql("SET index.mode = 'force'")
    for name, k in [("a", 1), ("b", 2), ("plain", 2)]:
        db.sql(f"CREATE INDEX IF NOT EXISTS i ON {name} (k)")
        query = f"SELECT k FROM {name} WHERE k IN (1, 2)"
        assert db.sql(query).fetchall() == [(k,)] and "IndexLookupExec" in repr(db.sql(f"EXPLAIN {query}"))
    assert (signers(one), signers(other)) == ({"own"}, {"theirs", "ambient"})


def test_the_shell_keeps_them_apart_too(servers, python):
    opening = [external(name, "s3://lake/t", server.options()) for name, server in zip("ab", servers, strict=True)]
    query = "SELECT a.k AS a, b.k AS b FROM a, b"
    shell = python("-m", "datafusion_index", "--quiet", "--format", "csv", "-c", *opening, query)
    assert shell.communicate() == ("a,b\n1,2\n", "")


def test_options_overrule_the_environment(db, servers):
    one, other = servers
    db.register("t", "s3://lake/t", storage_options=one.options())
    assert db.sql("SELECT k FROM t").fetchall() == [(1,)]
    assert other.requests == [] and not any("x-amz-security-token" in request for request in one.requests)


def test_a_bad_option_is_named_and_not_quoted(db, servers):
    one, _ = servers
    half_a_pair = one.options()
    del half_a_pair["secret_access_key"]
    for options, words in [
        (half_a_pair, "secret_access_key"),
        (one.options(endpoint=one.endpoint.removeprefix("http://")), "endpoint is no URL"),
        (one.options(access_key_id="hunter2\n"), "access_key_id .* line break"),
        (one.options(session_token="hunter2\n"), "session_token .* line break"),
    ]:
        with pytest.raises(dfi.InvalidError, match=words) as raised:
            db.register("t", "s3://lake/t", storage_options=options)
        assert "hunter2" not in str(raised.value)
    assert not any(server.requests for server in servers)


@pytest.mark.parametrize("scheme", ["oss", "cos"])
def test_every_option_applies_to_oss_and_cos(db, servers, scheme):
    one, _ = servers
    db.sql(external("t", f"{scheme}://lake/t/", one.options(session_token="mine", region="far-1")))
    assert db.sql("SELECT k FROM t").fetchall() == [(1,)]
    assert all(own["x-amz-security-token"] == "mine" and "/far-1/" in own["Authorization"] for own in one.requests)
    one.requests.clear()
    db.sql(external("u", f"{scheme}://lake/t/", one.options(skip_signature="true")))
    assert db.sql("SELECT k FROM u").fetchall() == [(1,)] and signers(one) == {""}


def test_a_roles_credentials_are_fetched_once(db, servers, monkeypatch):
    one, other = servers
    for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{one.endpoint}/role")
    db.register("t", "s3://lake/t")
    assert [db.sql("SELECT k FROM t").fetchall() for _ in range(3)] == [[(2,)]] * 3
    assert (one.roles_fetched, signers(other)) == (1, {"role"})


def test_folder_markers_are_no_files(db, servers):
    one, _ = servers
    one.objects = {
        key: b"" for key in ["t/", "t/p=1/", "t/p=1_$folder$", "t/_SUCCESS", "t/_indexes/", "t/_indexes/log/"]
    }
    one.write("t/p=1/0.parquet", k=[1])
    one.write("t/p=2/0.parquet", k=[2])
    db.register("t", "s3://lake/t", storage_options=one.options())
    db.sql("SET index.mode = 'force'")
    db.sql("CREATE INDEX i ON t (k)")
    del one.objects["t/p=2/0.parquet"]
    assert db.sql("CALL purge('t')").to_arrow()["status"].to_pylist() == ["purged"]
    query = "SELECT k, p FROM t WHERE k > 0"
    assert db.sql(query).fetchall() == [(1, "1")] and "IndexLookupExec" in repr(db.sql(f"EXPLAIN {query}"))


def test_a_folder_needs_no_final_slash_where_a_missing_key_is_forbidden(db, servers):
    one, _ = servers
    one.status_of_a_missing_key = 403
    db.register("t", "s3://lake/t", storage_options=one.options())
    db.sql(external("u", "s3://lake/t", one.options()))
    assert db.sql("SELECT t.k, u.k AS other FROM t, u").fetchall() == [(1, 1)]


def test_a_catalog_holds_no_secret_and_a_later_session_signs_with_the_environment(servers, tmp_path):
    one, _ = servers
    catalog = tmp_path / "c.sql"
    with dfi.connect(catalog=catalog) as db, pytest.warns(dfi.IndexWarning) as warned:
        secrets = {"secret_access_key": "private-1", "session_token": "private-2"}
        db.register("a", "s3://lake/t", storage_options=one.options(**secrets))
        db.sql(external("b", "s3://lake/t", one.options(**secrets)) + " -- private-3")
        db.sql("SET index.root = 's3://user:private-4@lake/roots?token=private-5'")
        assert "private" not in catalog.read_text()
        db.sql("RESET index.root")
        assert "private" not in repr(db.sql("FROM index_queries()"))
    assert "private" not in catalog.read_text() + "".join(str(warning.message) for warning in warned)
    assert "key" not in catalog.read_text() and "aws.secret_access_key" in str(warned[0].message)
    one.requests.clear()
    assert dfi.connect(catalog=catalog).sql("FROM a UNION ALL FROM b").fetchall() == [(1,), (1,)]
    assert signers(one) == {"ambient"}
