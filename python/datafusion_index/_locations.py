"""The arguments of `register`, as `CREATE EXTERNAL TABLE` has them."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from .errors import InvalidError, NotFoundError

#: The prefix of each scheme's options.
_STORES = {"s3": "aws", "oss": "aws", "cos": "aws", "gs": "gcp", "gcs": "gcp"}
_OPTIONS = {
    "aws": [
        "region",
        "endpoint",
        "access_key_id",
        "secret_access_key",
        "session_token",
        "allow_http",
        "skip_signature",
    ],
    "gcp": ["service_account_path", "service_account_key", "application_credentials_path"],
}
#: Other names that Polars and deltalake take.
_ALIASES = {
    "endpoint_url": "endpoint",
    "default_region": "region",
    "token": "session_token",
    "service_account": "service_account_path",
    "application_credentials": "application_credentials_path",
}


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
    given = {name: value for name, value in options.items() if value is not None}
    if not given:
        return {}
    prefix = _STORES.get(_scheme(url) or "")
    if prefix is None:
        raise InvalidError(f"storage_options are for s3://, gs://, oss:// and cos://: leave them out for {url}")
    own = {}
    for name, value in given.items():
        bare = re.sub(r"^(aws|gcp|google|oss|cos)[._]", "", name.lower())
        bare = _ALIASES.get(bare, bare)
        if bare not in _OPTIONS[prefix]:
            raise InvalidError(f"{name!r} is no storage option of {url}: use {', '.join(_OPTIONS[prefix])}")
        own[bare] = text_of(value)
    return {f"{prefix}.{name}": value for name, value in own.items()}


def _scheme(text: str) -> str | None:
    found = re.match(r"([a-zA-Z][a-zA-Z0-9+.-]+)://", text)
    return found[1].lower() if found else None
