"""The messages between a client and the GPU process, over a Unix socket of type SOCK_SEQPACKET.

A connection has one request in flight. Pixels are not sent: they lie in the connection's shared memory, an
anonymous file that the kernel frees when both processes have closed it or died.
"""

import ctypes
import marshal
import os
import socket
import struct
from collections.abc import Sequence
from typing import Any

_MAX_PACKET_BYTES = 1 << 16
_OVERFLOW_PACKET = b"\0"
"""Stands for a longer message, which is in the attached file. Sending therefore never blocks."""
_MFD_CLOEXEC = 1
_CREDENTIALS = struct.Struct("3i")


class Request:
    """The first element of a request. The reply is (error message or None, value)."""

    ATTACH = 0
    """Arguments: the ONNX file's digest, and the framing as JSON. Files: shared memory, and the ONNX file."""
    RUN_TILES = 1
    """Arguments: the number of tiles in shared memory, and the minimum confidence."""
    RUN_FRAME = 2
    """Arguments: the frame's shape, whether DECODE_JPEG left it on the device, the minimum confidence."""
    DECODE_JPEG = 3
    """Argument: the length of the file in shared memory, which the pixels overwrite."""


def create_memory_file() -> int:
    """Return the descriptor of an anonymous file. Unlike one in /dev/shm, it has no container size limit."""
    # Through libc, because the Python builds that uv installs lack `os.memfd_create`.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"flawgate", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def send_message(connection: socket.socket, message: Any, descriptors: Sequence[int] = ()) -> None:
    """`message` holds only built-in types. One with `descriptors` must fit a packet."""
    content = marshal.dumps(message)
    if descriptors:
        socket.send_fds(connection, [content], descriptors)
    elif len(content) <= _MAX_PACKET_BYTES:
        connection.send(content)
    else:
        with os.fdopen(create_memory_file(), "wb") as file:
            file.write(content)
            file.flush()
            socket.send_fds(connection, [_OVERFLOW_PACKET], [file.fileno()])


def receive_message(connection: socket.socket) -> tuple[Any, list[int]]:
    """Return a message and its file descriptors. Raises OSError if the peer has closed the connection."""
    content, descriptors, _, _ = socket.recv_fds(connection, _MAX_PACKET_BYTES, 2)
    if not content:
        raise ConnectionResetError("the connection was closed")
    if content == _OVERFLOW_PACKET:
        with os.fdopen(descriptors.pop(), "rb") as file:
            file.seek(0)
            content = file.read()
    return marshal.loads(content), descriptors


def is_same_user(connection: socket.socket) -> bool:
    """An abstract socket has no file permissions, so each side checks its peer before any message."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return _CREDENTIALS.unpack(credentials)[1] == os.geteuid()
