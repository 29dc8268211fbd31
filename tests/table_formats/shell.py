"""A `dfindex` process that stays open while other programs write its table `t`."""

import csv
import itertools
import os
import re
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq

END = "end of the statement"

INDEXES = {
    "by_k": "INDEX by_k ON t (k)",
    "by_id": "INDEX by_id ON t USING BTREE (id) INCLUDE (p)",
    "by_v": "LOCAL INDEX by_v ON t (v)",
    "in_a": "INDEX in_a ON t (id % 7) INCLUDE (id, k) WHERE p = 'a'",
    "grams": "INDEX grams ON t USING NGRAM (concat('<', v, '>'))",
    "items": "INDEX items ON t USING INVERTED ([id % 11, id % 13])",
}
SERVED = {
    "SELECT * FROM t WHERE k = 7": "by_k",
    "SELECT count(*) AS n FROM t WHERE k = 7": "by_k",
    "SELECT id, p FROM t WHERE id BETWEEN 0 AND 30": "by_id",
    "SELECT min(id) AS least FROM t WHERE id > 6": "by_id",
    "SELECT id FROM t WHERE id > 5 ORDER BY id LIMIT 3": "by_id",
    "SELECT * FROM t WHERE v IN ('v7', 'v8', 'v1007')": "by_v",
    "SELECT id, k FROM t WHERE id % 7 = 0 AND p = 'a'": "in_a",
    "SELECT t.* FROM (VALUES (7), (21)) AS w (n) JOIN t ON k = n": "by_k",
    "SELECT * FROM t WHERE concat('<', v, '>') LIKE '<v5_>'": "grams",
    "SELECT count(*) AS n FROM t WHERE array_has_any([id % 11, id % 13], [7])": "items",
}
UNSERVED = [
    "SELECT * FROM t",
    "SELECT count(*) AS n FROM t",
    "SELECT count(*) AS n, min(p) AS least, max(p) AS greatest, count(p) AS known FROM t WHERE p = 'b' OR p IS NULL",
    "SELECT count(*) AS n FROM (SELECT * FROM t LIMIT 1234)",
]


def rows(first, end):
    """Rows for the indexes and queries above. `p` makes a good partition column."""
    ids = range(first, end)
    return pa.table(
        {
            "id": pa.array(ids, pa.int64()),
            "p": pa.array([["a", "b", "c d/é%", None][n % 4] for n in ids]),
            "k": pa.array([n % 50 for n in ids], pa.int32()),
            "v": [f"v{n}" for n in ids],
        }
    )


def quoted(text):
    return "'" + str(text).replace("'", "''") + "'"


def index_files_with(folder, text):
    """The files of the table's index folder that hold `text`, as they are stored or once they are decoded."""

    def content(path):
        return path.read_bytes() + (repr(pq.read_table(path).to_pylist()).encode() if path.suffix == ".dfi" else b"")

    return [path for path in (folder / "_indexes").rglob("*") if path.is_file() and text in content(path)]


class Shell:
    def __init__(self, scratch, environment=None):
        self.scratch, self.twins, self.warnings = scratch, itertools.count(), []
        self.process = subprocess.Popen(
            [os.environ["DFINDEX"], "--quiet", "--format", "csv"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env={"HOME": str(scratch), "AWS_EC2_METADATA_DISABLED": "true", **(environment or {})},
        )
        # On tables this small, a scan is as cheap.
        self.run("SET index.mode = 'force'")

    def close(self):
        self.process.communicate()

    def attempt(self, sql):
        """Return the lines of the result, and the error if there is one."""
        print(f'{sql};\nSELECT true AS "{END}";', file=self.process.stdin, flush=True)
        lines = []
        while (line := self.process.stdout.readline()) != f"{END}\n":
            assert line and "panicked" not in line, (sql, lines, line)
            lines.append(line.rstrip("\n"))
        self.process.stdout.readline()
        self.warnings += [line for line in lines if line.startswith(("[WARN", "[ERROR"))]
        lines = [line for line in lines if not line.startswith(("[WARN", "[ERROR"))]
        failed = [at for at, line in enumerate(lines) if line.startswith("Error")]
        return (lines[: failed[0]], " ".join(lines[failed[0] :])) if failed else (lines, None)

    def run(self, sql):
        lines, error = self.attempt(sql)
        assert error is None, (sql, error)
        return lines

    def column(self, sql, name):
        return [row[name] for row in csv.DictReader(self.run(sql))]

    def nested(self, query):
        """The rows as dictionaries, in a fixed order. Unlike CSV, they can hold any type."""
        path = self.scratch / f"rows-{next(self.twins)}.parquet"
        self.run(f"COPY ({query}) TO {quoted(path)}")
        return sorted(pq.read_table(path).to_pylist(), key=repr)

    def fails(self, sql, *parts):
        _, error = self.attempt(sql)
        assert error and all(part in error for part in parts), (sql, error)

    def take_warnings(self):
        taken, self.warnings = "\n".join(self.warnings), []
        return taken

    @staticmethod
    def opening(keyword, location, name="t", **options):
        pairs = ", ".join(
            f"{quoted(key.replace('catalog_', 'catalog.'))} {quoted(value)}" for key, value in options.items()
        )
        clause = f"OPTIONS ({pairs})" if options else ""
        return f"CREATE OR REPLACE EXTERNAL TABLE {name} STORED AS {keyword} LOCATION {quoted(location)} {clause}"

    def open(self, keyword, location, name="t", **options):
        self.run(self.opening(keyword, location, name, **options))

    def expect(self, table):
        """Load `table` into memory, as what `t` must hold."""
        path = self.scratch / f"twin-{next(self.twins)}.parquet"
        pq.write_table(table.replace_schema_metadata(), path)
        self.run(f"CREATE OR REPLACE TABLE twin AS SELECT * FROM {quoted(path)}")

    def check(self, query, index=None, table="t"):
        """Check the rows against the twin's, and which index is used. Return the plan, with its metrics."""
        ours, twins = (re.sub(r"\b(FROM|JOIN) t\b", rf"\1 {name} AS t", query) for name in [table, "twin"])
        order = list if "ORDER BY" in query else sorted
        assert order(self.run(ours)) == order(self.run(twins)), query
        plan = "\n".join(self.run(f"EXPLAIN ANALYZE {ours}"))
        used = set(re.findall(r"IndexLookupExec: index=(\w+)", plan))
        # An index that has none of the files may come to have them in memory, at any moment.
        assert used == ({index} if index else set()) or (not index and "files_in_memory" in plan), (query, plan)
        return plan

    def files_scanned(self, condition):
        """Check a filter that no index serves, and return how many files its plan has."""
        self.run("SET datafusion.execution.target_partitions = 1")
        plan = self.check(f"SELECT * FROM t WHERE {condition}")
        total = re.search(r"files_ranges_pruned_statistics=(\d+) total", plan)
        return int(total[1]) if total else 0

    def create_indexes(self):
        for definition in INDEXES.values():
            self.run(f"CREATE {definition}")

    def refresh(self, table="t"):
        """Return how many files each index has read."""
        (count,) = {self.column(f"REFRESH INDEX {name} ON {table}", "files_indexed")[0] for name in INDEXES}
        return int(count)

    def check_all(self, expected, indexed=True, table="t"):
        self.expect(expected)
        for query, index in SERVED.items():
            self.check(query, index if indexed else None, table)
        for query in UNSERVED:
            self.check(query, table=table)

    def check_scans(self, expected):
        """For when no stored index covers any file."""
        self.check_all(expected, indexed=False)

    def purges(self, table, folder):
        """Delete some rows of the Sail `table` in place, and check that a purge erases them."""
        table.append(0, 2000)
        table.run("INSERT INTO {t} VALUES (2000, 'a', 7, 'qxz@example.com'), (2001, 'a', 7, 'v2001')")
        self.open(table.keyword, folder)
        self.create_indexes()
        table.run("DELETE FROM {t} WHERE id IN (2000, 57)")
        assert self.refresh() == 0 and index_files_with(folder, b"qxz")
        assert self.column("CALL purge('t')", "status") == ["purged"]
        assert index_files_with(folder, b"qxz") == []
        assert self.column("SHOW INDEXES", "coverage") == ["1.0"] * len(INDEXES)
        self.check_all(table.read())
        assert self.column("CALL purge('t')", "status") == ["skipped"]

        # Neither a new index nor a rebuild brings them back, and later deletes are masked as ever.
        table.run("DELETE FROM {t} WHERE id = 107")
        for statement in ["CREATE INDEX late ON t (upper(v)) INCLUDE (v)", "DROP INDEX late", "REINDEX TABLE t"]:
            self.run(statement)
        self.keep_up()
        assert index_files_with(folder, b"qxz") == []
        self.check_all(table.read())

    def keep_up(self, table="t"):
        for name in INDEXES:
            self.run(f"OPTIMIZE INDEX {name} ON {table}")
            self.run(f"VERIFY INDEX {name} ON {table} STRICT")
