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
_is_killed = False
_ARCHIVES = {"GzipFile", "BZ2File", "LZMAFile", "ZstdFile", "ZipFile"}


def join_threads() -> None:
    threading._shutdown()  # type: ignore[attr-defined]


def forgo_tidying() -> None:
    """A process that is killed runs no exit handler, and loses what its files have buffered."""
    global _is_killed
    _is_killed = True


def run_exit_handlers() -> None:
    if not _is_killed:
        atexit._run_exitfuncs()


def finalize_globals() -> None:
    """Those of the script that have a finalizer, the newest first."""
    names = vars(sys.modules["__main__"])
    for name in [name for name, thing in reversed(names.items()) if _has_finalizer(thing)]:
        names.pop(name, None)


def _has_finalizer(thing: object) -> bool:
    return hasattr(type(thing), "__del__")


def close_archives() -> None:
    """One that is left open has no end yet, however well it is flushed."""
    archives = [thing for thing in gc.get_objects() if type(thing).__name__ in _ARCHIVES]
    if archives:
        flush_files()  # the text files above them
    for archive in reversed(archives):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            archive.close()


def flush_files() -> None:
    """Also those that the script has left open."""
    kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    files = [thing for thing in gc.get_objects() if type(thing) in kinds]
    for file in (*files, sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):  # closed, or not a file
            file.flush()
    ctypes.CDLL(None).fflush(None)


def exit_now(status: int) -> NoReturn:
    if not _is_killed:
        flush_files()
    _real_exit(status)
