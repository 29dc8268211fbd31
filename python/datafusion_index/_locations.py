"""The arguments of `register`, as `CREATE EXTERNAL TABLE` has them."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from . import _native
from .errors import InvalidError, NotFoundError


def locations(source: object) -> list[str]:
    """The locations of a path, or of a list of them. A file that is listed twice is read once."""
    is_one = isinstance(source, str | bytes | os.PathLike | Mapping)
    found = [_location(path) for path in (source if isinstance(source, Iterable) and not is_one else [source])]
    if not found:
        raise InvalidError("the list of files is empty: give a file, or a folder and its schema")
    return list(dict.fromkeys(found))


def _location(source: object) -> str:
    if not isinstance(source, str | bytes | os.PathLike):
        raise TypeError(f"{type(source).__name__} is no source: give a path, a list of files, a frame or a lake table")
    text = os.fsdecode(source)
    if _scheme(text):
        return text
    path = os.path.expanduser(text)
    if os.path.exists(path):
        # The native module takes UTF-8, and a URL can hold any bytes.
        return path if path.encode(errors="replace").decode() == path else Path(path).absolute().as_uri()
    if re.search(r"[*?\[]", path):
        return path
    raise NotFoundError(f"there is no such file or folder as {text!r}: relative paths start from {os.getcwd()}")


def text_of(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def table_options(options: Mapping[str, object]) -> dict[str, str]:
    return {(name if "." in name else f"format.{name}").lower(): text_of(value) for name, value in options.items()}


def store_options(url: str, options: Mapping[str, object]) -> dict[str, str]:
    """Prefix the names, which may be spelled as Polars or deltalake take them. The native module validates them."""
    prefix = "gcp." if _scheme(url) in ("gs", "gcs") else "aws."
    return {prefix + _without_prefix(name): text_of(value) for name, value in options.items() if value is not None}


def known_options(url: str, options: Mapping[str, object]) -> dict[str, object]:
    """Those of another library's storage options that we take for `url`. The rest are for its own writer or client."""
    return {name: value for name, value in options.items() if _native.is_store_option(url, _without_prefix(name))}


def _without_prefix(name: str) -> str:
    return re.sub(r"^(aws|gcp|google|oss|cos)[._]", "", name.lower())


def _scheme(text: str) -> str | None:
    found = re.match(r"([a-zA-Z][a-zA-Z0-9+.-]+)://", text)
    return found[1].lower() if found else None
