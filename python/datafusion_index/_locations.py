"""The arguments of `register`, as `CREATE EXTERNAL TABLE` has them."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from .errors import NotFoundError


def location(source: str | os.PathLike[str]) -> str:
    text = os.fsdecode(source)
    if _scheme(text):
        return text
    path = os.path.expanduser(text)
    if os.path.exists(path):
        # In a URL, a bracket or a star in the name is no glob.
        url = Path(path).absolute().as_uri()
        return url.rstrip("/") + "/" if os.path.isdir(path) else url
    if re.search(r"[*?\[]", path):
        return path
    raise NotFoundError(f"there is no file or folder {text!r}: relative paths start from {os.getcwd()}")


def text_of(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def table_options(options: Mapping[str, object]) -> dict[str, str]:
    return {(name if "." in name else f"format.{name}").lower(): text_of(value) for name, value in options.items()}


def store_options(url: str, options: Mapping[str, object]) -> dict[str, str]:
    """Prefix the names, which may be spelled as Polars or deltalake take them. The native module validates them."""
    prefix = "gcp." if _scheme(url) in ("gs", "gcs") else "aws."
    return {
        prefix + re.sub(r"^(aws|gcp|google|oss|cos)[._]", "", name.lower()): text_of(value)
        for name, value in options.items()
        if value is not None
    }


def _scheme(text: str) -> str | None:
    found = re.match(r"([a-zA-Z][a-zA-Z0-9+.-]+)://", text)
    return found[1].lower() if found else None
