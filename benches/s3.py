"""An S3 server on this machine, for the scenarios that need an object store."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyarrow import fs

PORT = 18533
BUCKET = "bench"
ENDPOINT = f"http://127.0.0.1:{PORT}"
ENVIRONMENT = {
    "AWS_ENDPOINT": ENDPOINT,
    "AWS_REGION": "us-east-1",
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_ALLOW_HTTP": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
}


class Bucket:
    def __init__(self) -> None:
        self.files = fs.S3FileSystem(
            access_key="test",
            secret_key="test",
            region="us-east-1",
            endpoint_override=ENDPOINT,
            allow_bucket_creation=True,
            # A small file is then one request.
            allow_delayed_open=True,
        )
        self.files.create_dir(BUCKET)

    def upload(self, folder: Path, name: str, pattern: str = "*.parquet") -> str:
        """Return the URL of the copy."""
        for file in filter(Path.is_file, folder.rglob(pattern)):
            with self.files.open_output_stream(f"{BUCKET}/{name}/{file.relative_to(folder)}") as copy:
                copy.write(file.read_bytes())
        return f"s3://{BUCKET}/{name}"


@contextmanager
def serving(folder: Path) -> Iterator[Bucket]:
    """An empty bucket. Every program that starts meanwhile is pointed at it."""
    os.environ.update(ENVIRONMENT)
    shutil.rmtree(folder, ignore_errors=True)
    script = Path(__file__).parent.parent / ".ci/s3-server"
    with subprocess.Popen([script, folder, str(PORT)], stderr=subprocess.DEVNULL) as server:
        try:
            yield first_answer()
        finally:
            server.kill()


def first_answer() -> Bucket:
    deadline = time.monotonic() + 120
    while True:
        try:
            return Bucket()
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(1)
