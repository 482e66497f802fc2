"""A line of JSON at a time over a socket, with descriptors. The two ends take strict turns."""

import json
import socket
from collections.abc import Sequence
from typing import Any

Message = dict[str, Any]

_MOST_DESCRIPTORS = 8


def send(connection: socket.socket, message: Message, descriptors: Sequence[int] = ()) -> None:
    line = json.dumps(message).encode() + b"\n"
    sent = socket.send_fds(connection, [line], descriptors) if descriptors else 0
    connection.sendall(line[sent:])


def receive(connection: socket.socket) -> tuple[Message, list[int]]:
    """Raises EOFError if the other end has gone."""
    line, descriptors = b"", []
    while not line.endswith(b"\n"):
        try:
            part, more, _, _ = socket.recv_fds(connection, 1 << 16, _MOST_DESCRIPTORS)
        except ConnectionError:
            raise EOFError from None
        if not part:
            raise EOFError
        line += part
        descriptors += more
    return json.loads(line), descriptors


def printable(text: str) -> str:
    """For the core library, whose strings are UTF-8 and end at a NUL."""
    if text.isascii() and "\0" not in text:
        return text
    return text.replace("\0", "\\0").encode(errors="backslashreplace").decode()
