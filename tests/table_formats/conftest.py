"""Tables that real writers change under an open shell.

`DFINDEX` names the shell. `S3_TEST_PORT` and `TABLE_FORMATS_DIR` add the tests on S3 and those of public tables.
"""

import os
import uuid
from dataclasses import dataclass

import pytest
from pysail.spark import SparkConnectServer
from pyspark.sql import SparkSession
from shell import Shell


@dataclass
class S3:
    port: int

    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def catalog(self):
        return f"http://127.0.0.1:{self.port + 8}"

    @property
    def environment(self):
        return {
            "AWS_ENDPOINT": self.endpoint,
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_ALLOW_HTTP": "true",
        }

    @property
    def iceberg_properties(self):
        return {
            "s3.endpoint": self.endpoint,
            "s3.region": "us-east-1",
            "s3.access-key-id": "test",
            "s3.secret-access-key": "test",
        }

    def new_folder(self):
        return f"s3://tests/{uuid.uuid4().hex}"


@pytest.fixture
def s3():
    if "S3_TEST_PORT" not in os.environ:
        pytest.skip("needs S3_TEST_PORT")
    return S3(int(os.environ["S3_TEST_PORT"]))


@pytest.fixture
def shell(tmp_path):
    port = os.environ.get("S3_TEST_PORT")
    own = Shell(tmp_path, S3(int(port)).environment if port else None)
    yield own
    own.close()


@pytest.fixture(scope="session")
def spark():
    server = SparkConnectServer("127.0.0.1", 0)
    server.start()
    session = SparkSession.builder.remote(f"sc://127.0.0.1:{server.listening_address[1]}").getOrCreate()
    yield session
    session.stop()
    server.stop()


@dataclass
class SparkTable:
    """A table of the rows in `shell.rows`, which Sail writes."""

    spark: SparkSession
    name: str
    keyword: str

    def run(self, sql):
        self.spark.sql(sql.replace("{t}", self.name)).collect()

    def append(self, first, end):
        p = "CASE id % 4 WHEN 0 THEN 'a' WHEN 1 THEN 'b' WHEN 2 THEN 'c' END"
        self.run(f"INSERT INTO {{t}} SELECT id, {p}, CAST(id % 50 AS INT), 'v' || id FROM range({first}, {end})")

    def merge(self, first, end):
        source = f"(SELECT id FROM range({first}, {end})) AS s"
        self.run(f"MERGE INTO {{t}} AS t USING {source} ON t.id = s.id WHEN MATCHED THEN UPDATE SET k = 7")

    def read(self):
        return self.spark.table(self.name).select("id", "p", "k", "v").toArrow()


@pytest.fixture
def spark_table(spark, tmp_path):
    def create(keyword, properties, partitioned=False):
        table = SparkTable(spark, f"t{uuid.uuid4().hex}", keyword)
        table.run(
            f"CREATE TABLE {{t}} (id BIGINT, p STRING, k INT, v STRING) USING {keyword} "
            f"{'PARTITIONED BY (p)' if partitioned else ''} LOCATION '{tmp_path}/t' "
            f"TBLPROPERTIES ({', '.join(f'{key!r} = {value!r}' for key, value in properties.items())})"
        )
        return table

    return create
