"""What is done to a process that has imported PyTorch, so that it can be a rank."""

import faulthandler
import functools
import os
import random
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch

import ranksim

from .. import settings
from ..activity import install as activity
from ..device import node
from ..device.native import has_gpus
from ..group import install as groups
from ..internals import hooks
from ..internals.patching import replace
from . import failures, sources
from .rank import Rank

_MOST_EARLY_REQUESTS = 1000

_early_requests: list[Callable[[Rank], None]] = []


def seed_generators(number: int) -> None:
    """Processes that set no seed draw different numbers. So do ranks, but repeatably."""
    seed = (0x5EED0000 + number) % 2**32
    random.seed(seed)
    torch.default_generator.manual_seed(seed)
    node.first_seed = seed
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)


def on_rank(request: Callable[[Rank], None]) -> None:
    if Rank.current:
        request(Rank.current)
    elif len(_early_requests) < _MOST_EARLY_REQUESTS:
        _early_requests.append(request)


def catch_up(rank: Rank) -> None:
    """With what the script asked of `ranksim` before its process joined."""
    while _early_requests:
        _early_requests.pop(0)(rank)


def _tell_watcher(event: str) -> Callable[..., object]:
    def hook(*arguments: object) -> object:
        return getattr(Rank.current.watcher, event)(*arguments) if Rank.current else None

    return hook


def _follow_steps() -> None:
    hooks.on_every_forward(_tell_watcher("before_forward"))
    hooks.on_every_update(_tell_watcher("before_update"), _tell_watcher("after_update"))
    hooks.on_new_optimizer(_tell_watcher("new_optimizer"))


def _watch_reads() -> None:
    def check(tensor: torch.Tensor, use: str) -> None:
        if Rank.current:
            Rank.current.races.check(tensor, use, writes=False)

    def restore_mode() -> None:
        if Rank.current:
            Rank.current.races.update_mode()

    hooks.on_read_past_dispatcher(check)
    hooks.after_backward(restore_mode)


def _watch_ends() -> None:
    def show_exceptions(owner: object, hook: str, where: str) -> None:
        @replace(hook, owner)
        def show(original: Callable[..., None], failure: Any) -> None:
            original(failure)
            if Rank.current and isinstance(failure.exc_value, Exception):
                Rank.current.say_aside(
                    f"Exception in {where}:\n{failures.traceback_of(failure.exc_value)}"
                )

    show_exceptions(threading, "excepthook", "a thread")
    show_exceptions(sys, "unraisablehook", "an exit handler or a finalizer")

    # It has one file for a crash's stack, and the finding is made from the rank's.
    for name in ("enable", "disable"):

        @replace(name, faulthandler)
        def unless_rank(original: Callable[..., object], *args: Any, **kwargs: Any) -> object:
            return None if Rank.current else original(*args, **kwargs)

    @replace("_exit", os)
    def exit_now(original: Callable[[int], None], status: int) -> None:
        if Rank.current:
            failures.report_exit(Rank.current, status)
        original(status)


def _notice_search_for_gpus() -> None:
    def asked() -> None:
        if Rank.current and sources.is_called_by_user():
            Rank.current.has_looked_for_gpus = True

    hooks.on_question_about_gpus(asked)


@functools.cache
def install() -> None:
    ranksim._on_rank = on_rank
    groups.install()
    _follow_steps()
    if settings.current().observes:
        activity.install(on_rank)
    _watch_reads()
    _watch_ends()
    if not has_gpus():
        _notice_search_for_gpus()
