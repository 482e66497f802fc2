"""A virtual rank, as Python sees it."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from ._core import Status, encode
from ._process import Interpreter, Process
from ._sources import call_site

if TYPE_CHECKING:
    from ._races import RaceDetector
    from ._records import Recorder
    from ._watch import Watcher
    from ._work import Work


class Stopped(BaseException):
    """Unwinds a rank that has failed. The cause is with the bus, so catching this hides nothing."""


class Rank:
    running: Rank | None = None

    # The run sets these, which need the rank.
    recorder: Recorder
    watcher: Watcher
    races: RaceDetector

    def __init__(
        self,
        core: ctypes.CDLL,
        handle: int,
        variant: int,
        world_size: int,
        interpreter: Interpreter,
        process: Process,
    ):
        self.core = core
        self.handle = handle
        self.variant = variant
        self.index: int = core.rs_rank_index(handle)
        self.world_size = world_size
        self.thread = threading.get_ident()
        self.pid = os.getpid()
        self.unwaited: dict[Work, None] = {}  # in order; it keeps the bus's buffers alive
        self.groups: list[object] = []  # C++ holds them too, but not their Python halves
        self.exit_handlers: list[Callable[[], object]] = []
        self._interpreter = interpreter
        self._process = process

    def resume(self) -> None:
        self._interpreter.switch_to(self._process)
        Rank.running = self

    def is_calling(self) -> bool:
        return threading.get_ident() == self.thread and os.getpid() == self.pid

    def call(self, function: str, *arguments: object) -> Any:
        """Calls the C library, where other ranks may get their turn."""
        if not self.is_calling():
            running = running_rank()
            if running.is_calling():
                running.reject(
                    "a library has kept another rank's process group; name it in --private"
                )
            running.refuse("a call from a thread or process that the script started")
        result = getattr(self.core, function)(*arguments)
        self.resume()
        if self.has_failed():
            raise Stopped
        return result

    def has_failed(self) -> bool:
        return bool(self.core.rs_rank_status(self.handle))

    def set_error(self, status: Status, message: str) -> None:
        self.core.rs_rank_fail(self.handle, status, encode(message))

    def fail(self, status: Status, message: str) -> NoReturn:
        self.set_error(status, message)
        raise Stopped(message)

    def reject(self, message: str) -> NoReturn:
        """For bad input."""
        site = call_site()
        self.fail(Status.INVALID, f"{site}: {message}" if site else message)

    def refuse(self, what: str) -> NoReturn:
        self.reject(f"{what} is not supported")


def running_rank() -> Rank:
    if not Rank.running:
        raise RuntimeError("ranksim: every rank has ended")
    return Rank.running
