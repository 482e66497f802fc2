"""The world of `ranksim torchrun`, whose ranks are forks of the keeper."""

import os
import socket
import time

from ..messages import Message
from . import environment
from .outputs import Outputs
from .world import Launch, World

_SECONDS_TO_UNWIND = 1
_LOOK_SECONDS = 0.005


class ForkedWorld(World):
    def __init__(self, launch: Launch, outputs: Outputs, ranks: int, task: Message):
        """`task` has the script's "argv", and "variables" beside torchrun's."""
        super().__init__(launch, ranks)
        self._task = task
        self._outputs = outputs
        self._pids: dict[tuple[int, int], int] = {}  # by variant and rank
        self._deadline: float | None = None

    def _describe(self) -> Message:
        reference = self.launch.request.options["reference"]
        merged = self._outputs.merged if self.is_heard else []
        return {"ranks": self.ranks, "reference": reference, "merged": merged}

    def _start(self, rank: Message) -> Message:
        launch = self.launch
        streams = self._outputs.open(
            rank["rank"], rank["is_subject"] and self.is_heard, self._closing
        )
        memory = self._new_memory()
        ours, theirs = socket.socketpair()
        self._closing.enter_context(ours)
        variables = environment.of_rank(launch.request, rank["rank"], rank["ranks"], launch.folder)
        task = {
            "welcome": self._welcome(rank, streams.is_hidden, is_forked=True),
            "argv": self._task["argv"],
            "is_subject": rank["is_subject"] and self.is_heard,
            "variables": variables | self._task["variables"],
        }
        try:
            pid = launch.keeper.fork(task, [theirs.fileno(), memory, *streams.of_process])
        finally:
            theirs.close()
            for descriptor in streams.of_process:
                os.close(descriptor)
        self._pids[rank["variant"], rank["rank"]] = pid
        return {**self._link(ours, memory, pid), "streams": streams.of_library}

    def _exit_status(self, rank: Message) -> int | None:
        pid = self._pids[rank["variant"], rank["rank"]]
        deadline = time.monotonic() + _SECONDS_TO_UNWIND
        while (status := self.launch.keeper.statuses([pid])[0]) is None:
            if time.monotonic() > deadline:
                break  # it has replaced itself with another program
            time.sleep(_LOOK_SECONDS)
        return status

    def _have_ended(self) -> bool:
        pids = list(self._pids.values())
        if None not in self.launch.keeper.statuses(pids):
            return True
        self._deadline = self._deadline or time.monotonic() + _SECONDS_TO_UNWIND
        if time.monotonic() > self._deadline:
            self.launch.keeper.kill(pids)
        time.sleep(_LOOK_SECONDS)
        return False
