"""A server on loopback that answers, or fails to, as a test tells it."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.answer(self)

    do_POST = do_PUT = do_PATCH = do_GET


def respond(status, headers=(), body=b"", *, missing=0):
    """An answer. `headers` is a dict or pairs, and the last `missing` bytes never arrive."""
    pairs = list(headers.items() if isinstance(headers, dict) else headers)
    if not isinstance(body, bytes):
        body = json.dumps(body).encode()
        pairs.append(("Content-Type", "application/json"))

    def answer(handler):
        handler.send_response_only(status)
        for name, value in [*pairs, ("Content-Length", len(body) + missing)]:
            handler.send_header(name, value)
        handler.send_header("Connection", "close")
        handler.end_headers()
        handler.wfile.write(body)

    return answer


def hang_up(handler):
    handler.close_connection = True


def stall(handler):
    """Says nothing until the client has gone."""
    with suppress(ConnectionError):
        handler.rfile.read()


@contextmanager
def serving(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
