"""An HTTP server on loopback that sends canned responses and records the requests."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

HANG_UP = None


def make_error_response(status, code="refused", **headers):
    body = {"title": "No", "status": status, "code": code, "detail": "Not now."}
    return status, body, {name.replace("_", "-"): value for name, value in headers.items()}


class _Handler(BaseHTTPRequestHandler):
    def handle_request(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self)
        responses = self.server.responses
        response = responses[min(len(self.server.requests), len(responses)) - 1]
        if response is HANG_UP:
            return
        status, body, headers = response
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_GET = do_POST = do_DELETE = handle_request  # noqa: N815

    def log_message(self, *_):
        pass


@contextmanager
def run_stub_server(*responses):
    """Yield a server. Each response is (status, body, headers) or HANG_UP; the last repeats."""
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.responses, server.requests = responses, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
