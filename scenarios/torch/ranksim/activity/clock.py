"""Counting steps. The updates of several optimizers are one step unless work lies between them."""

from types import FrameType

from torch.optim import Optimizer

from ..internals.frames import is_making_state, stepping_frame
from ..rank.sources import callers


class Clock:
    def __init__(self) -> None:
        self.updates = 0  # steps whose first update has begun
        self._has_worked = True
        self._updated: set[int] = set()
        self._frame: FrameType | None = None  # of the outermost update that is going on

    @property
    def step(self) -> int:
        """That which a forward pass belongs to. A closure's comes inside the update."""
        return self.updates if self._frame else self.updates + 1

    def note_work(self) -> None:
        self._has_worked = True

    def begin_update(self, optimizer: Optimizer) -> bool:
        """Whether it counts. One that raised has left the stack without its hook."""
        frame = stepping_frame()
        if (self._frame and self._frame in callers()) or is_making_state(frame):
            return False
        self._frame = frame
        if self._has_worked or id(optimizer) in self._updated:
            self.updates += 1
            self._updated.clear()
        self._updated.add(id(optimizer))
        return True

    def end_update(self) -> bool:
        if self._frame is not stepping_frame():
            return False
        self._frame, self._has_worked = None, False
        return True
