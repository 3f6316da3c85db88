"""What the two servers share: JSON over HTTP, a record of statements, and their first tables."""

import contextlib
import gzip
import json
import threading
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from clouds.store import GIB, TIB, Store

PASSWORD = "hunter2"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
        path, _, query = self.path.partition("?")
        request = json.loads(body) if body else dict(urllib.parse.parse_qsl(query))
        self.server.requests.append((self.command, path := urllib.parse.unquote(path)))
        status, reply = self.server.answer(path, request, self.headers)
        content = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_PATCH = do_DELETE = do_POST

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, dialect, home):
        super().__init__(("127.0.0.1", 0), Handler)
        self.store = Store(dialect, home)
        self.execute = self.store.execute
        self.requests = []  # the method and path of each
        self.statements = []
        self.on_statement = lambda: None
        days = (f"SELECT {n} AS id, CAST('2026-01-0{n}' AS DATE) AS day" for n in range(1, 5))
        self.execute(f"CREATE TABLE events AS {' UNION ALL '.join(days)}", size=TIB)
        self.execute("CREATE TABLE users AS SELECT 1 AS id UNION ALL SELECT 2", size=GIB)


@contextlib.contextmanager
def serving(server):
    with server, server.store.database:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
