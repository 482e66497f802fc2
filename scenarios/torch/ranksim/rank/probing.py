"""Putting a probe into a process, on a rerun of its job."""

import atexit
import importlib
import multiprocessing
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, Protocol

from .. import journal
from ..probes import FOLDER_VARIABLE, Origin, Report
from . import exiting
from .rank import Rank

_ORIGIN_VARIABLE = "RANKSIM_ORIGIN"


class Probe(Protocol):
    @property
    def has_begun(self) -> bool: ...

    def finish(self) -> Any:
        """Its log."""


def rank_index() -> int:
    return Rank.current.index if Rank.current else 0


def stop() -> NoReturn:
    """On one rank, a script may never make a group, and then reports in an exit handler."""
    if Rank.current:
        Rank.current.cut_short()
    exiting.run_exit_handlers()
    exiting.exit_now(0)


def _origin(folder: Path) -> Origin:
    """A worker of multiprocessing has its parent's."""
    if multiprocessing.current_process().name != "MainProcess" and _ORIGIN_VARIABLE in os.environ:
        return Origin(*pickle.loads(Path(os.environ[_ORIGIN_VARIABLE]).read_bytes()))
    python = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    origin = Origin([sys.executable, *python], sys.argv[1:], os.getcwd(), dict(os.environ))
    path = os.environ[_ORIGIN_VARIABLE] = str(folder / f"origin-{os.getpid()}")
    Path(path).write_bytes(pickle.dumps(origin))
    return origin


def attach_if_asked(on_rank: Callable[[Callable[[Rank], None]], None]) -> None:
    """Before the script runs, or else as soon as it has imported PyTorch."""
    if FOLDER_VARIABLE not in os.environ:
        return
    is_forked = Rank.current is not None
    folder = Path(os.environ.pop(FOLDER_VARIABLE) if is_forked else os.environ[FOLDER_VARIABLE])
    origin = None if is_forked else _origin(folder)
    module, plan = pickle.loads((folder / "plan").read_bytes())
    probe: Probe = importlib.import_module(module).Probe(plan)
    journal.start()
    joined: list[int] = []

    def report() -> None:
        if joined or probe.has_begun:
            with open(folder / f"log-{os.getpid()}", "wb") as file:
                pickle.dump(
                    Report(max(joined, default=0), bool(joined), origin, probe.finish()), file
                )

    def follow(rank: Rank) -> None:
        joined.append(rank.index)
        rank.at_finish.append(report)

    on_rank(follow)
    if not is_forked:
        atexit.register(report)  # it may go on after it has destroyed its group
