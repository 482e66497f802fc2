"""The keeper: the parent of every process of a launch.

It imports PyTorch once and has no threads, so a rank is a cheap and safe fork of it. And it
outlives ranksim for long enough to end all that was started, even after `kill -9`.
"""

import contextlib
import os
import select
import shutil
import signal
import socket
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from os import _exit  # before a rank replaces it
from pathlib import Path
from typing import NoReturn

from .. import journal, messages, processes, temporaries
from ..library import BadInput
from ..messages import Message

Start = Callable[[Message, list[int]], NoReturn]

_SECONDS_TO_TIDY_UP = 1


class KeeperLost(Exception):
    pass


class Keeper:
    """The launcher's handle on it. Any thread may use it."""

    def __init__(self, folder: Path, prepare: Callable[[], Start | None]):
        """`prepare` runs in the keeper, and gives what its forks run. It may raise BadInput."""
        self._connection, theirs = socket.socketpair()
        self._lock = threading.Lock()
        self.pid = os.fork()
        if not self.pid:
            self._connection.close()
            temporaries.disown()
            _Keeping(theirs, folder).serve(prepare)
        theirs.close()

    def _ask(self, request: Message, descriptors: Sequence[int] = ()) -> Message:
        with self._lock:
            try:
                messages.send(self._connection, request, descriptors)
                return messages.receive(self._connection)[0]
            except (EOFError, ConnectionError):
                raise KeeperLost("the parent of the ranks' processes has died") from None

    def await_imports(self) -> None:
        if refusal := self._ask({"do": "greet"}).get("refusal"):
            raise BadInput(refusal)

    def _start(self, request: Message, descriptors: Sequence[int]) -> int:
        reply = self._ask(request, descriptors)
        if "errno" in reply:
            raise OSError(reply["errno"], os.strerror(reply["errno"]))
        return int(reply["pid"])

    def fork(self, task: Message, descriptors: Sequence[int]) -> int:
        return self._start({"do": "fork", "task": task}, descriptors)

    def spawn(self, argv: list[str], variables: dict[str, str], outputs: Sequence[int]) -> int:
        try:
            return self._start({"do": "spawn", "argv": argv, "variables": variables}, outputs)
        except OSError as error:
            raise BadInput(f"cannot run {argv[0]}: {error.strerror}") from None

    def statuses(self, pids: Sequence[int]) -> list[int | None]:
        """As subprocess gives them: None while it runs, and negative after a signal."""
        return list(self._ask({"do": "statuses_of", "pids": pids})["statuses"])

    def kill(self, pids: Sequence[int]) -> None:
        self._ask({"do": "kill", "pids": pids})

    def close(self) -> None:
        self._connection.close()
        os.waitpid(self.pid, 0)


class _Keeping:
    """The keeper's own side."""

    def __init__(self, connection: socket.socket, folder: Path):
        self._connection = connection
        self._folder = folder
        self._pid = os.getpid()
        self._statuses: dict[int, int | None] = {}
        self._start: Start | None = None
        self._refusal = ""

    def serve(self, prepare: Callable[[], Start | None]) -> NoReturn:
        os.setsid()  # Ctrl-C is for ranksim, which first stores the run
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, lambda *_: self._end())
        processes.signal_when_parent_ends(signal.SIGTERM)
        processes.adopt_orphans()
        try:
            try:
                self._start = prepare()
            except BadInput as error:
                self._refusal = str(error)
            with contextlib.suppress(EOFError, ConnectionError):
                while True:
                    self._serve_next()
        except BaseException as error:
            traceback.print_exception(error)
        self._end()

    def _serve_next(self) -> None:
        asked = select.select([self._connection], [], [], 1)[0]
        self._reap()
        if not asked:
            return
        request, descriptors = messages.receive(self._connection)
        try:
            reply = getattr(self, f"_{request.pop('do')}")(descriptors, **request)
        except OSError as error:
            reply = {"errno": error.errno}
        for descriptor in descriptors:
            os.close(descriptor)
        messages.send(self._connection, reply)

    def _reap(self) -> bool:
        """False if it has no children left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] in self._statuses:
                    self._statuses[ended[0]] = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def _started(self, pid: int) -> Message:
        self._statuses[pid] = None
        return {"pid": pid}

    def _greet(self, _: list[int]) -> Message:
        return {"refusal": self._refusal}

    def _fork(self, descriptors: list[int], task: Message) -> Message:
        assert self._start
        if pid := os.fork():
            return self._started(pid)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        processes.signal_when_parent_ends(signal.SIGKILL)
        temporaries.disown()
        self._connection.close()
        try:
            self._start(task, descriptors)
        except BaseException:
            traceback.print_exc()
        finally:
            _exit(1)  # or it would go on as a second keeper, and then as a second launcher

    def _spawn(self, outputs: list[int], argv: list[str], variables: dict[str, str]) -> Message:
        actions = [(os.POSIX_SPAWN_DUP2, end, i) for i, end in enumerate(outputs, start=1)]
        actions += [(os.POSIX_SPAWN_CLOSE, end) for end in outputs]  # type: ignore[misc]
        ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
        return self._started(
            os.posix_spawnp(
                argv[0],
                argv,
                {**os.environ, **variables},
                file_actions=actions,
                setsigdef=ignored_by_python,
            )
        )

    def _statuses_of(self, _: list[int], pids: list[int]) -> Message:
        return {"statuses": [self._statuses[pid] for pid in pids]}

    def _kill(self, _: list[int], pids: list[int]) -> Message:
        _signal_all([pid for pid in pids if self._statuses[pid] is None], signal.SIGKILL)
        return {}

    def _end(self) -> NoReturn:
        """Orphans are first asked to end: a resource tracker then unlinks what was leaked."""
        if os.getpid() == self._pid:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            self._kill([], list(self._statuses))
            deadline, asked = time.monotonic() + _SECONDS_TO_TIDY_UP, set[int]()
            while self._reap():
                alive = {process.pid for process in processes.descendants(self._pid)}
                if time.monotonic() > deadline + _SECONDS_TO_TIDY_UP * 10:
                    break  # another user's, as under sudo
                _signal_all(list(alive - asked), signal.SIGTERM)
                asked |= alive
                if time.monotonic() > deadline:
                    _signal_all(list(alive), signal.SIGKILL)
                time.sleep(0.005)
            journal.undo(journal.folder_in(self._folder))
            shutil.rmtree(self._folder, ignore_errors=True)
            temporaries.remove()
        os._exit(0)


def _signal_all(pids: list[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
