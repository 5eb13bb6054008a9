"""Loaded into every Python process of a test as `sitecustomize`: logs, and blocks, all but loopback."""

import os
import sys

LOOPBACK = (None, "", "localhost", "127.0.0.1", "::1")


def record(line):
    with open(os.environ["NETWORK_LOG"], "a") as log:  # noqa: PTH123
        log.write(line + "\n")


def guard(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = arguments[0]
    else:
        return
    if host not in LOOPBACK:
        record(f"blocked {host} in {' '.join(sys.orig_argv)}")
        raise OSError(f"{host} is not loopback")


record(f"watching {' '.join(sys.orig_argv[1:])}")
sys.addaudithook(guard)
