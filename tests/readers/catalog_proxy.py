"""A proxy before the REST catalog, by which a test sees requests and changes their fate."""

import json
import threading
import urllib.error
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

Answer = tuple[int, dict]


@dataclass
class Request:
    path: str
    headers: Message
    body: bytes
    #: Sends it to the catalog.
    forward: Callable[[], Answer]

    @property
    def is_snapshot_commit(self):
        return b'"add-snapshot"' in self.body


class Proxy(ThreadingHTTPServer):
    """Its `rule` gives the answer to each request, or None to hang up."""

    def __init__(self, catalog):
        super().__init__(("127.0.0.1", 0), Handler)
        self.catalog = catalog
        self.rule = lambda request: request.forward()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))

        def forward():
            request = urllib.request.Request(self.server.catalog + self.path, body or None)
            try:
                with urllib.request.urlopen(request) as response:
                    return response.status, json.load(response)
            except urllib.error.HTTPError as error:
                with error:
                    return error.code, json.load(error)

        if answer := self.server.rule(Request(self.path, self.headers, body, forward)):
            content = json.dumps(answer[1]).encode()
            self.send_response(answer[0])
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass
