"""A file server on loopback that fails on request: `python flaky_server.py FOLDER [s3]`.

It serves ranges of the folder's files or, with `s3`, stands in front of a moto S3 server. It takes
errors from `errors.json` and logs to `requests.jsonl`, both in the folder. It is a process of its
own because GDAL holds Python's lock during some requests.
"""

import json
import os
import re
import sys
import threading
import urllib.request
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

LOCK = threading.Lock()


def next_error(first_byte):
    """A status, "drop", "stall" or none. Only reads that start from the plan's byte on are hit."""
    plan = json.loads(Path("errors.json").read_text())
    if first_byte < plan["from_byte"] or not plan["errors"]:
        return None
    error = plan["errors"].pop(0)
    Path("errors.json").write_text(json.dumps(plan))
    return error


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        status, headers, body = self.upstream() if self.server.upstream else self.local(wanted)
        body = body if self.command == "GET" else b""
        if refusal := self.refusal():
            status, headers, body = refusal, {"Content-Length": 0}, b""
        with LOCK, Path("requests.jsonl").open("a") as log:
            error = next_error(int(wanted[1]) if wanted else 0) if body else None
            sent = {name.lower(): value for name, value in self.headers.items()}
            print(json.dumps({"path": self.path, "bytes": len(body), **sent}), file=log)
        if error == "stall":
            threading.Event().wait()
        if isinstance(error, int):
            status, headers, body = error, {"Content-Length": 0}, b""
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if error == "drop" else body)

    def refusal(self):
        """As on Azure, a folder that holds a file `token` serves only requests with that query."""
        url = urlsplit(self.path)
        token = Path(url.path[1:]).parent / "token"
        if token.is_file() and url.query != token.read_text():
            return 403 if url.query else 409
        return None

    def local(self, wanted):
        path = Path(unquote(urlsplit(self.path).path[1:]))
        if not path.is_file():
            return 404, {"Content-Length": 0}, b""
        body = path.read_bytes()
        tag = {"ETag": f'"{zlib.crc32(body)}"', "Accept-Ranges": "bytes"}
        if not wanted:
            return 200, {"Content-Length": len(body), **tag}, body
        first, part = int(wanted[1]), body[int(wanted[1]) : int(wanted[2]) + 1]
        span = f"bytes {first}-{first + len(part) - 1}/{len(body)}"
        return 206, {"Content-Length": len(part), "Content-Range": span, **tag}, part

    def upstream(self):
        request = urllib.request.Request(
            self.server.upstream + self.path, None, dict(self.headers), method=self.command
        )
        try:
            response = urllib.request.urlopen(request)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, dict(response.headers), response.read()

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.upstream = None
    if sys.argv[2:] == ["s3"]:
        from moto.server import ThreadedMotoServer

        s3 = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        s3.start()
        server.upstream = "http://{}:{}".format(*s3.get_host_and_port())
    print(f"http://127.0.0.1:{server.server_port} {server.upstream}", flush=True)
    server.serve_forever()
