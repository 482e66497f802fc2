"""From the exception or exit that ends a rank to its finding."""

import contextlib
import os
import re
import traceback
from typing import NoReturn

from ..device import limits
from ..device.native import has_gpus
from .link import Stopped
from .rank import Rank
from .sources import OWN_FOLDER, TORCH_FOLDER, call_site, is_users_frame, place

_BYPASSES_GROUP = re.compile(r"No backend type associated with device type")
_USES_QUEUES = re.compile(r"queue support is not implemented")
_FRAMES_IN_A_FINDING = 4
_LONGEST_EXCEPTION = 300


def report_exit(rank: Rank, status: object, site: str = "") -> None:
    """Ends the rank's part in the run, and returns when there is nothing more to wait for."""
    with contextlib.suppress(Stopped):
        if rank.link.is_interrupted:
            pass  # by a signal handler; the launcher will find the process gone
        elif not status:
            rank.finish()
        elif rank.link.is_open:
            site = site or call_site()
            rank.note_missing_gpus()
            rank.fail("check", f"{site}{': ' * bool(site)}exit({status!r})", unexplained=True)
    rank.leave()


def report_exception(rank: Rank, error: BaseException) -> None:
    """The same. After the run has stopped, an exception only follows from that."""
    with contextlib.suppress(Stopped):
        if rank.link.is_open:
            if wait_again := getattr(error, "wait_without_timeout", None):
                wait_again()  # a timeout that nobody catches is a hang, and the bus knows whose
            _fail(rank, error)
    rank.leave()


def device_limit(error: BaseException) -> str | None:
    """The line for an error that comes of having no GPU, or only a virtual one."""
    paths = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_raised_by_cuda = bool(paths) and paths[-1].startswith(TORCH_FOLDER + "cuda" + os.sep)
    return limits.explain(error, is_raised_by_cuda, has_gpus())


def _fail(rank: Rank, error: BaseException) -> NoReturn:
    frames = list(traceback.walk_tb(error.__traceback__))
    own = [(f.f_code, line) for f, line in frames if is_users_frame(f)][-_FRAMES_IN_A_FINDING:]
    site = f"{place(own[-1][0].co_filename, own[-1][1])}: " if own else ""
    text = "".join(traceback.format_exception_only(error)).strip()[:_LONGEST_EXCEPTION]
    raised_in = frames[-1][0].f_code.co_filename if frames else ""

    if limit := device_limit(error):
        rank.fail("invalid", site + limit)
    rank.note_missing_gpus()
    if _BYPASSES_GROUP.search(text) and not raised_in.startswith(OWN_FOLDER):
        message = "a call that needs the process group's C++ backend is not supported"
        rank.fail("invalid", site + message)
    if isinstance(error, AttributeError) and type(error.obj).__module__.startswith("ranksim."):
        rank.fail("invalid", f"{site}{type(error.obj).__name__}.{error.name} is not supported")
    if isinstance(error, RuntimeError) and _USES_QUEUES.search(text):
        rank.fail("invalid", f"{site}a store's queues are not supported")
    if isinstance(error, SystemExit):
        rank.fail("check", f"{site}exit({error.code!r})", unexplained=True)
    # A process that has joined prints its own traceback, or its launcher does.
    details = traceback_of(error) if rank.welcome.is_forked else ""
    if isinstance(error, MemoryError):
        rank.fail("system", f"rank {rank.index}: {site}out of memory", details)
    lines = [f"  at {place(code.co_filename, n)} in {code.co_name}" for code, n in own]
    rank.fail("check", "\n".join([text, *reversed(lines)]), details)


def traceback_of(error: BaseException) -> str:
    """As the script's own process would print it."""
    summary = traceback.TracebackException.from_exception(error)
    summary.stack[:] = [f for f in summary.stack if not f.filename.startswith(OWN_FOLDER)]
    return "".join(summary.format())


def report(rank: Rank, status: str, message: str) -> None:
    with contextlib.suppress(Stopped):
        rank.fail(status, message)
    rank.leave()
