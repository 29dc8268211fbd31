"""Enough of S3, in memory, to behave as some servers and policies do and SeaweedFS does not."""

import hashlib
import io
import json
import re
import threading
from html import escape, unescape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq


class FakeS3(ThreadingHTTPServer):
    """One bucket, `lake`. It also hands out a role's credentials, at `/role`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.objects, self.requests, self.roles_fetched = {}, [], 0
        self.status_of_a_missing_key = 404
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def write(self, key, **columns):
        file = io.BytesIO()
        pq.write_table(pa.table(columns), file)
        self.objects[key] = file.getvalue()

    def options(self, **others):
        keys = {"access_key_id": "own", "secret_access_key": "secret"}
        return {"endpoint": self.endpoint, "region": "us-east-1", "allow_http": "true"} | keys | others


def etag(content):
    return f'"{hashlib.md5(content).hexdigest()}"'


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def begin(self):
        self.server.requests.append(self.headers)
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return unquote(url.path).removeprefix("/lake").removeprefix("/"), dict(parse_qsl(url.query)), body

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        if self.path == "/role":
            self.server.roles_fetched += 1
            role = {"AccessKeyId": "role", "SecretAccessKey": "s", "Token": "t", "Expiration": "2999-01-01T00:00:00Z"}
            return self.reply(200, json.dumps(role).encode())
        key, query, _ = self.begin()
        if "list-type" in query:
            return self.reply(200, self.listing(query).encode())
        if (content := self.server.objects.get(key)) is None:
            return self.reply(self.server.status_of_a_missing_key)
        headers = {"ETag": etag(content), "Last_Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
        if not (asked := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))):
            return self.reply(200, content, **headers)
        first = int(asked[1]) if asked[1] else max(0, len(content) - int(asked[2]))
        part = content[first : int(asked[2]) + 1] if asked[1] and asked[2] else content[first:]
        return self.reply(206, part, Content_Range=f"bytes {first}-{first + len(part) - 1}/{len(content)}", **headers)

    do_HEAD = do_GET

    def listing(self, query):
        prefix, entries = query.get("prefix", ""), {}
        for key, content in sorted(self.server.objects.items()):
            if key.startswith(prefix) and key > query.get("start-after", ""):
                name, slash, _ = key.removeprefix(prefix).partition("/")
                if slash and "delimiter" in query:
                    entries[name + slash] = (
                        f"<CommonPrefixes><Prefix>{escape(prefix + name)}/</Prefix></CommonPrefixes>"
                    )
                else:
                    entries[key] = (
                        f"<Contents><Key>{escape(key)}</Key><Size>{len(content)}</Size><ETag>{etag(content)}</ETag>"
                        "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
                    )
        return f"<ListBucketResult>{''.join(sorted(entries.values()))}</ListBucketResult>"

    def do_PUT(self):
        key, _, body = self.begin()
        if self.headers.get("If-None-Match") and key in self.server.objects:
            return self.reply(412)
        self.server.objects[key] = body
        return self.reply(200, ETag=etag(body))

    def do_DELETE(self):
        self.server.objects.pop(self.begin()[0], None)
        self.reply(204)

    def do_POST(self):
        keys = re.findall("<Key>(.*?)</Key>", self.begin()[2].decode())
        for key in keys:
            self.server.objects.pop(unescape(key), None)
        deleted = "".join(f"<Deleted><Key>{key}</Key></Deleted>" for key in keys)
        self.reply(200, f"<DeleteResult>{deleted}</DeleteResult>".encode())
