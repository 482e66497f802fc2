"""The run that is stored when the script's own were reruns. Threads stand in for its ranks."""

import contextlib
import os
import socket
import threading
from collections.abc import Callable

from ..messages import Message
from ..rank.link import Link, Stopped
from .world import Launch, World


class StandInWorld(World):
    def __init__(self, launch: Launch, ranks: int, conclude: Callable[[list[Message]], Message]):
        super().__init__(launch, ranks)
        self._give_verdict = conclude
        self._threads: list[threading.Thread] = []

    def _play(self, rank: Message, link: Link, memory: int) -> None:
        """Here they do nothing, and the run only gets its findings."""

    def _conclude(self, findings: list[Message]) -> Message:
        return self._give_verdict(findings)

    def _start(self, rank: Message) -> Message:
        ours, theirs = map(self._closing.enter_context, socket.socketpair())
        link, memory = Link(theirs), self._new_memory()

        def stand_in() -> None:
            with contextlib.suppress(Stopped):
                self._play(rank, link, memory)
                link.ask({"do": "end"})

        self._threads.append(threading.Thread(target=stand_in))
        self._threads[-1].start()
        return self._link(ours, memory, os.getpid())

    def _have_ended(self) -> bool:
        for thread in self._threads:
            thread.join()
        return True
