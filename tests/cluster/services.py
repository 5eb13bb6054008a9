"""The git server and the webhook that a pipeline run uses, on loopback."""

import base64
import json
import os
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

GIT_CREDENTIALS = {"GIT_USERNAME": "pod", "GIT_PASSWORD": "a \\n $password's"}


class QuietHandler(BaseHTTPRequestHandler):
    def read_body(self):
        return self.rfile.read(int(self.headers["Content-Length"] or 0))

    def log_message(self, *_):
        pass


class GitHandler(QuietHandler):
    """git's own HTTP back end, with basic authentication."""

    def handle_request(self):
        body, token = self.read_body(), base64.b64encode(":".join(GIT_CREDENTIALS.values()).encode())
        if self.headers["Authorization"] != f"Basic {token.decode()}":
            self.wfile.write(b"HTTP/1.0 401 Unauthorized\r\nWWW-Authenticate: Basic\r\n\r\n")
            return
        path, _, query = self.path.partition("?")
        request = {
            "GIT_PROJECT_ROOT": str(self.server.directory),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
        }
        response = subprocess.run(
            ["git", "http-backend"], input=body, env=os.environ | request, capture_output=True
        )
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + response.stdout)

    do_GET = do_POST = handle_request


class WebhookHandler(QuietHandler):
    def do_POST(self):
        self.server.events.append(json.loads(self.read_body()))
        self.send_response(200)
        self.end_headers()


@contextmanager
def serve_http(handler, **attributes):
    """Yield a running server that has `attributes` and a `url`."""
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        vars(server).update(attributes, url=f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
