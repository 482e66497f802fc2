"""Connects a process's hooks to the observer of the rank that it is, or will be."""

import collections
import os
from collections.abc import Callable
from typing import Any

from ..internals import dtensors, hooks, wrappers
from ..internals.patching import Function
from ..rank.rank import Rank
from . import census, files
from .events import FileUse
from .observer import Observer

OnRank = Callable[[Callable[[Rank], None]], None]

_MOST_EARLY_USES = 1000


def _tell(method: Function) -> Function:
    def hook(*arguments: object) -> None:
        if Rank.current and Rank.current.observer:
            method(Rank.current.observer, *arguments)

    return hook


def _backward(run: Function, roots: list[Any], gradients: list[Any]) -> Any:
    if Rank.current and Rank.current.observer:
        Rank.current.observer.before_backward(roots)
    return run(gradients)


def _follow_files(on_rank: OnRank) -> None:
    """Also before the process is a rank; but what a parent did is none of its forks' doing."""
    early: collections.deque[FileUse] = collections.deque(maxlen=_MOST_EARLY_USES)
    os.register_at_fork(after_in_child=early.clear)

    def catch_up(rank: Rank) -> None:
        while early and rank.observer:
            rank.observer.note_file(early.popleft())

    def note(use: FileUse) -> None:
        early.append(use)
        if Rank.current or len(early) == 1:
            on_rank(catch_up)

    files.install(note)


def install(on_rank: OnRank) -> None:
    census.install()
    hooks.on_every_forward(_tell(Observer.before_forward))
    hooks.around_backward(_backward)
    hooks.on_new_optimizer(_tell(Observer.new_optimizer))
    hooks.on_every_update(_tell(Observer.before_update), _tell(Observer.after_update))
    hooks.after_every_draw(_tell(Observer.note_draw))
    wrappers.on_join(_tell(Observer.note_join))
    dtensors.on_every_new(_tell(Observer.note_dtensor))
    hooks.on_every_pass(
        _tell(Observer.begin_pass), _tell(Observer.note_indices), _tell(Observer.note_fetch)
    )
    _follow_files(on_rank)
