"""The caller's handle on its servers.

A rank cannot be a fork of the caller, whose PyTorch has threads, has no virtual GPU, and has given
out functions that ranksim must replace. So a server imports PyTorch once more, and stays.
"""

import atexit
import codecs
import contextlib
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Hashable
from typing import TextIO

from .. import library, messages, settings
from ..command import PACKAGES
from ..library import EXIT_FINDING, EXIT_INTERRUPTED, EXIT_USAGE, BadInput
from .jobs import Answer, Job

_BOOTSTRAP = """\
import sys
sys.path[0] = sys.argv.pop(1)
import ranksim
del sys.path[0]
from ranksim.embedded.server import main
main()"""
_SECONDS_TO_END = 5
_LONGEST_COMPLAINT = 4000

is_in_server = False  # or in a rank that it has forked


def environment() -> dict[str, str]:
    return {"PYTHONHASHSEED": "0", **settings.without_launch(os.environ)}


class _Relay:
    """A pipe to sys.stdout or sys.stderr, which in a notebook are no descriptors."""

    def __init__(self, target: TextIO, closing: contextlib.ExitStack):
        self.source, self.end = os.pipe()
        closing.callback(os.close, self.source)
        closing.callback(os.close, self.end)
        self.tail = ""
        self._target = target
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def pass_on(self) -> None:
        text = self._decoder.decode(os.read(self.source, 1 << 20))
        self.tail = (self.tail + text)[-_LONGEST_COMPLAINT:]
        self._target.write(text)
        self._target.flush()


class _Server:
    def __init__(self) -> None:
        self._connection, theirs = socket.socketpair()
        self._lock = threading.Lock()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, PACKAGES, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env={**environment(), "PYTHONSAFEPATH": ""},
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the caller, which passes it on
            )

    def submit(self, descriptors: list[int]) -> None:
        with self._lock:
            messages.send(self._connection, {}, descriptors)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)  # the caller's forks hold it too
        self._connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_SECONDS_TO_END)
        self.kill()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


_servers: dict[tuple[int, Hashable], _Server] = {}  # a fork must not use its parent's
_servers_lock = threading.Lock()


def _server_for(kind: Hashable) -> _Server:
    with _servers_lock:
        key = os.getpid(), kind
        if key in _servers and _servers[key].process.poll() is not None:
            _servers.pop(key).close()
        if key not in _servers:
            _servers[key] = _Server()
        return _servers[key]


@atexit.register
def close_servers() -> None:
    with _servers_lock:
        for key in [key for key in _servers if key[0] == os.getpid()]:
            _servers.pop(key).close()


def _next_number(replies: socket.socket, relays: list[_Relay]) -> int | None:
    """None if the other end has gone. Output is passed on meanwhile."""
    poll = select.poll()
    for descriptor in (replies.fileno(), *(relay.source for relay in relays)):
        poll.register(descriptor, select.POLLIN)
    while True:
        ready = dict(poll.poll())
        for relay in relays:
            if relay.source in ready:
                relay.pass_on()
        if replies.fileno() in ready:
            number = replies.recv(4, socket.MSG_WAITALL)
            return int.from_bytes(number, "little") if number else None


def _ends_when_asked(pid: int, replies: socket.socket) -> bool:
    """It then stores its run as interrupted."""
    replies.settimeout(_SECONDS_TO_END)
    try:
        os.kill(pid, signal.SIGINT)
        replies.recv(4)
    except OSError:
        return False
    return True


def _await_status(server: _Server, replies: socket.socket, relays: list[_Relay]) -> int | None:
    """The replies are the launcher's pid, or 0 if there is none, and then the exit status."""
    pid = None
    try:
        pid = _next_number(replies, relays)
        return _next_number(replies, relays)
    except BaseException:  # Ctrl-C, or a test's timeout
        if not (pid and _ends_when_asked(pid, replies)):
            server.kill()
        raise


def submit(job: Job, kind: Hashable) -> Answer:
    """Jobs of one `kind` share a server. It raises unless a run has passed or failed."""
    if is_in_server:
        raise RuntimeError(
            "ranksim.run was called by a rank, or by a module that the ranks import; "
            'put the call under `if __name__ == "__main__":`'
        )
    try:
        library.find()
    except BadInput as error:
        raise RuntimeError(str(error)) from None
    server = _server_for(kind)
    with contextlib.ExitStack() as closing:
        relays = [_Relay(sys.stdout, closing), _Relay(sys.stderr, closing)]
        file = closing.enter_context(tempfile.TemporaryFile())
        pickle.dump(job, file)
        file.seek(0)
        replies, theirs = map(closing.enter_context, socket.socketpair())
        with theirs:
            server.submit([theirs.fileno(), file.fileno(), *(relay.end for relay in relays)])
        status = _await_status(server, replies, relays)
        if status is not None and status <= EXIT_FINDING:
            with open(file.fileno(), "rb", closefd=False) as answer:
                answer.seek(0)
                return Answer(*pickle.load(answer))
    if status == EXIT_INTERRUPTED:
        raise KeyboardInterrupt
    _, is_ours, complaint = f"\n{relays[1].tail}".rpartition("\nranksim: ")
    why = complaint.strip() if is_ours else f"ranksim's process has died. {complaint.strip()}"
    raise ValueError(why) if status == EXIT_USAGE else RuntimeError(why)
