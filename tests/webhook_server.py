"""A webhook receiver on loopback. Import the fixture into the test module that uses it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from flawgate.monitoring.webhook import WEBHOOK_URL_VARIABLE


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        assert (self.path, self.headers["Content-Type"]) == ("/s3cret", "application/json")
        self.server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(name="webhook_server")
def serve_webhook(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.posts, server.status = [], 200
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        # A secret read from a file often ends in a newline.
        monkeypatch.setenv(WEBHOOK_URL_VARIABLE, f"http://127.0.0.1:{server.server_port}/s3cret\n")
        yield server
        server.shutdown()
