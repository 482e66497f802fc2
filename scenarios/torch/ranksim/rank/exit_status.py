"""How a process that has joined is ending. Python tells an exit handler nothing of that."""

import atexit
import contextlib
import functools
import os
import sys
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from ..internals.frames import is_skipped_test
from ..internals.patching import replace
from . import failures, start
from .link import Stopped
from .rank import Rank
from .sources import call_site


class _Ending(NamedTuple):
    status: object = 0
    site: str = ""
    cause: BaseException | None = None


_latest = _Ending()  # that was asked for
_final: _Ending | None = None


def _asked_for(status: object) -> _Ending:
    """multiprocessing catches a worker's exit and repeats it, without its cause."""
    global _latest
    if status != _latest.status or sys.exc_info()[1]:
        _latest = _Ending(status, call_site(), sys.exc_info()[1] if status else None)
    return _latest


class _Rider:
    """On a SystemExit. Only one that nothing has caught is dropped with no code on the stack."""

    def __init__(self, ending: _Ending):
        self._ending = ending

    def __del__(self) -> None:
        global _final
        if sys and not sys._getframe().f_back:
            _final = self._ending


def _request(status: object) -> SystemExit:
    request = SystemExit() if status is None else SystemExit(status)
    vars(request)["rider"] = _Rider(_asked_for(status))
    return request


def _report(ending: _Ending) -> None:
    if not (rank := Rank.current):
        if ending.cause and (limit := failures.device_limit(ending.cause)):
            start.leave_refusal(limit)
        return
    if is_skipped_test(ending.status):
        with contextlib.suppress(Stopped):
            rank.finish(cut_short=True)
    elif ending.cause:
        failures.report_exception(rank, ending.cause)
    else:
        failures.report_exit(rank, ending.status, ending.site)


@functools.cache
def watch() -> None:
    @replace("exit", sys)
    def exit_later(_: Callable[..., None], status: object = None) -> NoReturn:
        raise _request(status)

    @replace("_exit", os)
    def exit_now(original: Callable[[int], None], status: int) -> None:
        _report(_asked_for(status))
        original(status)

    atexit.register(lambda: _report(_final or _Ending(cause=getattr(sys, "last_value", None))))
