"""Write the benchmark's nested and wide tables."""

from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

DOCUMENTS, DOCUMENT_FILES = 800_000, 8
VOCABULARY, TITLE_WORDS, BODY_WORDS = 30_000, 6, 80
AUTHORS, TAGS, DIMENSIONS = 50_000, 2_000, 96
WIDE_ROWS, WIDE_FILES, WIDE_COLUMNS = 1_000_000, 4, 100


def texts(rng: np.random.Generator, vocabulary: list[str], rows: int, words: int) -> list[str]:
    """Words are as frequent as Zipf's law makes them."""
    drawn = (rng.zipf(1.2, (rows, words)) - 1) % len(vocabulary)
    return [" ".join(vocabulary[word] for word in row) for row in drawn.tolist()]


def documents(rng: np.random.Generator, vocabulary: list[str], ids: list[int]) -> pa.Table:
    rows = len(ids)
    embeddings = rng.standard_normal(rows * DIMENSIONS, dtype=np.float32)
    return pa.table(
        {
            "id": ids,
            "title": texts(rng, vocabulary, rows, TITLE_WORDS),
            "body": texts(rng, vocabulary, rows, BODY_WORDS),
            "tags": [[f"tag-{tag}" for tag in rng.integers(0, TAGS, count)] for count in rng.integers(0, 6, rows)],
            "author": [{"id": n, "name": f"Author {n}"} for n in rng.integers(0, AUTHORS, rows).tolist()],
            "embedding": pa.FixedSizeListArray.from_arrays(embeddings, DIMENSIONS),
        }
    )


def write_documents(folder: Path) -> None:
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True)
    letters = list("abcdefghijklmnopqrstuvwxyz")
    vocabulary = ["".join(rng.choice(letters, length)) for length in rng.integers(2, 10, VOCABULARY)]
    for part, ids in enumerate(np.split(rng.permutation(DOCUMENTS), DOCUMENT_FILES)):
        pq.write_table(documents(rng, vocabulary, ids.tolist()), folder / f"{part}.parquet", compression="zstd")


def write_wide_rows(folder: Path) -> None:
    """A shuffled `id`, and columns that take turns at integers, prices, short strings and mostly NULLs."""
    folder.mkdir(parents=True)
    kinds = [
        "({0} % 1000000)::INTEGER",
        "({0} % 100000) / 100",
        "'value-' || {0} % 1000",
        "CASE WHEN {0} % 20 = 0 THEN ({0} % 100000)::BIGINT END",
    ]
    columns = ", ".join(
        f"{kinds[n % len(kinds)].format(f'hash(id * 1000 + {n})')} AS c{n}" for n in range(WIDE_COLUMNS)
    )
    for part, ids in enumerate(np.split(np.random.default_rng(0).permutation(WIDE_ROWS), WIDE_FILES)):
        rows = duckdb.from_arrow(pa.table({"id": ids})).select(f"id, {columns}")
        rows.write_parquet(str(folder / f"{part}.parquet"))
