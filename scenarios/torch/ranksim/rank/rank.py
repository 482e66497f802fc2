"""A virtual rank, as its own process sees it."""

from __future__ import annotations

import faulthandler
import functools
import itertools
import os
import socket
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

from .. import library
from ..activity.observer import Observer
from ..group.races import RaceDetector
from ..messages import Message, printable
from ..observe.memory import GpuMemory
from ..observe.records import Recorder
from ..observe.watch import Watcher
from . import exiting
from .link import CutShort, Link, Stopped
from .memory import SharedMemory
from .sources import call_site

if TYPE_CHECKING:
    from ..group.work import Work


@dataclass
class Welcome:
    """What the launcher tells a process that is to be a rank."""

    rank: int
    ranks: int
    shows_updates: bool  # results/judge/plan.h explains these two
    follows: bool
    check_every: int
    max_steps: int | None
    stack_file: str  # where a crash leaves the Python stack
    activity_folder: str | None  # where it notes what it does, for the checks
    is_hidden: bool  # nobody sees its standard output
    is_forked: bool  # by the keeper; otherwise it has joined, and leaves with its default group


class Rank:
    current: Rank | None = None

    def __init__(self, welcome: Welcome, connection: socket.socket, memory: int, core: str):
        for descriptor in (connection.fileno(), memory):
            os.set_inheritable(descriptor, False)
        self.welcome = welcome
        self.index = welcome.rank
        self.world_size = welcome.ranks
        self.link = Link(connection)
        self.memory = SharedMemory(memory, self.link)
        self.checksum: Callable[[int, int], int] = library.load(core).rsi_torch_checksum
        self.races = RaceDetector(self)
        self.recorder = Recorder(self)
        self.watcher = Watcher(self)
        folder = welcome.activity_folder
        give_up = functools.partial(self.remark, "warning", "unwatched")
        self.observer = Observer(folder, self.index, give_up) if folder else None

        self.unwaited: dict[Work, None] = {}  # in order
        self.group_numbers = itertools.count()
        self.initialisations = 0  # of the default group
        self.first_timeout = ""
        self.at_finish: list[Callable[[], None]] = []
        self.at_delivery: list[Callable[[Work], None]] = []
        if self.observer:
            self.at_delivery.append(self.observer.note_delivery)
        self.batch_depth = self.batch_number = 0
        self.gpu_memory = GpuMemory()
        self.has_looked_for_gpus = False
        self._work_numbers = itertools.count()
        self._spent_work_numbers: list[int] = []
        self._remarks: set[str] = set()

        self._stack_file = open(welcome.stack_file, "w")
        faulthandler.enable(self._stack_file, all_threads=False)
        Rank.current = self

    # ---- Requests ----

    def until(
        self, request: Message, timeout: float | None = None, again: Message | None = None
    ) -> Any:
        try:
            return self.link.until(request, timeout, again)
        except CutShort:
            self.cut_short()

    def take_work_number(self) -> int:
        try:
            return self._spent_work_numbers.pop()
        except IndexError:
            return next(self._work_numbers)

    def give_back_work_number(self, number: int) -> None:
        self._spent_work_numbers.append(number)

    def begin_batch(self) -> None:
        self.link.ask({"do": "batch", "begins": True})
        self.batch_number += not self.batch_depth
        self.batch_depth += 1

    def end_batch(self) -> None:
        self.batch_depth -= 1
        self.link.ask({"do": "batch", "begins": False})

    def note_missing_gpus(self) -> None:
        if self.has_looked_for_gpus:
            message = (
                "the script looked for GPUs and found none; --device cuda gives it virtual ones"
            )
            self.remark("note", "device", message)

    def remark(self, severity: str, kind: str, message: str) -> None:
        """A finding after which the rank goes on. Only the first of a kind counts."""
        if kind not in self._remarks:
            self._remarks.add(kind)
            self.link.ask(
                {"do": "remark", "severity": severity, "kind": kind, "message": printable(message)}
            )

    def say_aside(self, text: str) -> None:
        """For what the user must see, and would not if this rank's output is hidden."""
        if self.welcome.is_hidden and self.link.is_open and not self.link.is_interrupted:
            self.link.ask({"do": "aside", "text": printable(text)})

    # ---- Ends ----

    def fail(
        self, status: str, message: str, details: str = "", unexplained: bool = False
    ) -> NoReturn:
        """It raises when the run is over, so that no launcher kills the others too early."""
        if self.observer:
            self.observer.finish()
        said = {"message": printable(message), "details": printable(details)}
        self.link.ask({"do": "fail", "status": status, "unexplained": unexplained, **said})
        raise Stopped

    def reject(self, message: str) -> NoReturn:
        """For bad input."""
        site = call_site()
        self.fail("invalid", f"{site}: {message}" if site else message)

    def refuse(self, what: str) -> NoReturn:
        self.reject(f"{what} is not supported")

    def finish(self, cut_short: bool = False) -> None:
        for work in [] if cut_short else list(self.unwaited):
            work.settle_at_end()
        if self.first_timeout:
            message = f"{self.first_timeout} would wait until its timeout, and the script goes on"
            self.remark("warning", "timeout", message)
        self.recorder.finish()
        if self.observer:
            self.observer.finish()
        for action in self.at_finish:
            action()
        if not self.initialisations:
            self.note_missing_gpus()
        if peaks := self.gpu_memory.peaks():
            self.link.ask({"do": "memory", "peaks": peaks})
        self.link.ask({"do": "end", "cut_short": cut_short})
        self.leave()

    def leave(self) -> None:
        self.link.is_open = False
        self.races.close()
        Rank.current = None

    def cut_short(self) -> NoReturn:
        """It does not unwind, since a `finally` may save a checkpoint or wait for the others."""
        self.finish(cut_short=True)
        exiting.run_exit_handlers()
        exiting.exit_now(0)


def _disown_in_child() -> None:
    if rank := Rank.current:
        rank.link.disown()
        rank.leave()
        faulthandler.disable()


os.register_at_fork(after_in_child=_disown_in_child)
