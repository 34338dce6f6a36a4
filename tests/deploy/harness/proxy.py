"""Shows a program settings that ministack cannot have, or that would break the stack which all tests share."""

import json
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any
from urllib.parse import urlsplit


@contextmanager
def altering(endpoint: str, call: str, patch: Mapping[str, Any]) -> Iterator[str]:
    """Another address of `endpoint`. It lays `patch` over the answer to each call whose target or path has `call`."""

    class Handler(BaseHTTPRequestHandler):
        def forward(self) -> None:
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with closing(HTTPConnection(urlsplit(endpoint).netloc, timeout=120)) as connection:
                connection.request(self.command, self.path, sent, dict(self.headers))
                answer = connection.getresponse()
                body = answer.read()
            if call in self.headers.get("X-Amz-Target", self.path):
                body = json.dumps(_patched(json.loads(body), patch)).encode()
            self.send_response_only(answer.status)
            for name, value in answer.getheaders():
                if name.lower() not in {"content-length", "transfer-encoding", "x-amz-crc32"}:
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_PUT = do_DELETE = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _patched(value: Any, patch: Any) -> Any:
    """An object in the patch changes only the fields that it names, and does so in each item of a list."""
    if not isinstance(patch, Mapping):
        return patch
    if isinstance(value, list):
        return [_patched(item, patch) for item in value]
    fields = value or {}
    return fields | {name: _patched(fields.get(name), change) for name, change in patch.items()}
