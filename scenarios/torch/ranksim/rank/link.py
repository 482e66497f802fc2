"""A rank's requests to the thread that stands in for it. bridge/script_rank.h lists them."""

import json
import math
import socket
import threading
import time
from typing import Any

from ..messages import Message

_EMPTY_REPLY = b"{}\n"
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

# A wait holds the link, and another thread may have the call that would end it. So a process with
# several threads only polls, until they have been quiet for so long that it must be a hang.
_POLL_SECONDS, _QUIET_SECONDS = 0.01, 2

# A script that polls or retries so often, with nothing in between, is only waiting.
_MOST_FRUITLESS_WAITS = 100


class Stopped(SystemExit):
    """Unwinds a rank whose run is over. The cause is with the bus, so to catch it hides nothing."""

    def __init__(self) -> None:
        super().__init__(1)


class NotYet(Exception):
    """Nothing else can happen before this wait's time is up."""


class CutShort(Exception):
    """The wait is for a rank that --max-steps has ended."""


class Link:
    def __init__(self, connection: socket.socket):
        self.is_open = True
        self._connection = connection
        self._lock = threading.Lock()
        self._asker: int | None = None  # the thread that holds the lock
        self._is_owed_a_reply = False
        self._is_inherited = False
        self._fruitless_waits = 0

    def ask(self, request: Message) -> Message:
        if self._is_inherited:
            raise RuntimeError("a forked process cannot use its parent's process group or store")
        if self.is_interrupted:
            raise RuntimeError("a signal handler cannot make a call in the middle of another")
        line = _encode(request).encode() + b"\n"
        with self._lock:
            try:
                self._asker = threading.get_ident()
                if self._is_owed_a_reply:  # a signal handler raised in the last request
                    self._receive()
                self._connection.sendall(line, socket.MSG_NOSIGNAL)
                self._is_owed_a_reply = True
                reply = self._receive()
            except (ConnectionError, EOFError):
                self.is_open = False
                raise Stopped from None
            finally:
                self._asker = None
        if "end" not in reply:
            self._fruitless_waits = 0
        return reply

    @property
    def is_interrupted(self) -> bool:
        """This is a signal handler or a finalizer that runs in the middle of a request."""
        return self._asker == threading.get_ident()

    def _receive(self) -> Message:
        line = self._connection.recv(4096)
        parts = [line]
        while line and not line.endswith(b"\n"):
            parts.append(line := self._connection.recv(1 << 20))
        if not line:
            raise EOFError
        self._is_owed_a_reply = False
        return {} if parts == [_EMPTY_REPLY] else dict(json.loads(b"".join(parts)))

    def until(self, request: Message, timeout: float | None, again: Message | None = None) -> Any:
        """For a request that waits; `again` goes on waiting. A timeout of 0 is a poll."""
        if self._fruitless_waits > _MOST_FRUITLESS_WAITS:
            timeout = None
        shares_link = timeout != 0 and threading.active_count() > 1
        quiet_since, deadline = time.monotonic(), math.inf
        while True:
            request["patience"] = 0 if shares_link else timeout
            reply = self.ask(request)
            if "end" not in reply:
                return reply.get("value")
            if reply["end"] == "cut short":
                raise CutShort
            if reply["end"] == "asleep" and timeout:  # a sleep takes as long in a cluster
                deadline = min(deadline, time.monotonic() + timeout)
                if time.monotonic() > deadline:
                    raise NotYet
                if not shares_link:
                    time.sleep(_POLL_SECONDS)
                    request = again or request
                    continue
            if not shares_link:
                self._fruitless_waits += 1
                raise NotYet
            if _others_compute_meanwhile() or reply["end"] in ("away", "asleep"):
                quiet_since = time.monotonic()
            shares_link = time.monotonic() - quiet_since < _QUIET_SECONDS
            request = again or request

    def disown(self) -> None:
        """In a forked child, whose copy of the socket would hide its parent's death."""
        self._is_inherited, self.is_open = True, False
        self._connection.close()


def _others_compute_meanwhile() -> bool:
    before = time.process_time()
    time.sleep(_POLL_SECONDS)
    return time.process_time() - before > _POLL_SECONDS / 4
