"""The parts of Python's own exit that a script can tell. The rest, which takes PyTorch apart
object by object, would cost each rank most of a second."""

import atexit
import contextlib
import ctypes
import gc
import io
import os
import sys
import threading
from typing import NoReturn

_real_exit = os._exit


def join_threads() -> None:
    threading._shutdown()  # type: ignore[attr-defined]


def run_exit_handlers() -> None:
    atexit._run_exitfuncs()


def flush_files() -> None:
    """Also those that the script has left open."""
    kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    files = [thing for thing in gc.get_objects() if type(thing) in kinds]
    for file in (*files, sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):  # closed, or not a file
            file.flush()
    ctypes.CDLL(None).fflush(None)


def exit_now(status: int) -> NoReturn:
    flush_files()
    _real_exit(status)
