"""The server: a process that has made PyTorch ready for ranks, and forks a launcher for each job.

caller --- server --- launcher --- keeper --- rank 0, rank 1, ...
"""

import contextlib
import functools
import gc
import importlib
import os
import pickle
import signal
import socket
import sys
import tempfile
import traceback
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, NoReturn

from .. import command, messages, processes, settings, temporaries
from ..launch import environment
from ..launch import main as launcher
from ..launch.request import COMMAND, Request, read_request
from ..launch.world import Reports
from ..library import EXIT_SYSTEM, EXIT_USAGE, BadInput
from ..rank import exiting, script
from . import client
from .jobs import Answer, Job

RunBody = Callable[[Job, list[str]], object]  # on a rank, given its command line


class _Order(NamedTuple):
    job: Job
    request: Request
    replies: socket.socket
    file: int  # it has held the job, and gets the answer


def _reply(replies: socket.socket, *numbers: int) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    with contextlib.suppress(ConnectionError):  # the caller has given up
        replies.sendall(b"".join(number.to_bytes(4, "little") for number in numbers))


def _write_to(stdout: int, stderr: int) -> None:
    for number, descriptor in enumerate((stdout, stderr), 1):
        os.dup2(descriptor, number)
        os.close(descriptor)


def _take_surroundings(job: Job) -> None:
    os.chdir(job.folder)
    for name in settings.without_launch(os.environ):  # the hooks of a rank read that one
        del os.environ[name]
    os.environ.update(job.environment)
    tempfile.tempdir = None
    if job.body:  # a script has the path that Python gives it
        sys.path[:] = job.search_path
    importlib.invalidate_caches()


class Server:
    def __init__(self, connection: socket.socket):
        self._connection = connection
        self._own_path = list(sys.path)
        self.order = self._next_order()

    def _next_order(self) -> _Order:
        """One whose options can be read. Output goes to its caller."""
        while True:
            _write_to(*(os.open(os.devnull, os.O_WRONLY) for _ in range(2)))
            try:
                descriptors = messages.receive(self._connection)[1]
            except EOFError:
                exiting.run_exit_handlers()
                exiting.exit_now(0)
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
            replies, file = socket.socket(fileno=descriptors[0]), descriptors[1]
            _write_to(*descriptors[2:])
            with open(file, "rb", closefd=False) as source:
                job: Job = pickle.load(source)
            sys.path[:] = self._own_path
            _take_surroundings(job)
            try:
                status, words = command.read(["torchrun", *job.arguments])
                if words:
                    return _Order(job, read_request(words[3:]), replies, file)
            except BadInput as error:
                status = launcher.complain("ranksim", error)
            _reply(replies, 0, status or EXIT_USAGE)
            replies.close()
            os.close(file)

    def prepare(self) -> None:
        """For the first job, and so for all of its kind."""
        try:
            environment.prepare(self.order.request, Path(os.devnull, "no launch yet"))
            script.import_for_ranks(with_compiler=True)
        except BadInput as error:
            self.refuse(error)
        importlib.import_module("ranksim.embedded.bodies").install()

    def mute(self) -> None:
        """Standard output alone, until `hear_again`."""
        self._stdout = os.dup(1)
        _write_to(os.open(os.devnull, os.O_WRONLY), os.dup(2))

    def hear_again(self) -> None:
        sys.stdout.flush()
        _write_to(self._stdout, os.dup(2))

    def refuse(self, error: BadInput) -> NoReturn:
        self._connection.close()
        _reply(self.order.replies, 0, launcher.complain("ranksim", error))
        exiting.exit_now(EXIT_USAGE)

    def serve(self, run_body: RunBody) -> NoReturn:
        gc.freeze()
        while True:
            sys.stdout.flush()
            sys.stderr.flush()
            if not os.fork():
                self._connection.close()
                _become_launcher(self.order, run_body)
            self.order.replies.close()
            os.close(self.order.file)
            self.order = self._next_order()
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass


def _launch(order: _Order, run_body: RunBody) -> int:
    from . import bodies

    job, request = order.job, order.request
    _take_surroundings(job)
    if job.command:
        request.words[COMMAND] = job.command
    body = functools.partial(bodies.run_on_rank, functools.partial(run_body, job))
    reports = Reports(are_printed=not job.session)
    status = launcher.carry_out(request, reports, body if job.body else None)
    with open(order.file, "wb") as file:
        file.seek(0)
        pickle.dump(Answer(reports.runs, reports.losses, reports.values), file)
    return status


def _become_launcher(order: _Order, run_body: RunBody) -> NoReturn:
    status = EXIT_SYSTEM
    try:
        processes.signal_when_parent_ends(signal.SIGKILL)
        temporaries.disown()
        # What else the server's modules have made is not for the first rank that exits to unmake.
        weakref.finalize._registry.clear()  # type: ignore[attr-defined]
        launcher.exit_when_interrupted()
        _reply(order.replies, os.getpid())
        status = _launch(order, run_body)
    except BaseException:
        traceback.print_exc()
    finally:
        _reply(order.replies, status)
        exiting.exit_now(status)


def main() -> NoReturn:
    client.is_in_server = True
    connection = socket.socket(fileno=int(sys.argv[1]))
    connection.set_inheritable(False)
    server = Server(connection)
    server.prepare()
    if session := server.order.job.session:
        importlib.import_module("ranksim.embedded.collecting").serve_tests(server, session)
    server.serve(importlib.import_module("ranksim.embedded.bodies").call_function)
