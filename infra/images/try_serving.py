"""Run by build.sh in the serving image, with the image's entry point as its arguments."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import urllib3

assert os.getuid() != 0, "the image runs as root"
with socket.create_server(("127.0.0.1", 0)) as listener:
    port = listener.getsockname()[1]
command = [*sys.argv[1:], "--host", "127.0.0.1", "--port", str(port)]
with subprocess.Popen(command, env={**os.environ, "FLAWGATE_REGISTRY": "/tmp/registry"}) as service:
    try:
        retries = urllib3.Retry(120, backoff_factor=1, backoff_max=1, status_forcelist=[500, 503])
        urllib3.request("GET", f"http://127.0.0.1:{port}/readyz", retries=retries)
        image = Path("/tmp/part.bmp").read_bytes()
        reply = urllib3.request("POST", f"http://127.0.0.1:{port}/predict", body=image, timeout=60)
    finally:
        service.terminate()
print(reply.data.decode())
assert (reply.status, reply.json()["model"]) == (200, "1")
